"""`cargo xtask test agents::` starts these tests, locally and with the settings of a fleet.

It puts the binary on PATH, and names the policy folder in STOCKADE_TEST_POLICIES.
"""

import os
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from stockade import Fleet, Local, Sandbox


@pytest.fixture(scope="session")
def policies() -> Path:
    return Path(os.environ["STOCKADE_TEST_POLICIES"])


@pytest.fixture(scope="session")
def via(policies: Path) -> Fleet | Local:
    if server := os.environ.get("STOCKADE_SERVER"):
        return Fleet(server, os.environ["STOCKADE_TOKEN"])
    return Local(policies)


@pytest.fixture
def box(via: Fleet | Local) -> Iterator[Sandbox]:
    with Sandbox.create(via=via) as box:
        yield box


@pytest.fixture(scope="session")
def port() -> Iterator[int]:
    """A web server on loopback, to which the policy pins two names."""

    class Hello(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"hello from outside")

    with ThreadingHTTPServer(("127.0.0.1", 0), Hello) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture
def connect(policies: Path, tmp_path: Path):
    # The package takes a second to import, which the other tests need not wait for.
    from mcp import Client, StdioServerParameters

    (tmp_path / "in").mkdir()
    (tmp_path / "in/notes.txt").write_text("old\n")
    where = [] if "STOCKADE_SERVER" in os.environ else ["--policies", str(policies)]

    def connect(*flags: str | Path) -> Client:
        args = ["mcp", *where, "--in", str(tmp_path / "in"), *map(str, flags)]
        return Client(StdioServerParameters(command="stockade", args=args, env=dict(os.environ)))

    return connect
