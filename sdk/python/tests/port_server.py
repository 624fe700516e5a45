"""The servers that the tests of ports start inside a sandbox. It prints a line once they listen.

| Port | Address | Does |
|---|---|---|
| 8000 | 127.0.0.1 | Serves the working directory over HTTP |
| 8001 | ::1, if there is one | Echoes |
| 8002 | Every address | Answers with the SHA-256 of its input, once that has ended |
| 8003 | 127.0.0.1 | Says `bye` and ends its output, then saves its input as `late` |
| 8004 | 127.0.0.1 | Sends zeros until its client stalls, then saves their number as `stalled` |
| 8005 | 127.0.0.1 | Sends half an answer, and resets the connection when it gets a byte |
| 8006 | 127.0.0.1 | Answers each WebSocket message with its length |

With an address as its argument, it is a client of the last one.
"""

import asyncio
import contextlib
import hashlib
import http.server
import socket
import struct
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import websockets

MOST_ZEROS = 256 << 20


def echo(client: socket.socket) -> None:
    while chunk := client.recv(65536):
        client.sendall(chunk)


def digest(client: socket.socket) -> None:
    with client.makefile("rb") as stream:
        client.sendall(hashlib.sha256(stream.read()).hexdigest().encode())


def speak_first(client: socket.socket) -> None:
    client.sendall(b"bye")
    client.shutdown(socket.SHUT_WR)
    with client.makefile("rb") as stream:
        Path("late").write_bytes(stream.read())


def flood(client: socket.socket) -> None:
    sent = 0
    client.settimeout(1)
    with contextlib.suppress(TimeoutError):
        while sent < MOST_ZEROS:
            sent += client.send(bytes(65536))
    Path("stalled").write_text(str(sent))


def crash(client: socket.socket) -> None:
    client.sendall(b"half")
    client.recv(1)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def start(listener: socket.socket, handle: Callable[[socket.socket], None]) -> None:
    def converse(client: socket.socket) -> None:
        with client, contextlib.suppress(ConnectionError):
            handle(client)

    def accept() -> None:
        while True:
            threading.Thread(target=converse, args=listener.accept()[:1]).start()

    threading.Thread(target=accept).start()


class Files(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"


async def measure(peer: websockets.WebSocketServerProtocol) -> None:
    async for message in peer:
        await peer.send(str(len(message)))


async def ask(address: str) -> None:
    async with websockets.connect(f"ws://{address}", open_timeout=None, compression=None) as peer:
        await peer.send("a")
        first = await peer.recv()
        await peer.send(bytes(200_000))
        print(first, await peer.recv())


async def serve() -> None:
    try:
        start(socket.create_server(("::1", 8001), family=socket.AF_INET6, backlog=256), echo)
    except OSError:
        start(socket.create_server(("127.0.0.1", 8001), backlog=256), echo)
    start(socket.create_server(("", 8002)), digest)
    for port, handler in enumerate([speak_first, flood, crash], 8003):
        start(socket.create_server(("127.0.0.1", port)), handler)
    web = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Files)
    threading.Thread(target=web.serve_forever).start()
    sockets = await websockets.serve(measure, "127.0.0.1", 8006)
    print("listening", flush=True)
    await sockets.serve_forever()


asyncio.run(ask(sys.argv[1]) if sys.argv[1:] else serve())
