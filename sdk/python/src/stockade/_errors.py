"""The errors, and which result raises which."""

import errno

from ._results import Result

_STDERR_SHOWN = 2000


class StockadeError(Exception):
    """The base of every error of this package."""


class TransportError(StockadeError):
    """The server or the local binary could not be reached, or contact was lost."""


class ServerError(StockadeError):
    """The server refused the request, as for a bad token or a full fleet."""

    def __init__(self, status: int, message: str, hint: str | None = None) -> None:
        super().__init__(f"{message}\nhint: {hint}" if hint else message)
        self.status = status
        self.hint = hint


class ResultError(StockadeError):
    """Something ended badly. `result` says how."""

    def __init__(self, result: Result, message: str | None = None) -> None:
        super().__init__(message or result.message or f"it ended with status {result.status}")
        self.result = result


class DeniedError(ResultError):
    """Policy refused the task. `result.denials` has the reason and the advice."""


class InvalidRequestError(ResultError):
    """The request is wrong, as with an unknown task or a bad parameter."""


class CommandError(ResultError):
    """The command failed, or a signal ended it."""


class LimitError(ResultError):
    """A limit or a timeout ended it. `result.limits_hit` names the limit."""


class WithheldError(ResultError):
    """The scanner found something that policy does not release. See `result.outputs`."""


class SandboxClosedError(ResultError):
    """The sandbox is no longer open."""


class FileError(ResultError):
    """A file operation failed. `result.exit_code` is the `errno`."""


class NotFoundError(FileError):
    """The sandbox has no such file."""


def require_start(result: Result) -> Result:
    """Raises unless the command got to run."""
    if result.status == "denied":
        raise DeniedError(result)
    if result.status == "invalid":
        raise InvalidRequestError(result)
    if result.status in ("cancelled", "lost", "error"):
        raise ResultError(result)
    return result


def require_success(result: Result) -> Result:
    """Raises unless the command exited with 0 and every file was released."""
    if require_start(result).status == "limit":
        raise LimitError(result)
    if result.exit_code != 0:
        raise CommandError(result, _describe_failure(result))
    withheld = [
        f"{output.path!r} was withheld: {finding.kind}: {finding.detail}"
        + (f"\nhint: {finding.advice}" if finding.advice else "")
        for output in result.outputs
        if not output.released
        for finding in output.findings
    ]
    if withheld:
        raise WithheldError(result, "\n".join(withheld))
    return result


def require_file_success(result: Result) -> Result:
    """Raises unless a file operation was done."""
    if result.status == "exited" and result.exit_code != 0:
        raise (NotFoundError if result.exit_code == errno.ENOENT else FileError)(result)
    return require_success(result)


def _describe_failure(result: Result) -> str:
    how = f"signal {result.signal}" if result.signal else f"exit code {result.exit_code}"
    lines = [f"the command ended with {how}", result.message, result.stderr[-_STDERR_SHOWN:]]
    for denial in result.denials:
        lines.append(f"{denial.action} {denial.resource} is denied: {denial.reason}")
        lines.append(denial.advice and f"hint: {denial.advice}")
    return "\n".join(line.rstrip() for line in lines if line)
