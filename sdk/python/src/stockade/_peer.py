"""Finds out which Unix user has the other end of a TCP connection on loopback."""

import contextlib
import os
import socket
import struct

_TABLE = "/proc/net/tcp"
# An IPv6 socket can connect to an IPv4 address too, and is then listed with this before it.
_MAPPED = bytes(10) + b"\xff\xff"
# A table that changes while it is read can skip a line.
_READINGS = 3


def is_possible() -> bool:
    """Whether this host has Linux's tables of sockets."""
    return os.path.exists(_TABLE)


def is_own(source: tuple[str, int], target: tuple[str, int]) -> bool:
    """Whether a process of this user holds the socket that connects `source` to `target`."""
    for table, prefix in [(_TABLE, b""), (_TABLE + "6", _MAPPED)] * _READINGS:
        ends = [_printed(prefix, *source), _printed(prefix, *target)]
        with contextlib.suppress(FileNotFoundError), open(table) as lines:
            for fields in map(str.split, lines):
                # A socket that was closed stays listed, with no inode and as if it were root's.
                if fields[1:3] == ends and fields[9] != "0":
                    return int(fields[7]) == os.geteuid()
    return False


def _printed(prefix: bytes, host: str, port: int) -> str:
    """The kernel prints each 32 bits of an address as a number in the host's byte order."""
    words = struct.iter_unpack("=I", prefix + socket.inet_aton(host))
    return "".join(f"{word:08X}" for (word,) in words) + f":{port:04X}"
