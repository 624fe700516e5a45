"""The files that go into and out of `stockade mcp`, through the official client."""

import asyncio
import base64
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest
from mcp import Client, MCPError

pytestmark = pytest.mark.anyio

Connect = Callable[..., Client]
FIXTURES = Path(__file__).parents[3] / "crates/scan/fixtures"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
PARQUET = b"PAR1\x00\x15\xffPAR1"


def encoded(content: bytes) -> str:
    return base64.b64encode(content).decode()


@pytest.mark.parametrize("tool", ["shell", "python"])
async def test_binary_files_go_in_and_arrive_as_resources_and_in_the_folder(
    connect: Connect, tmp_path: Path, tool: str
) -> None:
    files = {name: (FIXTURES / name).read_bytes() for name in ["plot.pdf", "sum.xlsx"]}
    files["table.parquet"] = PARQUET
    given = files | {"macro.xlsm": (FIXTURES / "macro.xlsm").read_bytes()}
    copy = "import shutil; shutil.copytree('d', '/output', dirs_exist_ok=True)"
    arguments = {
        "input_files": {"copy_out.py": copy},
        "input_files_base64": {f"d/{name}": encoded(content) for name, content in given.items()},
    }
    arguments |= (
        {"command": "python3 copy_out.py"} if tool == "shell" else {"script": "copy_out.py"}
    )
    async with connect("--out", tmp_path / "out") as client:
        text, *blocks = (await client.call_tool(tool, arguments)).content
        listed = (await client.list_resources()).resources
    assert '"macro.xlsm" was withheld' in text.text and "saved for the user" in text.text
    assert [base64.b64decode(block.resource.blob) for block in blocks] == list(files.values())
    assert [block.resource.mime_type for block in blocks] == [
        "application/pdf",
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
        "application/vnd.apache.parquet",
    ]
    assert {each.name: each.read_bytes() for each in (tmp_path / "out").iterdir()} == files
    assert [each.name for each in listed] == list(files)


async def test_large_files_come_as_links_or_are_said_not_to_have_come(
    connect: Connect, tmp_path: Path
) -> None:
    make = "cd /output; truncate -s 4M link.bin; mkdir d; truncate -s 17M d/huge; seq 9999 >long"
    async with connect() as client:
        text, binary, long = (await client.call_tool("shell", {"command": make})).content
        assert '"d/huge", were not delivered' in text.text
        [whole] = (await client.read_resource(binary.uri)).contents
        assert base64.b64decode(whole.blob) == bytes(4 << 20)
        [whole] = (await client.read_resource(long.uri)).contents
        assert whole.text.split() == [str(number) for number in range(1, 10000)]
        with pytest.raises(MCPError, match="no such file"):
            await client.read_resource("stockade://files/1/../../etc/passwd")
    async with connect("--out", tmp_path / "out") as client:
        result = await client.call_tool("shell", {"command": make})
    assert "not delivered" not in result.content[0].text
    assert (tmp_path / "out/d/huge").stat().st_size == 17 << 20


async def test_the_tools_upload_download_and_give_a_patch_that_applies(
    connect: Connect, tmp_path: Path
) -> None:
    async with connect("--out", tmp_path / "out") as client:
        upload = {"path": "d/a.bin", "content_base64": encoded(PARQUET)}
        assert not (await client.call_tool("upload_file", upload)).is_error
        for wrong, told in [({"content_base64": "?"}, "not base64"), ({"sandbox": "x"}, "shell")]:
            refused = await client.call_tool("upload_file", upload | wrong)
            assert refused.is_error and told in refused.content[0].text
        await client.call_tool("shell", {"command": "echo new >notes.txt; touch junk .envrc"})
        diff = await client.call_tool("diff", {"exclude": ["junk"]})
        _, block = (await client.call_tool("download_files", {"path": "d"})).content
    assert "-old\n+new" in diff.content[0].text
    assert 'the change to ".envrc" was withheld' in diff.content[0].text
    assert base64.b64decode(block.resource.blob) == (tmp_path / "out/a.bin").read_bytes() == PARQUET
    apply = ["git", "apply", tmp_path / "out/changes.patch"]
    await asyncio.to_thread(subprocess.run, apply, cwd=tmp_path / "in", check=True)
    assert sorted(os.listdir(tmp_path / "in")) == ["d", "notes.txt"]
    assert (tmp_path / "in/d/a.bin").read_bytes() == PARQUET


@pytest.mark.parametrize("flags", [[], ["--no-structured-content"]])
async def test_a_flag_drops_structured_content_and_its_schema(
    connect: Connect, flags: list[str]
) -> None:
    async with connect(*flags) as client:
        tools = (await client.list_tools()).tools
        arguments = {"command": "echo hi", "input_files_base64": {"/output/a.png": encoded(PNG)}}
        result = await client.call_tool("shell", arguments)
    assert {tool.output_schema is None for tool in tools} == {bool(flags)}
    assert (result.structured_content is None) == bool(flags)
    text, image = result.content
    assert text.text.endswith("hi") and base64.b64decode(image.data) == PNG


async def test_a_long_call_reports_progress(connect: Connect) -> None:
    seen: asyncio.Queue[float] = asyncio.Queue()

    async def on_progress(progress: float, total: float | None, message: str | None) -> None:
        seen.put_nowait(progress)

    async with connect() as client, asyncio.timeout(120):
        waiting = {"command": "until [ -e go ]; do sleep 0.05; done"}
        call = asyncio.create_task(
            client.call_tool("shell", waiting, progress_callback=on_progress)
        )
        assert 0 < await seen.get() < await seen.get()
        await client.call_tool("shell", {"command": "touch go"})
        assert not (await call).is_error


async def test_a_pattern_that_json_schema_lacks_is_described_and_still_enforced(
    connect: Connect,
) -> None:
    async with connect() as client:
        [tool] = [tool for tool in (await client.list_tools()).tools if tool.name == "patterns"]
        good = await client.call_tool("patterns", {"plain": "a.csv", "rusty": "Ab"})
        bad = await client.call_tool("patterns", {"plain": "a.csv", "rusty": "1"})
    plain, rusty = (tool.input_schema["properties"][name] for name in ("plain", "rusty"))
    assert plain["pattern"] == r"^(?:[a-z]+\.csv)$"
    assert "pattern" not in rusty and "(?i)[[:alpha:]]+" in rusty["description"]
    assert (good.is_error, bad.is_error) == (False, True)
