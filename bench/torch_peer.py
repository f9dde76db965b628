"""Does the work of `corrobora bench` in PyTorch, and prints its tokens a second as JSON.

Usage: torch_peer.py float32|bfloat16 MODEL [DEVICE]
Needs torch, transformers and peft.
"""

import json
import sys
import time
from collections.abc import Callable

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

LENGTH = 512
SCORED = LENGTH // 4


def main(precision: str, name: str, device: str = "cpu") -> None:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, precision)).to(device)
    prompts = torch.randint(model.config.vocab_size, (8, LENGTH), device=device)

    def best_seconds(tries: int, step: Callable[[], object]) -> float:
        def once() -> float:
            started = time.perf_counter()
            step()
            if device == "cuda":
                torch.cuda.synchronize()
            return time.perf_counter() - started

        return min(once() for _ in range(tries))

    def decoding(count: int) -> float:
        past = model(prompts[:count], logits_to_keep=1).past_key_values
        return count / best_seconds(10, lambda: model(prompts[:count, :1], past_key_values=past))

    with torch.inference_mode():
        prefill = LENGTH / best_seconds(3, lambda: model(prompts[:1], logits_to_keep=1))
        speeds = {"prefill": prefill, "decode_1": decoding(1), "decode_8": decoding(8)}

    adapted = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear")).train()

    def train() -> None:
        logits = adapted(prompts[:1], logits_to_keep=SCORED + 1, use_cache=False).logits
        torch.nn.functional.cross_entropy(logits[0, :SCORED].float(), prompts[0, -SCORED:]).backward()

    print(json.dumps({**speeds, "train": LENGTH / best_seconds(3, train)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
