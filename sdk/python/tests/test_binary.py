"""Which `stockade` the SDK starts, once an installer has put the package somewhere."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stockade

ASK = """
import sys, stockade
try:
    stockade.run("true", via=stockade.Local(binary=sys.argv[1]) if sys.argv[1:] else None)
except stockade.StockadeError as error:
    print(error)
"""


def decoy(path: Path, name: str) -> None:
    path.parent.mkdir(parents=True)
    path.write_text(f"#!/bin/sh\necho {name} >&2\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("recorded", "place", "expected"),
    [
        ("../../../bin/stockade", "venv/bin", "installed"),
        # As `pip install --target` leaves it.
        ("../../bin/stockade", "venv/lib/python/site/bin", "installed"),
        # A wheel of the SDK alone has no claim to a binary that lies beside it.
        ("stockade/py.typed", "venv/bin", "on-path"),
    ],
)
def test_the_wheels_binary_comes_before_the_path_but_after_a_named_one(
    tmp_path, recorded, place, expected
):
    site = tmp_path / "venv/lib/python/site"
    shutil.copytree(Path(stockade.__file__).parent, site / "stockade")
    (site / "stockade-1.dist-info").mkdir()
    (site / "stockade-1.dist-info/RECORD").write_text(f"{recorded},,\n")
    decoy(tmp_path / place / "stockade", "installed")
    decoy(tmp_path / "path/stockade", "on-path")
    decoy(tmp_path / "named/stockade", "named")

    def started(*binary: Path) -> str:
        env = {"PATH": os.fspath(tmp_path / "path"), "PYTHONPATH": os.fspath(site)}
        command = [sys.executable, "-c", ASK, *binary]
        return subprocess.check_output(command, env=env, text=True).strip()

    assert started() == expected
    assert started(tmp_path / "named/stockade") == "named"
