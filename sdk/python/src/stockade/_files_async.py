"""The files of an open sandbox, in the async interface."""

import asyncio
import contextlib
import json
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Self

from . import _options
from ._download import Download
from ._errors import WithheldError, require_file_success
from ._frames import Progress
from ._options import FileSources
from ._results import Change, Entry, Json, Output, Result, Stat
from ._upload import Upload, encoded

Operate = Callable[[Json | str, Progress | None, bytes | Upload | None], Awaitable[Result]]
"""Does one thing in a sandbox, given what follows its frames and what goes with it."""

# Within `AsyncFiles`, the name `list` is its method's.
Outputs = list[Output]


class AsyncFiles:
    """`box.files`. A relative path starts at /workspace. A failure is a `FileError`."""

    def __init__(self, operate: Operate) -> None:
        self._operate = operate

    async def write(
        self, path: str, content: str | bytes, *, in_place: bool = False, user: str | None = None
    ) -> None:
        """Replaces a file in one step, and makes the folders above it.

        With `in_place` it writes into the file as `open` does: the file's mode is honoured, and a
        link is followed. With root inside, `user` does that with another user's rights.
        """
        operation = {"write_in_place" if in_place else "write": {"path": path}}
        if user is not None:
            operation = {"write_as": {"path": path, "user": user}}
        await self._do(operation, encoded(content))

    async def read(self, path: str, *, user: str | None = None) -> str:
        """A file's text, once the scanner has passed it."""
        return (await self.read_bytes(path, user=user)).decode()

    async def read_bytes(self, path: str, *, user: str | None = None) -> bytes:
        """A file's bytes, once the scanner has passed them."""
        operation = {"read": {"path": path}}
        if user is not None:
            operation = {"read_as": {"path": path, "user": user}}
        return (await self._do(operation)).stdout_bytes

    async def list(self, path: str = ".") -> list[Entry]:
        """A folder's entries, by name."""
        listing = (await self._do({"list": {"path": path}})).stdout
        return [Entry._parse(entry) for entry in json.loads(listing)]

    async def stat(self, path: str, *, follow_links: bool = True) -> Stat:
        """Describes a file or a folder."""
        result = await self._do({"stat": {"path": path, "no_follow": not follow_links}})
        return Stat._parse(json.loads(result.stdout))

    async def remove(self, path: str) -> None:
        """Removes a file, or a folder with all in it. One that is absent is no error."""
        await self._do({"remove": {"path": path}})

    async def move(self, path: str, to: str) -> None:
        """Gives a file or folder another path. A file or an empty folder there is replaced."""
        await self._do({"move": {"from": path, "to": to}})

    async def make_folder(self, path: str) -> None:
        """Makes a folder and those above it. One that is there already is no error."""
        await self._do({"make_folder": {"path": path}})

    async def upload(self, files: FileSources, path: str = ".", *, as_change: bool = False) -> None:
        """Puts files in the folder `path`. Only with `as_change` does `diff` show them."""
        upload = await asyncio.to_thread(Upload, files)
        try:
            await self._do({"upload": {"path": path, "as_change": as_change}}, upload)
        finally:
            upload.check()

    async def download(
        self,
        path: str,
        to: str | os.PathLike[str],
        *,
        exclude: Sequence[str] = (),
        check: bool = True,
    ) -> Outputs:
        """Copies a file, or a folder's contents, into the folder `to` of this host, and lists them.

        If the scanner withholds some, the others still arrive. That raises unless `check` is false.
        """
        operation = {"download": {"path": path, "exclude": _options.patterns(exclude)}}
        download = Download(to)
        try:
            return require_file_success(await self._operate(operation, download, None)).outputs
        except WithheldError as error:
            if check:
                raise
            return error.result.outputs
        finally:
            download.discard()

    def watch(
        self, path: str = ".", *, recursive: bool = False, timeout: float | None = None
    ) -> "AsyncWatch":
        """For `async with`: the changes from then on, until the block ends or `timeout` passes."""
        time = None if timeout is None else _options.duration(timeout)
        return AsyncWatch(self._operate, {"path": path, "recursive": recursive, "timeout": time})

    async def _do(self, operation: Json, content: bytes | Upload | None = None) -> Result:
        return require_file_success(await self._operate(operation, None, content))


class AsyncWatch:
    """The changes in a folder. Enter it with `async with`, and read it with `async for`."""

    def __init__(self, operate: Operate, watch: Json) -> None:
        self._operate = operate
        self._watch = watch
        self._changes: asyncio.Queue[Change | None] = asyncio.Queue()
        self._unread = ""
        self._task: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._follow())
        try:
            # The first line only says that the watch has begun.
            await self._next()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
            # An error that nobody has waited for no longer matters.
            with contextlib.suppress(asyncio.CancelledError):
                self._task.exception()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        if (change := await self._next()) is None:
            raise StopAsyncIteration
        return change

    async def _next(self) -> Change | None:
        if self._task is None:
            raise RuntimeError("a watch begins with `with`")
        if (change := await self._changes.get()) is None:
            self._changes.put_nowait(None)
            if not self._task.cancelled():
                await self._task
        return change

    async def _follow(self) -> None:
        try:
            progress = Progress(self._take)
            require_file_success(await self._operate({"watch": self._watch}, progress, None))
        finally:
            self._changes.put_nowait(None)

    def _take(self, text: str) -> None:
        *lines, self._unread = (self._unread + text).split("\n")
        for line in lines:
            self._changes.put_nowait(Change._parse(json.loads(line)))
