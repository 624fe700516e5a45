"""Runs cells of Python inside a sandbox. `interpreter.rs` starts it, and is its only caller.

Each line of standard input is a cell. Its output goes to this program's own streams. On the
descriptor for reports, an empty line says that it has begun, and a line of JSON that it is done.
This file runs under whatever Python the task has, from 3.8 on.
"""

from __future__ import annotations

import sys

# A project's own `json.py` must not take the place of a module that is imported here.
sys.path[:] = [folder for folder in sys.path if folder]

import ast  # noqa: E402
import base64  # noqa: E402
import contextlib  # noqa: E402
import importlib  # noqa: E402
import importlib.util  # noqa: E402
import io  # noqa: E402
import json  # noqa: E402
import linecache  # noqa: E402
import os  # noqa: E402
import queue  # noqa: E402
import re  # noqa: E402
import shutil  # noqa: E402
import signal  # noqa: E402
import subprocess  # noqa: E402
import tempfile  # noqa: E402
import traceback  # noqa: E402
import types  # noqa: E402
import warnings  # noqa: E402
from typing import Any  # noqa: E402

SETTINGS = json.loads(sys.argv.pop())
# All texts of a cell together. In JSON, a character can take twelve bytes.
MOST_CHARACTERS = 64_000
COLOURS = re.compile(r"\x1b\[[0-9;]*m")
METHODS = {
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "image/svg+xml": "_repr_svg_",
    "application/pdf": "_repr_pdf_",
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "application/json": "_repr_json_",
}


class Cell:
    """What one cell has shown. Every form but plain text goes to a file, for the scanner."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.results: list[dict[str, Any]] = []
        self.error: dict[str, str] | None = None
        self.truncated = False
        self._room = MOST_CHARACTERS // 2
        shutil.rmtree(SETTINGS["folder"], ignore_errors=True)

    def show(self, forms: dict[str, Any]) -> None:
        if len(self.results) == SETTINGS["most_results"]:
            self.truncated = True
            return
        kinds = [kind for kind in SETTINGS["kinds"] if self._save(kind, forms.get(kind))]
        text = forms.get("text/plain")
        if text is not None:
            text = self._clipped(str(text), self._room)
            self._room -= len(text)
        self.results.append({"text": text, "kinds": kinds})

    def fail(self, name: str, value: str, trace: str) -> None:
        self.error = {
            "name": self._clipped(name, 1000),
            "value": self._clipped(value, 7000),
            # The end of a traceback says most.
            "traceback": self._clipped(COLOURS.sub("", trace)[::-1], 24_000)[::-1],
        }

    def _clipped(self, text: str, most: int) -> str:
        self.truncated |= len(text) > most
        return text[:most].encode(errors="replace").decode()

    def _save(self, kind: str, content: Any) -> bool:
        if content is None:
            return False
        extension, is_binary = SETTINGS["kinds"][kind]
        try:
            if isinstance(content, str):
                content = base64.b64decode(content) if is_binary else content.encode()
            elif not isinstance(content, bytes):
                content = json.dumps(content).encode()
            os.makedirs(SETTINGS["folder"], exist_ok=True)
            name = f"{self.count}-{len(self.results)}.{extension}"
            with open(os.path.join(SETTINGS["folder"], name), "wb") as file:
                file.write(content)
        except (OSError, TypeError, ValueError):
            self.truncated = True
            return False
        return True


class Plain:
    """Runs cells in this process."""

    def __init__(self) -> None:
        self._cell = Cell(0)
        self._is_running = False
        self._main = types.ModuleType("__main__")
        vars(self._main)["display"] = self._display
        self._own_module, sys.modules["__main__"] = sys.modules["__main__"], self._main
        sys.path.insert(0, "")
        os.environ.setdefault("MPLBACKEND", "agg")
        warnings.filterwarnings("ignore", ".*(non-interactive|non-GUI backend).*")

    def interrupt(self) -> None:
        if self._is_running:
            self._is_running = False
            raise KeyboardInterrupt

    def run(self, source: str, cell: Cell) -> None:
        self._cell, name = cell, f"<cell {cell.count}>"
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        try:
            self._is_running = True
            self._evaluate(source, name)
            self._show_figures()
            self._is_running = False
        except BaseException as error:
            self._is_running = False
            frames = error.__traceback__
            while frames and frames.tb_frame.f_globals is globals():
                frames = frames.tb_next
            trace = "".join(traceback.format_exception(type(error), error, frames))
            cell.fail(type(error).__name__, str(error), trace)

    def _evaluate(self, source: str, name: str) -> None:
        tree: Any = compile(source, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        variables = vars(self._main)
        exec(compile(tree, name, "exec", dont_inherit=True), variables)
        if last is not None:
            expression = compile(ast.Expression(last.value), name, "eval", dont_inherit=True)
            value = eval(expression, variables)
            if value is not None:
                variables["_"] = value
                self._display(value)

    def _display(self, *values: object) -> None:
        for value in values:
            forms: dict[str, Any] = {"text/plain": repr(value)}
            for kind, method in METHODS.items():
                # As in Jupyter, a form that fails is left out.
                with contextlib.suppress(Exception):
                    form = getattr(type(value), method)(value)
                    forms[kind] = form[0] if isinstance(form, tuple) else form
            self._cell.show(forms)

    def _show_figures(self) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot is None:
            return
        for number in pyplot.get_fignums():
            figure, image = pyplot.figure(number), io.BytesIO()
            figure.savefig(image, format="png", bbox_inches="tight")
            pyplot.close(figure)
            self._cell.show({"text/plain": repr(figure), "image/png": image.getvalue()})


class Jupyter:
    """Runs cells in the task's own kernel."""

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="kernel-")
        self._manager = importlib.import_module("jupyter_client.manager").KernelManager(
            transport="ipc", ip=f"{folder}/socket", connection_file=f"{folder}/connection.json"
        )
        # Otherwise its debugger prints a warning into the first cell.
        os.environ.setdefault("PYDEVD_DISABLE_FILE_VALIDATION", "1")
        # The kernel sends what is written to its streams as messages too.
        self._manager.start_kernel(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self._client = self._manager.client()
        self._client.start_channels(hb=False, stdin=False)
        self._client.wait_for_ready()
        self._is_interrupted = self._was_interrupted = False

    def interrupt(self) -> None:
        self._is_interrupted = self._was_interrupted = True

    def run(self, source: str, cell: Cell) -> None:
        self._is_interrupted = self._was_interrupted = False
        own = self._client.execute(source, allow_stdin=False, stop_on_error=False)
        while True:
            message = self._next_message()
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                stream = sys.stderr if content["name"] == "stderr" else sys.stdout
                stream.buffer.write(content["text"].encode(errors="replace"))
                stream.flush()
            elif message["parent_header"].get("msg_id") != own:
                continue
            elif kind in ("display_data", "execute_result"):
                cell.show(content["data"])
            elif kind == "error":
                cell.fail(content["ename"], content["evalue"], "\n".join(content["traceback"]))
            elif content.get("execution_state") == "idle":
                break
        # A kernel that is interrupted while it writes a traceback publishes no error.
        is_in_doubt = self._was_interrupted and cell.error is None
        if not self._has_succeeded(own, patience=2 if is_in_doubt else 0) and is_in_doubt:
            cell.fail("KeyboardInterrupt", "", "KeyboardInterrupt")

    def _has_succeeded(self, request: str, patience: float) -> bool:
        """Takes the kernel's replies, up to the one to this request."""
        with contextlib.suppress(queue.Empty):
            while True:
                reply = self._client.get_shell_msg(timeout=patience)
                if reply["parent_header"].get("msg_id") == request:
                    return bool(reply["content"]["status"] == "ok")
        return False

    def _next_message(self) -> Any:
        while True:
            if self._is_interrupted:
                self._is_interrupted = False
                self._manager.interrupt_kernel()
            with contextlib.suppress(queue.Empty):
                return self._client.get_iopub_msg(timeout=0.1)
            if not self._manager.is_alive():
                # This is how a kernel that ran out of memory has died.
                os.kill(os.getpid(), signal.SIGKILL)


def main() -> None:
    reports = os.fdopen(int(os.environ.pop("STOCKADE_DESCRIPTOR")), "w", buffering=1)
    os.set_inheritable(reports.fileno(), False)
    cells = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    is_jupyter = not SETTINGS["plain"] and all(
        importlib.util.find_spec(name) for name in ("ipykernel", "jupyter_client")
    )
    kernel = Jupyter() if is_jupyter else Plain()
    signal.signal(signal.SIGINT, lambda *_: kernel.interrupt())
    own_process = os.getpid()
    for request in map(json.loads, filter(bytes.strip, cells)):
        cell = Cell(request["count"])
        print(file=reports)
        kernel.run(request["source"], cell)
        if os.getpid() != own_process:
            os._exit(0)
        report = {name: getattr(cell, name) for name in ("results", "error", "truncated")}
        print(json.dumps({**report, "is_jupyter": is_jupyter}), file=reports)


main()
