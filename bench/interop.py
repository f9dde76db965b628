"""Checks that PEFT, transformers and TensorBoard read a training's output, and that the weights score as ours do.

It trains one step from those weights on one SFT example, in f32, and compares that step's loss with PyTorch's. Needs
torch, transformers, peft and tensorboard. It exits with 1 if a check fails.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from peft import AutoPeftModelForCausalLM
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForCausalLM, AutoTokenizer

TOLERANCE = 1e-4
RECIPE = """
research = {{ k = 1, rounds = 0, precision = "f32" }}
world = {{ train_questions = 1, eval_questions = 1 }}
{lora}
stage = [{{ name = "check", steps = 1, learning_rate = 1e-9, sft = {{ file = "lesson.jsonl", batch = 1 }} }}]
"""


def our_loss(binary: str, weights: Path, is_adapter: bool, example: str) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "lesson.jsonl").write_text(example)
        (folder / "recipe.toml").write_text(RECIPE.format(lora="lora = { rank = 1, alpha = 1 }" * is_adapter))
        flags = ["--adapter" if is_adapter else "--model", str(weights), "--out", str(folder / "out"), "--quiet"]
        subprocess.run([binary, "train", str(folder / "recipe.toml"), *flags], check=True, stdout=subprocess.DEVNULL)
        return float(json.loads((folder / "out" / "metrics.jsonl").read_text())["loss"])


def their_loss(weights: Path, is_adapter: bool, example: str) -> float:
    kind = AutoPeftModelForCausalLM if is_adapter else AutoModelForCausalLM
    model = kind.from_pretrained(weights, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(model.config.name_or_path)
    *prompt, reply = json.loads(example)["messages"]
    asked = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, tokenize=False)
    given, written = (tokenizer.encode(text, add_special_tokens=False) for text in [asked, reply["content"]])
    written.append(tokenizer.eos_token_id)
    return float(model(torch.tensor([given + written]), labels=torch.tensor([[-100] * len(given) + written])).loss)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    is_adapter = (given.out / "adapter").exists()
    weights = given.out / ("adapter" if is_adapter else "model")

    # The reply is one that the model does not expect, so the loss is far from zero and every logit counts.
    first, *_, last = map(json.loads, next(given.out.glob("lessons/*.jsonl")).read_text().strip().split("\n"))
    request = [message for message in first["messages"] if message["role"] == "user"][-1]
    example = json.dumps({"messages": [request, last["messages"][-1]]})
    with torch.no_grad():
        ours, theirs = our_loss(given.binary, weights, is_adapter, example), their_loss(weights, is_adapter, example)
    print(f"loss: {ours:.6f} here, {theirs:.6f} in PyTorch")

    rows = [json.loads(line) for line in (given.out / "metrics.jsonl").read_text().splitlines()]
    events = EventAccumulator(str(given.out / "tensorboard"), size_guidance={"scalars": 0}).Reload()
    read = {it.step: it.value for stage in {row["stage"] for row in rows} for it in events.Scalars(f"{stage}/loss")}
    has_every_loss = all(abs(read.get(row["step"], 1e9) - row["loss"]) < TOLERANCE for row in rows)
    print(f"TensorBoard has the loss of all {len(rows)} steps: {has_every_loss}")
    sys.exit(0 if abs(ours - theirs) < TOLERANCE * theirs and has_every_loss else 1)


if __name__ == "__main__":
    main()
