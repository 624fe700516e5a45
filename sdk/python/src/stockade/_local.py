"""Requests to this host: the binary starts things, and an open sandbox has a socket."""

import asyncio
import contextlib
import functools
import itertools
import json
import os
import socket
import struct
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping

from . import _binary, _frames
from ._errors import SandboxClosedError, StockadeError, TransportError
from ._frames import Progress
from ._options import ENVIRONMENT, Local
from ._results import Json, parse_result
from ._upload import Upload

_CREDENTIALS = struct.Struct("iII")


class LocalBackend:
    """Runs and sandboxes on this host."""

    def __init__(self, local: Local) -> None:
        self._local = local

    async def close(self) -> None:
        """There is nothing to drop."""

    async def start(self, request: Json, files: Upload, progress: Progress) -> None:
        """Runs a task to its result, or until its sandbox is open."""
        # As flags they add their permits.
        flags = [f"--{key}={request[key]}" for key in ENVIRONMENT if key in request]
        process = await self._spawn(["--open", *flags] if "open" in request else flags)
        assert process.stdin and process.stdout and process.stderr
        frames = itertools.chain([_frames.encode(request)], files.frames() if files else ())
        sending = asyncio.create_task(_send(process.stdin, frames))
        complaint = asyncio.create_task(process.stderr.read())
        try:
            await _receive(process.stdout.read, progress)
        finally:
            # The end of its input cancels a run that is under way.
            sending.cancel()
            process.stdin.close()
            await process.stdout.read()
            await process.wait()
            stderr = await complaint
        if not progress.is_done:
            message = stderr.decode(errors="replace").strip()
            raise StockadeError(message or f"stockade ended with code {process.returncode}")

    async def operate(
        self,
        sandbox: str,
        operation: Json | str,
        content: bytes | Upload | None,
        progress: Progress,
    ) -> None:
        """Does one thing in an open sandbox."""
        connection = await _connect(sandbox)
        if connection is None:
            return await progress.take({"finished": _not_open(sandbox)}, b"")
        with connection:
            await _converse(connection, _operation_frames(operation, content), progress)
        if progress.is_done:
            return
        # Only a sandbox whose holder is gone is closed.
        connection = await _connect(sandbox)
        if connection is None:
            return await progress.take({"finished": _not_open(sandbox)}, b"")
        connection.close()
        raise TransportError(
            f"contact with sandbox {sandbox} failed, and the operation may have been done"
        )

    @contextlib.asynccontextmanager
    async def channel(self, sandbox: str) -> AsyncIterator[_frames.Channel]:
        """A connection for one operation in an open sandbox."""
        connection, loop = await _connect(sandbox), asyncio.get_running_loop()
        if connection is None:
            raise SandboxClosedError(parse_result(_not_open(sandbox), b"", b"", {}))
        with connection:
            yield _frames.Channel(
                functools.partial(loop.sock_recv, connection),
                functools.partial(loop.sock_sendall, connection),
            )

    @property
    def console_port(self) -> int | None:
        """This host has no console."""
        return None

    async def create_token(self, sandbox: str, wish: Json) -> str:
        """Raises, because a sandbox here trusts its Unix user and nobody else."""
        raise StockadeError(
            "a sandbox on this host has no tokens",
            code="invalid",
            hint="a worker of the same Unix user needs only the id; for another, use a fleet",
        )

    async def list_sandboxes(self) -> list[Json]:
        """This user's open sandboxes."""
        return list(json.loads(await self._command("sandbox", "list")))

    async def list_snapshots(self) -> list[Json]:
        """This user's snapshots."""
        return list(json.loads(await self._command("snapshot", "list")))

    async def remove_snapshot(self, snapshot: str) -> None:
        """Removes a snapshot."""
        await self._command("snapshot", "remove", snapshot)

    async def _command(self, *arguments: str) -> bytes:
        # With a server in its environment, the binary would ask that.
        env = {name: value for name, value in os.environ.items() if name != "STOCKADE_SERVER"}
        process = await self._execute([*arguments, "--json"], env)
        stdout, stderr = await process.communicate()
        if process.returncode:
            raise StockadeError(stderr.decode(errors="replace").strip())
        return stdout

    async def _spawn(self, flags: list[str]) -> asyncio.subprocess.Process:
        local = self._local
        policies = [] if local.policies is None else [f"--policies={os.fspath(local.policies)}"]
        return await self._execute(["frames", *flags, *policies, *local.flags])

    async def _execute(
        self, arguments: list[str], env: Mapping[str, str] | None = None
    ) -> asyncio.subprocess.Process:
        binary, pipe = _binary.locate(self._local.binary), asyncio.subprocess.PIPE
        command = [binary, *arguments]
        try:
            return await asyncio.create_subprocess_exec(
                *command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True
            )
        except OSError as error:
            raise TransportError(
                f"cannot start {binary!r}: {error.strerror}",
                hint="put stockade on your PATH, or set STOCKADE_SERVER and STOCKADE_TOKEN",
            ) from error


async def _connect(sandbox: str) -> socket.socket | None:
    """Anyone can take the name of an abstract socket, so its owner is checked."""
    with contextlib.ExitStack() as on_failure:
        peer = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        peer.setblocking(False)
        try:
            await asyncio.get_running_loop().sock_connect(peer, f"\0stockade/v1/{sandbox}")
        except ConnectionRefusedError:
            return None
        credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        if _CREDENTIALS.unpack(credentials)[1] != os.geteuid():
            return None
        on_failure.pop_all()
    return peer


def _operation_frames(operation: Json | str, content: bytes | Upload | None) -> Iterable[bytes]:
    if content is None:
        return [_frames.encode(operation)]
    if isinstance(content, Upload):
        return itertools.chain([_frames.encode(operation)], content.frames())
    # The holder waits only briefly for content to begin, so an empty frame goes with the operation.
    return [
        _frames.encode(operation) + _frames.encode("stdin"),
        *(_frames.encode("stdin", chunk) for chunk in _frames.chunks(content)),
        _frames.encode("stdin_closed"),
    ]


async def _converse(peer: socket.socket, frames: Iterable[bytes], progress: Progress) -> None:
    """Sends and receives independently.

    An asyncio stream stops reading once a write has failed, and would lose an early result.
    """
    loop = asyncio.get_running_loop()

    async def send() -> None:
        with contextlib.suppress(ConnectionError):
            for frame in frames:
                await loop.sock_sendall(peer, frame)

    sending = asyncio.create_task(send())
    try:
        await _receive(functools.partial(loop.sock_recv, peer), progress)
    finally:
        sending.cancel()
        # The loop must have let go of the socket before it is closed.
        await asyncio.wait([sending])


async def _send(writer: asyncio.StreamWriter, frames: Iterable[bytes]) -> None:
    # A peer that stops reading says why in its result.
    with contextlib.suppress(ConnectionError):
        for frame in frames:
            writer.write(frame)
            await writer.drain()


async def _receive(read: Callable[[int], Awaitable[bytes]], progress: Progress) -> None:
    async def chunks() -> AsyncIterator[bytes]:
        with contextlib.suppress(ConnectionError):
            while not progress.is_done and (chunk := await read(_frames.CHUNK_BYTES)):
                yield chunk
                # A read that finds data does not suspend, and other tasks need their turn.
                await asyncio.sleep(0)

    async for frame, data in _frames.decode(chunks()):
        await progress.take(frame, data)


def _ending(sandbox: str) -> str:
    """A holder leaves a note of why its sandbox ended."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    path = f"{state}/stockade/endings/{sandbox}"
    with contextlib.suppress(OSError, ValueError, LookupError), open(path, "rb") as note:
        return str(json.load(note)["message"])
    return f"sandbox {sandbox} is not open"


def _not_open(sandbox: str) -> Json:
    return {
        "id": sandbox,
        "task": "",
        "node": "local",
        "revision": 0,
        "status": "lost",
        "exit_code": None,
        "signal": None,
        "message": _ending(sandbox),
        "problem": {"code": "sandbox_closed"},
        "limits_hit": [],
        "usage": {"wall_ms": 0, "cpu_ms": 0, "peak_memory_bytes": 0},
        "denials": [],
        "outputs": [],
    }
