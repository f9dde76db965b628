"""Trains world-navigator.toml with a warm start that also shows wide swarms, and prints held-out accuracy against K."""

import json
import re
import subprocess
from pathlib import Path

from world import GRPO, OPENING, WARM_START, changed, compare, run

SIZES = [1, 2, 4, 8, 16, 32, 64]
# No swarm in the warm start is wider than 32, and GRPO uses only K = 1.
SHOWN = [1] * 14 + [2, 3, 4, 8, 16, 32]
# Wide swarms multiply the Searchers' and Readers' SFT examples, which would crowd out the Navigator's.
MIX = "mix = { plan = 1.5, verify = 1.5, answer = 3.0, label = 0.25, read = 0.25, act = 0.08, observe = 0.15 }"


def curve(binary: str, folder: Path, seed: int) -> dict[str, float]:
    trained = folder / f"{seed}-wide"
    warm_start = re.sub("(?m)^mix = .*$", MIX, changed(WARM_START, "k", SHOWN))
    run(binary, trained, seed, "[[stage]]".join([OPENING, warm_start, GRPO]))
    flags = ["--config", trained / "corrobora.toml", "--out", f"{trained}-study", "-k", ",".join(map(str, SIZES))]
    command = [binary, "eval", trained / "world" / "eval.jsonl", "--json", "--quiet", *flags]
    results = json.loads(subprocess.check_output(list(map(str, command))))["results"]
    return {f"K = {row['k']}": row["exact_match"] / 100 for row in results}


if __name__ == "__main__":
    compare(curve, __doc__, [3, 4, 5])
