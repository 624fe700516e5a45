"""openai-agents, and the older SDKs that it pins."""

import asyncio

import agents
import e2b
import e2b_code_interpreter
import pytest
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call
from rig import until

agents.set_tracing_disabled(True)


def test_an_agent_finishes_a_coding_task():
    files = {
        "add.py": File(content=b"def add(a, b):\n    return a - b\n"),
        "check.py": File(content=b"from add import add\nassert add(2, 3) == 5\nprint('passed')\n"),
    }
    commands = ["python3 -B check.py", "sed -i 's/a - b/a + b/' add.py", "python3 -B check.py"]
    steps = [
        [function_call("exec_command", {"cmd": it, "yield_time_ms": 30_000}, call_id=str(number))]
        for number, it in enumerate(commands)
    ]
    model = ScriptedModel([*steps, [assistant_message("Fixed.")]])
    agent = SandboxAgent(name="coder", model=model, capabilities=[Shell()])

    async def work():
        options = E2BSandboxClientOptions(sandbox_type="e2b")
        session = await E2BSandboxClient().create(manifest=Manifest(entries=files), options=options)
        async with session:
            config = agents.RunConfig(
                sandbox=SandboxRunConfig(session=session), tracing_disabled=True
            )
            result = await agents.Runner.run(agent, "Make the check pass.", run_config=config)
            return result, (await session.read("add.py")).read()

    result, source = asyncio.run(work())
    outputs = [it.output for it in result.new_items if it.type == "tool_call_output_item"]
    assert "AssertionError" in outputs[0] and "passed" in outputs[2]
    assert b"a + b" in source and result.final_output == "Fixed."
    assert e2b.Sandbox.list().next_items() == []


def test_commands_files_and_pauses(box):
    box.files.write("a.csv", "=A1+cmd")
    watch = box.files.watch_dir(".")
    assert box.commands.run("ln -s a.csv b; echo a").stdout == "a\n"
    assert until(watch.get_new_events)[0].name == "b"
    with pytest.raises(e2b.SandboxException, match="withheld"):
        box.files.read("a.csv")
    with pytest.raises(e2b.SandboxException, match="keep_memory=False"):
        box.pause()
    box.pause(keep_memory=False)
    assert [entry.name for entry in box.connect().files.list(".")] == ["a.csv", "b"]
    with pytest.raises(e2b.AuthenticationException):
        e2b.Sandbox.connect(box.sandbox_id, api_key="e2b_" + "0" * 64)


def test_run_code_by_domain(by_domain):
    with e2b_code_interpreter.Sandbox.create() as box:
        assert box.run_code("6 * 7").text == "42"
