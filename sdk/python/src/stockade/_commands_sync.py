"""Commands in an open sandbox, for the sync interface."""

import signal
from collections.abc import Sequence
from typing import Unpack

from ._bridge import Bridge, wait
from ._commands_async import AsyncCommand, AsyncCommands
from ._options import CommandOptions, Input, StartOptions, Streaming
from ._results import Result, RunningCommand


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
        """Signals the command and its process group. SIGKILL reaches all that it started."""
        wait(self._inner.kill(number))

    def send(self, content: Input) -> None:
        """Writes to its input, and returns when it has room for all of that."""
        wait(self._inner.send(content))

    def close_stdin(self) -> None:
        """Ends its input. On a terminal, this types the end-of-file key."""
        wait(self._inner.close_stdin())

    def resize(self, rows: int, cols: int) -> None:
        """Changes the size of its terminal."""
        wait(self._inner.resize(rows, cols))

    def read(self, *, timeout: float | None = None) -> str:
        """The output since the last read. It is empty if none comes in time, or none is left."""
        return wait(self._inner.read(timeout=timeout))

    def read_until(self, text: str, *, timeout: float | None = None) -> str:
        """The output since the last read, up to the end of `text`. May raise `TimeoutError`."""
        return wait(self._inner.read_until(text, timeout=timeout))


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

    def attach(self, id: str) -> Command:
        """Refers to a command that was started elsewhere, or before a `disconnect`."""
        return Command(self._inner.attach(id))

    def list(self) -> list[RunningCommand]:
        """The commands that are running, oldest first."""
        return wait(self._inner.list())

    def kill_all(self) -> None:
        """Kills every process in the sandbox, and keeps its files."""
        wait(self._inner.kill_all())
