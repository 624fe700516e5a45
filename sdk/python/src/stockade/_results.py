"""What comes back from a sandbox."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from json import loads
from typing import Any, Literal, Self, get_args

Json = dict[str, Any]
Status = Literal["exited", "signaled", "limit", "denied", "invalid", "cancelled", "lost", "error"]
Code = Literal[
    "invalid",
    "too_large",
    "unauthenticated",
    "forbidden",
    "denied",
    "not_found",
    "conflict",
    "busy",
    "limit",
    "cannot_execute",
    "cancelled",
    "sandbox_closed",
    "lost",
    "guard_failed",
    "unavailable",
    "internal",
    "unknown",
]
"""The kind of a problem. One that a later version adds is given as `unknown`."""

# For a result from an older node, which sends no code.
_CODE_OF_STATUS: Mapping[str, Code] = {
    "limit": "limit",
    "denied": "denied",
    "invalid": "invalid",
    "cancelled": "cancelled",
    "lost": "lost",
    "error": "unavailable",
}


@dataclass(frozen=True)
class _Record:
    @classmethod
    def _parse(cls, json: Json, **parsed: object) -> Self:
        """Skips the fields that a later version adds."""
        known = {each.name: json[each.name] for each in fields(cls) if each.name in json}
        return cls(**(known | parsed))


@dataclass(frozen=True)
class Denial(_Record):
    """One thing that policy refused."""

    action: str
    resource: str
    policies: list[str]
    reason: str
    advice: str | None = None


@dataclass(frozen=True)
class Finding(_Record):
    """Something in a file that could harm whoever opens it."""

    kind: str
    detail: str
    place: str
    advice: str | None = None
    unchanged: bool = False
    """Whether these are scripts of your own page, which the patch neither adds nor alters."""


@dataclass(frozen=True)
class Output(_Record):
    """A file that left the sandbox, or was withheld."""

    path: str
    bytes: int
    sha256: str
    released: bool
    findings: list[Finding]


@dataclass(frozen=True)
class Usage(_Record):
    """What a run or a whole sandbox used. For one command, only `wall_ms` is measured."""

    wall_ms: int
    cpu_ms: int
    peak_memory_bytes: int


@dataclass(frozen=True)
class Entry(_Record):
    """A name in a sandbox's folder."""

    name: str
    kind: Literal["file", "folder", "link", "other"]
    bytes: int


@dataclass(frozen=True)
class Stat(Entry):
    """A file or folder of a sandbox."""

    mode: int
    """The permission bits."""
    modified_ns: int
    """When the content last changed, in nanoseconds since 1970."""
    target: str | None
    """Where the path leads, if it names a link."""


@dataclass(frozen=True)
class Change(_Record):
    """Something that happened in a folder that is watched."""

    kind: Literal["created", "changed", "removed", "overflow"]
    path: str
    """Beneath the watched path, or "." for that itself."""
    folder: bool


@dataclass(frozen=True)
class Snapshot(_Record):
    """The saved files of a sandbox. Give its `id` as `from_snapshot`."""

    id: str
    task: str
    sandbox: str
    node: str
    bytes: int
    in_registry: bool
    created: datetime
    expires: datetime
    image: str | None = None


@dataclass(frozen=True)
class SandboxInfo(_Record):
    """A sandbox that is open. Give its `id` to `Sandbox`."""

    id: str
    task: str
    caller: str
    node: str
    started: datetime


@dataclass(frozen=True)
class Result(_Record):
    """How a run, a command or a sandbox ended."""

    id: str
    task: str
    node: str
    revision: int
    status: Status
    exit_code: int | None
    signal: int | None
    message: str | None
    limits_hit: list[str]
    usage: Usage
    denials: list[Denial]
    outputs: list[Output]
    stdout_bytes: bytes
    stderr_bytes: bytes
    files: Mapping[str, bytes] = field(repr=False)
    """What a run wrote to /output and policy released, by relative path."""
    truncated: bool = False
    """Whether the start of the output is missing."""
    code: Code | None = None
    """The kind of problem that `message` describes. None if the command ended by itself."""
    snapshot: Snapshot | None = None
    """What the operation `snapshot` saved."""
    cell: Json | None = field(default=None, repr=False)
    """What the operation `code` returned. `run_code` gives it as a `Cell`."""

    @property
    def stdout(self) -> str:
        """Standard output, with U+FFFD for bytes that are not UTF-8."""
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        """Standard error, likewise."""
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True)
class RunningCommand(_Record):
    """A command that has not ended. Give its `id` to `commands.attach`."""

    id: str
    command: str
    terminal: bool
    wall_ms: int


@dataclass(frozen=True)
class SandboxStatus(_Record):
    """How an open sandbox stands."""

    ended: str | None
    """Why it runs no more commands, if so. `left_ms` is then the time to collect its files."""
    user: Literal["task", "root"]
    wall_ms: int
    left_ms: int
    idle_ms: int
    output_left_bytes: int
    warning: str | None
    commands: list[RunningCommand]


def parse_status(result: Result) -> SandboxStatus:
    """The answer to `status` or `extend`."""
    status = loads(result.stdout)
    commands = [RunningCommand._parse(each) for each in status["commands"]]
    return SandboxStatus._parse(status, commands=commands)


def parse_code(code: Any) -> Code:
    """The code that was sent, or `unknown` if this version does not know it."""
    known: Code = code if code in get_args(Code) else "unknown"
    return known


def parse_sandbox(json: Json) -> SandboxInfo:
    """An entry of the list of sandboxes."""
    started = datetime.fromisoformat(json["started"])
    return SandboxInfo._parse(json, caller=json["caller"]["name"], started=started)


def parse_snapshot(json: Json) -> Snapshot:
    """A snapshot, with its times as objects."""
    times = {name: datetime.fromisoformat(json[name]) for name in ("created", "expires")}
    return Snapshot._parse(json, **times)


def parse_result(json: Json, stdout: bytes, stderr: bytes, files: Mapping[str, bytes]) -> Result:
    """Joins a result's JSON with what was streamed before it."""
    outputs = [
        Output._parse(output, findings=[Finding._parse(each) for each in output["findings"]])
        for output in json["outputs"]
    ]
    problem = json.get("problem")
    return Result._parse(
        json,
        code=parse_code(problem.get("code")) if problem else _CODE_OF_STATUS.get(json["status"]),
        usage=Usage._parse(json["usage"]),
        denials=[Denial._parse(denial) for denial in json["denials"]],
        outputs=outputs,
        stdout_bytes=stdout,
        stderr_bytes=stderr,
        files=files,
        snapshot=parse_snapshot(json["snapshot"]) if json.get("snapshot") else None,
    )
