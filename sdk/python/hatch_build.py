"""Adds the binary to the wheel for `cargo xtask dist`. Any other build has the SDK alone."""

import os
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BinaryHook(BuildHookInterface):
    """Reads a folder with the binary and its licences, and a platform tag, from the environment."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Makes the binary one of the wheel's scripts, so that it is a command too."""
        if not (folder := os.environ.get("STOCKADE_WHEEL_FILES")):
            return
        build_data["tag"] = f"py3-none-{os.environ['STOCKADE_WHEEL_PLATFORM']}"
        build_data["pure_python"] = False
        build_data["shared_scripts"][f"{folder}/stockade"] = "stockade"
        for name in ("LICENSE", "licences.txt"):
            build_data["extra_metadata"][f"{folder}/{name}"] = name
