"""The package `e2b-code-interpreter`."""

import base64

import e2b
import pytest
from e2b_code_interpreter import Sandbox


@pytest.fixture(scope="module")
def box():
    with Sandbox.create() as box:
        yield box


def test_values_output_errors_and_variables(box):
    first = box.run_code("x = 6; print('é\\u2028')")
    assert ("".join(first.logs.stdout), first.text) == ("é\u2028\n", None)
    second = box.run_code("x * 7")
    assert (second.text, second.execution_count) == ("42", first.execution_count + 1)
    assert box.run_code("1 / 0").error.name == "ZeroDivisionError"
    variable = "import os; os.environ.get('A')"
    assert box.run_code(variable, envs={"A": "it's"}).text == '"it\'s"'
    assert box.run_code(variable).text is None
    with pytest.raises(e2b.TimeoutException):
        box.run_code("import time; time.sleep(400)", timeout=1)
    assert box.run_code("x").text == "6"
    with pytest.raises(e2b.SandboxException, match="other than Python"):
        box.run_code("1", language="r")


def test_a_plot_arrives_and_a_harmful_form_is_withheld(box):
    cell = box.run_code("from matplotlib import pyplot; pyplot.plot([1, 2]); 5")
    assert cell.text == "5" and base64.b64decode(cell.results[-1].png).startswith(b"\x89PNG")
    page = "type('Page', (), {{'_repr_html_': lambda _: '{}'}})()".format
    assert box.run_code(page("<b>a</b>")).results[0].html == "<b>a</b>"
    cell = box.run_code(page("<script>alert(1)</script>"))
    assert cell.results[0].html is None and "withheld" in "".join(cell.logs.stderr)


def test_contexts(box):
    box.run_code("shared = 1")
    context = box.create_code_context(cwd="/tmp")
    assert [it.id for it in box.list_code_contexts()] == ["default", context.id]
    assert box.run_code("shared", context=context).error.name == "NameError"
    box.run_code("own = 1", context=context)
    box.restart_code_context(context)
    cell = box.run_code("import os; os.getcwd(), 'own' in dir()", context=context)
    assert cell.text == "('/tmp', False)"
    box.remove_code_context(context)
    with pytest.raises(e2b.NotFoundException):
        box.run_code("1", context=context)
