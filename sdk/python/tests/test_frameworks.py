"""The provider for Inspect AI and the backend for deepagents, with the real packages."""

import asyncio
import os
import subprocess

import pytest
from deepagents import create_deep_agent
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util._sandbox import self_check
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from stockade import Sandbox
from stockade.deepagents import StockadeBackend
from stockade.inspect_ai import StockadeConfig, StockadeSandbox

# They are not this project's to mend.
pytestmark = pytest.mark.filterwarnings("ignore")

# These mostly wait, so they run beside the others.
BESIDE = ("test_exec_timeout",)


def test_inspects_own_self_check_passes_whole():
    config = StockadeConfig(
        image=os.environ["STOCKADE_TEST_IMAGE"],
        root=True,
        user="nobody",
        policies=None if "STOCKADE_SERVER" in os.environ else os.environ["STOCKADE_TEST_POLICIES"],
    )
    passed = []

    async def check(sandbox, names):
        for name in names:
            await getattr(self_check, name)(sandbox)
            passed.append(name)

    async def check_all():
        made = await StockadeSandbox.sample_init("self-check", config, {})
        try:
            sandbox = made["default"]
            # Without ps, the checks of a timeout could not fail.
            assert "ps aux" in (await sandbox.exec(["ps", "aux"])).stdout
            waiting = [name for name in self_check.__all__ if name.startswith(BESIDE)]
            others = [name for name in self_check.__all__ if name not in waiting]
            await asyncio.gather(*(check(sandbox, names) for names in [others, *zip(waiting)]))
        finally:
            await StockadeSandbox.sample_cleanup("self-check", config, made, False)

    asyncio.run(check_all())
    assert len(passed) == 50


def test_an_inspect_task_runs_its_tools_in_a_sandbox(tmp_path):
    outputs = [
        ModelOutput.for_tool_call("mockllm/model", "bash", {"command": "hostname; cat given.txt"}),
        ModelOutput.from_content("mockllm/model", "done"),
    ]
    for output in outputs:
        # Otherwise Inspect fetches a tokenizer to count with.
        output.usage = ModelUsage()
    task = Task(
        dataset=[Sample("Look around.", files={"given.txt": "a sample's file"})],
        solver=[use_tools(bash()), generate()],
        sandbox="stockade",
    )
    model = get_model("mockllm/model", custom_outputs=outputs)
    [log] = eval(task, model=model, log_dir=str(tmp_path), display="none")
    assert log.status == "success", log.error
    assert log.samples[0].messages[2].text == "stockade\na sample's file"


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def test_a_deep_agent_mends_a_project(via, tmp_path):
    (tmp_path / "shop.py").write_text("def total(prices):\n    return max(prices)\n")
    (tmp_path / "check.py").write_text("import shop\nassert shop.total([1, 2]) == 3\n")
    path = "/workspace/shop.py"
    calls = [
        ("execute", {"command": "python3 -B check.py"}),
        ("grep", {"pattern": "def total", "path": "/workspace"}),
        ("read_file", {"file_path": path}),
        ("edit_file", {"file_path": path, "old_string": "max(", "new_string": "sum("}),
        ("write_file", {"file_path": "/workspace/NOTES.md", "content": "Totals are sums.\n"}),
        ("execute", {"command": "sleep 600", "timeout": 1}),
        ("execute", {"command": "python3 -B check.py && echo mended"}),
    ]
    steps = [
        AIMessage("", tool_calls=[{"name": name, "args": args, "id": str(number)}])
        for number, (name, args) in enumerate(calls)
    ]
    with Sandbox.create(via=via, files=tmp_path) as box:
        backend = StockadeBackend(box)
        agent = create_deep_agent(Scripted(messages=iter([*steps, "Done."])), backend=backend)
        messages = agent.invoke({"messages": "Mend the total."})["messages"]
        told = [message.text for message in messages if message.type == "tool"]
        expected = ["AssertionError", "shop.py", "max(prices)", "", "", "timeout of 1s", "mended"]
        assert all(part in text for part, text in zip(expected, told, strict=True)), told
        box.files.write("bad.csv", "=cmd|x!A1\n")
        found = backend.download_files([path, "absent", "/etc", "bad.csv"])
        assert b"sum(" in found[0].content
        assert [each.error for each in found[1:3]] == ["file_not_found", "is_directory"]
        assert "withheld" in found[3].error
        patch = box.diff(exclude=["bad.csv"])
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=tmp_path, check=True)
    subprocess.run(["python3", "check.py"], cwd=tmp_path, check=True)
    assert (tmp_path / "NOTES.md").exists()
