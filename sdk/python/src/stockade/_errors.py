"""The errors, and which result raises which."""

import errno
from collections.abc import Mapping

from ._results import Code, Result

_STDERR_SHOWN = 2000
# For an older server or a proxy, which sends no code.
_CODE_OF_HTTP_STATUS: Mapping[int, Code] = {
    401: "unauthenticated",
    403: "forbidden",
    404: "not_found",
    409: "conflict",
    413: "too_large",
    429: "busy",
    500: "internal",
}


class StockadeError(Exception):
    """The base of every error of this package. Decide by `code`: the text is for people."""

    code: Code | None = "unknown"
    """The kind of problem. None if the only problem is a command's own failure."""

    def __init__(self, *args: object, code: Code | None = None, hint: str | None = None) -> None:
        super().__init__(*args)
        self.hint = hint
        if code is not None:
            self.code = code

    def __str__(self) -> str:
        return _printed(super().__str__(), self.hint)


class TransportError(StockadeError):
    """The server or the local binary could not be reached, or contact was lost."""

    code: Code | None = "unavailable"


class ServerError(StockadeError):
    """The server refused the request, as for a bad token or a full fleet."""

    def __init__(
        self, status: int, message: str, hint: str | None = None, *, code: Code | None = None
    ) -> None:
        usual: Code = "invalid" if status // 100 == 4 else "unavailable"
        super().__init__(message, code=code or _CODE_OF_HTTP_STATUS.get(status) or usual, hint=hint)
        self.status = status


class ResultError(StockadeError):
    """Something ended badly. `result` says how."""

    # A subclass that sets a code always has that one. The others take their result's.
    code: Code | None = None

    def __init__(self, result: Result, message: str | None = None) -> None:
        super().__init__(message or result.message or f"it ended with status {result.status}")
        self.result = result
        self.code = self.code or result.code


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

    code: Code | None = "denied"


class SandboxClosedError(ResultError):
    """The sandbox is no longer open."""

    code: Code | None = "sandbox_closed"


class FileError(ResultError):
    """A file operation failed."""

    @property
    def errno(self) -> int:
        """Why, as the sandbox's kernel said it: `errno.EACCES`, `errno.EISDIR` and so on."""
        return self.result.exit_code or errno.EIO


class NotFoundError(FileError):
    """The sandbox has no such file."""

    code: Code | None = "not_found"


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
        _printed(f"{output.path!r} was withheld: {finding.kind}: {finding.detail}", finding.advice)
        for output in result.outputs
        if not output.released
        for finding in output.findings
    ]
    if withheld:
        raise WithheldError(result, "\n".join(withheld))
    return result


def checked(result: Result, options: Mapping[str, object]) -> Result:
    """With the option `check` off, a command that ran is no error however it ended."""
    return require_success(result) if options.get("check", True) else require_start(result)


def require_file_success(result: Result) -> Result:
    """Raises unless a file operation was done."""
    if result.status == "exited" and result.exit_code != 0:
        raise (NotFoundError if result.exit_code == errno.ENOENT else FileError)(result)
    return require_success(result)


def _printed(message: str, hint: str | None) -> str:
    return f"{message}\nhint: {hint}" if hint else message


def _describe_failure(result: Result) -> str:
    how = f"signal {result.signal}" if result.signal else f"exit code {result.exit_code}"
    lines = [f"the command ended with {how}", result.message, result.stderr[-_STDERR_SHOWN:]]
    for denial in result.denials:
        message = f"{denial.action} {denial.resource} is denied: {denial.reason}"
        lines.append(_printed(message, denial.advice))
    return "\n".join(line.rstrip() for line in lines if line)
