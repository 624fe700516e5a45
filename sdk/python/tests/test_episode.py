"""A whole episode on Bottle's source, under the coding-agent example's policy."""

import os
import subprocess
from pathlib import Path

import httpx
import pytest

import stockade
from stockade import Sandbox

TESTS = ".venv/bin/python -m pytest -q test/test_router.py test/test_environ.py test/test_tea.py"
NEW_TEST = """import bottle

def test_status_418_has_the_new_wording():
    assert bottle.HTTP_CODES[418] == "Short and stout"
"""
APP = """from bottle import HTTPResponse, route

@route("/tea")
def tea():
    return HTTPResponse("no coffee", 418)
"""
LEFT_OUT = [".venv", "__pycache__", ".pytest_cache"]


def test_install_test_edit_fail_serve_save_and_patch(via):
    project = Path(os.environ["STOCKADE_TEST_PROJECT"])
    options = {"task": "agent", "limits": {"memory": "600MiB"}, "via": via}
    with Sandbox.create(files=project, **options) as box:
        box.commands.run("python3 -m venv --without-pip .venv")
        box.commands.run("python3 -m pip --python .venv/bin/python install --no-compile pytest")
        box.files.write("test/test_tea.py", NEW_TEST)
        assert "1 failed" in box.commands.run(TESTS, check=False).stdout

        source = box.files.read("bottle.py")
        box.files.write("bottle.py", source.replace('"I\'m a teapot"', '"Short and stout"'))
        box.files.write("/tmp/app.py", APP)
        server = box.commands.start(
            "python3 -m bottle --bind 127.0.0.1:8000 app", env={"PYTHONPATH": "/tmp"}
        )
        with pytest.raises(stockade.LimitError, match="memory limit of 600MiB"):
            box.commands.run([".venv/bin/python", "-c", "b'x' * (900 << 20)"])
        assert "failed" not in box.commands.run(TESTS).stdout

        box.commands.run("until (: </dev/tcp/127.0.0.1/8000); do sleep 0.1; done", timeout=120)
        with box.forward(8000) as address:
            answer = httpx.get(f"{address.url}/tea", trust_env=False, timeout=120)
        assert (answer.reason_phrase, answer.text) == ("Short and stout", "no coffee")
        server.kill()

        snapshot = box.snapshot()
        patch = box.diff(exclude=LEFT_OUT)

    with Sandbox.create(from_snapshot=snapshot.id, **options) as later:
        later.commands.run(TESTS)
    changed = [line.split()[-1] for line in patch.splitlines() if line.startswith("diff --git")]
    assert changed == ["b/bottle.py", "b/test/test_tea.py"]
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=project, check=True)
    assert "Short and stout" in (project / "bottle.py").read_text()
