"""Scores the main text that `read` gives for saved pages, beside trafilatura's.

Usage: extraction.py BINARY PAGES MULTILINGUAL_PAGES
Each folder has an `index.jsonl`. For PAGES, a row names a `file` and its `expected` text. For
MULTILINGUAL_PAGES, a row names a `file`, the encoding that it `decodes_as`, and snippets that the main
text should be `with` and `without`.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import trafilatura


def rows(folder: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (folder / "index.jsonl").read_text().splitlines()]


def read(binary: str, page: Path) -> str:
    return subprocess.run([binary, "read", str(page)], stdout=subprocess.PIPE, check=False).stdout.decode()


def peer(page: Path) -> str:
    return trafilatura.extract(page.read_bytes(), include_comments=False) or ""


def grams(text: str) -> Counter[tuple[str, ...]]:
    words = re.findall(r"\w+", text)
    return Counter(tuple(words[at : at + 4]) for at in range(max(1, len(words) - 3)))


def f1(found: str, expected: str) -> float:
    ours, theirs = grams(found), grams(expected)
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())


def score_articles(binary: str, folder: Path) -> None:
    scores = []
    for row in rows(folder):
        page, expected = folder / row["file"], (folder / row["expected"]).read_text()
        scores.append((f1(read(binary, page), expected), f1(peer(page), expected)))
        print(f"{scores[-1][0]:.3f} {scores[-1][1]:.3f} {row['file']}")
    ours, theirs = (statistics.mean(column) for column in zip(*scores, strict=True))
    print(f"mean F1 of {len(scores)} pages: Corrobora {ours:.3f}, trafilatura {theirs:.3f}")


def holds(text: str, snippet: str) -> bool:
    return " ".join(snippet.split()) in " ".join(text.split())


def score_languages(binary: str, folder: Path) -> None:
    """A page decodes correctly if it reads as it does once converted from its known encoding to UTF-8."""
    tally: Counter[str] = Counter()
    for row in rows(folder):
        page = folder / row["file"]
        text = read(binary, page)
        with tempfile.TemporaryDirectory() as scratch:
            converted = Path(scratch) / page.name
            converted.write_text(page.read_bytes().decode(row["decodes_as"], "replace"), "utf-8-sig", newline="")
            is_decoded = bool(text.strip()) and text == read(binary, converted) and "\ufffd" not in text
        tally.update(pages=1, decoded=is_decoded, wanted=len(row["with"]), unwanted=len(row["without"]))
        for name, found in ("Corrobora", text), ("trafilatura", peer(page)):
            kept, leaked = (sum(holds(found, snippet) for snippet in row[key]) for key in ("with", "without"))
            tally.update({f"{name} kept": kept, f"{name} leaked": leaked})
            print(f"{name} kept {kept}/{len(row['with'])}, leaked {leaked}; ", end="")
        print("decoded" if is_decoded else "NOT DECODED", row["file"])
    print(dict(tally))


if __name__ == "__main__":
    score_articles(sys.argv[1], Path(sys.argv[2]))
    score_languages(sys.argv[1], Path(sys.argv[3]))
