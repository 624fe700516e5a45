"""The async interface. The sync one is a thin layer over it."""

import asyncio
import contextlib
import re
import warnings
from collections.abc import Sequence
from typing import Self, Unpack

from . import _code, _options
from ._code import Cell
from ._commands_async import AsyncCommands
from ._errors import (
    ResultError,
    SandboxClosedError,
    StockadeError,
    checked,
    require_success,
)
from ._files_async import AsyncFiles
from ._fleet import FleetBackend
from ._frames import Progress
from ._local import LocalBackend
from ._options import (
    ID_DIGITS,
    CodeOptions,
    Fleet,
    Local,
    RunOptions,
    TaskOptions,
    reject_unknown,
)
from ._ports import AsyncForward
from ._results import (
    Json,
    Result,
    SandboxInfo,
    SandboxStatus,
    Snapshot,
    parse_sandbox,
    parse_snapshot,
    parse_status,
)
from ._upload import Upload


async def run_async(command: str | Sequence[str] = (), **options: Unpack[RunOptions]) -> Result:
    """Runs one command, or a typed task with `params`, in a sandbox of its own."""
    reject_unknown(options, RunOptions.__optional_keys__)
    progress = Progress.of(options)
    await _start(_options.run_request(command, options), options, progress)
    return checked(progress.result, options)


async def list_snapshots_async(*, via: Fleet | Local | None = None) -> list[Snapshot]:
    """The snapshots that the caller may see, oldest first."""
    backend = _backend(via)
    try:
        return [parse_snapshot(each) for each in await backend.list_snapshots()]
    finally:
        await backend.close()


async def remove_snapshot_async(id: str, *, via: Fleet | Local | None = None) -> None:
    """Removes a snapshot. Sandboxes that started from it go on."""
    _require_id(id, "snapshot")
    backend = _backend(via)
    try:
        await backend.remove_snapshot(id)
    finally:
        await backend.close()


async def list_sandboxes_async(*, via: Fleet | Local | None = None) -> list[SandboxInfo]:
    """The open sandboxes that the caller may see, oldest first."""
    backend = _backend(via)
    try:
        return [parse_sandbox(each) for each in await backend.list_sandboxes()]
    finally:
        await backend.close()


class AsyncSandbox:
    """A sandbox that stays open for many commands over the same files."""

    def __init__(self, id: str, *, via: Fleet | Local | None = None) -> None:
        """Refers to a sandbox that is open already. `create` opens one."""
        _require_id(id, "sandbox")
        self.id = id
        self.commands = AsyncCommands(self._operate)
        self.files = AsyncFiles(self._operate)
        self._backend = _backend(via)
        self._last: Result | None = None

    @classmethod
    async def create(
        cls, *, idle_time: float | None = None, **options: Unpack[TaskOptions]
    ) -> Self:
        """Opens a sandbox. It ends on `close`, after `idle_time` seconds unused, or at a limit."""
        box = await cls._open(options, idle_time=idle_time)
        if idle_time is not None:
            await box._warn_of_times()
        return box

    @classmethod
    async def _open(cls, options: TaskOptions, *, idle_time: float | None) -> Self:
        reject_unknown(options, TaskOptions.__optional_keys__)
        opening = {} if idle_time is None else {"idle_time": _options.duration(idle_time)}
        via = options["via"] = _options.destination(options.get("via"))
        progress = Progress()
        await _start(_options.task_request(options) | {"open": opening}, options, progress)
        if not progress.opened or progress.id is None:
            raise ResultError(require_success(progress.result))
        return cls(progress.id, via=via)

    async def diff(self, *, exclude: Sequence[str] = ()) -> str:
        """The changes to /workspace, as a patch for `git apply`. `exclude` is as a .gitignore."""
        operation = {"diff_except": {"exclude": _options.patterns(exclude)}} if exclude else "diff"
        result = require_success(await self._operate(operation))
        return result.stdout_bytes.decode(errors="surrogateescape")

    async def run_code(self, source: str, **options: Unpack[CodeOptions]) -> Cell:
        """Runs Python in an interpreter that keeps its variables from one call to the next."""
        return await _code.run_code(self._operate, source, options)

    async def interrupt(self, *, context: str | None = None) -> None:
        """Raises `KeyboardInterrupt` in the code that an interpreter is running."""
        require_success(await self._operate({"interrupt": {"context": context}}))

    async def status(self) -> SandboxStatus:
        """The time that it has left, and its running commands."""
        return parse_status(require_success(await self._operate("status")))

    async def extend(self, seconds: float) -> SandboxStatus:
        """Adds to its wall time, as far as policy allows."""
        operation = {"extend": {"by": _options.duration(seconds)}}
        return parse_status(require_success(await self._operate(operation)))

    async def snapshot(self, *, keep: float | None = None) -> Snapshot:
        """Saves the sandbox's files, for `keep` seconds or else as long as is allowed."""
        wish = {} if keep is None else {"keep": _options.duration(keep)}
        result = require_success(await self._operate({"snapshot": wish}))
        if result.snapshot is None:
            raise ResultError(result)
        return result.snapshot

    def forward(self, port: int, *, local_port: int = 0) -> AsyncForward:
        """For `async with`: a local address that leads to a port inside. It needs `expose`."""
        return AsyncForward(self._backend, self.id, port, local_port)

    async def token(self, *, expires: float | None = None) -> str:
        """On a fleet, a token for this sandbox alone. It lasts for `expires` seconds at most."""
        wish = {} if expires is None else {"lifetime_seconds": int(expires)}
        return await self._backend.create_token(self.id, wish)

    async def close(self) -> Result:
        """Destroys the sandbox, and returns what it used and was denied over its life."""
        if self._last is None:
            progress = Progress()
            await self._backend.operate(self.id, "close", None, progress)
            self._last = progress.result
            await self.disconnect()
        return self._last

    async def disconnect(self) -> None:
        """Gives up this object and its connections, and leaves the sandbox open."""
        await self.commands._detach()
        await self._backend.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _warn_of_times(self) -> None:
        # An earlier node or server cannot tell.
        with contextlib.suppress(StockadeError):
            if warning := (await self.status()).warning:
                warnings.warn(warning, stacklevel=3)

    async def _operate(
        self,
        operation: Json | str,
        progress: Progress | None = None,
        content: bytes | Upload | None = None,
    ) -> Result:
        if self._last is not None:
            raise SandboxClosedError(self._last, f"sandbox {self.id} is closed")
        progress = progress or Progress()
        await self._backend.operate(self.id, operation, content, progress)
        if progress.result.status == "lost":
            raise SandboxClosedError(progress.result)
        return progress.result


async def _start(request: Json, options: TaskOptions, progress: Progress) -> None:
    """Runs a task to its result, or until its sandbox is open."""
    files = options.get("files")
    upload = await asyncio.to_thread(Upload, files) if files else Upload({})
    if upload:
        request["files"] = request.get("files", {}) | {"upload": True}
    backend = _backend(options.get("via"))
    try:
        await backend.start(request, upload, progress)
    finally:
        await backend.close()
        upload.check()


def _backend(via: Fleet | Local | None) -> FleetBackend | LocalBackend:
    via = _options.destination(via)
    return FleetBackend(via) if isinstance(via, Fleet) else LocalBackend(via)


def _require_id(id: str, of: str) -> None:
    if not re.fullmatch(f"[{ID_DIGITS}]{{26}}", id):
        raise ValueError(f"{id!r} is not a {of}'s id, which has 26 capitals and digits")
