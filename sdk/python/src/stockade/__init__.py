"""Run untrusted code in Stockade sandboxes, on this host or a fleet."""

from ._async import (
    AsyncSandbox,
    list_sandboxes_async,
    list_snapshots_async,
    remove_snapshot_async,
    run_async,
)
from ._code import Cell, CellError, Display
from ._commands_async import AsyncCommand
from ._commands_sync import Command
from ._errors import (
    CommandError,
    DeniedError,
    FileError,
    InvalidRequestError,
    LimitError,
    NotFoundError,
    ResultError,
    SandboxClosedError,
    ServerError,
    StockadeError,
    TransportError,
    WithheldError,
)
from ._files_async import AsyncWatch
from ._files_sync import Watch
from ._options import Fleet, Limits, Local
from ._ports import Address
from ._results import (
    Change,
    Code,
    Denial,
    Entry,
    Finding,
    Output,
    Result,
    RunningCommand,
    SandboxInfo,
    SandboxStatus,
    Snapshot,
    Stat,
    Usage,
)
from ._sync import Sandbox, list_sandboxes, list_snapshots, remove_snapshot, run

__all__ = [
    "Address",
    "AsyncCommand",
    "AsyncSandbox",
    "AsyncWatch",
    "Cell",
    "CellError",
    "Change",
    "Code",
    "Command",
    "CommandError",
    "Denial",
    "DeniedError",
    "Display",
    "Entry",
    "FileError",
    "Finding",
    "Fleet",
    "InvalidRequestError",
    "LimitError",
    "Limits",
    "Local",
    "NotFoundError",
    "Output",
    "Result",
    "ResultError",
    "RunningCommand",
    "Sandbox",
    "SandboxClosedError",
    "SandboxInfo",
    "SandboxStatus",
    "ServerError",
    "Snapshot",
    "Stat",
    "StockadeError",
    "TransportError",
    "Usage",
    "Watch",
    "WithheldError",
    "list_sandboxes",
    "list_sandboxes_async",
    "list_snapshots",
    "list_snapshots_async",
    "remove_snapshot",
    "remove_snapshot_async",
    "run",
    "run_async",
]
