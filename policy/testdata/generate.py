"""Write the tiny random checkpoints and an adapter, and what `transformers` and PEFT compute with them.

    pip install torch transformers peft
    python policy/testdata/generate.py

Between them the checkpoints cover each layout, weight type, RoPE kind and place for a chat template.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

HERE = Path(__file__).parent
MESSAGES = [
    {"role": "system", "content": "Answer from the passage, in a few words."},
    {"role": "user", "content": " The mill at Wexcombe burned in 1894, and Cầu Long Biên did not. When was the fire? "},
    {"role": "assistant", "content": '{"year": 1894}'},
    {"role": "user", "content": "Who rebuilt the mill, and where was the builder born?"},
]
TEMPLATE = """{{ bos_token }}
{%- for message in messages %}
    {% if message.role not in ["system", "user", "assistant"] %}
        {{ raise_exception("unknown role") }}
    {% endif %}
<|im_start|>{{ message.role }}
{{ message.content.strip() }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}"""
SHAPE = {
    "vocab_size": 320,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
SCALED = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 128}
LAYOUTS: dict[str, tuple[torch.dtype, dict[str, Any]]] = {
    "llama": (
        torch.bfloat16,
        {
            "tie_word_embeddings": True,
            "rope_parameters": {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **SCALED},
        },
    ),
    "qwen2": (torch.float32, {"rope_parameters": {"rope_type": "yarn", **SCALED}}),
    "qwen3": (torch.float16, {"head_dim": 16}),
}


def tiny_tokenizer() -> PreTrainedTokenizerFast:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=300,
        special_tokens=["<s>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([message["content"] for message in MESSAGES], trainer)
    tokenizer.add_tokens(["<think>", "</think>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="<|im_end|>", chat_template=TEMPLATE
    )


def write_checkpoint(layout: str, tokenizer: PreTrainedTokenizerFast) -> Path:
    dtype, settings = LAYOUTS[layout]
    folder = HERE / layout
    shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(layout, **SHAPE, **settings))
    # The default initialisation has norms of one and biases of zero, which would hide mistakes in both.
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=1.0 if "norm" in name else 0.0, std=0.2)
    model.to(dtype).save_pretrained(folder, max_shard_size="80KB" if layout == "qwen2" else "1GB")
    tokenizer.save_pretrained(folder)
    (folder / "tokenizer.json").write_text(tokenizer.backend_tokenizer.to_str() + "\n", encoding="utf-8")
    if layout == "llama":
        move_template_into_settings(folder)
    return folder


def move_template_into_settings(folder: Path) -> None:
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "chat_template": TEMPLATE}, indent=2) + "\n")
    (folder / "chat_template.jinja").unlink()


def write_expected(name: str, source: str, tokenizer: PreTrainedTokenizerFast) -> None:
    """Keep the likeliest token and two others at each position."""
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    text = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, tokenize=False)
    tokens = tokenizer.encode(text, add_special_tokens=False)
    with torch.no_grad():
        logits = model(torch.tensor([tokens])).logits[0]
    torch.manual_seed(0)
    kept = [
        [position, token, round(float(row[token]), 6)]
        for position, row in enumerate(logits)
        for token in [int(row.argmax()), *torch.randint(len(row), (2,)).tolist()]
    ]
    expected = {"messages": MESSAGES, "tokens": tokens, "logits": kept}
    (HERE / f"{name}.json").write_text(json.dumps(expected) + "\n")


def write_adapter() -> None:
    """Write a LoRA adapter for some projections, and its mean cross-entropy's gradient in `Adapter::values` order."""
    torch.manual_seed(0)
    targets = ["q_proj", "v_proj", "o_proj", "up_proj", "down_proj"]
    settings = LoraConfig(r=2, lora_alpha=3, use_rslora=True, target_modules=targets, init_lora_weights=False)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(HERE / "llama", dtype=torch.float32), settings)
    model.peft_config["default"].base_model_name_or_path = "policy/testdata/llama"
    model.save_pretrained(HERE / "adapter", save_embedding_layers=False)
    (HERE / "adapter" / "README.md").unlink()

    tokens = torch.randint(300, (1, 40))
    logprobs = model(tokens).logits[0, :-1].log_softmax(-1).gather(1, tokens[0, 1:, None]).flatten()
    (-logprobs.mean()).backward()
    gradient = torch.cat([weight.grad.T.flatten() for weight in model.parameters() if weight.requires_grad])
    expected = {
        "tokens": tokens[0].tolist(),
        "log_probabilities": [round(logprob, 6) for logprob in logprobs.tolist()],
        "gradient": [round(grad, 7) for grad in gradient.tolist()],
    }
    (HERE / "adapter.json").write_text(json.dumps(expected) + "\n")


def main() -> None:
    tokenizer = tiny_tokenizer()
    for layout in LAYOUTS:
        write_expected(layout, str(write_checkpoint(layout, tokenizer)), tokenizer)
    write_adapter()
    real = "HuggingFaceTB/SmolLM2-135M-Instruct"
    write_expected("smollm2", real, AutoTokenizer.from_pretrained(real))


if __name__ == "__main__":
    main()
