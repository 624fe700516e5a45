"""Requests to this host: the binary starts things, and an open sandbox has a socket."""

import asyncio
import contextlib
import os
import socket
import struct
from collections.abc import AsyncIterator, Iterable, Mapping

from . import _frames
from ._errors import StockadeError, TransportError
from ._frames import Progress
from ._options import Local
from ._results import Json

_CREDENTIALS = struct.Struct("iII")


class LocalBackend:
    """Runs and sandboxes on this host."""

    def __init__(self, local: Local) -> None:
        self._local = local

    async def close(self) -> None:
        """There is nothing to drop."""

    async def start(self, request: Json, files: Mapping[str, bytes], progress: Progress) -> None:
        """Runs a task to its result, or until its sandbox is open."""
        process = await self._spawn(["--open"] if "open" in request else [])
        assert process.stdin and process.stdout and process.stderr
        frames = [_frames.encode(request), *(_frames.upload(files) if files else ())]
        sending = asyncio.create_task(_send(process.stdin, frames))
        complaint = asyncio.create_task(process.stderr.read())
        try:
            await _receive(process.stdout, progress)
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
        self, sandbox: str, operation: Json | str, content: bytes | None, progress: Progress
    ) -> None:
        """Does one thing in an open sandbox."""
        frames = [_frames.encode(operation)]
        if content is not None:
            frames += (_frames.encode("stdin", chunk) for chunk in _frames.chunks(content))
            frames.append(_frames.encode("stdin_closed"))
        connection = await _connect(sandbox)
        if connection is None:
            return await progress.take({"finished": _not_open(sandbox)}, b"")
        reader, writer = connection
        sending = asyncio.create_task(_send(writer, frames))
        try:
            await _receive(reader, progress)
        finally:
            sending.cancel()
            writer.transport.abort()
        if not progress.is_done:
            await progress.take({"finished": _not_open(sandbox)}, b"")

    async def _spawn(self, flags: list[str]) -> asyncio.subprocess.Process:
        local, pipe = self._local, asyncio.subprocess.PIPE
        policies = [] if local.policies is None else [f"--policies={os.fspath(local.policies)}"]
        command = [os.fspath(local.binary), "frames", *flags, *policies, *local.flags]
        try:
            return await asyncio.create_subprocess_exec(
                *command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
            )
        except OSError as error:
            raise TransportError(
                f"cannot start {os.fspath(local.binary)!r}: {error.strerror}\n"
                "hint: put stockade on your PATH, or set STOCKADE_SERVER and STOCKADE_TOKEN"
            ) from error


async def _connect(sandbox: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
    """Anyone can take the name of an abstract socket, so its owner is checked."""
    try:
        reader, writer = await asyncio.open_unix_connection(f"\0stockade/v1/{sandbox}")
    except ConnectionRefusedError:
        return None
    peer = writer.get_extra_info("socket")
    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    if _CREDENTIALS.unpack(credentials)[1] != os.geteuid():
        writer.transport.abort()
        return None
    return reader, writer


async def _send(writer: asyncio.StreamWriter, frames: Iterable[bytes]) -> None:
    # A peer that stops reading says why in its result.
    with contextlib.suppress(ConnectionError):
        for frame in frames:
            writer.write(frame)
            await writer.drain()


async def _receive(reader: asyncio.StreamReader, progress: Progress) -> None:
    async def read() -> AsyncIterator[bytes]:
        with contextlib.suppress(ConnectionError):
            while not progress.is_done and (chunk := await reader.read(_frames.CHUNK_BYTES)):
                yield chunk

    async for frame, data in _frames.decode(read()):
        await progress.take(frame, data)


def _not_open(sandbox: str) -> Json:
    return {
        "id": sandbox,
        "task": "",
        "node": "local",
        "revision": 0,
        "status": "lost",
        "exit_code": None,
        "signal": None,
        "message": f"sandbox {sandbox} is not open",
        "limits_hit": [],
        "usage": {"wall_ms": 0, "cpu_ms": 0, "peak_memory_bytes": 0},
        "denials": [],
        "outputs": [],
    }
