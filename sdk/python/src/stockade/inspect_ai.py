"""A sandbox provider for Inspect AI, named `stockade`. Install the extra `inspect` to use it."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, Literal, cast, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel, ConfigDict

from ._async import AsyncSandbox
from ._errors import FileError, InvalidRequestError, WithheldError
from ._options import CommandOptions, Limits, Local, TaskOptions

__all__ = ["StockadeConfig", "StockadeSandbox"]


class StockadeConfig(BaseModel):
    """How each sample's sandbox is made. A plain string in its place is a task's name."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    task: str | None = None
    image: str | None = None
    root: bool = False
    """Whether the sandbox has root inside, so that a call can name any user."""
    user: str | None = None
    """With `root`, the user of the calls that name none. It gets /workspace and /output."""
    memory: str | None = None
    wall_time: str | None = None
    policies: str | None = None
    """A policy folder. With it, sandboxes are on this host even if a fleet is set."""


@sandboxenv(name="stockade")
class StockadeSandbox(SandboxEnvironment):
    """One open sandbox for each sample."""

    def __init__(self, box: AsyncSandbox, *, has_root: bool, user: str | None = None) -> None:
        super().__init__()
        self.box = box
        self._has_root = has_root
        self._default_user = user

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if not isinstance(config, StockadeConfig):
            config = StockadeConfig.model_validate({"task": config})
        limits = config.model_dump(include={"memory", "wall_time"}, exclude_none=True)
        options = cast(TaskOptions, config.model_dump(include={"task", "image"}, exclude_none=True))
        options["limits"] = cast(Limits, limits)
        if config.root:
            options["user"] = "root"
        if config.policies is not None:
            options["via"] = Local(config.policies)
        # A model may think for a long time, so only the wall time ends the sandbox.
        box = await AsyncSandbox._open(options, idle_time=365 * 24 * 3600)
        try:
            if config.user is not None:
                await box.commands.run(["chown", "--", config.user, "/workspace", "/output"])
            has_root = (await box.status()).user == "root"
        except BaseException:
            await box.close()
            raise
        return {"default": cls(box, has_root=has_root, user=config.user)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls).box.close()

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return StockadeConfig(**config)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        given = {
            "stdin": input,
            "cwd": cwd,
            "env": env,
            "user": self._user(user),
            "timeout": timeout,
        }
        options = cast(CommandOptions, {key: at for key, at in given.items() if at is not None})
        options["check"] = False
        try:
            result = await self.box.commands.run(cmd, **options)
        except InvalidRequestError as error:
            return ExecResult(success=False, returncode=126, stdout="", stderr=str(error))
        if result.status == "limit" and "wall_time" in result.limits_hit:
            raise TimeoutError(result.message)
        if result.code == "cannot_execute" and result.exit_code == 126:
            raise PermissionError(result.message)
        code = 128 + (result.signal or 9) if result.exit_code is None else result.exit_code
        most = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        notes = [
            result.message,
            *(f"{it.action} {it.resource}: {it.reason}" for it in result.denials),
        ]
        stderr = result.stderr + "".join(f"stockade: {note}\n" for note in notes if note)
        return ExecResult(code == 0, code, result.stdout[-most:], stderr[-most:])

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with _as_os_errors(file):
            await self.box.files.write(file, contents, in_place=True, user=self._user(user))

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        with _as_os_errors(file):
            content = await self.box.files.read_bytes(file, user=self._user(user))
        if len(content) > SandboxEnvironmentLimits.MAX_READ_FILE_SIZE:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else content

    def _user(self, user: str | None) -> str | None:
        if not self._has_root and user not in (None, "task", "1000"):
            raise SandboxUserUnsupportedError(f"the user {user!r} needs StockadeConfig(root=True)")
        return user or self._default_user


@contextlib.contextmanager
def _as_os_errors(file: str) -> Iterator[None]:
    """Inspect expects the errors of `open`, and `OSError` chooses its subclass by the number."""
    try:
        yield
    except FileError as error:
        number = error.result.exit_code or 0
        raise OSError(number, os.strerror(number), file) from error
    except WithheldError as error:
        raise PermissionError(str(error)) from error
