"""The token of `stockade login`. The binary keeps and renews it."""

import asyncio
import json
import os
import time
from collections.abc import AsyncGenerator

import httpx

from . import _binary
from ._errors import StockadeError
from ._options import Fleet

_tokens: dict[str, tuple[str, float]] = {}
"""Each server's token, with the time at which to ask again."""


class Login(httpx.Auth):
    """Adds the present token to each request."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._asking = asyncio.Lock()

    async def async_auth_flow(
        self, request: httpx.Request
    ) -> AsyncGenerator[httpx.Request, httpx.Response]:
        """Asks the binary only when the last token is due, or has been refused."""
        server = self._fleet.server
        async with self._asking:
            token, due = _tokens.get(server, ("", 0.0))
            if due <= time.time():
                token, _ = _tokens[server] = await self._ask()
        request.headers["authorization"] = f"Bearer {token}"
        response = yield request
        if response.status_code == httpx.codes.UNAUTHORIZED:
            _tokens.pop(server, None)

    async def _ask(self) -> tuple[str, float]:
        fleet, pipe = self._fleet, asyncio.subprocess.PIPE
        env = os.environ | {
            "STOCKADE_SERVER": fleet.server,
            "STOCKADE_TOKEN": "",
            "STOCKADE_CA": os.fspath(fleet.ca or ""),
        }
        command = [_binary.locate(), "token", "print", "--json"]
        try:
            process = await asyncio.create_subprocess_exec(
                *command, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=env
            )
        except OSError as error:
            raise StockadeError(
                "STOCKADE_SERVER is set, but STOCKADE_TOKEN is not",
                code="invalid",
                hint="set STOCKADE_TOKEN, or put stockade on your PATH and run `stockade login`",
            ) from error
        stdout, stderr = await process.communicate()
        if process.returncode:
            text = stderr.decode(errors="replace").strip().removeprefix("stockade: ")
            message, _, hint = text.partition("\nhint: ")
            raise StockadeError(message, code="invalid", hint=hint or None)
        answer = json.loads(stdout)
        return answer["token"], time.time() + answer["renew_in"]
