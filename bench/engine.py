"""Runs `corrobora bench` beside PyTorch in both precisions and Ollama, and prints a table with the ratios.

The engines take turns, each in a fresh process, and each figure is the best of all rounds.
"""

import argparse
import contextlib
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

Speeds = dict[str, float]
WORK = ["prefill", "decode_1", "decode_8", "train"]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TORCH_PEER = str(Path(__file__).with_name("torch_peer.py"))
# Each of these words is one token.
WORDS = ["the", "of", "mill", "river", "and", "stone", "in", "year", "built", "north"]


def reported(*command: str) -> Speeds:
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    if ended.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{ended.stderr}")
    report = json.loads(ended.stdout)
    return {work: report[work] for work in WORK}


def corrobora(binary: str, model: str, *flags: str) -> Speeds:
    return reported(binary, "bench", "--json", "--quiet", "--model", model, *flags)


@contextlib.contextmanager
def ollama_server(program: str, gguf: Path) -> Iterator[str]:
    """Starts a private Ollama server on the loopback, which serves the file as the model `peer`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host = f"127.0.0.1:{probe.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder:
        variables = {**os.environ, "OLLAMA_HOST": host, "OLLAMA_MODELS": folder, "OLLAMA_NO_CLOUD": "1"}
        Path(folder, "peer.gguf").symlink_to(gguf.resolve())
        Path(folder, "Modelfile").write_text("FROM ./peer.gguf\n")
        with subprocess.Popen(
            [program, "serve"], env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as server:
            try:
                for _ in range(30):
                    time.sleep(1)
                    made = subprocess.run(
                        [program, "create", "peer"], env=variables, cwd=folder, capture_output=True, check=False
                    )
                    if made.returncode == 0:
                        break
                else:
                    sys.exit(f"Ollama did not take {gguf}:\n{made.stderr.decode()}")
                yield host
            finally:
                server.terminate()


def ollama(host: str) -> Speeds:
    """Uses Ollama's own timings. No prompt is in its cache, and the decoding speed is the mean of ten steps."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    replies = []
    for keep_alive in ["1m", "1m", "0"]:
        options = {"num_predict": 10, "num_ctx": 1024, "num_thread": os.cpu_count()}
        prompt = " ".join(random.choices(WORDS, k=512))
        request = {"model": "peer", "prompt": prompt, "raw": True, "stream": False, "keep_alive": keep_alive}
        with direct.open(f"http://{host}/api/generate", json.dumps({**request, "options": options}).encode()) as reply:
            replies.append(json.load(reply))
    whole = [reply for reply in replies if reply.get("eval_count") == 10]
    return {
        "prefill": max(1e9 * reply["prompt_eval_count"] / reply["prompt_eval_duration"] for reply in replies),
        "decode_1": max((1e9 * reply["eval_count"] / reply["eval_duration"] for reply in whole), default=0),
    }


def compare(engines: dict[str, Callable[[], Speeds]], rounds: int) -> None:
    """Each ratio compares the first engine with another."""
    best: dict[str, Speeds] = {name: {} for name in engines}
    for _ in range(rounds):
        for name, measure in engines.items():
            speeds = measure()
            print(name, {work: round(rate, 1) for work, rate in speeds.items()}, file=sys.stderr, flush=True)
            best[name] = {work: max(rate, best[name].get(work, 0)) for work, rate in speeds.items()}

    def row(name: str, speeds: Speeds, form: str) -> None:
        print("|", " | ".join([name, *(form.format(speeds[work]) if work in speeds else "" for work in WORK)]), "|")

    print("| Tokens a second |", " | ".join(WORK), "|\n" + "|---" * 5 + "|")
    for name, speeds in best.items():
        row(name, speeds, "{:.1f}")
    ours = next(iter(best.values()))
    for peer in ["PyTorch", "Ollama"]:
        rows = [speeds for name, speeds in best.items() if name.startswith(peer)]
        if rows:
            row(f"÷ {peer}", {work: ours[work] / max(row[work] for row in rows) for work in rows[0]}, "{:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--precisions", nargs="+", default=["int8", "bf16"], help="Corrobora's")
    parser.add_argument("--torch-script", default=TORCH_PEER, help="any that is called and prints as the default")
    parser.add_argument("--gguf", type=Path, help="the same model in f16; without it Ollama is left out")
    parser.add_argument("--ollama", default="ollama", help="its program")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()

    engines: dict[str, Callable[[], Speeds]] = {}
    for precision in given.precisions:
        engines[f"Corrobora, {precision}"] = partial(corrobora, given.binary, given.model, "--precision", precision)
    for precision in ["bfloat16", "float32"]:
        engines[f"PyTorch, {precision}"] = partial(reported, sys.executable, given.torch_script, precision, given.model)
    with contextlib.ExitStack() as stack:
        if given.gguf:
            engines["Ollama, f16"] = partial(ollama, stack.enter_context(ollama_server(given.ollama, given.gguf)))
        compare(engines, given.rounds)


if __name__ == "__main__":
    main()
