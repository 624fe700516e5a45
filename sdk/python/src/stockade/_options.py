"""What callers can say, and the requests that it becomes."""

import os
import time
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from ._results import Json

Callback = Callable[[str], object]
"""Gets each piece of text as it comes. In the async interface it may be a coroutine function."""

FileSources = Mapping[str, str | bytes | os.PathLike[str]] | str | os.PathLike[str]
"""A folder or a file of this host. Or relative paths, each with its content or with a `Path`."""
Input = str | bytes | Iterable[bytes] | AsyncIterable[bytes]
"""Standard input for a command. A file that is open for bytes is one too."""

ID_DIGITS = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"

ENVIRONMENT = ("image", "user", "storage")
"""The options that are also flags of the same name."""


@dataclass(frozen=True)
class Fleet:
    """A control plane."""

    server: str
    token: str | None = field(default=None, repr=False)
    """An API token or a JWT. By default, that of `stockade login` for this server."""
    ca: str | os.PathLike[str] | None = None
    """A PEM file of the CAs to trust in place of the host's."""
    retries: int = 5
    """How often a request is repeated after a failed connection or a busy server."""


@dataclass(frozen=True)
class Local:
    """This host, through the `stockade` binary."""

    policies: str | os.PathLike[str] | None = None
    flags: Sequence[str] = ()
    """More flags of `stockade run`, such as `["--allow-host", "example.com"]`."""
    binary: str | os.PathLike[str] = "stockade"
    """By default, the one that came with this package, or else the one on `PATH`."""


class Limits(TypedDict, total=False):
    """Limits as in a policy folder, such as `{"memory": "512MiB", "wall_time": "30s"}`."""

    memory: str
    cpus: float
    processes: int
    wall_time: str
    cpu_time: str
    disk: str
    output: str
    network: str


class TaskOptions(TypedDict, total=False):
    """The options that a run and a sandbox share."""

    task: str
    env: Mapping[str, str]
    cwd: str
    limits: Limits
    image: str
    user: Literal["task", "root"]
    storage: Literal["memory", "disk"]
    from_snapshot: str
    files: FileSources
    via: Fleet | Local


class Streaming(TypedDict, total=False):
    """The options for following a command."""

    on_stdout: Callback
    on_stderr: Callback
    check: bool


class RunOptions(TaskOptions, Streaming, total=False):
    """The options of a run."""

    params: Mapping[str, str | int | bool]
    stdin: str


class StartOptions(TypedDict, total=False):
    """The options for starting a command in an open sandbox."""

    env: Mapping[str, str]
    cwd: str
    stdin: Input
    keep_stdin: bool
    terminal: tuple[int, int]
    join_streams: bool
    user: str
    timeout: float


class CommandOptions(StartOptions, Streaming, total=False):
    """The options for running a command in an open sandbox."""


class CodeOptions(Streaming, total=False):
    """The options of `run_code`."""

    context: str
    timeout: float
    restart: bool
    plain: bool


def new_id() -> str:
    """A ULID: 48 bits of milliseconds and 80 random ones, in base 32."""
    number = (time.time_ns() // 1_000_000) << 80 | int.from_bytes(os.urandom(10))
    return "".join(ID_DIGITS[number >> shift & 31] for shift in range(125, -1, -5))


def reject_unknown(options: Mapping[str, object], known: frozenset[str]) -> None:
    """A misspelt option must not be ignored: it may have been a limit."""
    if unknown := sorted(options.keys() - known):
        raise TypeError(
            f"unknown option {unknown[0]!r}; the options are {', '.join(sorted(known))}"
        )


def destination(via: Fleet | Local | None) -> Fleet | Local:
    """The caller's choice, or else the one that the environment makes."""
    if via is not None:
        return via
    if not (server := os.environ.get("STOCKADE_SERVER")):
        return Local()
    token = os.environ.get("STOCKADE_TOKEN", "").strip() or None
    return Fleet(server, token, os.environ.get("STOCKADE_CA") or None)


def argv(command: str | Sequence[str]) -> list[str]:
    """A string is a line for the shell. Anything else is a program with its arguments."""
    return ["bash", "-c", command] if isinstance(command, str) else list(command)


def duration(seconds: float) -> str:
    """Seconds, as Stockade writes a time."""
    return f"{round(seconds * 1000)}ms"


def patterns(exclude: Sequence[str]) -> list[str]:
    """Paths to leave out. One string is one path, and not a sequence of letters."""
    return [exclude] if isinstance(exclude, str) else list(exclude)


def task_request(options: TaskOptions) -> Json:
    """The part of a request that a run and a sandbox share."""
    limits = options.get("limits", {})
    reject_unknown(limits, Limits.__optional_keys__)
    # An earlier server refuses these keys, so they are sent only when given.
    environment = {key: value for key in ENVIRONMENT if (value := options.get(key)) is not None}
    if "from_snapshot" in options:
        environment["from"] = options["from_snapshot"]
    return environment | {
        "task": options.get("task"),
        "env": dict(options.get("env", {})),
        "cwd": options.get("cwd"),
        "limits": {name: str(value) for name, value in limits.items()},
    }


def run_request(command: str | Sequence[str], options: RunOptions) -> Json:
    """The request for one run."""
    params = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in options.get("params", {}).items()
    }
    return task_request(options) | {
        "argv": argv(command),
        "params": params,
        "stdin": options.get("stdin", ""),
        "files": {"outputs": True},
    }
