"""Writes the files of a transfer into a folder of this host, and nowhere else."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from typing import Any, BinaryIO

from ._errors import TransportError
from ._frames import Progress

_FOLDER = os.O_RDONLY | os.O_DIRECTORY


class Download(Progress):
    """A file gets its name once it is whole. No link beneath the folder is followed."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        super().__init__()
        os.makedirs(folder, exist_ok=True)
        self._folder = folder
        self._open = contextlib.ExitStack()
        self._file: BinaryIO | None = None
        self._left = 0

    def discard(self) -> None:
        """Removes a file that is not whole."""
        self._open.close()

    def _take_piece(self, piece: Any, data: bytes) -> None:
        match piece:
            case {"folder": path}:
                os.close(self._enter(_names(path)))
            case {"file": {"path": path, "bytes": size, "executable": executable}}:
                self.discard()
                self._left = size
                self._file = self._open.enter_context(self._pending(_names(path), executable))
                self._append(data)
            case "more":
                self._append(data)

    def _append(self, data: bytes) -> None:
        if self._file is None:
            raise TransportError("content came without a file")
        self._file.write(data)
        self._left -= len(data)
        if self._left <= 0:
            self._file = None
            self._open.close()

    @contextlib.contextmanager
    def _pending(self, names: list[bytes], executable: bool) -> Iterator[BinaryIO]:
        parent, temporary = self._enter(names[:-1]), f".stockade-{uuid.uuid4().hex}"
        flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666
        try:
            with open(os.open(temporary, flags, mode, dir_fd=parent), "wb") as file:
                yield file
            if self._left == 0:
                os.replace(temporary, os.fsdecode(names[-1]), src_dir_fd=parent, dst_dir_fd=parent)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temporary, dir_fd=parent)
            os.close(parent)

    def _enter(self, names: list[bytes]) -> int:
        """Opens a folder one name at a time, and makes what is missing."""
        folder = os.open(self._folder, _FOLDER)
        for name in names:
            parent = folder
            try:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=parent)
                folder = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=parent)
            finally:
                os.close(parent)
        return folder


def _names(path: str | list[int]) -> list[bytes]:
    names = (path.encode() if isinstance(path, str) else bytes(path)).split(b"/")
    if {b"", b".", b".."} & set(names):
        raise TransportError(f"{path!r} is not a plain relative path")
    return names
