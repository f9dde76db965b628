"""The baseline: Corrobora's fan-out written in LangGraph, with its SQLite checkpointer.

It makes the same model calls in the same order, one node for each. It does less around them: a search is a
dictionary lookup, and no view is ranked or cut to a budget.

Usage: langgraph_swarm.py BASE_URL LATENCY_MS K CORPUS DATABASE
"""

import asyncio
import json
import operator
import re
import sys
import time
import tomllib
from pathlib import Path
from typing import Annotated, Any, TypedDict

import aiohttp
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

QUESTION = "What is known of topic7 and topic8?"
QUERIES_PER_PLAN = 8
PROMPTS = Path(__file__).parent.parent / "agents" / "prompts"

Json = dict[str, Any]


def fields(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def listed(item: Json, most: int) -> Json:
    return {"type": "array", "items": item, "maxItems": most}


TEXT: Json = {"type": "string"}
IDS = listed({"type": "string", "enum": ["S1", "S2"]}, 2)
ACTION: Json = {"anyOf": [fields(answer=TEXT, sources=IDS), fields(search=TEXT)]}


class Found(TypedDict, total=False):
    claims: Annotated[list[str], operator.add]


class Search(Found, total=False):
    query: str
    history: str
    quotes: list[str]


class Research(Found, total=False):
    queries: Annotated[list[str], operator.add]
    labels: Annotated[list[str], operator.add]
    gap: str
    answer: str


class Share(TypedDict):
    first: int
    count: int


class Claim(TypedDict):
    claim: str


class Swarm:
    def __init__(self, http: aiohttp.ClientSession, base_url: str, model: str, k: int, corpus: Path) -> None:
        self.http, self.base_url, self.model, self.k, self.calls = http, base_url, model, k, 0
        rows = [json.loads(line) for line in corpus.read_text().splitlines()]
        self.pages: dict[str, str] = {row["title"].lower(): row["text"] for row in rows}
        self.systems = {path.stem: tomllib.loads(path.read_text())["system"] for path in PROMPTS.glob("*.toml")}

    async def ask(self, task: str, prompt: str, schema: Json) -> Json:
        self.calls += 1
        body = {
            "model": self.model,
            "messages": [{"role": "system", "content": self.systems[task]}, {"role": "user", "content": prompt}],
            "response_format": {"type": "json_schema", "json_schema": {"name": task, "schema": schema}},
            "stream": True,
        }
        async with self.http.post(f"{self.base_url}/chat/completions", json=body) as response:
            event = (await response.text()).split("\n", 1)[0].removeprefix("data: ")
        reply: Json = json.loads(json.loads(event)["choices"][0]["delta"]["content"])
        return reply

    async def plan(self, state: Share) -> Research:
        schema = fields(questions=listed(TEXT, state["count"]))
        return {"queries": (await self.ask("plan", f"{QUESTION} {state['first']}", schema))["questions"]}

    async def read(self, state: Search) -> Search:
        pages = [self.pages[topic] for topic in re.findall(r"topic\d+", state["query"])]
        sentences = [sentence for page in pages for sentence in page.split(". ")]
        listing = "\n".join(f"[{number}] {sentence}" for number, sentence in enumerate(sentences, 1))
        reply = await self.ask("read", listing, fields(facts=TEXT, sentences=listed({"type": "integer"}, 5)))
        return {
            "quotes": state.get("quotes", []) + [sentences[number - 1] for number in reply["sentences"]],
            "history": f"{state.get('history', '')}Searched: {state['query']}\n",
        }

    async def act(self, state: Search) -> Search:
        prompt = "\n".join([*state["quotes"], state["history"]])
        action = (await self.ask("act", prompt, fields(thought=TEXT, action=ACTION)))["action"]
        return {"query": action["search"]} if "search" in action else {"claims": [action["answer"]]}

    async def observe(self, state: Search) -> Search:
        schema = fields(claims=listed(fields(claim=TEXT, sources=IDS), 3))
        reply = await self.ask("observe", "\n".join(state["quotes"]), schema)
        return {"claims": [item["claim"] for item in reply["claims"]]}

    async def label(self, state: Claim) -> Research:
        reply = await self.ask("label", state["claim"], fields(status=TEXT))
        return {"labels": [reply["status"]]}

    async def verify(self, state: Research) -> Research:
        schema = fields(thought=TEXT, gaps=listed(fields(missing=TEXT), 2))
        return {"gap": (await self.ask("verify", "\n".join(state["claims"][:100]), schema))["gaps"][0]["missing"]}

    async def answer(self, state: Research) -> Research:
        schema = fields(sentences=listed(fields(text=TEXT, evidence=IDS), 3), short=TEXT)
        reply = await self.ask("answer", "\n".join(state["claims"][:100]), schema)
        await asyncio.gather(*(self.label({"claim": sentence["text"]}) for sentence in reply["sentences"]))
        return {"answer": reply["short"]}

    def shares(self, _: Research) -> list[Send] | str:
        firsts = range(1, self.k, QUERIES_PER_PLAN)
        shares = [Share(first=first, count=min(QUERIES_PER_PLAN, self.k - first)) for first in firsts]
        return [Send("plan", share) for share in shares] or "planned"

    def graph(self) -> StateGraph[Research]:
        searcher = StateGraph(Search, output_schema=Found)
        searcher.add_node("read", self.read).add_node("act", self.act).add_node("observe", self.observe)
        searcher.add_edge(START, "read").add_edge("read", "act").add_edge("observe", END)
        searcher.add_conditional_edges("act", lambda state: "observe" if state.get("claims") else "read")

        graph = StateGraph(Research)
        graph.add_node("plan", self.plan, input_schema=Share).add_node("label", self.label, input_schema=Claim)
        graph.add_node("searcher", searcher.compile())
        graph.add_node("verify", self.verify).add_node("answer", self.answer)
        for after, join in [("plan", "planned"), ("searcher", "merged"), ("label", "labelled")]:
            graph.add_node(join, lambda _: None).add_edge(after, join)
        graph.add_conditional_edges(START, self.shares)
        graph.add_conditional_edges("planned", lambda state: [Send("searcher", {"query": q}) for q in state["queries"]])
        graph.add_conditional_edges(
            "merged", lambda state: [Send("label", {"claim": c}) for c in state["claims"][len(state["labels"]) :]]
        )
        graph.add_conditional_edges("labelled", lambda state: "answer" if state.get("gap") else "verify")
        graph.add_conditional_edges("verify", lambda state: [Send("searcher", {"query": state["gap"]})])
        return graph.add_edge("answer", END)


async def main(base_url: str, latency_ms: str, k: str, corpus: str, database: str) -> None:
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector) as http, AsyncSqliteSaver.from_conn_string(database) as saver:
        swarm = Swarm(http, base_url, latency_ms, int(k), Path(corpus))
        graph = swarm.graph().compile(checkpointer=saver)
        started = time.perf_counter()
        await graph.ainvoke(Research(queries=[QUESTION]), {"configurable": {"thread_id": "bench"}})
        print(json.dumps({"seconds": time.perf_counter() - started, "model_calls": swarm.calls}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
