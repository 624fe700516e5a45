"""Files on their way into a sandbox: given as content, or read from this host."""

import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from . import _frames
from ._options import FileSources


class Upload:
    """One transfer. A link inside a folder stays a link; sockets, FIFOs and devices stay behind."""

    def __init__(self, files: FileSources) -> None:
        """Finds the files. Their content is read as it is sent."""
        self._entries: list[tuple[PurePosixPath, bytes | Path]] = []
        self._failure: OSError | None = None
        if not isinstance(files, Mapping):
            self._add(PurePosixPath("" if os.path.isdir(files) else Path(files).name), Path(files))
            return
        for path, source in files.items():
            if "\0" in path or {"", ".", ".."} & set(path.split("/")):
                raise ValueError(f"{path!r} in `files` is not a plain relative path")
            if isinstance(source, os.PathLike):
                self._add(PurePosixPath(path), Path(source))
            else:
                self._entries.append((PurePosixPath(path), encoded(source)))

    def __bool__(self) -> bool:
        return bool(self._entries)

    def frames(self) -> Iterator[bytes]:
        """The transfer. A file that cannot be read cancels it, and `check` then says why."""
        try:
            for path, source in self._entries:
                yield from _pieces(_spelt(path), source)
        except OSError as error:
            self._failure = error
            yield _frames.encode({"cancel": {"reason": "a file could not be read"}})
        else:
            yield _frames.encode({"file": "end"})

    def check(self) -> None:
        """Raises the error that cancelled the transfer, if one did."""
        if self._failure is not None:
            raise self._failure

    def _add(self, path: PurePosixPath, source: Path) -> None:
        """The caller named `source`, so a link there is followed."""
        source = source.resolve(strict=True)
        if not source.is_dir() and not source.is_file():
            raise ValueError(f"{str(source)!r} is neither a file nor a folder")
        unvisited = [(path, source)]
        while unvisited:
            path, source = unvisited.pop()
            if path.parts:
                self._entries.append((path, source))
            if source.is_dir() and not source.is_symlink():
                unvisited += [(path / each.name, each) for each in source.iterdir()]


def encoded(content: str | bytes) -> bytes:
    """A file's content as bytes."""
    if not isinstance(content, str | bytes | bytearray | memoryview):
        raise TypeError(f"a file's content is text or bytes, not {type(content).__name__}")
    return content.encode() if isinstance(content, str) else bytes(content)


def _pieces(path: str | list[int], source: bytes | Path) -> Iterator[bytes]:
    if isinstance(source, bytes):
        header = {"path": path, "bytes": len(source), "executable": False, "modified": None}
        yield from _file(header, _frames.chunks(source))
        return
    found = source.lstat()
    if stat.S_ISDIR(found.st_mode):
        yield _frames.encode({"file": {"folder": path}})
    elif stat.S_ISLNK(found.st_mode):
        yield _frames.encode({"file": {"link": [path, _spelt(os.readlink(source))]}})
    elif stat.S_ISREG(found.st_mode):
        header = {
            "path": path,
            "bytes": found.st_size,
            "executable": bool(found.st_mode & stat.S_IXUSR),
            "modified": list(divmod(found.st_mtime_ns, 10**9)),
        }
        yield from _file(header, _read(source, found.st_size))


def _file(header: Mapping[str, object], chunks: Iterator[bytes]) -> Iterator[bytes]:
    yield _frames.encode({"file": {"file": header}}, next(chunks, b""))
    yield from (_frames.encode({"file": "more"}, chunk) for chunk in chunks)


def _read(source: Path, left: int) -> Iterator[bytes]:
    with source.open("rb") as file:
        while left:
            chunk = file.read(min(left, _frames.CHUNK_BYTES))
            if not chunk:
                raise OSError(f"{str(source)!r} became shorter while it was read")
            left -= len(chunk)
            yield chunk


def _spelt(path: str | PurePosixPath) -> str | list[int]:
    """A name that is not UTF-8 travels as numbers."""
    raw = os.fsencode(path)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return list(raw)
