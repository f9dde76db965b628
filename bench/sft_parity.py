"""Compares SFT's token ids, loss mask and first loss with those of `transformers`, for each style in `sft_styles.py`.

The weights are small and random. The reference is `apply_chat_template`, with the loss on what follows each generation
prompt, up to the token that ends the turn. Needs torch, transformers and peft, and downloads two tokenizers. It exits
with 1 if any style differs.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from sft_styles import CHATML, QUESTION, REPLY, STYLES, SYSTEM, Json, Style
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, PreTrainedTokenizerBase, logging

TOLERANCE = 1e-5
SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
RECIPE = """
examples = false
research = { k = 1, rounds = 0, tool_calls_per_searcher = 1, precision = "f32", max_time = "1s" }
world = { train_questions = 1, eval_questions = 1 }
lora = { rank = 1, alpha = 1 }
stage = [{ name = "check", steps = 1, learning_rate = 1e-9, sft = { file = "lesson.jsonl", batch = 1 } }]
"""


def train_tokenizer(kind: str) -> Tokenizer:
    texts = [message["content"] for message in [SYSTEM, QUESTION, REPLY]] + ["[INST] user assistant:\n"]
    if kind.startswith("byte-level"):
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=kind != "byte-level")
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False)
        tokenizer.train_from_iterator(texts, trainer)
        return tokenizer
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    pieces = SPECIAL + [f"<0x{byte:02X}>" for byte in range(256)]
    learner.train_from_iterator(texts, trainers.BpeTrainer(special_tokens=pieces, show_progress=False))
    learned = json.loads(learner.to_str())["model"]
    merges = [tuple(pair) for pair in learned["merges"]]
    tokenizer = Tokenizer(models.BPE(learned["vocab"], merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(SPECIAL)
    if kind == "metaspace":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


def write_tokenizer(style: Style, template: str, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    if "/" in style.tokenizer:
        names = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"]
        source = Path(snapshot_download(style.tokenizer, allow_patterns=names))
        for name in filter(lambda name: (source / name).exists(), names):
            shutil.copy(source / name, folder)
        return
    tokenizer = train_tokenizer(style.tokenizer)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps({**settings, **style.settings}))
    (folder / "chat_template.jinja").write_text(template)
    if style.token_map:
        (folder / "special_tokens_map.json").write_text(json.dumps(style.token_map))


def write_model(style: Style, folder: Path) -> torch.nn.Module:
    """Writes the model, and returns it as `transformers` loads it."""
    write_tokenizer(style, CHATML if style.weights == "adapter" else style.template, folder)
    size = Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab_size()
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=size, max_position_embeddings=4096, tie_word_embeddings=True, **shape)
    config.initializer_range = 0.2
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)

    path = folder / "model.safetensors"
    tensors = load_file(path)
    if style.weights == "another head":
        tensors["lm_head.weight"] = torch.randn(size, 32) / 5
    elif style.weights == "only a head":
        tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    save_file(tensors, path, {"format": "pt"})
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    if style.weights == "compiled":
        path.unlink()
        save_file({f"_orig_mod.{name}": tensor for name, tensor in tensors.items()}, path, {"format": "pt"})
    elif style.weights == "adapter":
        adapter = folder.with_name("adapter")
        settings = LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
        get_peft_model(model, settings).save_pretrained(adapter, save_embedding_layers=False)
        write_tokenizer(style, style.template, adapter)
        model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), adapter)
    return model


def their_tokens(style: Style, tokenizer: PreTrainedTokenizerBase) -> Json:
    def encode(messages: list[Json], **options: bool) -> Json:
        return dict(tokenizer.apply_chat_template(messages, return_dict=True, **options, **style.variables))

    ids, scored = encode(style.messages)["input_ids"], set[int]()
    for at, message in enumerate(style.messages):
        if message["role"] == "assistant" and message.get("weight") != 0:
            prompt = encode(style.messages[:at], add_generation_prompt=True)["input_ids"]
            assert ids[: len(prompt)] == prompt, "the prompt's tokens open the conversation's"
            end = ids.index(tokenizer.convert_tokens_to_ids(style.end_of_turn), len(prompt))
            scored.update(range(len(prompt), end + 1))
    if "endgeneration" in tokenizer.chat_template:
        tagged = encode(style.messages, return_assistant_tokens_mask=True)["assistant_masks"]
        differing = [ids[at] for at, is_tagged in enumerate(tagged) if bool(is_tagged) != (at in scored)]
        assert not tokenizer.decode(differing).strip(), "the tags' own mask differs only by the line break after a turn"
    length = max(scored) + 1
    return {"ids": ids[:length], "mask": [at in scored for at in range(length)]}


def compare(style: Style, target: Path, folder: Path) -> bool:
    torch.manual_seed(0)
    model = write_model(style, folder / "model")
    folders = [folder / name for name in ["model", "adapter"] if (folder / name).exists()]
    theirs = their_tokens(style, AutoTokenizer.from_pretrained(folders[-1]))
    ids = torch.tensor([theirs["ids"]])
    with torch.no_grad():
        their_loss = float(model(ids, labels=ids.where(torch.tensor([theirs["mask"]]), -100)).loss)

    lesson, recipe = folder / "lesson.jsonl", folder / "recipe.toml"
    lesson.write_text(json.dumps(style.row or {"messages": style.messages, "tools": style.variables.get("tools")}))
    recipe.write_text(RECIPE)
    ours = json.loads(subprocess.check_output([target / "examples" / "sft-tokens", lesson, *folders]))
    flags = [f"--{it.name}={it}" for it in folders] + [f"--out={folder / 'out'}", "--quiet"]
    subprocess.run([target / "corrobora", "train", recipe, *flags], check=True, stdout=subprocess.DEVNULL)
    row = json.loads((folder / "out" / "metrics.jsonl").read_text())

    checks = {
        "ids": ours["ids"] == theirs["ids"],
        "mask": ours["mask"] == theirs["mask"] and row["tokens"] == sum(theirs["mask"]),
        "loss": abs(row["loss"] - their_loss) < TOLERANCE * their_loss,
    }
    verdict = ", ".join(f"{name} DIFFERS" for name, agrees in checks.items() if not agrees) or "all agree"
    counts = f"{len(theirs['ids']):3} tokens, {sum(theirs['mask']):2} scored"
    print(f"{style.name:32} {counts}, loss {row['loss']:.6f} and {their_loss:.6f}: {verdict}", flush=True)
    return all(checks.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path, help="the folder with `corrobora` and `examples/sft-tokens`")
    parser.add_argument("--only", default="", help="a part of the styles' names")
    given = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    results = []
    for style in filter(lambda style: given.only in style.name, STYLES):
        with tempfile.TemporaryDirectory() as folder:
            results.append(compare(style, given.target, Path(folder)))
    print(f"{sum(results)} of {len(results)} styles agree")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
