"""Measures the training daemon against slow and faulty services, from a warm start of world-rler.toml. Linux only.

`overlap` finds a latency that leaves the cores idle half the time in lockstep, and then samples one step ahead.
`soak` injects faults, outages, kills and a damaged checkpoint; it exits with 1 if a step is lost.
"""

import argparse
import asyncio
import json
import os
import random
import signal
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from services import Services

RECIPE = """
[research]
method = "searcher"
model = "{start}/model"
search = "search-r1={url}"
cache = "off"
report = true
tool_calls_per_searcher = 3
results_per_search = 3
precision = "bf16"
concurrency = 64
[judge]
model = "scripted"
base_url = "{url}/v1"
concurrency = 512
[data]
train = "{out}.jsonl"
eval = "{start}/world/eval.jsonl"
[eval]
score = "facts"
every = 50
limit = 20
[keep]
runs = 200
[[stage]]
name = "rler"
steps = 1000000
learning_rate = 0.00005
[stage.grpo]
questions = 4
rollouts = 8
reward = "rubrics"
advantage = "deviation"
readers = true
beta = 0.02
ahead = {ahead}
"""
# There are few enough questions for each to get its rubrics during the warm-up.
QUESTIONS = 200
WARM_UP_STEPS, TIMED_STEPS = 2, 24


class Daemon:
    def __init__(self, binary: str, start: Path, out: Path, url: str, ahead: int) -> None:
        self.command, self.out = [binary, "train", f"{out}.toml", "--out", str(out)], out
        questions = (start / "world" / "train.jsonl").read_text().splitlines(keepends=True)
        Path(f"{out}.jsonl").write_text("".join(questions[:QUESTIONS]))
        Path(f"{out}.toml").write_text(RECIPE.format(start=start, out=out, url=url, ahead=ahead))

    async def start(self) -> None:
        with open(f"{self.out}.log", "a") as log:
            self.process = await asyncio.create_subprocess_exec(*self.command, stdout=log, stderr=log)

    async def end(self, by: signal.Signals) -> int:
        self.process.send_signal(by)
        return await self.process.wait()

    def rows(self) -> list[dict[str, Any]]:
        path = self.out / "metrics.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    async def reach(self, step: int) -> tuple[float, float, float]:
        """Waits for the step. Returns the wall time, and the CPU time of the daemon and of the services."""
        while len(self.rows()) < step:
            assert self.process.returncode is None, f"it ended; see {self.out}.log"
            await asyncio.sleep(0.05)
        ticks = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return time.perf_counter(), sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), time.process_time()

    def megabytes(self) -> float:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


async def overlap(binary: str, start: Path, folder: Path, services: Services, url: str) -> None:
    async def measure(name: str, latency: float, ahead: int) -> tuple[float, float]:
        daemon, services.latency = Daemon(binary, start, folder / name, url, ahead), latency
        await daemon.start()
        before, after = await daemon.reach(WARM_UP_STEPS), await daemon.reach(WARM_UP_STEPS + TIMED_STEPS)
        await daemon.end(signal.SIGTERM)
        elapsed, spent, served = (end - start for start, end in zip(before, after, strict=True))
        # The services stand in for other machines, so their CPU time does not count as available to the daemon.
        whole, seconds = elapsed * len(os.sched_getaffinity(0)), elapsed / TIMED_STEPS
        busy = spent / (whole - served)
        print(f"| {latency * 1000:.0f} ms | {ahead} | {busy:.1%} | {served / whole:.1%} | {3600 / seconds:,.0f} |")
        return busy, seconds

    print("| Latency | `ahead` | Cores busy | Taken by the services | Steps an hour |\n" + "|---" * 5 + "|")
    (busy, seconds), (_, slower) = await measure("instant", 0, 0), await measure("probe", 0.2, 0)
    latency = 0.2 * (2 * busy - 1) * seconds / (slower - seconds)
    for ahead in range(3):
        await measure(f"ahead-{ahead}", latency, ahead)


async def soak(daemon: Daemon, services: Services, minutes: int) -> bool:
    """Signals and damage come only in the first sixth of the time, so that one process runs for the rest."""
    services.latency, services.fault_share = 0.5, 0.01
    chance, sizes, is_clean = random.Random(0), [], True
    await daemon.start()
    for minute in range(minutes):
        moment = chance.uniform(5, 55)
        await asyncio.sleep(moment)
        if 0 < minute < minutes // 6:
            by = signal.SIGTERM if minute % 3 == 0 else signal.SIGKILL
            is_clean &= await daemon.end(by) == (0 if by == signal.SIGTERM else -by)
            services.counts[by.name] += 1
            *earlier, newest = [None, *sorted(daemon.out.glob("checkpoints/*.safetensors"))]
            if minute % 4 == 0 and newest and earlier[1:]:
                os.truncate(newest, 4096)
                services.counts["damaged checkpoint"] += 1
            await daemon.start()
        # Each outage lasts from one to two minutes.
        if minute % 6 == 4:
            services.down = {["judge", "search"][minute // 6 % 2]}
            services.counts[f"{min(services.down)} outage"] += 1
        await asyncio.sleep(60 - moment)
        services.down = services.down if minute % 6 == 4 else set()
        sizes.append(daemon.megabytes())
        print(f"minute {minute + 1}: step {len(daemon.rows())}, {sizes[-1]:.0f} MB", file=sys.stderr, flush=True)
    is_clean &= await daemon.end(signal.SIGTERM) == 0

    rows, tenth = daemon.rows(), max(1, minutes // 10)
    is_whole = [row["step"] for row in rows] == list(range(1, len(rows) + 1)) and not any(
        "skipped" in it for it in rows
    )
    print("Injected:", dict(sorted(services.counts.items())))
    print(f"Steps: {len(rows)}, each there once: {is_whole}; every stop was as asked: {is_clean}")
    print(f"Rollouts left out: {statistics.mean(row['ungraded'] for row in rows):.2%}")
    print(f"Paused: {sum(row['seconds_paused'] for row in rows):.0f} s")
    print("MB, by tenths:", *(round(statistics.median(sizes[at : at + tenth])) for at in range(0, minutes, tenth)))
    print("Held-out scores:", *(f"{row['eval_score']:.2f}" for row in rows if "eval_score" in row))
    return is_whole and is_clean


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["overlap", "soak"])
    parser.add_argument("binary")
    parser.add_argument("start", type=Path, help="the output folder of the warm start")
    parser.add_argument("folder", type=Path, help="a new one")
    parser.add_argument("--minutes", type=int, default=60)
    given = parser.parse_args()
    given.folder.mkdir(parents=True)
    start, folder = given.start.resolve(), given.folder.resolve()
    url = await (services := Services(start / "world" / "corpus.jsonl")).start()
    if given.kind == "overlap":
        await overlap(given.binary, start, folder, services, url)
    elif not await soak(Daemon(given.binary, start, folder / "soak", url, 1), services, given.minutes):
        sys.exit(1)


if __name__ == "__main__":
    asyncio.run(main())
