"""Requests to a control plane."""

import asyncio
import contextlib
import functools
import ipaddress
import itertools
import os
import random
import ssl
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any

import httpx

from . import _frames, _image
from ._errors import ServerError, StockadeError, TransportError
from ._frames import Progress
from ._login import Login
from ._options import Fleet
from ._results import Json, parse_code
from ._upload import Upload

_FRAMES = "application/vnd.stockade.frames"
_RETRIED_STATUSES = frozenset({429, 502, 503, 504})
_UPGRADED = 101
_FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 5.0
_CONNECT_SECONDS = 10.0


class FleetBackend:
    """Runs and sandboxes on a fleet."""

    def __init__(self, fleet: Fleet) -> None:
        url = httpx.URL(fleet.server)
        is_here = _is_loopback(url.host)
        if url.scheme != "https" and not (url.scheme == "http" and is_here):
            raise StockadeError(
                f"the token would travel unencrypted to {fleet.server!r}",
                code="invalid",
                hint="write the server as https://HOST:PORT",
            )
        self._fleet = fleet
        self._http = httpx.AsyncClient(
            base_url=url,
            headers={} if fleet.token is None else {"authorization": f"Bearer {fleet.token}"},
            auth=Login(fleet) if fleet.token is None else None,
            verify=_trust(None if fleet.ca is None else os.fspath(fleet.ca)),
            # A task may be silent for as long as its own limits allow.
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None),
            trust_env=not is_here,
        )

    async def close(self) -> None:
        """Drops the connections."""
        await self._http.aclose()

    async def start(self, request: Json, files: Upload, progress: Progress) -> None:
        """Runs a task to its result, or until its sandbox is open."""
        image = _image.find(request.get("image", ""))
        if image:
            request = request | {"image": image.reference}
        uploads = bool(files or image)
        # A run that waits for files cannot start without its caller, so it needs no key.
        headers = {} if uploads else {"idempotency-key": str(uuid.uuid4())}

        async def attempt() -> None:
            call = self._http.build_request("POST", "/v1/runs?mode=stream", json=request)
            call.headers.update(headers)
            frames = itertools.chain(
                image.frames() if image else (), files.frames() if files else ()
            )
            await self._follow(call, progress, frames if uploads else None)

        try:
            await self._retry(
                attempt, lambda: not (progress.has_output or (uploads and progress.id))
            )
        except BaseException:
            if progress.id is not None:
                await self._cancel(progress.id)
            raise
        if not progress.opened:
            _require_files(progress)

    async def operate(
        self,
        sandbox: str,
        operation: Json | str,
        content: bytes | Upload | None,
        progress: Progress,
    ) -> None:
        """Does one thing in an open sandbox. A repeat at worst makes a spare snapshot."""

        async def attempt() -> None:
            route, query = f"/v1/sandboxes/{sandbox}", {"mode": "stream"}
            if content is not None and isinstance(operation, dict):
                call = self._put(route, query, operation, content)
            else:
                route += "/operations"
                call = self._http.build_request("POST", route, params=query, json=operation)
            await self._follow(call, progress, None)

        # A move that was done would fail the second time.
        await self._retry(attempt, lambda: not progress.has_output and "move" not in operation)

    def _put(
        self, route: str, query: Json, operation: Json, content: bytes | Upload
    ) -> httpx.Request:
        [(verb, fields)] = operation.items()
        query = query | fields | ({"in_place": True} if verb == "write_in_place" else {})
        if isinstance(content, bytes):
            return self._http.build_request("PUT", f"{route}/file", params=query, content=content)
        body = _stream(content.frames())
        return self._http.build_request("PUT", f"{route}/folder", params=query, content=body)

    @contextlib.asynccontextmanager
    async def channel(self, sandbox: str) -> AsyncIterator[_frames.Channel]:
        """A connection for one operation in an open sandbox."""
        call = self._http.build_request("POST", f"/v1/sandboxes/{sandbox}/channel")
        call.headers.update({"connection": "upgrade", "upgrade": "stockade-frames"})
        async with self._answer(call) as response:
            stream = response.extensions["network_stream"]
            yield _frames.Channel(stream.read, stream.write)

    @property
    def console_port(self) -> int | None:
        """The port of the API, and so of the console."""
        url = self._http.base_url
        return url.port or {"http": 80, "https": 443}[url.scheme]

    async def create_token(self, sandbox: str, wish: Json) -> str:
        """A token that is good for one sandbox."""
        call = self._http.build_request("POST", f"/v1/sandboxes/{sandbox}/tokens", json=wish)
        return str((await self._json(call))["token"])

    async def list_sandboxes(self) -> list[Json]:
        """The open sandboxes that the caller may see."""
        return list(await self._json(self._http.build_request("GET", "/v1/sandboxes")))

    async def list_snapshots(self) -> list[Json]:
        """The snapshots that the caller may see."""
        return list(await self._json(self._http.build_request("GET", "/v1/snapshots")))

    async def remove_snapshot(self, snapshot: str) -> None:
        """Removes a snapshot."""
        async with self._answer(self._http.build_request("DELETE", f"/v1/snapshots/{snapshot}")):
            pass

    async def _json(self, call: httpx.Request) -> Any:
        async with self._answer(call) as response:
            await response.aread()
            return response.json()

    async def _retry(
        self, attempt: Callable[[], Awaitable[None]], is_safe: Callable[[], bool]
    ) -> None:
        for failures in range(self._fleet.retries + 1):
            try:
                return await attempt()
            except (ServerError, TransportError) as error:
                is_passing = not isinstance(error, ServerError) or error.status in _RETRIED_STATUSES
                if not (is_passing and is_safe() and failures < self._fleet.retries):
                    raise
            pause = min(_FIRST_PAUSE * 2**failures, _LONGEST_PAUSE)
            await asyncio.sleep(random.uniform(pause / 2, pause))

    async def _follow(
        self, call: httpx.Request, progress: Progress, upload: Iterable[bytes] | None
    ) -> None:
        async with self._answer(call) as response:
            async for frame, data in _frames.decode(response.aiter_bytes()):
                await progress.take(frame, data)
                if progress.opened:
                    return
                if upload is not None and "started" in frame:
                    await self._upload(frame["started"], upload)
        if not progress.is_done:
            raise TransportError("the server's answer ended before the result")

    async def _upload(self, run: str, frames: Iterable[bytes]) -> None:
        body, headers = _stream(frames), {"content-type": _FRAMES}
        call = self._http.build_request("POST", f"/v1/runs/{run}/input", content=body)
        call.headers.update(headers)
        # A node that refuses the upload stops reading it, and says why in the run's result.
        with contextlib.suppress(TransportError):
            async with self._answer(call):
                pass

    async def _cancel(self, run: str) -> None:
        with contextlib.suppress(httpx.TransportError, StockadeError):
            await self._http.post(f"/v1/runs/{run}/cancel", timeout=_CONNECT_SECONDS)

    @contextlib.asynccontextmanager
    async def _answer(self, call: httpx.Request) -> AsyncIterator[httpx.Response]:
        try:
            response = await self._http.send(call, stream=True)
            async with contextlib.aclosing(response):
                if not response.is_success and response.status_code != _UPGRADED:
                    await response.aread()
                    raise _refusal(response)
                yield response
        except httpx.TransportError as error:
            cause = str(error) or type(error).__name__
            raise TransportError(
                f"the connection to {self._fleet.server} failed: {cause}",
                hint="check that the server runs, and STOCKADE_SERVER and STOCKADE_CA",
            ) from error


def _require_files(progress: Progress) -> None:
    """A repeated request gets the first one's result, but a node keeps no files for it."""
    result = progress.result
    if not result.files and any(output.released for output in result.outputs):
        raise TransportError(
            f"run {result.id} is over, and its files were lost with the connection"
        )


def _refusal(response: httpx.Response) -> ServerError:
    try:
        body = response.json()
        code = parse_code(body["code"]) if "code" in body else None
        return ServerError(response.status_code, body["message"], body.get("hint"), code=code)
    except (ValueError, LookupError, TypeError):
        return ServerError(response.status_code, f"the server answered {response.status_code}")


async def _stream(frames: Iterable[bytes]) -> AsyncIterator[bytes]:
    for frame in frames:
        yield frame


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@functools.cache
def _trust(ca: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca)
