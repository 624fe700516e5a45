"""Commands, terminals, files, watches and ports."""

import asyncio
import http.client
import io
import random

import e2b
import httpx
import pytest
from e2b import CommandExitException, FilesystemEventType, FileType, PtySize, Sandbox
from rig import serve_echo, until


def test_a_command_streams_and_fails_as_usual(box):
    seen = []
    script = "echo $A; pwd; echo é >&2"
    result = box.commands.run(script, envs={"A": "1"}, cwd="/tmp", on_stdout=seen.append)
    assert (result.stdout, result.stderr, "".join(seen)) == ("1\n/tmp\n", "é\n", "1\n/tmp\n")
    assert len(box.commands.run("head -c 3000000 /dev/zero").stdout) == 3_000_000
    with pytest.raises(CommandExitException) as raised:
        box.commands.run("cat; exit 3", user="user")
    assert raised.value.exit_code == 3
    with pytest.raises(e2b.SandboxException, match="/absent"):
        box.commands.run("true", cwd="/absent")
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep 400", timeout=1)
    until(lambda: box.commands.list() == [])


def test_input_signals_and_connecting_again(box):
    cat = box.commands.run("cat | wc -c", background=True, stdin=True)
    cat.disconnect()
    [listed] = box.commands.list()
    assert (listed.pid, listed.args) == (cat.pid, ["-l", "-c", "cat | wc -c"])
    with pytest.raises(e2b.TimeoutException):
        box.commands.connect(cat.pid, timeout=0.2).wait()
    cat = box.commands.connect(cat.pid)
    cat.send_stdin(b"\xff" * 600_000)
    box.commands.stream_input(cat.pid, ["ab", b"c"])
    cat.close_stdin()
    assert cat.wait().stdout == "600003\n"

    sleeper = box.commands.run("sleep 400", background=True)
    assert sleeper.kill()
    with pytest.raises(CommandExitException) as raised:
        sleeper.wait()
    assert raised.value.exit_code == 137 and not sleeper.kill()


def test_a_terminal(box):
    first, shown = box.pty.create(PtySize(rows=24, cols=80)), []
    first.disconnect()
    shell = box.pty.connect(first.pid)
    box.pty.resize(shell.pid, PtySize(rows=50, cols=132))
    box.pty.send_stdin(shell.pid, b"stty size; exit\n")
    shell.wait(on_pty=shown.append)
    assert b"50 132" in b"".join(shown)


def test_files_go_in_and_out(box):
    text = "".join(random.Random(1).choices("ab é\n", k=600_000))
    assert box.files.write("a/b.txt", text).path == "/workspace/a/b.txt"
    box.files.write("streamed", io.BytesIO(text.encode()))
    box.files.write("~/zipped", text, gzip=True)
    for path in ["a/b.txt", "streamed", "/home/task/zipped"]:
        assert box.files.read(path) == text
    assert b"".join(box.files.read("streamed", format="stream")) == text.encode()
    names = ["empty", 'sub/"é" \\ ;.txt']
    box.files.write_files([{"path": name, "data": name[5:]} for name in names])
    assert [box.files.read(name) for name in names] == [name[5:] for name in names]
    box.files.write_files([{"path": f"big{n}", "data": b"x" * 3_000_000} for n in range(3)])
    assert box.commands.run("cat big? | wc -c").stdout == "9000000\n"
    with pytest.raises(e2b.FileNotFoundException):
        box.files.read("absent")
    with pytest.raises(e2b.InvalidArgumentException):
        box.files.read("a")
    with pytest.raises(e2b.SandboxException, match="/usr/a"):
        box.files.write("/usr/a", b"x" * 3_000_000)


def test_a_tilde_is_the_home_that_commands_have():
    with Sandbox.create(envs={"HOME": "/tmp"}) as box:
        assert box.files.write("~/a", "home").path == "/tmp/a"
        assert box.commands.run("cat a ~/a", cwd="~").stdout == "homehome"


def test_a_full_disk():
    with Sandbox.create("small") as box, pytest.raises(e2b.NotEnoughSpaceException):
        box.files.write("a", b"x" * 5_000_000)


def test_folders(box):
    assert box.files.make_dir("a/b") and not box.files.make_dir("a/b")
    box.commands.run("printf 123 > a/b/c; chmod 640 a/b/c; ln -s b a/link")
    assert [(entry.path, entry.type) for entry in box.files.list("a", depth=2)] == [
        ("/workspace/a/b", FileType.DIR),
        ("/workspace/a/link", FileType.SYMLINK),
        ("/workspace/a/b/c", FileType.FILE),
    ]
    info = box.files.rename("a/b/c", "d")
    assert (info.name, info.size, info.mode, info.permissions) == ("d", 3, 0o640, "-rw-r-----")
    assert box.files.get_info("a/link").symlink_target == "b"
    box.files.remove("a")
    assert box.files.exists("d") and not box.files.exists("a")
    with pytest.raises(e2b.FileNotFoundException):
        box.files.list("a")


def test_a_watch_is_polled(box):
    watch, seen = box.files.watch_dir(".", recursive=True), []
    box.commands.run("echo > a; rm a")
    last = ("a", FilesystemEventType.REMOVE)
    until(lambda: seen.extend((it.name, it.type) for it in watch.get_new_events()) or last in seen)
    assert seen[0] == ("a", FilesystemEventType.CREATE) and watch.get_new_events() == []
    watch.stop()
    with pytest.raises(e2b.FileNotFoundException):
        box.files.watch_dir("absent")


def test_the_async_sdk_and_its_watch():
    async def watch():
        async with await e2b.AsyncSandbox.create() as box:
            events = asyncio.Queue()
            watch = await box.files.watch_dir(".", events.put_nowait, include_entry=True)
            await box.commands.run("mkdir a")
            event = await asyncio.wait_for(events.get(), 120)
            await watch.stop()
            return event.name, event.entry.type

    assert asyncio.run(watch()) == ("a", FileType.DIR)


def test_a_port_needs_its_permit_and_the_token(box, main):
    def ask(port, token):
        headers = {"host": box.get_host(port)} | (
            {"e2b-traffic-access-token": token} if token else {}
        )
        return httpx.post(f"{main.url}/a?b", headers=headers, content="body")

    token = box.traffic_access_token
    assert ask(8000, token).status_code == 502
    serve_echo(box)
    echo = ask(8000, token).text
    assert echo.startswith("POST /a?b ") and echo.endswith("body") and token not in echo
    assert ask(8000, None).status_code == ask(8000, "wrong").status_code == 401
    denied = ask(8001, token)
    assert denied.status_code == 403 and "expose" in denied.text
    with pytest.raises(e2b.SandboxException, match="--public-ports"):
        Sandbox.create(network={"allow_public_traffic": True})

    connection = http.client.HTTPConnection(main.url.removeprefix("http://"))
    upgrade = {"connection": "upgrade", "upgrade": "echo", "e2b-traffic-access-token": token}
    connection.request("GET", "/", headers={"host": box.get_host(8000), **upgrade})
    assert connection.getresponse().status == 101
    connection.sock.sendall(b"both ways\n")
    assert connection.sock.makefile().readline() == "BOTH WAYS\n"


def test_a_domain_with_tls_public_ports_and_signed_urls(by_domain):
    private = {"allow_public_traffic": False}
    with Sandbox.create() as box, Sandbox.create(network=private) as closed:
        serve_echo(box)
        assert httpx.get(f"https://{box.get_host(8000)}/a").text.startswith("GET /a ")
        assert httpx.get(f"https://{box.get_host(8001)}/").status_code == 403
        for host in [closed.get_host(8000), box.get_host(49983), box.get_host(49999)]:
            assert httpx.get(f"https://{host}/files?path=echo.py").status_code == 401

        upload = httpx.post(box.upload_url("a"), files={"file": ("other", "signed")})
        assert upload.status_code == 200 and not box.files.exists("other")
        url = box.download_url("a", use_signature_expiration=600)
        assert httpx.get(url).text == "signed"
        for wrong in [
            url.replace("path=a", "path=echo.py"),
            url.replace(box.sandbox_id, closed.sandbox_id),
            url + "0",
            box.download_url("a", use_signature_expiration=-5),
            box.upload_url("a"),
        ]:
            assert httpx.get(wrong).status_code == 401
        assert httpx.post(url, content="changed").status_code == 401
