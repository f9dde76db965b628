"""Measures Searchers on NATS workers against a scripted loopback model, beside one process. Linux only.

Run it on an idle machine with nats-server, after `cargo build --workspace --features nats --bins --examples`.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from swarm import QUESTION

SEARCHERS = 256
SLOTS = 4


def start(stack: ExitStack, command: list[str], folder: Path, ready_text: str) -> tuple[int, str]:
    """Starts a process and waits until it prints `ready_text`. Returns its id and its output so far."""
    log = Path(stack.enter_context(tempfile.NamedTemporaryFile(dir=folder)).name)
    with log.open("w") as output:
        process = stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output, cwd=folder))
    stack.callback(process.kill)
    while ready_text not in (printed := log.read_text()):
        if process.poll() is not None:
            raise SystemExit(f"{command[0]} failed: {printed}")
        time.sleep(0.05)
    return process.pid, printed


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def ask(command: list[str], folder: Path) -> tuple[float, float, int]:
    """Returns the run's wall time, its CPU time, and the tokens of its Searchers and Readers."""
    before, started = os.times(), time.perf_counter()
    outcome = json.loads(subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout)
    seconds, after = time.perf_counter() - started, os.times()
    if outcome["status"] != "complete" or len(outcome["queries"]) != SEARCHERS:
        raise SystemExit(f"the run fell short: {outcome['warnings']}")
    roles = [outcome["usage"]["roles"][role] for role in ("searcher", "reader")]
    busy = after.children_user + after.children_system - before.children_user - before.children_system
    return seconds, busy, sum(role["prompt_tokens"] + role["completion_tokens"] for role in roles)


def measure(binary: str, folder: Path, url: str, latency_ms: int, workers: int, slots: int) -> None:
    shared = ["--corpus", "topics.jsonl", "--base-url", url, "--model", str(latency_ms), "--concurrency", "4096"]
    command = [binary, "ask", QUESTION, "-k", str(SEARCHERS), "--rounds", "0", "--json", "--quiet", *shared]
    with ExitStack() as stack:
        store = stack.enter_context(tempfile.TemporaryDirectory())
        nats = ["nats-server", "-js", "-sd", store, "-a", "127.0.0.1", "-p", "-1", "-m", "-1"]
        server, said = start(stack, nats, folder, "Server is ready")
        address, monitor = (re.findall(rf"{word} on (\S+)", said)[0] for word in ("connections", "monitor"))
        for _ in range(workers):
            start(stack, [binary, "worker", "--nats", address, "--slots", str(slots), *shared], folder, "is ready")
        idle = processor_seconds(server)
        seconds, busy, tokens = ask(command + (["--nats", address] if workers else []), folder)
        serving = processor_seconds(server) - idle
        with urllib.request.urlopen(f"http://{monitor}/varz") as reply:
            traffic = json.load(reply)
    each = [traffic["in_msgs"], traffic["in_bytes"] / 1000, tokens, 1000 * busy, 1000 * serving]
    cells = [latency_ms, workers, slots or "", f"{seconds:.1f}", f"{SEARCHERS / seconds:.1f}"]
    print("|", " | ".join(map(str, cells + [f"{total / SEARCHERS:.1f}" for total in each])), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="such as target/debug")
    build = parser.parse_args().build.resolve()
    binary = str(build / "corrobora")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ.update(CORROBORA_HOME=str(folder / "home"), CORROBORA_FOLLOW_NAMES="false")
        _, url = start(stack, [str(build / "examples" / "scripted-server"), "topics.jsonl"], folder, "/v1")
        index = [binary, "search", QUESTION, "--corpus", "topics.jsonl"]
        subprocess.run(index, cwd=folder, check=True, capture_output=True)
        print("The last five columns are for one Searcher.\n")
        print("| Latency, ms | Workers | Slots | Seconds | Searchers a second ", end="")
        print("| Messages | kB | Tokens | Coordinator, ms | Server, ms |\n" + "|---" * 10 + "|")
        for row in [(200, 1, SLOTS), (200, 2, SLOTS), (200, 4, SLOTS), (0, 4, 16), (0, 0, 0)]:
            measure(binary, folder, url.strip(), *row)


if __name__ == "__main__":
    main()
