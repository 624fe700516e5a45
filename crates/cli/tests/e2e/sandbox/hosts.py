"""Runs a command under a Landlock that answers as another kernel's does.

Usage: hosts.py CLAIMED_ABI REJECTED COMMAND...

A seccomp filter stops each landlock_create_ruleset for this process to answer. A query of the
version gets CLAIMED_ABI, or ENOSYS for 0. A ruleset gets EINVAL if it holds anything that REJECTED
names, and otherwise goes on to the real kernel. The last line on stderr counts the rulesets.
"""

import ctypes
import errno
import fcntl
import os
import select
import struct
import subprocess
import sys

CREATE_RULESET = 444
SECCOMP = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
NO_NEW_PRIVS, SET_FILTER, NEW_LISTENER = 38, 1, 8
RECEIVE, SEND, CONTINUE = 0xC0502100, 0xC0182101, 1
QUERY_VERSION = 1
# A field of the ruleset's attributes, and a bit in it.
PARTS = {"files": (0, 1), "sockets": (2, 1), "signals": (2, 2)}


def listen() -> int:
    steps = [
        (0x20, 0, 0, 0),
        (0x15, 0, 1, CREATE_RULESET),
        (0x06, 0, 0, 0x7FC00000),
        (0x06, 0, 0, 0x7FFF0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    listener: int = libc.syscall(SECCOMP, SET_FILTER, NEW_LISTENER, program)
    if listener < 0:
        raise OSError(ctypes.get_errno(), "cannot install the filter")
    return listener


def answer(listener: int, claimed: int, rejected: list[str]) -> bool:
    """Answers one call, and says whether it was for a ruleset."""
    call = bytearray(80)
    fcntl.ioctl(listener, RECEIVE, call)
    key, pid, address, flags = struct.unpack_from("QI20xQ8xI", call)
    value, error, action = 0, 0, CONTINUE
    if flags == QUERY_VERSION:
        value, error, action = claimed, 0 if claimed else errno.ENOSYS, 0
    elif address:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            fields = struct.unpack("3Q", os.pread(memory.fileno(), 24, address))
        if any(fields[field] & bit for field, bit in map(PARTS.__getitem__, rejected)):
            error, action = errno.EINVAL, 0
    fcntl.ioctl(listener, SEND, struct.pack("QqiI", key, value, -error, action))
    return bool(address)


def main() -> int:
    claimed, rejected, *command = sys.argv[1:]
    listener = listen()
    child = subprocess.Popen(command)
    ended = os.pidfd_open(child.pid)
    rulesets = 0
    while ended not in select.select([listener, ended], [], [])[0]:
        rulesets += answer(listener, int(claimed), rejected.split())
    print(f"rulesets: {rulesets}", file=sys.stderr)
    return child.wait()


if __name__ == "__main__":
    sys.exit(main())
