"""`run_code`, in a real Jupyter kernel and in plain Python."""

import functools
import threading

import pytest

import stockade
from stockade import Sandbox

PAGE = "type('Page', (), {{'_repr_html_': lambda _: {!r}}})()".format


@pytest.fixture(scope="module")
def shared(via):
    with Sandbox.create(via=via, limits={"memory": "700MiB", "output": "8MiB"}) as box:
        yield box


@pytest.fixture(params=["jupyter", "python"])
def kernel(request):
    return request.param


@pytest.fixture
def run(shared, kernel):
    return functools.partial(shared.run_code, context=kernel, plain=kernel == "python")


def test_variables_last_and_errors_are_values(run, shared, kernel):
    shared.files.write("local_module.py", "ANSWER = 42")
    first = run("import sys, local_module\nx = 6\nprint('out'); print('err', file=sys.stderr)")
    assert (first.kernel, first.stdout, first.stderr, first.text) == (
        kernel,
        "out\n",
        "err\n",
        None,
    )
    failed = run("y = x * 7\n{}['absent']")
    assert (failed.error.name, failed.error.value) == ("KeyError", "'absent'")
    assert "{}['absent']" in failed.error.traceback and "\x1b" not in failed.error.traceback
    assert run("def (").error.name == "SyntaxError"
    assert run("y == local_module.ANSWER").text == "True"
    assert shared.run_code("y", context="other", plain=True).error.name == "NameError"


def test_tables_and_plots_come_back(run):
    table = run("import pandas\npandas.DataFrame({'region': ['north'], 'amount': [3]})")
    assert "north" in table.text and "<td>north</td>" in table.results[0].html
    plot = run("import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()")
    assert [shown.png[:4] for shown in plot.results] == [b"\x89PNG"]


def test_a_rich_result_is_scanned(run):
    assert run(PAGE("<i>plain</i>")).results[0].html == "<i>plain</i>"
    harmful = run(PAGE("<script>alert(1)</script>"))
    assert harmful.results[0].html is None and "Page" in harmful.text
    assert [output.released for output in harmful.result.outputs] == [False]


def test_an_interrupt_a_timeout_and_a_flood_keep_the_variables(run, shared, kernel):
    run("import time\nkept = 1")
    interrupt = threading.Thread(target=shared.interrupt, kwargs={"context": kernel})
    stopped = run(
        "print(end='.', flush=True); time.sleep(600)",
        on_stdout=lambda _: interrupt.ident or interrupt.start(),
    )
    interrupt.join()
    assert stopped.error.name == "KeyboardInterrupt"
    with pytest.raises(stockade.LimitError, match="timeout of 200ms"):
        run("time.sleep(600)", timeout=0.2)
    with pytest.raises(stockade.LimitError, match="share of the output"):
        run("print('x' * (3 << 20), flush=True); time.sleep(600)")
    assert run("kept").text == "1"


@pytest.mark.parametrize(("handler", "error"), [("raise Twice", "KeyboardInterrupt"), ("", None)])
def test_an_interrupted_cell_fails_unless_it_recovers(shared, handler, error):
    interrupt = threading.Thread(target=shared.interrupt, kwargs={"context": "jupyter"})
    # `Twice` stands for an interrupt that comes while the kernel writes a traceback.
    source = f"""import signal, time
class Twice(Exception):
    def _render_traceback_(self): raise KeyboardInterrupt
try: print(end='.', flush=True); time.sleep(600)
except KeyboardInterrupt: signal.signal(2, signal.SIG_IGN); {handler}"""
    cell = shared.run_code(
        source, context="jupyter", on_stdout=lambda _: interrupt.ident or interrupt.start()
    )
    interrupt.join()
    assert (cell.error and cell.error.name) == error


def test_an_interpreter_that_ends_says_so_and_is_replaced(run, shared):
    shared.files.write("edit", "kept")
    with pytest.raises(stockade.LimitError, match=r"variables are lost.*memory limit"):
        run("large = b'x' * (900 << 20)")
    again = run("value = open('edit').read(); value")
    assert (again.count, again.text) == (1, "'kept'")


def test_code_that_ignores_interrupts_is_restarted(box):
    box.run_code("import signal, time\nsignal.signal(2, signal.SIG_IGN)", plain=True)
    fresh = []
    restart = threading.Thread(
        target=lambda: fresh.append(box.run_code("signal", restart=True, plain=True))
    )
    stuck = box.run_code(
        "print(end='.'); time.sleep(600)", on_stdout=lambda _: restart.start(), check=False
    )
    restart.join()
    assert stuck.kernel is None and "variables are lost" in stuck.result.message
    assert fresh[0].error.name == "NameError"


def test_a_task_without_jupyter_gets_plain_python(via):
    with Sandbox.create(via=via, env={"PATH": "/workspace/bare/bin:/usr/bin"}) as box:
        box.commands.run("/usr/bin/python3 -m venv --without-pip bare")
        box.files.write("json.py", "raise SystemExit('a module of the project')")
        cell = box.run_code("import os; os.system('echo child')")
        assert (cell.kernel, cell.stdout, cell.text) == ("python", "child\n", "0")
