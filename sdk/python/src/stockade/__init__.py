"""Run untrusted code in Stockade sandboxes, on this host or a fleet."""

from ._async import (
    AsyncCommand,
    AsyncSandbox,
    list_snapshots_async,
    remove_snapshot_async,
    run_async,
)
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
from ._results import Change, Code, Denial, Entry, Finding, Output, Result, Snapshot, Stat, Usage
from ._sync import Command, Sandbox, list_snapshots, remove_snapshot, run

__all__ = [
    "AsyncCommand",
    "AsyncSandbox",
    "AsyncWatch",
    "Change",
    "Code",
    "Command",
    "CommandError",
    "Denial",
    "DeniedError",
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
    "Sandbox",
    "SandboxClosedError",
    "ServerError",
    "Snapshot",
    "Stat",
    "StockadeError",
    "TransportError",
    "Usage",
    "Watch",
    "WithheldError",
    "list_snapshots",
    "list_snapshots_async",
    "remove_snapshot",
    "remove_snapshot_async",
    "run",
    "run_async",
]
