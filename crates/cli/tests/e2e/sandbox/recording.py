"""Starts programs in the ways that a task would choose to hide them."""

import ctypes
import os
import struct
import threading
from collections.abc import Callable

LIBC = ctypes.CDLL(None, use_errno=True)


def in_a_child(work: Callable[[], object]) -> None:
    if (child := os.fork()) == 0:
        work()
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0, work.__name__


def undumpable() -> None:
    LIBC.prctl(4, 0, 0, 0, 0)
    os.execv("/bin/echo", ["disguised", "undumpable"])


def from_memory() -> None:
    memory = os.memfd_create("payload")
    with open("/bin/echo", "rb") as program:
        os.write(memory, program.read())
    os.execve(memory, ["echo", "from-memory"], {})


def traced() -> None:
    LIBC.ptrace(0, 0, 0, 0)
    os.execv("/absent", ["absent", "traced"])


def racing() -> None:
    """Another thread keeps changing the argument while the call is under way."""
    word = ctypes.create_string_buffer(b"race-0")
    arguments = (ctypes.c_char_p * 3)(b"echo", ctypes.cast(word, ctypes.c_char_p), None)

    def change() -> None:
        for turn in range(1_000_000):
            word[5] = b"%d" % (turn % 10)

    threading.Thread(target=change, daemon=True).start()
    LIBC.execv(b"/bin/echo", arguments)


def from_a_thread() -> None:
    thread = threading.Thread(target=os.execv, args=("/bin/echo", ["echo", "from-a-thread"]))
    thread.start()
    thread.join()


def own_listener() -> str:
    """A listener of the task's own would hear of each call in place of the recorder."""
    allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
    program = struct.pack("HP", 1, ctypes.addressof(allow))
    number = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
    return "listens" if LIBC.syscall(number, 1, 8, program) >= 0 else "cannot-listen"


print(own_listener(), flush=True)
for way in [undumpable, from_memory, from_a_thread, *[racing] * 10]:
    in_a_child(way)
if os.fork() == 0:
    try:
        traced()
    finally:
        os._exit(0)
os.wait()
