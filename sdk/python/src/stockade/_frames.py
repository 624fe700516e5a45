"""Stockade's streams. A frame is two big-endian 32-bit lengths, then JSON, then data."""

import codecs
import inspect
import json
import os
import struct
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, NamedTuple, Self

from ._errors import TransportError
from ._options import Callback, Streaming
from ._results import Json, Result, parse_result

CHUNK_BYTES = 256 << 10
_PREFIX = struct.Struct(">II")


class Channel(NamedTuple):
    """A connection that carries one operation's frames, both ways."""

    read: Callable[[int], Awaitable[bytes]]
    write: Callable[[bytes], Awaitable[None]]


def encode(message: object, data: bytes = b"") -> bytes:
    """One frame."""
    text = json.dumps(message).encode()
    return _PREFIX.pack(len(text), len(data)) + text + data


def chunks(content: bytes) -> Iterator[bytes]:
    """The content, in pieces that fit a frame."""
    return (content[start : start + CHUNK_BYTES] for start in range(0, len(content), CHUNK_BYTES))


async def decode(stream: AsyncIterator[bytes]) -> AsyncIterator[tuple[Json, bytes]]:
    """The frames of a stream."""
    buffer = bytearray()
    async for chunk in stream:
        buffer += chunk
        while len(buffer) >= _PREFIX.size:
            text_bytes, data_bytes = _PREFIX.unpack_from(buffer)
            middle = _PREFIX.size + text_bytes
            end = middle + data_bytes
            if len(buffer) < end:
                break
            yield json.loads(buffer[_PREFIX.size : middle]), bytes(buffer[middle:end])
            del buffer[:end]


class _Stream:
    """Standard output or standard error."""

    def __init__(self, callback: Callback | None) -> None:
        self.content = bytearray()
        self._callback = callback
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    async def add(self, data: bytes, *, final: bool = False) -> None:
        self.content += data
        if self._callback and (text := self._decoder.decode(data, final)):
            pending = self._callback(text)
            if inspect.isawaitable(pending):
                await pending


class Progress:
    """Gathers the frames of one run or operation."""

    def __init__(
        self,
        on_stdout: Callback | None = None,
        on_stderr: Callback | None = None,
        *,
        on_start: Callable[[], None] | None = None,
    ) -> None:
        """With `on_start`, the event `opened` is about a command, and is not the end."""
        self._on_start = on_start
        self.id: str | None = None
        self.opened = False
        self.has_output = False
        self._streams = {"stdout": _Stream(on_stdout), "stderr": _Stream(on_stderr)}
        self._files: dict[str, bytearray] = {}
        self._last_file = bytearray()
        self._result: Result | None = None

    @classmethod
    def of(cls, options: Streaming, *, on_start: Callable[[], None] | None = None) -> Self:
        """One that calls a caller's callbacks."""
        return cls(options.get("on_stdout"), options.get("on_stderr"), on_start=on_start)

    @property
    def is_done(self) -> bool:
        """Whether there is a result or an open sandbox."""
        return self.opened or self._result is not None

    @property
    def result(self) -> Result:
        """The result, which must have come."""
        if self._result is None:
            raise TransportError("the stream ended before its result")
        return self._result

    async def take(self, frame: Json, data: bytes) -> None:
        """Acts on one frame."""
        match frame:
            case {"started": str(started)}:
                self.id = started
            case {"event": {"opened": str()}} if self._on_start:
                self._on_start()
            case {"event": {"opened": str(opened)}}:
                self.id, self.opened = opened, True
            case {"event": "stdout" | "stderr" as name}:
                self.has_output = True
                await self._streams[name].add(data)
            case {"event": {"output": piece}}:
                self.has_output = True
                self._take_piece(piece, data)
            case {"finished": result}:
                for stream in self._streams.values():
                    await stream.add(b"", final=True)
                stdout, stderr = (bytes(stream.content) for stream in self._streams.values())
                files = {path: bytes(content) for path, content in self._files.items()}
                self._result = parse_result(result, stdout, stderr, files)

    def _take_piece(self, piece: Any, data: bytes) -> None:
        match piece:
            case {"file": {"path": path}}:
                name = path if isinstance(path, str) else os.fsdecode(bytes(path))
                self._last_file = self._files[name] = bytearray(data)
            case "more":
                self._last_file += data
