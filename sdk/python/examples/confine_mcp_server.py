"""Confines someone else's stdio MCP server, by putting `stockade run` before its command."""

from pathlib import Path

from mcp import StdioServerParameters


def confined(venv: Path, server: Path, documents: Path) -> StdioServerParameters:
    """The server can run its own code and read `documents`. It has no network."""
    permits = ["--exec", venv, "--read", server, "--read", documents]
    limits = ["--memory", "512MiB", "--wall-time", "8h"]
    arguments = ["run", *permits, *limits, "--", venv / "bin/python", server]
    return StdioServerParameters(command="stockade", args=[str(each) for each in arguments])
