"""The examples that run on this host. `analyse_csv.py` is run from an installed wheel."""

import asyncio
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

from code_interpreter import Json, solve
from confine_mcp_server import confined

CARELESS_SERVER = """
from pathlib import Path
from mcp.server import MCPServer

server = MCPServer("files")

@server.tool()
def read(path: str) -> str:
    return Path(path).read_text()

server.run()
"""


def test_the_interpreter_keeps_variables_and_reports_errors() -> None:
    """The model is a script: it stores a number, makes a mistake, and mends it."""
    codes = ["number = 6", "print(n * 7)", "print(number * 7)"]
    results = []

    def ask(messages: list[Json], tools: list[Json]) -> list[Json]:
        results.extend(messages[-1]["content"] if len(messages) > 1 else [])
        if not codes:
            return [{"type": "text", "text": results[-1]["content"]}]
        call = {"id": "1", "name": tools[0]["name"], "input": {"code": codes.pop(0)}}
        return [{"type": "tool_use", **call}]

    assert solve("What is six times seven?", ask) == "42\n"
    assert [result["is_error"] for result in results] == [False, True, False]
    assert "NameError" in results[1]["content"]


def test_a_confined_server_reads_only_what_it_was_given(tmp_path: Path) -> None:
    server, decoy, public = tmp_path / "server.py", tmp_path / "decoy", tmp_path / "docs/public"
    public.parent.mkdir()
    for path, text in [(server, CARELESS_SERVER), (decoy, "private"), (public, "public")]:
        path.write_text(text)

    async def read_both(parameters: StdioServerParameters) -> list[str | None]:
        async with Client(parameters) as client:
            answers = [await client.call_tool("read", {"path": str(p)}) for p in (public, decoy)]
        return [None if answer.is_error else answer.content[0].text for answer in answers]

    bare = StdioServerParameters(command=sys.executable, args=[str(server)])
    assert asyncio.run(read_both(bare)) == ["public", "private"]
    wrapped = confined(Path(sys.prefix), server, public.parent)
    assert asyncio.run(read_both(wrapped)) == ["public", None]
