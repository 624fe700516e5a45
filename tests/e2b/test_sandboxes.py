"""A sandbox's life."""

from datetime import UTC, datetime

import e2b
import pytest
from e2b import Sandbox, SandboxException, SandboxNotFoundException, SandboxQuery, SandboxState
from rig import until


def listed(**query):
    pages, ids = Sandbox.list(SandboxQuery(**query), limit=2), []
    while pages.has_next:
        ids += [info.sandbox_id for info in pages.next_items()]
    return sorted(ids)


def seconds_left(box):
    return (box.get_info().end_at - datetime.now(UTC)).total_seconds()


def test_create_connect_and_kill():
    box = Sandbox.create("small", timeout=100, envs={"A": "1"}, metadata={"k": "v"}, memory_mb=128)
    info = box.get_info()
    assert (info.template_id, info.metadata, info.memory_mb) == ("small", {"k": "v"}, 128)
    assert "e2b.app" not in box.get_host(80)
    again = Sandbox.connect(box.sandbox_id)
    assert again.commands.run("echo $A").stdout == "1\n"
    assert box.is_running() and box.kill()
    assert not again.is_running() and not again.kill()
    with pytest.raises(e2b.SandboxNotRunningException):
        again.commands.run("true")
    for unknown in [box.sandbox_id, "nonsense"]:
        with pytest.raises(SandboxNotFoundException):
            Sandbox.connect(unknown)


def test_lists_are_filtered_and_paged():
    odd = {"a b&c": "é=%20+"}
    with (
        Sandbox.create(metadata=odd) as one,
        Sandbox.create(metadata=odd) as two,
        Sandbox.create("small", metadata=odd) as three,
        Sandbox.create(metadata={"a b&c": "other"}),
    ):
        assert listed(metadata=odd) == sorted(box.sandbox_id for box in (one, two, three))
        assert listed(metadata=odd, template="small") == [three.sandbox_id]
        assert listed(metadata=odd, state=[SandboxState.PAUSED]) == []
    assert listed(metadata=odd) == []


def test_an_idempotency_key_gives_one_sandbox():
    with Sandbox.create(idempotency_key="a") as one, Sandbox.create(idempotency_key="b") as other:
        assert Sandbox.create(idempotency_key="a").sandbox_id == one.sandbox_id != other.sandbox_id


def test_a_timeout_is_raised_within_the_tasks_limit_and_lowered(box):
    box.set_timeout(500)
    assert 400 < seconds_left(box) <= 500
    assert seconds_left(box.connect(timeout=10)) > 400
    with pytest.raises(SandboxException, match="its task's limit is 10m"):
        box.set_timeout(3600)
    sleeper = box.commands.run("sleep 400", background=True, timeout=0)
    box.set_timeout(1)
    with pytest.raises(e2b.TimeoutException):
        sleeper.wait()
    assert not box.is_running() and box.sandbox_id not in listed()


def test_a_sandbox_ends_or_pauses_at_its_timeout():
    ending = Sandbox.create(timeout=1)
    pausing = Sandbox.create(lifecycle={"on_timeout": "pause"})
    pausing.files.write("a", "kept")
    pausing.set_timeout(0)
    until(lambda: not ending.is_running())
    with pytest.raises(SandboxNotFoundException):
        ending.connect()
    until(lambda: pausing.sandbox_id in listed(state=[SandboxState.PAUSED]))
    with pausing.connect():
        assert pausing.files.read("a") == "kept"


def test_a_pause_keeps_files_variables_id_and_token():
    box = Sandbox.create(envs={"A": "1"}, metadata={"paused": "yes"})
    for turn in "12":
        box.commands.run(f"echo {turn} >> log")
        assert box.pause() and not box.pause() and not box.is_running()
        assert listed(metadata={"paused": "yes"}, state=[SandboxState.PAUSED]) == [box.sandbox_id]
        assert Sandbox.list_snapshots().next_items() == []
        assert Sandbox.connect(box.sandbox_id).sandbox_id == box.sandbox_id
    assert box.commands.run("cat log; echo $A").stdout == "1\n2\n1\n"
    assert listed() == [box.sandbox_id]
    assert box.pause() and box.kill()
    assert listed() == [] and Sandbox.list_snapshots().next_items() == []


def test_a_snapshot_is_a_template(box):
    box.files.write("a", "saved")
    snapshot = box.create_snapshot().snapshot_id
    box.files.write("a", "later")
    assert [info.snapshot_id for info in box.list_snapshots().next_items()] == [snapshot]
    with Sandbox.create(snapshot) as copy:
        assert copy.files.read("a") == "saved"
        assert copy.list_snapshots().next_items() == []
    assert Sandbox.delete_snapshot(snapshot) and not Sandbox.delete_snapshot(snapshot)
    with pytest.raises(SandboxException, match="snapshot"):
        Sandbox.create(snapshot)


def test_what_is_not_offered_is_refused(box):
    for call in [
        lambda: box.pause(mode="full"),
        lambda: box.create_snapshot(mode="full"),
        lambda: box.create_snapshot("named"),
        lambda: box.update_network({"allow_internet_access": True}),
        lambda: box.files.write("a", "", metadata={"k": "v"}),
        box.fork,
        box.get_metrics,
        lambda: Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True}),
        lambda: Sandbox.create(volume_mounts={"/data": "volume"}),
        lambda: Sandbox.create(network={"mask_request_host": "a"}),
        lambda: e2b.Template.build(e2b.Template().from_base_image(), "mine"),
        lambda: e2b.Volume.create("volume"),
        lambda: e2b.Secret.create("name", "made-up"),
    ]:
        with pytest.raises(Exception, match="Stockade does not offer") as raised:
            call()
        assert raised.type.__module__ == "e2b.exceptions"
    assert box.is_running() and listed() == [box.sandbox_id]
