"""Compares a Judge's verdicts with the rules, on the model-labelled pairs of answers in `fixtures/judge-pairs.jsonl`.

A scripted server gives each pair's answer to `corrobora eval`, which scores it as it would any other. The flags after
the folder name the Judge, such as `--judge-model FOLDER --judge-base-url ""` for an embedded one.
"""

import argparse
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

PAIRS = Path(__file__).parent.parent / "fixtures" / "judge-pairs.jsonl"
# This maps each metric to the lowest score at which an answer counts as correct.
MEASURES = {"squad_exact_match": 100, "exact_match": 100, "f1": 50, "correct": 100}

Row = dict[str, Any]


def serve(pairs: list[Row]) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]["content"]
            answer = next((pair["answer"] for pair in pairs if f"Question: {pair['question']}" in prompt), "")
            reply: Row = {"sentences": [{"text": answer, "evidence": []}], "short": answer, "status": "unverified"}
            body = json.dumps({"choices": [{"message": {"content": json.dumps(reply)}, "finish_reason": "stop"}]})
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def scored(binary: str, folder: Path, pairs: list[Row], flags: list[str]) -> list[Row]:
    """Returns the pairs with their scores. Their questions must all differ."""
    folder.mkdir(parents=True, exist_ok=True)
    questions = [{"question": pair["question"], "answers": [pair["accepted"]]} for pair in pairs]
    (folder / "questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in questions))
    (folder / "corpus.jsonl").write_text("".join(json.dumps({"text": pair["question"]}) + "\n" for pair in pairs))
    server = serve(pairs)
    command = [binary, "eval", str(folder / "questions.jsonl"), "--corpus", str(folder / "corpus.jsonl")]
    command += ["--method", "rag", "--model", "scripted", "--base-url", f"http://127.0.0.1:{server.server_port}/v1"]
    subprocess.run([*command, "--jobs", "8", "--out", str(folder / "out"), *flags], check=True)
    server.shutdown()
    results = map(json.loads, (folder / "out" / "results.jsonl").read_text().splitlines())
    return [{**result, **pair} for pair, result in zip(pairs, results, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("folder", type=Path, help="where the experiments go; they resume from there")
    given, flags = parser.parse_known_args()
    pairs = [json.loads(line) for line in PAIRS.read_text(encoding="utf-8").splitlines()]
    right, wrong = (
        scored(given.binary, given.folder / name, [pair for pair in pairs if pair["is_right"] == is_right], flags)
        for name, is_right in [("right", True), ("wrong", False)]
    )
    for measure, least in MEASURES.items():
        accepted, mistaken = (sum((row.get(measure) or 0) >= least for row in rows) for rows in [right, wrong])
        print(
            f"{measure} of {least} or more: {accepted} of {len(right)} right answers and {mistaken} of {len(wrong)} "
            f"wrong ones, so it agrees with {accepted + len(wrong) - mistaken} of {len(pairs)} labels"
        )


if __name__ == "__main__":
    main()
