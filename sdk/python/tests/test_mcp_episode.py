"""The tools of `stockade mcp` for a long episode, through the official client."""

import re

import httpx
import pytest

pytestmark = pytest.mark.anyio


def told(answer):
    return answer.content[0].text


async def shown(client, terminal, text, **arguments):
    """Calls `terminal` until it has shown the text, and returns the last answer."""
    seen = ""
    for _ in range(100):
        answer = await client.call_tool("terminal", {"id": terminal, **arguments})
        if text in (seen := seen + told(answer)):
            return answer
        assert not answer.is_error, seen
        arguments = {}
    raise AssertionError(seen)


async def start(client, command):
    started = await client.call_tool("terminal", {"command": command, "wait_seconds": 1})
    return re.search(r"`id` is (\w+)", told(started))[1]


async def test_code_keeps_variables_and_returns_plots(connect):
    async with connect() as client:
        await client.call_tool("run_code", {"code": "import matplotlib.pyplot as plt; x = 6"})
        answer = await client.call_tool("run_code", {"code": "plt.plot([1, x]); x * 7"})
        assert "42" in answer.structured_content["stdout"]
        assert [block.type for block in answer.content] == ["text", "image"]
        failed = await client.call_tool("run_code", {"code": "x / 0"})
        assert failed.is_error and "ZeroDivisionError" in told(failed)


async def test_a_terminal_is_typed_into_and_a_port_is_reached_only_with_the_permit(connect):
    async with connect() as client:
        shell = await start(client, "sh")
        await shown(client, shell, "42", input="echo $((6 * 7))\n")
        await shown(client, shell, "Serving HTTP", input="python3 -m http.server 8000\n")
        address = re.search(
            r"http://\S+", told(await client.call_tool("forward_port", {"port": 8000}))
        )
        async with httpx.AsyncClient(trust_env=False, timeout=120) as browser:
            assert (await browser.get(f"{address[0]}/notes.txt")).text == "old\n"
        refused = await client.call_tool("forward_port", {"port": 9999})
        assert refused.structured_content["status"] == "denied"
        await shown(client, shell, "signal 9", kill=True)


async def test_time_is_extended_only_as_far_as_the_user_allows(connect):
    async with connect("--wall-time", "4m") as client:
        assert "no more time" in told(await client.call_tool("time_left", {"extend_seconds": 1}))
    async with connect("--wall-time", "4m", "--extend-up-to", "8m") as client:
        extended = await client.call_tool("time_left", {"extend_seconds": 240})
        assert int(re.search(r"(\d+) seconds are left", told(extended))[1]) > 240
        assert "at most 8m" in told(await client.call_tool("time_left", {"extend_seconds": 1}))


async def test_a_sandbox_that_ended_gives_its_diff_and_is_then_replaced_with_a_note(connect):
    async with connect("--cpu-time", "1s") as client:
        spin = "echo edit >mine; timeout 600 sh -c 'while :; do :; done'"
        assert "Get its diff" in told(await client.call_tool("shell", {"command": spin}))
        assert "+edit" in told(await client.call_tool("diff", {}))
        again = await client.call_tool("shell", {"command": "ls"})
        assert again.structured_content["stdout"] == "notes.txt\n"
        assert "a new one" in told(again)
