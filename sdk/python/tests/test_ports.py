"""Forwarded ports, the list of sandboxes, and tokens for one sandbox."""

import asyncio
import contextlib
import dataclasses
import hashlib
import os
import random
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
import pytest

import stockade
from stockade import AsyncSandbox, Fleet, Local, Sandbox

NOBODY = 65534
PATIENCE = 120
SERVERS = Path(__file__).with_name("port_server.py")
START = "{ python3 server.py 2>log & } | head -n 1"


@pytest.fixture(scope="module")
def servers(via: Fleet | Local) -> Iterator[Sandbox]:
    with Sandbox.create(via=via) as box:
        box.files.write("server.py", SERVERS.read_text())
        box.files.write("page", "hello")
        assert box.commands.run(START).stdout == "listening\n"
        yield box


def connect(address: stockade.Address) -> socket.socket:
    return socket.create_connection(address, timeout=PATIENCE)


def read_all(client: socket.socket) -> bytes:
    with client.makefile("rb") as stream:
        return stream.read()


def awaited(box: Sandbox, path: str) -> str:
    script = f"until [ -s {path} ]; do sleep 0.01; done; cat {path}"
    return box.commands.run(script, timeout=PATIENCE).stdout


def test_a_page_is_fetched_until_the_block_ends(servers: Sandbox) -> None:
    with servers.forward(8000) as address, httpx.Client(trust_env=False, timeout=PATIENCE) as http:
        assert address.url == f"http://{address.host}:{address.port}"
        assert [http.get(f"{address.url}/page").text for _ in range(2)] == ["hello"] * 2
    with servers.forward(8000, local_port=address.port) as again:
        assert again == address


def test_either_side_can_end_its_half_first(servers: Sandbox) -> None:
    content = random.Random(1).randbytes(3 << 20)
    with servers.forward(8002) as address, connect(address) as client:
        client.sendall(content)
        client.shutdown(socket.SHUT_WR)
        assert read_all(client).decode() == hashlib.sha256(content).hexdigest()
    with servers.forward(8003) as address, connect(address) as client:
        assert read_all(client) == b"bye"
        client.sendall(b"still heard")
        client.shutdown(socket.SHUT_WR)
        assert awaited(servers, "late") == "still heard"


def test_a_client_that_does_not_read_stalls_the_server_and_loses_nothing(servers: Sandbox) -> None:
    with servers.forward(8004) as address, connect(address) as client:
        sent = int(awaited(servers, "stalled"))
        assert sent < 64 << 20
        assert len(read_all(client)) == sent


def test_a_broken_or_absent_server_resets_its_client(
    servers: Sandbox, caplog: pytest.LogCaptureFixture
) -> None:
    with servers.forward(8005) as address, connect(address) as client:
        assert client.recv(4) == b"half"
        client.sendall(b"!")
        with pytest.raises(ConnectionResetError):
            client.recv(1)
    with (
        servers.forward(8009) as address,
        pytest.raises(ConnectionResetError),
        connect(address) as client,
    ):
        client.recv(1)
    assert "nothing listens on port 8009" in caplog.text


def test_a_websocket_goes_through(servers: Sandbox) -> None:
    with servers.forward(8006) as address:
        client = ["/usr/bin/python3", SERVERS, f"{address.host}:{address.port}"]
        assert subprocess.check_output(client) == b"1 200000\n"


def test_more_clients_than_fit_are_served_in_turn(servers: Sandbox, via: Fleet | Local) -> None:
    async def ask(address: stockade.Address, text: bytes) -> bytes:
        reader, writer = await asyncio.open_connection(*address)
        writer.write(text)
        writer.write_eof()
        answer = await reader.read()
        writer.close()
        await writer.wait_closed()
        return answer

    async def ask_all(texts: list[bytes]) -> list[bytes]:
        box = AsyncSandbox(servers.id, via=via)
        async with box.forward(8001) as address:
            answers = await asyncio.gather(*(ask(address, text) for text in texts))
        await box.disconnect()
        return answers

    texts = [str(number).encode() for number in range(140)]
    assert asyncio.run(ask_all(texts)) == texts


def test_a_port_that_is_not_exposed_or_not_a_port_is_refused(servers: Sandbox) -> None:
    with pytest.raises(stockade.DeniedError) as raised, servers.forward(8010):
        pass
    assert [(each.action, each.resource) for each in raised.value.result.denials] == [
        ("expose", "8010")
    ]
    for port in (0, 65536, "8000"):
        with pytest.raises(ValueError, match="is not a port"):
            servers.forward(port)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_another_unix_user_gets_nothing(servers: Sandbox) -> None:
    with servers.forward(8000) as address:
        curl = ["curl", "-s", "--noproxy", "*", f"{address.url}/page"]
        pages = [
            subprocess.run(curl, user=user, capture_output=True).stdout for user in (NOBODY, 0)
        ]
    assert pages == [b"", b"hello"]


def test_a_forward_ends_with_its_sandbox(via: Fleet | Local) -> None:
    box = Sandbox.create(via=via)
    with pytest.raises(stockade.SandboxClosedError), box.forward(8000) as address:
        Sandbox(box.id, via=via).close()
        for _ in range(PATIENCE * 20):
            with contextlib.suppress(OSError), socket.create_server(address):
                raise RuntimeError("the forward has let go of its port")
            time.sleep(0.05)
    with pytest.raises(stockade.SandboxClosedError), box.forward(8000):
        pass
    box.disconnect()


def test_an_open_sandbox_is_listed(servers: Sandbox, via: Fleet | Local) -> None:
    listed = {each.id: each for each in stockade.list_sandboxes(via=via)}[servers.id]
    assert listed.task == "shell" and listed.caller and listed.started.tzinfo


def test_a_worker_with_a_token_has_one_sandbox(
    servers: Sandbox, box: Sandbox, via: Fleet | Local
) -> None:
    if isinstance(via, Local):
        with pytest.raises(stockade.StockadeError, match="has no tokens"):
            servers.token()
        return
    worker = dataclasses.replace(via, token=servers.token(expires=600))
    handed, other = (Sandbox(each.id, via=worker) for each in (servers, box))
    with handed.forward(8000) as address:
        assert httpx.get(f"{address.url}/page", trust_env=False, timeout=PATIENCE).text == "hello"
    with pytest.raises(stockade.ServerError) as raised, other.forward(8000):
        pass
    assert raised.value.code == "forbidden"
    handed.disconnect()
    other.disconnect()
