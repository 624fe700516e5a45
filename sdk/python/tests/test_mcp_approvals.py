"""`stockade mcp` asks its client's user about a permit with `@approval`, in both protocol eras."""

import asyncio
import os
from pathlib import Path
from typing import Any

import pytest
from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult

pytestmark = pytest.mark.anyio

CEDAR = """
permit (principal, action == Action::"run", resource == Task::"shell");
permit (principal, action in [Action::"read", Action::"execute"], resource)
when { resource in [Path::"/usr", Path::"/bin", Path::"/lib", Path::"/lib64"] };
permit (principal, action == Action::"reachPrivate", resource);

@approval("sec")
permit (principal, action == Action::"run", resource == Task::"greet");
@approval("sec")
permit (principal, action == Action::"request", resource == Host::"asked.test");
@approval("sec") @approvalWait("1s")
permit (principal, action == Action::"request", resource == Host::"hurried.test");
"""
SETTINGS = """
edition = 2
[tasks.shell]
[tasks.greet]
command = ["echo", "greetings"]
[hosts]
"asked.test" = "127.0.0.1"
"hurried.test" = "127.0.0.1"
"""


class User:
    """Gives the answers that are lined up, and notes each question."""

    def __init__(self) -> None:
        self.answers: list[str] = []
        self.questions: list[str] = []

    async def __call__(self, context: Any, params: Any) -> ElicitResult:
        self.questions.append(params.message)
        answer = self.answers.pop(0)
        if answer == "late":
            await asyncio.sleep(1.5)
            answer = "allow once"
        if answer == "decline":
            return ElicitResult(action="decline")
        return ElicitResult(action="accept", content={"approval": answer})


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture
def server(tmp_path: Path) -> StdioServerParameters:
    (tmp_path / "main.cedar").write_text(CEDAR)
    (tmp_path / "tasks.toml").write_text(SETTINGS)
    arguments = ["mcp", "--policies", str(tmp_path)]
    environment = {**os.environ, "NO_PROXY": "*"}
    return StdioServerParameters(command="stockade", args=arguments, env=environment)


async def call(client: Client, tool: str, **arguments: str) -> str:
    result = await client.call_tool(tool, arguments)
    return "\n".join(part.text for part in result.content if part.type == "text")


@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
async def test_only_the_users_yes_allows(
    server: StdioServerParameters, port: int, mode: str
) -> None:
    user = User()
    async with Client(server, mode=mode, elicitation_callback=user) as client:

        async def fetch(url: str, *answers: str) -> str:
            user.answers = list(answers)
            text = await call(client, "shell", command=f"curl -s {url} {url}")
            assert user.answers == []
            return text

        asked = f"http://asked.test:{port}"
        assert (await fetch(f"{asked}/a", "allow once", "deny")).count("from outside") == 1
        assert f"request GET asked.test:{port}/a" in user.questions[0]
        assert (await fetch(f"{asked}/b", "allow for this run")).count("from outside") == 2
        declined = await fetch(f"{asked}/c", "decline")
        assert "the user said no" in declined
        assert "from outside" not in declined

        user.answers = ["allow for an hour"]
        for _ in range(2):
            assert "greetings" in await call(client, "greet")

        user.answers = ["late"]
        late = await call(client, "shell", command=f"curl -s http://hurried.test:{port}/")
        assert "no answer came within 1s" in late
        assert "from outside" not in late


async def test_a_client_that_cannot_ask_gets_a_denial(server: StdioServerParameters) -> None:
    async with Client(server) as client:
        assert "cannot ask its user" in await call(client, "greet")
