"""A backend for LangChain's deepagents. Install the extra `deepagents` to use it."""

import errno
from collections.abc import Mapping

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from ._errors import FileError, ResultError, SandboxClosedError
from ._sync import Sandbox

__all__ = ["StockadeBackend"]

_FILE_ERRORS: Mapping[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
}


class StockadeBackend(BaseSandbox):
    """Gives an agent the files and the shell of an open sandbox. The caller closes that."""

    def __init__(self, box: Sandbox, *, timeout: float = 120) -> None:
        """`timeout` is for the commands to which the agent gives none."""
        self.box = box
        self._timeout = timeout

    @property
    def id(self) -> str:
        return self.box.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        result = self.box.commands.run(
            command, timeout=timeout or self._timeout, join_streams=True, check=False
        )
        denials = (f"{it.action} {it.resource} is denied: {it.reason}" for it in result.denials)
        notes = "".join(f"\nstockade: {note}" for note in (result.message, *denials) if note)
        ended_by = 124 if "wall_time" in result.limits_hit else 128 + (result.signal or 9)
        return ExecuteResponse(
            output=result.stdout + notes,
            exit_code=ended_by if result.exit_code is None else result.exit_code,
            truncated="output" in result.limits_hit,
        )

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        responses = [FileUploadResponse(path) for path, _ in files]
        for response, (path, content) in zip(responses, files, strict=True):
            try:
                self.box.files.write(path, content, in_place=True)
            except ResultError as error:
                response.error = _described(error)
        return responses

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        responses = [FileDownloadResponse(path) for path in paths]
        for response in responses:
            try:
                response.content = self.box.files.read_bytes(response.path)
            except ResultError as error:
                response.error = _described(error)
        return responses


def _described(error: ResultError) -> str:
    """One file's failure leaves the others alone, unless the sandbox is gone."""
    if isinstance(error, SandboxClosedError):
        raise error
    known = _FILE_ERRORS.get(error.result.exit_code) if isinstance(error, FileError) else None
    return known or str(error)
