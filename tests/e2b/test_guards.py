"""What policy, keys, tokens and limits refuse. Each test also shows what they allow."""

import http.server
import threading

import e2b
import httpx
import pytest
from e2b import AuthenticationException, CommandExitException, Sandbox, SandboxException


@pytest.fixture
def port():
    class Page(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-length: 4\r\n\r\npage")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server.server_port
        server.shutdown()


def test_a_denied_host_fails_the_command_with_reason_and_advice(port):
    with Sandbox.create("online") as box:
        assert box.commands.run(f"curl -fsS allowed.test:{port}").stdout == "page"
        with pytest.raises(CommandExitException, match=r"(?s)is denied.*Ask the security team"):
            box.commands.run(f"curl -fsS blocked.test:{port}")


def test_asking_for_the_internet_or_for_root_widens_nothing(port):
    network = {"allow_out": ["allowed.test"]}
    with Sandbox.create(allow_internet_access=True, network=network) as box:
        with pytest.raises(CommandExitException):
            box.commands.run(f"curl -fsS allowed.test:{port}")
        for call in [
            lambda: box.commands.run("id", user="root"),
            lambda: box.files.write("a", "", user="root"),
            lambda: box.files.list(".", user="root"),
        ]:
            with pytest.raises(SandboxException, match="beRoot"):
                call()
    with Sandbox.create("rooted") as box:
        assert box.commands.run("id -u", user="root").stdout == "0\n"
        assert box.commands.run("id -u", user="1234").stdout == "1234\n"


def test_less_network_is_promised_only_where_it_holds():
    assert Sandbox.create(allow_internet_access=False).kill()
    for less in [{"allow_internet_access": False}, {"network": {"deny_out": ["0.0.0.0/0"]}}]:
        with pytest.raises(SandboxException, match="less network"):
            Sandbox.create("online", **less)


def test_policy_decides_templates_limits_and_snapshots():
    with pytest.raises(SandboxException, match="Only operators run this"):
        Sandbox.create("maintenance")
    with pytest.raises(SandboxException, match="absent"):
        Sandbox.create("absent")
    for more in [{"timeout": 121}, {"memory_mb": 257}, {"cpu_count": 3}]:
        with pytest.raises(SandboxException, match="its task's limit"):
            Sandbox.create("small", **more)
    with Sandbox.create("small", timeout=120, memory_mb=256, cpu_count=2) as box:
        with pytest.raises(SandboxException, match="403"):
            box.pause()
        assert box.is_running()


def test_a_withheld_file_raises_with_the_finding(box):
    box.files.write_files(
        [{"path": f"{n}.csv", "data": it} for n, it in enumerate(["1,2", "=A1+cmd"])]
    )
    assert box.files.read("0.csv") == "1,2"
    for form in ["text", "stream"]:
        with pytest.raises(SandboxException, match=r"(?s)withheld 1.csv: formula.*hint: "):
            box.files.read("1.csv", format=form)


def test_a_wrong_key_opens_nothing(box, main):
    for key in ["e2b_" + "0" * 64, "x", box.traffic_access_token]:
        for call in [Sandbox.create, lambda **key: Sandbox.kill(box.sandbox_id, **key)]:
            with pytest.raises((AuthenticationException, SandboxException), match=r"^40[13]"):
                call(api_key=key)
    with pytest.raises(AuthenticationException):
        Sandbox.list(api_key="x").next_items()
    assert httpx.get(f"{main.url}/v2/sandboxes").status_code == 401
    assert box.is_running()


def test_an_access_token_opens_only_its_sandbox(box, main):
    with Sandbox.create() as other:
        for port, path in [(49983, "/health"), (49999, "/contexts")]:
            address = {"e2b-sandbox-id": box.sandbox_id, "e2b-sandbox-port": str(port)}
            tokens = [box.traffic_access_token, other.traffic_access_token, ""]
            answers = [
                httpx.get(main.url + path, headers=address | {"x-access-token": token})
                for token in tokens
            ]
            assert answers[0].is_success and [it.status_code for it in answers[1:]] == [401, 401]
            assert httpx.get(main.url + path, headers=address).status_code == 401


def test_bodies_are_limited(box, main):
    with pytest.raises(SandboxException, match="16 KiB of metadata"):
        Sandbox.create(metadata={"a": "x" * 17_000})
    with pytest.raises(e2b.InvalidArgumentException, match="2 MiB"):
        box.commands.run("x" * 3_000_000)
    for body, status in [(b" " * 3_000_000, 413), (b"{", 400), (b'{"timeout": -1}', 400)]:
        answer = httpx.post(f"{main.url}/sandboxes", headers={"x-api-key": main.key}, content=body)
        assert answer.status_code == status
