"""A scripted judge and a Search-R1 server on the loopback, with latency and faults that a benchmark sets."""

import asyncio
import json
import random
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

FAULTS = ["500", "429", "reset", "nonsense"]
NAME = re.compile(r"\b[A-Z][a-z]{5}\b")
SENTENCE = re.compile(r"The \w+ of \w+ is \w+")


def judged(task: str, prompt: str) -> dict[str, Any]:
    """Grades closely enough to the synthetic task's rules that training has something to learn."""
    before, _, last = prompt.rpartition("\n")
    if task in ("ground", "evolve"):
        facts = [f"It says: {fact}" for fact in dict.fromkeys(SENTENCE.findall(prompt.rpartition("Answers:")[2]))]
        return {"rubrics": facts[:4] or ["It answers."]} if task == "ground" else {"good": facts[:5], "bad": []}
    is_there = any(fact in before for fact in SENTENCE.findall(last))
    grades = {"score": ["no", "yes"], "support": ["unsupported", "supported"], "need": ["yes", "yes"]}
    return {"thought": "By rule.", "grade": grades[task][is_there]}


class Services:
    def __init__(self, corpus: Path) -> None:
        self.latency, self.fault_share = 0.0, 0.0
        # This holds the services that are down: "judge", "search" or both.
        self.down: set[str] = set()
        self.counts: Counter[str] = Counter()
        self.random = random.Random(0)
        self.pages: dict[str, list[dict[str, str]]] = defaultdict(list)
        for page in map(json.loads, corpus.read_text().splitlines()):
            self.pages[page["title"]].append(page)

    async def start(self) -> str:
        self.server = await asyncio.start_server(self.converse, "127.0.0.1", 0, backlog=1024)
        return f"http://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                if head.startswith(b"get "):
                    writer.write(b"HTTP/1.1 404 -\r\ncontent-length: 0\r\n\r\n")
                    continue
                length = int(head.partition(b"content-length:")[2].split()[0])
                status, kind, text = await self.reply(json.loads(await reader.readexactly(length)))
                headers = f"HTTP/1.1 {status} -\r\ncontent-type: {kind}\r\ncontent-length: {len(text.encode())}"
                writer.write(f"{headers}\r\n\r\n{text}".encode())
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            writer.close()

    async def reply(self, body: dict[str, Any]) -> tuple[int, str, str]:
        service = "search" if "queries" in body else "judge"
        fault = self.random.choice(FAULTS) if self.random.random() < self.fault_share else ""
        fault = "503" if service in self.down else fault
        self.counts[f"{service} {fault or 'ok'}"] += 1
        await asyncio.sleep(self.latency)
        if fault == "reset":
            raise ConnectionResetError
        if fault.isdigit():
            return int(fault), "application/json", '{"error": {"message": "an injected fault"}}'
        if service == "search":
            found = {"result": [self.search(body["queries"][0])[: body["topk"]]]}
            return 200, "application/json", "<html>" if fault else json.dumps(found)
        task, prompt = body["response_format"]["json_schema"]["name"], body["messages"][-1]["content"]
        text = "Hmm." if fault else json.dumps(judged(task, prompt))
        chunk = json.dumps({"choices": [{"delta": {"content": text}, "finish_reason": "stop"}]})
        return 200, "text/event-stream", f"data: {chunk}\n\ndata: [DONE]\n\n"

    def search(self, query: str) -> list[dict[str, str]]:
        words = set(query.split())
        pages = [page for name in NAME.findall(query) for page in self.pages.get(name, [])]
        return sorted(pages, key=lambda page: -len(words.intersection(page["text"].split())))
