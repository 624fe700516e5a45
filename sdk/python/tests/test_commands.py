"""Commands that take live input, have terminals, and fail by themselves."""

import hashlib
import io
import time

import pytest

import stockade
from stockade import Sandbox

PATIENCE = 120
BUGGY = "def mean(values):\n    total = sum(values)\n    return total / len(values)\n\nmean([])\n"


def test_pdb_is_driven_through_a_terminal_and_across_connections(box, via):
    box.files.write("buggy.py", BUGGY)
    pdb = box.commands.start(["python3", "-m", "pdb", "buggy.py"], terminal=(24, 80))

    def ask(debugger, line):
        debugger.send(line + "\n")
        # A terminal echoes the line, and may draw the prompt again before that.
        debugger.read_until(line, timeout=PATIENCE)
        return debugger.read_until("(Pdb) ", timeout=PATIENCE)

    pdb.read_until("(Pdb) ", timeout=PATIENCE)
    ask(pdb, "break 3")
    assert "-> return total / len(values)" in ask(pdb, "continue")
    pdb.resize(50, 132)
    assert "columns=132, lines=50" in ask(pdb, "p __import__('os').get_terminal_size()")

    other = Sandbox(box.id, via=via)
    [running] = other.commands.list()
    assert running.terminal and running.command == "python3 -m pdb buggy.py"
    again = other.commands.attach(running.id)
    again.read_until("lines=50)", timeout=PATIENCE)
    again.read_until("(Pdb) ", timeout=PATIENCE)
    assert "(0, [])" in ask(again, "p total, values")
    again.send("p __import__('time').sleep(print('asle' + 'ep') or 600)\n")
    again.read_until("asleep", timeout=PATIENCE)
    again.send("\x03")
    again.read_until("(Pdb) ", timeout=PATIENCE)
    again.kill()
    assert pdb.wait(check=False).signal == 9
    with pytest.raises(stockade.CommandError, match="ended before"):
        again.read_until("never")
    other.disconnect()


@pytest.mark.parametrize("form", [bytes, io.BytesIO, lambda data: [data[:5], data[5:]]])
def test_input_of_any_size_and_form_arrives_whole(box, form):
    data = bytes(range(256)) * 5000
    digest = box.commands.run("sha256sum", stdin=form(data)).stdout
    assert digest.startswith(hashlib.sha256(data).hexdigest())
    assert box.commands.run("head -c 3", stdin=form(data)).stdout_bytes == b"\0\1\2"


def test_input_that_fails_ends_its_command_before_the_end_of_file(box):
    def broken():
        yield b"half"
        raise OSError("the source broke")

    with pytest.raises(OSError, match="the source broke"):
        box.commands.run("cat >/dev/null && touch finished", stdin=broken())
    while box.commands.list():
        time.sleep(0.05)
    assert box.files.list() == []


def test_a_pipe_stays_open_only_if_asked(box):
    kept = box.commands.start("cat", stdin="one\n", keep_stdin=True)
    kept.send(b"two\n")
    assert kept.read_until("two\n", timeout=PATIENCE) == "one\ntwo\n"
    assert kept.read(timeout=0.01) == ""
    kept.close_stdin()
    assert kept.wait().stdout == "one\ntwo\n"
    with pytest.raises(stockade.InvalidRequestError, match="input is closed"):
        box.commands.start("sleep 600").send("late")


def test_an_input_that_is_sent_again_is_written_once(box):
    command = box.commands.start("cat", keep_stdin=True)
    repeated = {"input": {"command": command.id, "id": command.id, "text": "once"}}
    for _ in range(2):
        stockade._bridge.wait(box._inner._operate(repeated))
    command.close_stdin()
    assert command.wait().stdout == "once"


def test_time_is_asked_extended_and_warned_of(via):
    with pytest.warns(UserWarning, match="idle time of 1h is longer"):
        box = Sandbox.create(via=via, idle_time=3600, limits={"wall_time": "4m"})
    with box:
        assert 0 < box.status().left_ms <= 240_000
        assert box.extend(60).wall_ms == 300_000
    other = Sandbox(box.id, via=via)
    with pytest.raises(stockade.SandboxClosedError, match="it was closed"):
        other.status()
    other.disconnect()
