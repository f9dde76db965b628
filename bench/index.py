"""Indexes ten copies of a corpus and searches them, beside SQLite's FTS5.

Usage: index.py BUILD_FOLDER CORPUS.jsonl QUESTIONS.jsonl
BUILD_FOLDER holds `corrobora` and `examples/timed-search`. Each copy has its own URLs.
"""

import json
import os
import re
import resource
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COPIES = 10
PEER_QUERIES = 100


def multiply(corpus: Path, target: Path) -> int:
    count = 0
    with target.open("w") as out:
        for copy in range(COPIES):
            with corpus.open() as lines:
                for row in map(json.loads, lines):
                    print(json.dumps(row | {"url": f"{row['url']}?copy={copy}"}), file=out)
                    count += 1
    return count


def report(name: str, seconds: float, who: int, queries: list[float]) -> None:
    megabytes = resource.getrusage(who).ru_maxrss / 1024
    median, slow = 1000 * statistics.median(queries), 1000 * statistics.quantiles(queries, n=100)[98]
    print(f"{name}: indexed in {seconds:.1f} s, peak {megabytes:.0f} MB; query {median:.1f} ms, p99 {slow:.1f} ms")


def corrobora(build: Path, corpus: Path, questions: list[str]) -> None:
    environment = os.environ | {"CORROBORA_HOME": str(corpus.parent / "home")}
    first = [str(build / "corrobora"), "search", "mill", "--corpus", str(corpus), "--quiet"]
    started = time.perf_counter()
    subprocess.run(first, env=environment, stdout=subprocess.DEVNULL, check=True)
    seconds = time.perf_counter() - started
    timer = [build / "examples" / "timed-search", corpus]
    times = subprocess.check_output(timer, input="\n".join(questions), env=environment, text=True)
    report("Corrobora", seconds, resource.RUSAGE_CHILDREN, [float(line) for line in times.split()])


def fts5(corpus: Path, questions: list[str]) -> None:
    database, started = sqlite3.connect(corpus.parent / "peer.db"), time.perf_counter()
    with database, corpus.open() as lines:
        database.execute("CREATE VIRTUAL TABLE passages USING fts5(title, text, url UNINDEXED, tokenize = porter)")
        database.executemany("INSERT INTO passages VALUES (:title, :text, :url)", map(json.loads, lines))
    seconds, times = time.perf_counter() - started, []
    for question in questions[:PEER_QUERIES]:
        # FTS5 has no stop words, so short words are left out of its queries.
        terms = " OR ".join(f'"{word}"' for word in re.findall(r"\w{4,}", question))
        started = time.perf_counter()
        database.execute("SELECT * FROM passages WHERE passages MATCH ? ORDER BY rank LIMIT 5", [terms]).fetchall()
        times.append(time.perf_counter() - started)
    report(f"SQLite {sqlite3.sqlite_version} FTS5", seconds, resource.RUSAGE_SELF, times)


def main(build: Path, corpus: Path, questions_file: Path) -> None:
    questions = [json.loads(line)["question"] for line in questions_file.read_text().splitlines()]
    with tempfile.TemporaryDirectory() as scratch:
        large = Path(scratch) / "corpus.jsonl"
        print(f"{multiply(corpus, large)} records, {len(questions)} queries")
        corrobora(build, large, questions)
        fts5(large, questions)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
