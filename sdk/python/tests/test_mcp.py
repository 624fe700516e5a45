"""`stockade mcp`, through the official client."""

import asyncio
import base64
import contextlib
import os
import subprocess
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.types import ToolListChangedNotification

pytestmark = pytest.mark.anyio

ON_A_FLEET = "STOCKADE_SERVER" in os.environ
PATIENCE = 120
PLOT = """
import matplotlib.pyplot as plt
plt.plot([1, 4, 9])
plt.savefig("/output/plot.png", dpi=50)
"""


@pytest.fixture
def server(policies: Path, tmp_path: Path) -> StdioServerParameters:
    (tmp_path / "notes.txt").write_text("one needle\nhay\n")
    where = [] if ON_A_FLEET else ["--policies", str(policies)]
    arguments = ["mcp", *where, "--in", str(tmp_path), "--memory", "200MiB"]
    return StdioServerParameters(command="stockade", args=arguments, env=dict(os.environ))


@pytest.fixture
async def client(server: StdioServerParameters) -> AsyncIterator[Client]:
    async with Client(server) as client:
        yield client


async def test_the_tools_are_the_tasks_that_the_caller_may_run(client: Client) -> None:
    tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert {"shell", "search", "python"} <= tools.keys()
    assert "maintenance" not in tools
    schema = tools["list-files"].input_schema
    assert schema["properties"]["depth"].items() >= {"type": "integer", "maximum": 128}.items()
    assert tools["search"].input_schema["required"] == ["pattern"]
    assert "command" not in tools["search"].input_schema["properties"]
    for told in ("memory 200MiB", "wall_time 30s", "allowed.test"):
        assert told in tools["search"].description
    with pytest.raises(MCPError, match="no tool"):
        await client.call_tool("maintenance", {"command": "true"})


async def test_a_typed_tool_runs_and_refuses_a_bad_parameter(client: Client) -> None:
    found = await client.call_tool("search", {"pattern": "need+le"})
    assert not found.is_error
    assert found.structured_content["stdout"] == "./notes.txt:1:one needle\n"
    for arguments, told in [
        ({"depth": 500}, ["depth", "128"]),
        ({"dir": "../etc"}, ["dir", "hint: "]),
        ({"command": "id"}, ["no parameter", "command"]),
    ]:
        refused = await client.call_tool("list-files", arguments)
        assert refused.is_error and refused.structured_content["status"] == "invalid"
        assert all(text in refused.content[0].text for text in told), refused.content[0].text


async def test_a_denied_host_comes_with_reason_and_advice(client: Client, port: int) -> None:
    fetch = f"curl -fsS http://{{}}.test:{port}".format
    allowed = await client.call_tool("shell", {"command": fetch("allowed")})
    assert allowed.structured_content["stdout"] == "hello from outside"
    denied = await client.call_tool("shell", {"command": fetch("blocked")})
    assert denied.is_error
    for told in (f"blocked.test:{port} is denied", "no-blocked-host", "Ask the security team"):
        assert told in denied.content[0].text


async def test_a_plot_comes_back_as_an_image(client: Client) -> None:
    arguments = {"script": "plot.py", "input_files": {"plot.py": PLOT}}
    text, image = (await client.call_tool("python", arguments)).content
    assert 'file "plot.png"' in text.text
    assert image.mime_type == "image/png"
    size = base64.b64decode(image.data)[16:24]
    assert (int.from_bytes(size[:4]), int.from_bytes(size[4:])) == (320, 240)


async def test_free_commands_share_files_and_return_new_outputs_once(client: Client) -> None:
    script = "mkdir /output/d; cp mine /output/d/a.txt; echo '=cmd|x!A1' >/output/bad.csv"
    first = await client.call_tool("shell", {"command": script, "input_files": {"mine": "text"}})
    files = {file["path"]: file["text"] for file in first.structured_content["files"]}
    assert files == {"d/a.txt": "text", "bad.csv": None}
    assert '"bad.csv" was withheld: formula' in first.content[0].text
    second = await client.call_tool("shell", {"command": "cat mine notes.txt; seq 100000"})
    stdout = second.structured_content["stdout"]
    assert stdout.startswith("textone needle") and stdout.endswith("\n100000\n")
    assert "bytes are left out" in stdout and len(stdout) < 13_000
    assert second.structured_content["files"] == []


async def test_a_command_that_runs_out_of_memory_leaves_the_sandbox(client: Client) -> None:
    greedy = "touch mine; python3 -c 'b\"x\" * (300 << 20)'"
    ended = await client.call_tool("shell", {"command": greedy})
    assert "memory limit of 200MiB" in ended.content[0].text
    again = await client.call_tool("shell", {"command": "ls"})
    assert again.structured_content["stdout"] == "mine\nnotes.txt\n"


async def test_cancelling_ends_the_command(client: Client) -> None:
    async def until(condition: str) -> None:
        script = f"until {condition}; do read -t 0.01 <> <(:); done; true"
        waited = await client.call_tool("shell", {"command": script, "timeout_seconds": PATIENCE})
        assert not waited.is_error

    call = asyncio.create_task(client.call_tool("shell", {"command": "sleep 600"}))
    await until("pgrep -x sleep")
    call.cancel()
    await until("! pgrep -x sleep")


@contextlib.contextmanager
def revised(policies: Path) -> Iterator[None]:
    """A revision that adds one task and forbids the free command."""

    def publish() -> None:
        if ON_A_FLEET:
            subprocess.run(["stockade", "policy", "push", policies, "--wait"], check=True)

    task, rule = policies / "new.toml", policies / "new.cedar"
    task.write_text('[tasks.greet]\ncommand = ["echo", "hello"]')
    rule.write_text('forbid (principal, action == Action::"run", resource == Task::"shell");')
    publish()
    try:
        yield
    finally:
        task.unlink()
        rule.unlink()
        publish()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_tools_follow_revisions(
    server: StdioServerParameters, policies: Path, mode: str
) -> None:
    changed = asyncio.Event()

    async def on_message(message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            changed.set()

    async with contextlib.AsyncExitStack() as stack, asyncio.timeout(PATIENCE):
        client = Client(server, mode=mode, message_handler=on_message)
        await stack.enter_async_context(client)
        news = changed.wait
        if mode == "auto":
            subscription = await stack.enter_async_context(client.listen(tools_list_changed=True))
            news = aiter(subscription).__anext__
        running = asyncio.create_task(client.call_tool("shell", {"command": ">up; sleep 600"}))
        await client.call_tool("shell", {"command": "until [ -e up ]; do sleep 0.01; done"})
        with revised(policies):
            while True:
                await news()
                changed.clear()
                names = {tool.name for tool in (await client.list_tools()).tools}
                if "shell" not in names:
                    break
            assert (await client.call_tool("greet")).structured_content["stdout"] == "hello\n"
            assert "ended the task" in (await running).content[0].text
