"""Trains world-navigator.toml with several seeds, beside its controls, and prints held-out accuracy as a table.

Every arm of a seed goes on from a copy of one warm start. Run again with the same folder, it resumes.
"""

import argparse
import json
import math
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

RECIPE = (Path(__file__).parent.parent / "training" / "recipes" / "world-navigator.toml").read_text()
OPENING, WARM_START, GRPO = RECIPE.split("[[stage]]")
Rows = list[dict[str, Any]]


def run(binary: str, out: Path, seed: int, text: str, start: Path | None = None) -> Rows:
    if start and not out.exists():
        shutil.copytree(start, out)
    recipe, started = out.with_suffix(".toml"), time.perf_counter()
    recipe.write_text(text)
    command = [binary, "train", str(recipe), "--out", str(out), "--seed", str(seed), "--quiet"]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    rows = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    print(f"{out.name}: {rows[-1]['eval_score']:.3f} in {time.perf_counter() - started:.0f} s", file=sys.stderr)
    return rows


def train(binary: str, out: Path, seed: int, last_stage: str, start: Path | None = None) -> Rows:
    return run(binary, out, seed, "[[stage]]".join(part for part in [OPENING, WARM_START, last_stage] if part), start)


def at_eight(binary: str, trained: Path) -> float:
    recipe, world = trained.with_name("evaluation.toml"), trained / "world"
    recipe.write_text(f'eval.score = "exact_match"\n[[stage]]{GRPO}')
    flags = [
        "--config",
        trained / "corrobora.toml",
        "--data",
        world / "train.jsonl",
        "--eval-data",
        world / "eval.jsonl",
    ]
    command = [
        binary,
        "train",
        recipe,
        "--out",
        f"{trained}-k8",
        "--steps",
        "0",
        "-k",
        "8",
        "--json",
        "--quiet",
        *flags,
    ]
    return float(json.loads(subprocess.check_output(list(map(str, command))))["eval_score"])


def changed(stage: str, key: str, value: object) -> str:
    text, count = re.subn(f"(?m)^{key} = .*$", f"{key} = {json.dumps(value)}", stage)
    assert count == 1, key
    return text


def arms(binary: str, folder: Path, seed: int) -> dict[str, float]:
    start, tuned = folder / f"{seed}-warm-start", folder / f"{seed}-grpo"
    warm = train(binary, start, seed, "")
    grpo = train(binary, tuned, seed, GRPO, start)
    # This control trains for as long as the warm start took, or as long as GRPO took if that is more.
    warm_seconds, grpo_seconds = (sum(row["seconds"] for row in rows) for rows in (warm, grpo[len(warm) :]))
    steps = math.ceil(len(warm) * max(1, grpo_seconds / warm_seconds))
    controls = {
        "More SFT": ("more-sft", changed(changed(WARM_START, "name", "more"), "steps", steps)),
        "GRPO, shuffled rewards": ("shuffled", GRPO + "shuffle_rewards = true\n"),
        "GRPO, λ = 0": ("lambda-0", changed(GRPO, "lambda", 0.0)),
    }
    found = {"Warm start": warm[-1]["eval_score"], "GRPO": grpo[-1]["eval_score"]}
    for title, (name, stage) in controls.items():
        found[title] = train(binary, folder / f"{seed}-{name}", seed, stage, start)[-1]["eval_score"]
    found |= {"Warm start at K = 8": at_eight(binary, start), "GRPO at K = 8": at_eight(binary, tuned)}
    print(seed, found, file=sys.stderr)
    return found


def compare(measure: Callable[[str, Path, int], dict[str, float]], description: str, seeds: list[int]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("binary")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=seeds, help="the recipe was tuned on lower ones")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    by_seed = [measure(given.binary, given.folder, seed) for seed in given.seeds]

    print("| % |", *(f"Seed {seed} |" for seed in given.seeds), "Mean | Deviation |")
    print("|---" * (len(by_seed) + 3) + "|")
    for title in by_seed[0]:
        values = [100 * found[title] for found in by_seed]
        spread = statistics.stdev(values) if len(values) > 1 else math.nan
        print(f"| {title} |", *(f"{value:.1f} |" for value in [*values, statistics.mean(values), spread]))


if __name__ == "__main__":
    compare(arms, __doc__, [3, 4, 5])
