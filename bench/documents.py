"""Compares the text that `read` gives for files with markitdown's, and with docling's stored output.

Usage: documents.py BINARY FOLDER [--differences]
Docling's output for a file is beside it, as NAME.expected.md. No file has a known right text, so each tool is scored on
its share of the distinct words and figures that any tool found. It needs `pip install 'markitdown[all]'`.
"""

import re
import subprocess
import sys
import time
import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from markitdown import MarkItDown

ROUNDS = 3
# The targets of links and images, comments, tags and LaTeX's commands are markup that only some tools write.
MARKUP = re.compile(r"\]\([^)]*\)|<!--.*?-->|</?[a-z][^<>]*>|\\[a-zA-Z]+", re.DOTALL)
UNITS = {"words": re.compile(r"[^\W\d_]{2,}"), "figures": re.compile(r"\d+(?:[.,]\d+)*")}


def read(binary: str, file: Path) -> str:
    done = subprocess.run([binary, "read", str(file)], capture_output=True, text=True, check=False)
    return done.stdout if done.returncode == 0 else ""


def convert(converter: MarkItDown, file: Path) -> str:
    try:
        return str(converter.convert(file).text_content)
    except Exception:
        return ""


def timed(work: Callable[[], str]) -> tuple[str, float]:
    """Returns the text, and the best of a few times."""
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        text = work()
        times.append(time.perf_counter() - started)
    return text, min(times)


def found(text: str, unit: str) -> set[str]:
    return set(UNITS[unit].findall(MARKUP.sub(" ", unicodedata.normalize("NFKC", text)).lower()))


def main(binary: str, folder: Path, shows_differences: bool) -> None:
    converter = MarkItDown()
    counts: Counter[tuple[str, str, str]] = Counter()
    seconds = {"Corrobora": 0.0, "markitdown": 0.0, "markitdown's command": 0.0}
    for file in sorted(path for path in folder.rglob("*.*") if path.suffix != ".md"):
        ours, our_time = timed(partial(read, binary, file))
        theirs, their_time = timed(partial(convert, converter, file))
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "markitdown", str(file)], capture_output=True, check=False)
        seconds["markitdown's command"] += time.perf_counter() - started
        seconds["Corrobora"] += our_time
        seconds["markitdown"] += their_time
        # For some formats markitdown returns the file's own markup, whose tags and codes are no text.
        is_converted = theirs.split()[:20] != file.read_text(errors="replace").split()[:20]
        groups = ["markitdown's files"] if theirs and is_converted else []
        texts = {"Corrobora": ours} | ({"markitdown": theirs} if groups else {})
        if (stored := file.with_name(f"{file.name}.expected.md")).exists():
            texts["docling"] = stored.read_text()
            groups.append("docling's files")
        print(f"{file.name}: {1000 * our_time:.0f} ms against {1000 * their_time:.0f} ms; in {groups}")
        for unit in UNITS:
            by_tool = {tool: found(text, unit) for tool, text in texts.items()}
            everything = set().union(*by_tool.values())
            for group in groups:
                counts[group, unit, "any"] += len(everything)
                for tool in ("Corrobora", group.removesuffix("'s files")):
                    counts[group, unit, tool] += len(by_tool[tool])
            if shows_differences and (missing := sorted(everything - by_tool["Corrobora"])):
                print(f"  {len(missing)} {unit} that only others have: {' '.join(missing[:40])}")
    for (group, unit, tool), count in sorted(counts.items()):
        if tool != "any":
            print(f"{group}, {unit}: {tool} has {100 * count / counts[group, unit, 'any']:.1f}% ({count})")
    print("; ".join(f"{tool}: {total:.2f} s" for tool, total in seconds.items()))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]), "--differences" in sys.argv)
