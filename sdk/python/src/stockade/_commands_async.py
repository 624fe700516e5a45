"""Commands in an open sandbox, for the async interface."""

import asyncio
import contextlib
import signal
from base64 import b64encode
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Sequence
from typing import Unpack

from . import _frames, _options
from ._errors import (
    CommandError,
    InvalidRequestError,
    SandboxClosedError,
    StockadeError,
    checked,
    require_success,
)
from ._frames import Progress
from ._options import CommandOptions, Input, StartOptions, Streaming, new_id, reject_unknown
from ._results import Json, Result, RunningCommand, parse_status

Operate = Callable[[Json | str, Progress | None], Awaitable[Result]]

_KILL_SECONDS = 10.0
# The most standard input that travels inside a command's request.
_INLINE_BYTES = 256 << 10


class AsyncCommand:
    """A command that goes on in the background."""

    def __init__(self, commands: "AsyncCommands", id: str, *, is_live: bool = False) -> None:
        self.id = id
        self._commands = commands
        self._is_live = is_live
        self._unread = ""
        self._news = asyncio.Event()
        self._reader: asyncio.Task[Result] | None = None

    async def wait(self, **options: Unpack[Streaming]) -> Result:
        """Follows the command to its end, starting with the output that was kept."""
        reject_unknown(options, Streaming.__optional_keys__)
        operation = {"attach" if self._is_live else "wait": {"command": self.id}}
        progress = Progress.of(options, on_start=lambda: None)
        return checked(await self._commands._operate(operation, progress), options)

    async def kill(self, number: int = signal.SIGKILL) -> None:
        """Signals the command and its process group. SIGKILL reaches all that it started."""
        await self._ask("signal", signal=int(number))

    async def send(self, content: Input) -> None:
        """Writes to its input, and returns when it has room for all of that."""
        async for chunk in _chunks(content):
            await self._ask("input", id=new_id(), base64=b64encode(chunk).decode())

    async def close_stdin(self) -> None:
        """Ends its input. On a terminal, this types the end-of-file key."""
        await self._ask("input", id=new_id(), close=True)

    async def resize(self, rows: int, cols: int) -> None:
        """Changes the size of its terminal."""
        await self._ask("resize", size={"rows": rows, "cols": cols})

    async def read(self, *, timeout: float | None = None) -> str:
        """The output since the last read. It is empty if none comes in time, or none is left."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not self._unread and await self._await_output() is None:
                    pass
        text, self._unread = self._unread, ""
        return text

    async def read_until(self, text: str, *, timeout: float | None = None) -> str:
        """The output since the last read, up to the end of `text`. May raise `TimeoutError`."""
        async with asyncio.timeout(timeout):
            while text not in self._unread:
                if (result := await self._await_output()) is not None:
                    raise CommandError(result, f"the command ended before it printed {text!r}")
        before, _, self._unread = self._unread.partition(text)
        return before + text

    async def _await_output(self) -> Result | None:
        """Waits for more output. Returns the command's result once there can be none."""
        if self._reader is None:
            progress = Progress(self._take, self._take, on_start=lambda: None)
            self._reader = self._commands._follow({"attach": {"command": self.id}}, progress)
            self._reader.add_done_callback(lambda _: self._news.set())
        if self._reader.done():
            if self._reader.cancelled():
                raise StockadeError("its sandbox was closed or disconnected", code="cancelled")
            return checked(self._reader.result(), {"check": False})
        self._news.clear()
        await self._news.wait()
        return None

    def _take(self, text: str) -> None:
        self._unread += text
        self._news.set()

    async def _ask(self, verb: str, **fields: object) -> None:
        require_success(await self._commands._operate({verb: {"command": self.id, **fields}}, None))

    async def _feed(self, content: Input, *, close: bool) -> None:
        try:
            await self.send(content)
            if close:
                await self.close_stdin()
        except InvalidRequestError as error:
            # A command need not read all of its input.
            if error.code not in ("conflict", "not_found"):
                raise


class AsyncCommands:
    """`box.commands`."""

    def __init__(self, operate: Operate) -> None:
        self._operate = operate
        self._readers: set[asyncio.Task[Result]] = set()

    async def run(self, command: str | Sequence[str], **options: Unpack[CommandOptions]) -> Result:
        """Runs a line of bash, or a program with its arguments, to its end."""
        reject_unknown(options, CommandOptions.__optional_keys__)
        order, rest = _order(command, options)
        started = asyncio.Event()
        progress = Progress.of(options, on_start=started.set)

        async def feed() -> Result | None:
            if rest is not None:
                await started.wait()
                await self.attach(order["id"])._feed(rest, close=not options.get("keep_stdin"))
            return None

        async with stopping(self._operate, order["id"], signal.SIGKILL):
            running = asyncio.ensure_future(self._operate(_operation(order), progress))
            feeding = asyncio.create_task(feed())
            try:
                await asyncio.wait([running, feeding], return_when=asyncio.FIRST_COMPLETED)
                if not running.done():
                    # A sandbox that has ended says why in the command's result.
                    with contextlib.suppress(SandboxClosedError):
                        feeding.result()
                result = await running
            finally:
                await _cancel([running, feeding])
        return checked(result, options)

    async def start(
        self, command: str | Sequence[str], **options: Unpack[StartOptions]
    ) -> AsyncCommand:
        """Starts a command in the background."""
        reject_unknown(options, StartOptions.__optional_keys__)
        order, rest = _order(command, options)
        operation = _operation(order | {"background": True})
        id = require_success(await self._operate(operation, None)).id
        handle = AsyncCommand(self, id, is_live="start" in operation)
        if rest is not None:
            stays_open = options.get("keep_stdin") or "terminal" in options
            async with stopping(self._operate, id, signal.SIGKILL):
                await handle._feed(rest, close=not stays_open)
        return handle

    def attach(self, id: str) -> AsyncCommand:
        """Refers to a command that was started elsewhere, or before a `disconnect`."""
        return AsyncCommand(self, id, is_live=True)

    async def list(self) -> list[RunningCommand]:
        """The commands that are running, oldest first."""
        return parse_status(require_success(await self._operate("status", None))).commands

    async def kill_all(self) -> None:
        """Kills every process in the sandbox, and keeps its files."""
        require_success(await self._operate("kill_all", None))

    def _follow(self, operation: Json, progress: Progress) -> asyncio.Task[Result]:
        reader = asyncio.ensure_future(self._operate(operation, progress))
        self._readers = {other for other in self._readers if not other.done()} | {reader}
        return reader

    async def _detach(self) -> None:
        await _cancel(tuple(self._readers))


@contextlib.asynccontextmanager
async def stopping(operate: Operate, id: str, number: int) -> AsyncIterator[None]:
    """Signals a command if the block fails. Its id lets it outlive a broken connection."""
    try:
        yield
    except SandboxClosedError:
        raise
    except BaseException:
        with contextlib.suppress(StockadeError, TimeoutError):
            async with asyncio.timeout(_KILL_SECONDS):
                await operate({"signal": {"command": id, "signal": int(number)}}, None)
        raise


async def _cancel(tasks: Sequence[asyncio.Future[Result] | asyncio.Future[Result | None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _order(command: str | Sequence[str], options: StartOptions) -> tuple[Json, Input | None]:
    """The fields of a command's request, and the input that does not fit there."""
    timeout, stdin = options.get("timeout"), options.get("stdin", "")
    fits = isinstance(stdin, str) and len(stdin.encode()) <= _INLINE_BYTES
    order: Json = {
        "id": new_id(),
        "argv": _options.argv(command),
        "env": dict(options.get("env", {})),
        "cwd": options.get("cwd"),
        "stdin": stdin if fits else "",
        "timeout": None if timeout is None else _options.duration(timeout),
    }
    if options.get("keep_stdin") or not fits:
        order["keep_stdin"] = True
    if "terminal" in options:
        order["terminal"] = dict(zip(("rows", "cols"), options["terminal"], strict=True))
    order |= {key: options.get(key) for key in ("user", "join_streams") if options.get(key)}
    return order, None if fits else stdin


def _operation(order: Json) -> Json:
    """An earlier node knows only `exec`."""
    is_plain = not order.keys() & {"keep_stdin", "terminal", "user", "join_streams"}
    return {"exec" if is_plain else "start": order}


async def _chunks(content: Input) -> AsyncIterator[bytes]:
    if isinstance(content, str | bytes):
        for chunk in _frames.chunks(content.encode() if isinstance(content, str) else content):
            yield chunk
    elif isinstance(content, AsyncIterable):
        async for piece in content:
            for chunk in _frames.chunks(piece):
                yield chunk
    else:
        # A file's lines could be very short or very long, and any source may block.
        read = getattr(content, "read1", None)
        pieces = iter(lambda: read(_frames.CHUNK_BYTES), b"") if read else iter(content)
        while (more := await asyncio.to_thread(next, pieces, None)) is not None:
            for chunk in _frames.chunks(more):
                yield chunk
