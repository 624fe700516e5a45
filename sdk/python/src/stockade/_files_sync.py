"""The files of an open sandbox, in the sync interface."""

import os
from collections.abc import Sequence
from typing import Self

from ._bridge import wait
from ._files_async import AsyncFiles, AsyncWatch, Outputs
from ._options import FileSources
from ._results import Change, Entry, Stat


class Files:
    """`box.files`. A relative path starts at /workspace. A failure is a `FileError`."""

    def __init__(self, inner: AsyncFiles) -> None:
        self._inner = inner

    def write(
        self, path: str, content: str | bytes, *, in_place: bool = False, user: str | None = None
    ) -> None:
        """Replaces a file in one step, or with `in_place` writes into it as `open` does."""
        wait(self._inner.write(path, content, in_place=in_place, user=user))

    def read(self, path: str, *, user: str | None = None) -> str:
        """A file's text, once the scanner has passed it."""
        return wait(self._inner.read(path, user=user))

    def read_bytes(self, path: str, *, user: str | None = None) -> bytes:
        """A file's bytes, once the scanner has passed them."""
        return wait(self._inner.read_bytes(path, user=user))

    def list(self, path: str = ".") -> list[Entry]:
        """A folder's entries, by name."""
        return wait(self._inner.list(path))

    def stat(self, path: str, *, follow_links: bool = True) -> Stat:
        """Describes a file or a folder."""
        return wait(self._inner.stat(path, follow_links=follow_links))

    def remove(self, path: str) -> None:
        """Removes a file, or a folder with all in it. One that is absent is no error."""
        wait(self._inner.remove(path))

    def move(self, path: str, to: str) -> None:
        """Gives a file or folder another path. A file or an empty folder there is replaced."""
        wait(self._inner.move(path, to))

    def make_folder(self, path: str) -> None:
        """Makes a folder and those above it. One that is there already is no error."""
        wait(self._inner.make_folder(path))

    def upload(self, files: FileSources, path: str = ".", *, as_change: bool = False) -> None:
        """Puts files in the folder `path`. Only with `as_change` does `diff` show them."""
        wait(self._inner.upload(files, path, as_change=as_change))

    def download(
        self,
        path: str,
        to: str | os.PathLike[str],
        *,
        exclude: Sequence[str] = (),
        check: bool = True,
    ) -> Outputs:
        """Copies a file, or a folder's contents, into the folder `to` of this host."""
        return wait(self._inner.download(path, to, exclude=exclude, check=check))

    def watch(
        self, path: str = ".", *, recursive: bool = False, timeout: float | None = None
    ) -> "Watch":
        """For `with`: the changes from then on, until the block ends or `timeout` passes."""
        return Watch(self._inner.watch(path, recursive=recursive, timeout=timeout))


class Watch:
    """The changes in a folder. Enter it with `with`, and read it with `for`."""

    def __init__(self, inner: AsyncWatch) -> None:
        self._inner = inner

    def __enter__(self) -> Self:
        wait(self._inner.__aenter__())
        return self

    def __exit__(self, *exception: object) -> None:
        wait(self._inner.__aexit__())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Change:
        if (change := wait(self._inner._next())) is None:
            raise StopIteration
        return change
