"""Where the `stockade` binary is."""

import functools
import os
from pathlib import Path

NAME = "stockade"


def locate(binary: str | os.PathLike[str] = NAME) -> str:
    """The bare name means the binary that came with this package, or else the one on `PATH`."""
    return (_installed() or NAME) if binary == NAME else os.fspath(binary)


@functools.cache
def _installed() -> str | None:
    """Goes by the installer's record, because a venv that is not activated is not on `PATH`."""
    # This import is slow, and a client of a fleet seldom needs it.
    from importlib import metadata

    site = Path(__file__).parent.parent
    for distribution in metadata.distributions(name=NAME, path=[os.fspath(site)]):
        for line in (distribution.read_text("RECORD") or "").splitlines():
            recorded = Path(line.partition(",")[0])
            if recorded.parts[-2:] == ("bin", NAME):
                # `pip install --target` moves the scripts after it has recorded them.
                moved = site / "bin" / NAME
                return os.path.realpath(moved if moved.is_file() else site / recorded)
    return None
