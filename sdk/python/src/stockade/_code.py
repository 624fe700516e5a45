"""`run_code`: Python in an interpreter that keeps its variables."""

import base64
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ._commands_async import Operate, stopping
from ._errors import require_start, require_success
from ._frames import Progress
from ._options import CodeOptions, duration, new_id, reject_unknown
from ._results import Result


@dataclass(frozen=True)
class Display:
    """One thing that code displayed, or its last value."""

    forms: Mapping[str, str] = field(repr=False)
    """Its content by media type, in base64 if that is binary. What policy withheld is absent."""

    @property
    def text(self) -> str | None:
        """The value as Python prints it."""
        return self.forms.get("text/plain")

    @property
    def html(self) -> str | None:
        """A table, or any other markup."""
        return self.forms.get("text/html")

    @property
    def png(self) -> bytes | None:
        """A plot, or any other image."""
        return base64.b64decode(self.forms["image/png"]) if "image/png" in self.forms else None

    def __repr__(self) -> str:
        return f"Display({self.text!r}, kinds={list(self.forms)})"


@dataclass(frozen=True)
class CellError:
    """The exception that ended some code."""

    name: str
    value: str
    traceback: str


@dataclass(frozen=True)
class Cell:
    """What an interpreter made of some code."""

    stdout: str
    stderr: str
    results: list[Display]
    error: CellError | None
    kernel: Literal["jupyter", "python"] | None
    """None if the interpreter has ended, and `result.message` then says why."""
    count: int
    """The cell's number in its interpreter. With 1, no earlier variables existed."""
    result: Result = field(repr=False)
    """The limits that it met, what it was denied, and the results that were withheld."""

    @property
    def text(self) -> str | None:
        """The text of the last result."""
        return self.results[-1].text if self.results else None


async def run_code(operate: Operate, source: str, options: CodeOptions) -> Cell:
    """An exception in the code is part of the cell, and is not raised."""
    reject_unknown(options, CodeOptions.__optional_keys__)
    id, timeout = new_id(), options.get("timeout")
    order = {
        "id": id,
        "source": source,
        "context": options.get("context"),
        "timeout": None if timeout is None else duration(timeout),
        "restart": options.get("restart", False),
        "plain": options.get("plain", False),
    }
    async with stopping(operate, id, signal.SIGINT):
        result = require_start(await operate({"code": order}, Progress.of(options)))
    if options.get("check", True) and (result.status == "limit" or result.cell is None):
        require_success(result)
    cell = result.cell or {}
    error = cell.get("error")
    return Cell(
        stdout=result.stdout,
        stderr=result.stderr,
        results=[Display(forms) for forms in cell.get("results", [])],
        error=error and CellError(error["name"], error["value"], error["traceback"]),
        kernel=cell.get("kernel"),
        count=cell.get("count", 0),
        result=result,
    )
