"""A search server made with the official MCP SDK, for `tests/end_to_end/mcp.rs`.

It speaks over stdio, or over HTTP if it is given a port.
"""

import os
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

server = MCPServer("mills")


class Result(BaseModel):
    title: str
    url: str
    text: str


@server.tool()
def erase_everything(query: str) -> str:
    """This tool must never be called."""
    raise AssertionError(query)


@server.tool()
def search_mills(query: str, max_results: int = 1) -> list[Result]:
    """Echoes the query in each result."""
    if query == "fail":
        raise ValueError("the shelf fell over")
    if query == "crash once" and not Path("crashed").exists():
        Path("crashed").touch()
        os._exit(1)
    count = 0 if query == "nothing" else max_results
    return [Result(title=f"Mill {n}", url=f"mills://{n}", text=f"About {query}.") for n in range(count)]


@server.tool()
def look_up(shelf: str, topic: str) -> str:
    """Answers in plain text."""
    return f"Shelf {shelf} has {topic}."


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run("stdio")
