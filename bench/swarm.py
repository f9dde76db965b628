"""Measures the runtime against a scripted loopback model, side by side with LangGraph. Linux only.

Run it on an idle machine, after `pip install -r bench/requirements.txt`.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "release"
QUESTION = "What is known of topic7 and topic8?"
LATENCY_MS = 200
# A round is read, act, read, act, observe, label. There are two, a verification between them,
# an answer, and the check of its citations.
CALLS_IN_SEQUENCE = 6 + 1 + 6 + 1 + 1


@dataclass(frozen=True, order=True)
class Sample:
    seconds: float
    model_calls: int
    megabytes: float


def run(command: list[str], home: Path) -> tuple[dict[str, Any], float, float]:
    """Returns the command's JSON, its wall time, and its peak memory in megabytes."""
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        # The LangGraph baseline does not follow title links.
        variables = {**os.environ, "CORROBORA_HOME": str(home), "CORROBORA_FOLLOW_NAMES": "false"}
        process = subprocess.Popen(command, stdout=output, cwd=home, env=variables)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status != 0:
            sys.exit(f"{command[0]} failed")
        output.seek(0)
        return json.load(output), seconds, usage.ru_maxrss * 1024 / 1e6


def corrobora(url: str, corpus: Path, latency_ms: int, k: int) -> Sample:
    """Times the process from start to exit, on a fresh journal and a built index."""
    with tempfile.TemporaryDirectory() as home:
        common = ["--corpus", str(corpus), "--json", "--quiet"]
        run([str(RELEASE / "corrobora"), "search", QUESTION, *common], Path(home))
        flags = ["-k", str(k), "--rounds", "1", "--base-url", url, "--model", str(latency_ms), "--concurrency", "4096"]
        outcome, seconds, megabytes = run([str(RELEASE / "corrobora"), "ask", QUESTION, *common, *flags], Path(home))
    if outcome["status"] != "complete":
        sys.exit(f"the run was partial: {outcome['warnings']}")
    return Sample(seconds, outcome["usage"]["model_calls"], megabytes)


def langgraph(url: str, corpus: Path, latency_ms: int, k: int) -> Sample:
    """Times only the graph's invocation, without Python's start or imports."""
    with tempfile.TemporaryDirectory() as home:
        arguments = [url, str(latency_ms), str(k), str(corpus), "checkpoints.sqlite"]
        result, _, megabytes = run([sys.executable, str(ROOT / "bench" / "langgraph_swarm.py"), *arguments], Path(home))
    return Sample(result["seconds"], result["model_calls"], megabytes)


def report(url: str, corpus: Path, repeats: int) -> None:
    print("| Latency | K | Runtime | Model calls | Seconds | ÷ critical path | Calls a second | Peak MB |")
    print("|---|---|---|---|---|---|---|---|")
    for latency_ms, k in [(LATENCY_MS, k) for k in (1, 8, 64, 1024)] + [(0, 64), (0, 1024)]:
        critical_path = (CALLS_IN_SEQUENCE + (k > 1)) * latency_ms / 1000
        for name, measure in [("Corrobora", corrobora), ("LangGraph", langgraph)]:
            median = sorted(measure(url, corpus, latency_ms, k) for _ in range(repeats))[repeats // 2]
            ratio = f"{median.seconds / critical_path:.2f}" if critical_path else ""
            print(
                f"| {latency_ms} ms | {k} | {name} | {median.model_calls} | {median.seconds:.2f} | {ratio} "
                f"| {median.model_calls / median.seconds:.0f} | {median.megabytes:.0f} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="runs for each row, of which the median is shown")
    repeats = parser.parse_args().repeats
    build = ["cargo", "build", "--release", "--locked", "--no-default-features", "-Fcli", "--bins", "--examples"]
    subprocess.run(build, cwd=ROOT, check=True)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder) / "topics.jsonl"
        command = [RELEASE / "examples" / "scripted-server", corpus]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout is not None
                report(server.stdout.readline().strip(), corpus, repeats)
            finally:
                server.kill()


if __name__ == "__main__":
    main()
