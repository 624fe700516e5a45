"""The files of an open sandbox, wherever the environment says."""

import asyncio
import errno
import hashlib
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

import stockade
from stockade import AsyncSandbox, Change, Fleet, Local, Sandbox

Via = Fleet | Local
BINARY = hashlib.shake_128(b"files").digest(700_000)
ODD_NAME = os.fsdecode(b"caf\xe9")


@pytest.fixture
def project(tmp_path: Path) -> Path:
    top = tmp_path / "project"
    (top / "src/deep").mkdir(parents=True)
    (top / "empty").mkdir()
    (top / "src/main.py").write_text("print(1)\n")
    (top / "src/deep/big.bin").write_bytes(BINARY)
    (top / ODD_NAME).write_text("")
    (top / "build").write_text("echo built\n")
    (top / "build").chmod(0o755)
    (top / "link").symlink_to("src/main.py")
    return top


def changed(patch: str) -> list[str]:
    return [line.split(" b/")[-1] for line in patch.splitlines() if line.startswith("diff --git")]


def errno_of(call: Callable[..., object], *arguments: object, **options: object) -> int:
    with pytest.raises(stockade.FileError) as failed:
        call(*arguments, **options)
    return failed.value.errno


@pytest.mark.parametrize("later", [False, True])
def test_a_folder_is_the_baseline_of_a_patch_that_applies(
    via: Via, project: Path, later: bool
) -> None:
    with Sandbox.create(files={} if later else project, via=via) as box:
        if later:
            box.files.upload(project)
        assert box.diff() == ""
        assert box.commands.run("./build; test -d empty; cat link").stdout == "built\nprint(1)\n"
        assert box.files.read_bytes("src/deep/big.bin") == BINARY
        box.commands.run("sed -i s/1/2/ src/main.py; rm link")
        patch = box.diff()
    assert changed(patch) == ["link", "src/main.py"]
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=project, check=True)
    assert (project / "src/main.py").read_text() == "print(2)\n"


def test_files_can_mix_content_and_paths(via: Via, project: Path) -> None:
    files = {"a/text": "é", "code": project / "src", "one": project / "link"}
    with Sandbox.create(files=files, via=via) as box:
        assert box.commands.run("cat a/text code/main.py one").stdout == "éprint(1)\nprint(1)\n"
    assert stockade.run("cat src/main.py", files=project, via=via).stdout == "print(1)\n"
    with pytest.raises(FileNotFoundError):
        Sandbox.create(files=project / "absent", via=via)
    with pytest.raises(ValueError, match="not a plain relative path"):
        Sandbox.create(files={"/etc/x": ""}, via=via)
    with pytest.raises(stockade.StockadeError, match="as a file or a link"):
        Sandbox.create(files={"a": "", "a/b": BINARY * 5}, via=via)


def test_later_uploads_join_the_baseline_unless_they_are_changes(via: Via) -> None:
    with Sandbox.create(files={"d/first": "1\n", "d/both": "old\n"}, via=via) as box:
        box.files.upload({"both": "new\n", "second": "2\n"}, "d")
        box.files.upload({"d/third": "3\n"})
        box.files.upload({"elsewhere": ""}, "/tmp/made")
        assert box.diff() == ""
        box.files.upload({"d/fourth": "4\n"}, as_change=True)
        box.commands.run("cd d; rm first second; echo newer >both; ls /tmp/made/elsewhere")
        assert changed(box.diff()) == ["d/both", "d/first", "d/fourth", "d/second"]
        assert "-new\n+newer\n" in box.diff()


def test_an_upload_that_fails_stays_out_of_the_baseline(via: Via) -> None:
    with Sandbox.create(limits={"disk": "2MiB"}, via=via) as box:
        box.commands.run("mkdir locked; chmod 555 locked")
        with pytest.raises(stockade.FileError, match="locked/b") as failed:
            box.files.upload({"a": "1\n", "locked/b": BINARY})
        assert failed.value.errno == errno.EACCES
        assert errno_of(box.files.upload, {"big": BINARY * 2}) == errno.ENOSPC
        box.files.remove("big")
        assert changed(box.diff()) == ["a"]
        box.files.upload({"big": BINARY * 2}, as_change=True)
        assert errno_of(box.files.upload, {"a": ""}, "/usr/mine") == errno.EROFS


def test_diff_leaves_paths_out(box: Sandbox) -> None:
    box.commands.run("mkdir -p a/node_modules b; touch a/node_modules/x a/y.pyc a/z b/z top")
    assert changed(box.diff(exclude=["node_modules", "*.pyc", "./b"])) == ["a/z", "top"]
    assert changed(box.diff(exclude="a")) == ["b/z", "top"]
    with pytest.raises(stockade.InvalidRequestError, match="no pattern"):
        box.diff(exclude=["[z-a]"])


def test_a_download_is_scanned_and_follows_no_link(box: Sandbox, tmp_path: Path) -> None:
    box.files.upload({"big": BINARY, "d/bad.csv": "=cmd|x!A1", "d/good": "1", "skip/a": ""}, "out")
    box.commands.run("mkdir out/empty; ln -s /etc/passwd out/link")
    with pytest.raises(stockade.WithheldError, match="formula"):
        box.files.download("out", tmp_path / "a", exclude=["skip"])
    arrived = sorted(str(each.relative_to(tmp_path / "a")) for each in tmp_path.glob("a/**/*"))
    assert arrived == ["big", "d", "d/good", "empty"]
    assert (tmp_path / "a/big").read_bytes() == BINARY
    listed = box.files.download("out", tmp_path / "b", check=False)
    assert [each.path for each in listed if not each.released] == ["out/d/bad.csv", "out/link"]
    box.files.download("out/d/good", tmp_path / "c")
    assert os.listdir(tmp_path / "c") == ["good"]

    (tmp_path / "decoy").mkdir()
    (tmp_path / "c/d").symlink_to(tmp_path / "decoy")
    with pytest.raises(NotADirectoryError):
        box.files.download("out", tmp_path / "c", check=False)
    assert os.listdir(tmp_path / "decoy") == []
    assert errno_of(box.files.download, "absent", tmp_path) == errno.ENOENT
    assert errno_of(box.files.download, "/proc/self", tmp_path) == errno.EACCES


def test_a_write_in_place_acts_as_open_does(box: Sandbox) -> None:
    box.files.write("new/deep/file", BINARY, in_place=True)
    box.commands.run("ln -s new/deep/file soft; ln new/deep/file hard; ln -s /usr/mine out")
    box.files.write("soft", "short", in_place=True)
    assert box.commands.run("test -L soft; cat hard").stdout == "short"
    box.commands.run("chmod 444 hard; mkfifo pipe")
    for path, expected in [
        ("hard", errno.EACCES),
        ("new", errno.EISDIR),
        ("hard/below", errno.ENOTDIR),
        ("out", errno.EROFS),
        ("pipe", errno.EINVAL),
        ("/proc/self/comm", errno.EACCES),
    ]:
        assert errno_of(box.files.write, path, "x", in_place=True) == expected, path
    assert box.files.read("hard") == "short"
    box.files.write("hard", "replaced")
    assert (box.files.read("hard"), box.files.read("soft")) == ("replaced", "short")


def test_stat_move_and_make_folder(box: Sandbox) -> None:
    box.files.make_folder("a/b")
    box.files.make_folder("a/b")
    box.commands.run("cd a; printf abc >f; chmod 640 f; touch -d @1000 f; ln -s f link")
    found = box.files.stat("a/link")
    assert (found.kind, found.bytes, found.mode, found.modified_ns) == ("file", 3, 0o640, 10**12)
    link = box.files.stat("a/link", follow_links=False)
    assert (link.kind, link.target, box.files.stat("a").kind) == ("link", "f", "folder")

    box.files.move("a", "c/d")
    # Another mount, to which nothing can be renamed.
    box.files.move("c", "/output/e")
    assert box.files.stat("/output/e/d/link") == found
    assert box.files.list() == []
    assert errno_of(box.files.stat, "a") == errno_of(box.files.move, "a", "b") == errno.ENOENT
    assert errno_of(box.files.make_folder, "/output/e/d/f") == errno.EEXIST
    box.files.write("full/kept", "")
    assert errno_of(box.files.move, "/output/e", "full") == errno.ENOTEMPTY
    assert [entry.name for entry in box.files.list()] == ["full"]


def test_a_watch_reports_changes_and_ends_with_its_block(box: Sandbox) -> None:
    def until(changes: stockade.Watch, kind: str, path: str) -> list[str]:
        seen = []
        for change in changes:
            seen.append(change.path)
            if (change.kind, change.path) == (kind, path):
                return seen
        raise AssertionError(seen)

    box.files.write("old/file", "")
    with box.files.watch(recursive=True) as deep, box.files.watch() as shallow:
        box.commands.run("echo more >>old/file; mkdir -p new/sub; touch new/sub/a")
        until(deep, "changed", "old/file")
        until(deep, "created", "new/sub/a")
        box.files.move("new", "moved")
        until(deep, "created", "moved/sub/a")
        box.files.remove("moved/sub/a")
        until(deep, "removed", "moved/sub/a")
        assert set(until(shallow, "created", "moved")) == {"new", "moved"}
    watchers = "grep -ls inotify /proc/*/fdinfo/*; pgrep -P 1 | grep -vx $$"
    box.commands.run(f'while [ -n "$({watchers})" ]; do sleep 0.01; done', timeout=100)
    with box.files.watch(timeout=0.01) as changes:
        assert list(changes) == []
    with pytest.raises(stockade.NotFoundError), box.files.watch("absent"):
        pass


def test_the_async_interface_does_the_same(via: Via, tmp_path: Path) -> None:
    async def scenario() -> None:
        async with await AsyncSandbox.create(files={"d/a": "1\n"}, via=via) as box:
            async with box.files.watch("d") as changes:
                await box.files.download("d", tmp_path)
                await box.files.remove("d")
                seen = [change async for change in changes]
            assert seen[0] == Change("removed", "a", False)
            assert (seen[-1].kind, seen[-1].path) == ("removed", ".")
            assert changed(await box.diff()) == ["d/a"]

    asyncio.run(scenario())
    assert (tmp_path / "a").read_text() == "1\n"
