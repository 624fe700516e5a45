"""Runs the async interface for sync callers, on an event loop in a thread of its own."""

import asyncio
import functools
import os
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from ._options import Callback, Streaming

_T = TypeVar("_T")

_starting = threading.Lock()


class Bridge:
    """One call. Its callbacks run in the calling thread, so they may use the package too."""

    def __init__(self, options: Streaming) -> None:
        """Replaces the callbacks among the options."""
        self._work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        if callback := options.get("on_stdout"):
            options["on_stdout"] = functools.partial(self._hand_over, callback)
        if callback := options.get("on_stderr"):
            options["on_stderr"] = functools.partial(self._hand_over, callback)

    def wait(self, call: Coroutine[Any, Any, _T]) -> _T:
        """The call's result. An interruption cancels the call, and waits for it to tidy up."""
        with _starting:
            loop = _loop(os.getpid())

        async def begin() -> asyncio.Task[_T]:
            task = asyncio.create_task(call)
            task.add_done_callback(lambda _: self._work.put(None))
            return task

        task = asyncio.run_coroutine_threadsafe(begin(), loop).result()
        try:
            while work := self._work.get():
                work()
        except BaseException:
            loop.call_soon_threadsafe(task.cancel)
            while not task.done():
                self._work.get()
            raise
        return task.result()

    async def _hand_over(self, callback: Callback, text: str) -> None:
        called: Future[None] = Future()

        def work() -> None:
            callback(text)
            called.set_result(None)

        self._work.put(work)
        await asyncio.wrap_future(called)


def wait(call: Coroutine[Any, Any, _T]) -> _T:
    """The result of a call that has no callbacks."""
    return Bridge({}).wait(call)


@functools.cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """A forked process has no thread from its parent, and gets a loop of its own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=f"stockade-{process}", daemon=True).start()
    return loop
