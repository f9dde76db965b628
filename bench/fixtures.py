"""Asks a real model the fixture questions, and prints how many it gets right and how long it takes.

Usage: fixtures.py BINARY [FLAGS OF `ask`...]
An answer is right if its short form holds an accepted answer and no rival from the same question.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures"


def main(binary: str, *flags: str) -> None:
    rows = [json.loads(line) for line in (FIXTURES / "questions.jsonl").read_text().splitlines()]
    right, times = 0, []
    for row in rows:
        command = [binary, "ask", row["question"], "--corpus", str(FIXTURES / "corpus"), "--json", "--quiet", *flags]
        started = time.perf_counter()
        ended = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        times.append(time.perf_counter() - started)
        short = json.loads(ended.stdout)["answer"]["short"] if ended.returncode == 0 else ""
        said = short.casefold()
        is_right = any(answer.casefold() in said for answer in row["answers"])
        is_right &= not any(rival.casefold() in said for rival in row.get("rivals", []))
        right += is_right
        print(f"{'right' if is_right else 'wrong'} {times[-1]:4.0f} s  {row['question']} {short!r}", flush=True)
    print(f"{right} of {len(rows)} right, median {statistics.median(times):.0f} s a question")


if __name__ == "__main__":
    main(*sys.argv[1:])
