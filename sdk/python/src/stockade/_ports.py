"""The local end of a forward: a port of this host's loopback that leads to one in a sandbox.

One `expose` operation lasts as long as the forward does. Each connection is a `forward` operation.
"""

import asyncio
import contextlib
import logging
import socket
import struct
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import NamedTuple

from . import _frames, _peer
from ._bridge import wait
from ._errors import SandboxClosedError, StockadeError, TransportError, require_success
from ._fleet import FleetBackend
from ._local import LocalBackend
from ._results import Json, parse_result

_log = logging.getLogger("stockade")

_HOST = "127.0.0.1"
_PORTS = range(1, 65536)
_MOST_CONNECTIONS = 128
_CHUNK_BYTES = 64 << 10
# How long a server that is busy or away is asked again, and the pause between two tries.
_RETRY_SECONDS = 60.0
_RETRY_PAUSE = 0.25


class Address(NamedTuple):
    """Where a forwarded port is on this host. `socket.create_connection` takes it as it is."""

    host: str
    port: int

    @property
    def url(self) -> str:
        """The address of a web server there, with no `/` at its end."""
        return f"http://{self.host}:{self.port}"


class AsyncForward:
    """`box.forward(port)`. If it ends before its block does, the block's end raises the reason."""

    def __init__(
        self, backend: FleetBackend | LocalBackend, sandbox: str, port: int, local_port: int
    ) -> None:
        for number in (port, local_port or port):
            if not isinstance(number, int) or number not in _PORTS:
                raise ValueError(f"{number!r} is not a port, which is a number from 1 to 65535")
        if local_port == backend.console_port:
            raise ValueError(f"port {local_port} is the control plane's; choose another")
        self._backend, self._sandbox = backend, sandbox
        self._port, self._local_port = port, local_port
        self._serving: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Address:
        if not _peer.is_possible():
            message = "a forward needs Linux, where it can tell which user connects to it"
            raise StockadeError(message, code="unavailable")
        listener = socket.create_server((_HOST, self._local_port), backlog=socket.SOMAXCONN)
        address, exposed = Address(*listener.getsockname()), asyncio.Event()
        serving = asyncio.create_task(self._serve(listener, exposed))
        serving.add_done_callback(lambda _: listener.close())
        serving.add_done_callback(lambda _: exposed.set())
        try:
            await exposed.wait()
            if serving.done():
                serving.result()
        except BaseException:
            await _stop(serving)
            raise
        self._serving.append(serving)
        return address

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        serving = self._serving.pop()
        await _stop(serving)
        reason = None if serving.cancelled() else serving.exception()
        # A block may well close its sandbox, and an interruption stays what it is.
        is_expected = kind is None and isinstance(reason, SandboxClosedError)
        if reason and not is_expected and (kind is None or issubclass(kind, Exception)):
            raise reason

    async def _serve(self, listener: socket.socket, exposed: asyncio.Event) -> None:
        """Once the port has been exposed, this outlasts a replica's restart."""
        accepting = asyncio.create_task(self._accept(listener, exposed))
        deadline = time.monotonic()
        try:
            while True:
                was_exposed = False
                try:
                    async with self._operation("expose") as channel:
                        async for _ in _events(channel):
                            was_exposed = True
                            exposed.set()
                    return
                except StockadeError as error:
                    if was_exposed:
                        deadline = time.monotonic() + _RETRY_SECONDS
                    is_passing = error.code in ("unavailable", "lost", "busy")
                    if not is_passing or deadline <= time.monotonic():
                        raise
                await asyncio.sleep(_RETRY_PAUSE)
        finally:
            await _stop(accepting)

    async def _accept(self, listener: socket.socket, exposed: asyncio.Event) -> None:
        loop = asyncio.get_running_loop()
        connections: set[asyncio.Task[None]] = set()
        listener.setblocking(False)
        await exposed.wait()
        try:
            while True:
                # Further ones wait in the listener's queue.
                if len(connections) >= _MOST_CONNECTIONS:
                    await asyncio.wait(connections, return_when=asyncio.FIRST_COMPLETED)
                try:
                    client, source = await loop.sock_accept(listener)
                except OSError:
                    # It is out of descriptors until a connection ends.
                    await asyncio.sleep(_RETRY_PAUSE)
                    continue
                _reset_on_close(client, True)
                connection = asyncio.create_task(self._connection(client, source))
                connections.add(connection)
                connection.add_done_callback(connections.discard)
        finally:
            await _stop(*connections)

    async def _connection(self, client: socket.socket, source: tuple[str, int]) -> None:
        # An OSError is the client's own doing, as when it has seen enough.
        with client, contextlib.suppress(OSError):
            if not await asyncio.to_thread(_peer.is_own, source, client.getsockname()):
                _log.warning("refused a connection that is another user's, or was closed at once")
                return
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            deadline = time.monotonic() + _RETRY_SECONDS
            while True:
                try:
                    return await self._carry(client)
                except StockadeError as error:
                    if error.code != "busy" or deadline <= time.monotonic():
                        _log.warning("%s", error)
                        return
                await asyncio.sleep(_RETRY_PAUSE)

    async def _carry(self, client: socket.socket) -> None:
        """Nothing is taken from the client until the server has the connection."""
        opened = asyncio.Event()
        async with self._operation("forward") as channel:
            directions = (
                asyncio.create_task(_pass_in(client, channel, opened)),
                asyncio.create_task(_pass_out(client, channel, opened)),
            )
            try:
                ended, _ = await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
                await asyncio.gather(*ended)
            finally:
                await _stop(*directions)

    @contextlib.asynccontextmanager
    async def _operation(self, name: str) -> AsyncIterator[_frames.Channel]:
        async with self._backend.channel(self._sandbox) as channel:
            with _contact():
                await channel.write(_frames.encode({name: {"port": self._port}}))
            yield channel


class Forward:
    """`box.forward(port)`. If it ends before its block does, the block's end raises the reason."""

    def __init__(self, inner: AsyncForward) -> None:
        self._inner = inner

    def __enter__(self) -> Address:
        return wait(self._inner.__aenter__())

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        wait(self._inner.__aexit__(kind))


async def _pass_in(client: socket.socket, channel: _frames.Channel, opened: asyncio.Event) -> None:
    """Passes the client's bytes on. It ends only if the client's connection fails."""
    # If the other end stops reading, its result says why.
    with contextlib.suppress(TransportError):
        # A holder waits only briefly for input to begin.
        await _send(channel, "stdin")
        await opened.wait()
        while chunk := await asyncio.get_running_loop().sock_recv(client, _CHUNK_BYTES):
            await _send(channel, "stdin", chunk)
        await _send(channel, "stdin_closed")
    await asyncio.Event().wait()


async def _pass_out(client: socket.socket, channel: _frames.Channel, opened: asyncio.Event) -> None:
    async for event, data in _events(channel):
        if event != "stdout":
            opened.set()
        elif data:
            await asyncio.get_running_loop().sock_sendall(client, data)
        else:
            _reset_on_close(client, False)
            client.shutdown(socket.SHUT_WR)


async def _send(channel: _frames.Channel, message: str, data: bytes = b"") -> None:
    with _contact():
        await channel.write(_frames.encode(message, data))
    # A socket that is ready does not suspend, and other connections need their turn.
    await asyncio.sleep(0)


async def _events(channel: _frames.Channel) -> AsyncIterator[tuple[Json | str, bytes]]:
    """An operation's events. It raises if the operation fails."""
    async for frame, data in _frames.decode(_chunks(channel.read)):
        if "event" in frame:
            yield frame["event"], data
        elif "finished" in frame:
            result = parse_result(frame["finished"], b"", b"", {})
            if result.code == "sandbox_closed":
                raise SandboxClosedError(result)
            require_success(result)
            return
    raise TransportError("contact with the sandbox ended before the result")


async def _chunks(read: Callable[[int], Awaitable[bytes]]) -> AsyncIterator[bytes]:
    while True:
        with _contact():
            chunk = await read(_CHUNK_BYTES)
        if not chunk:
            return
        yield chunk
        await asyncio.sleep(0)


@contextlib.contextmanager
def _contact() -> Iterator[None]:
    """A channel fails with the errors of a socket, of TLS, or of the library beneath httpx."""
    try:
        yield
    except Exception as error:
        raise TransportError(f"contact with the sandbox failed: {error!r}") from error


def _reset_on_close(client: socket.socket, resets: bool) -> None:
    """Unless it ends well, a connection is reset: half an answer must not look complete."""
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))


async def _stop(*tasks: asyncio.Task[None]) -> None:
    """The loop must have let go of a socket before it is closed."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
