"""Calls `corrobora mcp` with the official SDK, for `tests/end_to_end/mcp_tool.rs`.

Its arguments are an HTTP server's URL and token, then the binary and its flags. The model must never answer a
question that says "slowly".
"""

import asyncio
import json
import subprocess
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import TextContent

URL, TOKEN, BINARY, *FLAGS = sys.argv[1:]
HOME = {"CORROBORA_HOME": "home"}


def newest_status() -> str:
    listed = subprocess.run([BINARY, "runs", "--json"], env=HOME, check=True, capture_output=True)
    return str(json.loads(listed.stdout)[0]["status"])


async def exercise(client: Client, revision: str) -> None:
    assert client.protocol_version == revision, client.protocol_version
    [tool] = (await client.list_tools()).tools
    assert (tool.name, tool.input_schema["properties"]["k"]["maximum"]) == ("research", 64)

    updates: list[tuple[float, str | None]] = []

    async def record(progress: float, total: float | None, message: str | None) -> None:
        updates.append((progress, message))

    # The client checks each result against the tool's output schema.
    first = (
        await client.call_tool("research", {"question": "What of topic7?"}, progress_callback=record)
    ).structured_content
    assert first["status"] == "complete" and f"[{first['sources'][0]['id']}]" in first["answer"], first
    assert first["sources"][0]["quotes"][0].startswith("Survey")
    assert (1, f"Run {first['run_id']}") in updates, updates
    assert len({progress for progress, _ in updates}) == len(updates) > 5, updates
    second = await client.call_tool("research", {"question": "And then?", "k": 1, "follows": first["run_id"]})
    assert not second.is_error, second

    for key, value, words in [("corpus", "a", "unknown field"), ("k", 65, "1 to 64"), ("follows", "last", "whole id")]:
        refused = await client.call_tool("research", {"question": "Why?", key: value})
        assert refused.is_error and isinstance(refused.content[0], TextContent) and words in refused.content[0].text

    updates.clear()
    call = asyncio.create_task(client.call_tool("research", {"question": "And slowly?"}, progress_callback=record))
    while not updates:
        await asyncio.sleep(0.02)
    assert newest_status() == "running"
    call.cancel()
    while newest_status() != "interrupted":
        await asyncio.sleep(0.02)


async def main() -> None:
    for mode, revision in [("auto", "2026-07-28"), ("legacy", "2025-11-25")]:
        stdio = StdioServerParameters(command=BINARY, args=["mcp", *FLAGS], env=HOME)
        async with asyncio.timeout(90), Client(stdio, mode=mode) as client:
            await exercise(client, revision)
        async with (
            asyncio.timeout(90),
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60) as http,
            Client(streamable_http_client(URL, http_client=http), mode=mode) as client,
        ):
            await exercise(client, revision)


asyncio.run(main())
