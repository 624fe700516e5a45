"""The sync interface."""

import signal
from collections.abc import Sequence
from typing import Self, Unpack

from ._async import (
    AsyncCommand,
    AsyncCommands,
    AsyncSandbox,
    list_sandboxes_async,
    list_snapshots_async,
    remove_snapshot_async,
    run_async,
)
from ._bridge import Bridge, wait
from ._files_sync import Files
from ._options import (
    CommandOptions,
    Fleet,
    Local,
    RunOptions,
    StartOptions,
    Streaming,
    TaskOptions,
    destination,
)
from ._ports import Forward
from ._results import Result, SandboxInfo, Snapshot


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
        return cls(wait(AsyncSandbox.create(idle_time=idle_time, **options)).id, via=via)

    def diff(self, *, exclude: Sequence[str] = ()) -> str:
        """The changes to /workspace, as a patch for `git apply`. `exclude` is as a .gitignore."""
        return wait(self._inner.diff(exclude=exclude))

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


class Command:
    """A command that goes on in the background."""

    def __init__(self, inner: AsyncCommand) -> None:
        self._inner = inner
        self.id = inner.id

    def wait(self, **options: Unpack[Streaming]) -> Result:
        """Follows the command to its end, starting with the output that was kept."""
        bridge = Bridge(options)
        return bridge.wait(self._inner.wait(**options))

    def kill(self, number: int = signal.SIGKILL) -> None:
        """Signals the command and its process group."""
        wait(self._inner.kill(number))


class Commands:
    """`box.commands`."""

    def __init__(self, inner: AsyncCommands) -> None:
        self._inner = inner

    def run(self, command: str | Sequence[str], **options: Unpack[CommandOptions]) -> Result:
        """Runs a line of bash, or a program with its arguments, to its end."""
        bridge = Bridge(options)
        return bridge.wait(self._inner.run(command, **options))

    def start(self, command: str | Sequence[str], **options: Unpack[StartOptions]) -> Command:
        """Starts a command in the background."""
        return Command(wait(self._inner.start(command, **options)))
