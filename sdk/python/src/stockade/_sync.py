"""The sync interface."""

from collections.abc import Sequence
from typing import Self, Unpack

from ._async import (
    AsyncSandbox,
    list_sandboxes_async,
    list_snapshots_async,
    remove_snapshot_async,
    run_async,
)
from ._bridge import Bridge, wait
from ._code import Cell
from ._commands_sync import Commands
from ._files_sync import Files
from ._options import (
    CodeOptions,
    Fleet,
    Local,
    RunOptions,
    TaskOptions,
    destination,
)
from ._ports import Forward
from ._results import Result, SandboxInfo, SandboxStatus, Snapshot


def run(command: str | Sequence[str] = (), **options: Unpack[RunOptions]) -> Result:
    """Runs one command, or a typed task with `params`, in a sandbox of its own."""
    bridge = Bridge(options)
    return bridge.wait(run_async(command, **options))


def list_snapshots(*, via: Fleet | Local | None = None) -> list[Snapshot]:
    """The snapshots that the caller may see, oldest first."""
    return wait(list_snapshots_async(via=via))


def remove_snapshot(id: str, *, via: Fleet | Local | None = None) -> None:
    """Removes a snapshot. Sandboxes that started from it go on."""
    wait(remove_snapshot_async(id, via=via))


def list_sandboxes(*, via: Fleet | Local | None = None) -> list[SandboxInfo]:
    """The open sandboxes that the caller may see, oldest first."""
    return wait(list_sandboxes_async(via=via))


class Sandbox:
    """A sandbox that stays open for many commands over the same files."""

    def __init__(self, id: str, *, via: Fleet | Local | None = None) -> None:
        """Refers to a sandbox that is open already. `create` opens one."""
        self._inner = AsyncSandbox(id, via=via)
        self.id = id
        self.commands = Commands(self._inner.commands)
        self.files = Files(self._inner.files)

    @classmethod
    def create(cls, *, idle_time: float | None = None, **options: Unpack[TaskOptions]) -> Self:
        """Opens a sandbox. It ends on `close`, after `idle_time` seconds unused, or at a limit."""
        via = options["via"] = destination(options.get("via"))
        box = cls(wait(AsyncSandbox._open(options, idle_time=idle_time)).id, via=via)
        if idle_time is not None:
            wait(box._inner._warn_of_times())
        return box

    def diff(self, *, exclude: Sequence[str] = ()) -> str:
        """The changes to /workspace, as a patch for `git apply`. `exclude` is as a .gitignore."""
        return wait(self._inner.diff(exclude=exclude))

    def run_code(self, source: str, **options: Unpack[CodeOptions]) -> Cell:
        """Runs Python in an interpreter that keeps its variables from one call to the next."""
        bridge = Bridge(options)
        return bridge.wait(self._inner.run_code(source, **options))

    def interrupt(self, *, context: str | None = None) -> None:
        """Raises `KeyboardInterrupt` in the code that an interpreter is running."""
        wait(self._inner.interrupt(context=context))

    def status(self) -> SandboxStatus:
        """The time that it has left, and its running commands."""
        return wait(self._inner.status())

    def extend(self, seconds: float) -> SandboxStatus:
        """Adds to its wall time, as far as policy allows."""
        return wait(self._inner.extend(seconds))

    def snapshot(self, *, keep: float | None = None) -> Snapshot:
        """Saves the sandbox's files, for `keep` seconds or else as long as is allowed."""
        return wait(self._inner.snapshot(keep=keep))

    def forward(self, port: int, *, local_port: int = 0) -> Forward:
        """For `with`: a local address that leads to a port inside. It needs `expose`."""
        return Forward(self._inner.forward(port, local_port=local_port))

    def token(self, *, expires: float | None = None) -> str:
        """On a fleet, a token for this sandbox alone. It lasts for `expires` seconds at most."""
        return wait(self._inner.token(expires=expires))

    def close(self) -> Result:
        """Destroys the sandbox, and returns what it used and was denied over its life."""
        return wait(self._inner.close())

    def disconnect(self) -> None:
        """Gives up this object and its connections, and leaves the sandbox open."""
        wait(self._inner.disconnect())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
