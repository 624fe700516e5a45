"""Several callers, and several instances."""

import pytest
from e2b import AuthenticationException, Sandbox, SandboxException, SandboxNotFoundException
from rig import until


def test_another_callers_key_finds_nothing(rig, box):
    snapshot = box.create_snapshot().snapshot_id
    paused = Sandbox.create()
    paused.pause()
    # The administrator's roles show it everyone's runs and snapshots on Stockade's own API.
    for key in [rig.stockade("token", "create", "eve"), rig.env["STOCKADE_TOKEN"]]:
        for id in [box.sandbox_id, paused.sandbox_id]:
            for call in [Sandbox.connect, Sandbox.get_info, Sandbox.pause, Sandbox.create_snapshot]:
                with pytest.raises(SandboxNotFoundException):
                    call(id, api_key=key)
            assert not Sandbox.kill(id, api_key=key)
        assert Sandbox.list(api_key=key).next_items() == []
        assert Sandbox.list_snapshots(api_key=key).next_items() == []
        assert not Sandbox.delete_snapshot(snapshot, api_key=key)
        with pytest.raises(SandboxException, match="snapshot"):
            Sandbox.create(snapshot, api_key=key)
        assert Sandbox.create(api_key=key).kill()
    assert box.is_running() and paused.kill() and Sandbox.delete_snapshot(snapshot)


def test_revoking_a_key_ends_its_access_tokens(rig):
    key = rig.stockade("token", "create", "bob")
    box = Sandbox.create(api_key=key)
    assert box.is_running()
    rig.stockade("token", "revoke", "bob")
    with pytest.raises(AuthenticationException):
        box.commands.run("true")
    with Sandbox.connect(box.sandbox_id, api_key=rig.stockade("token", "create", "bob")) as again:
        again.pause()
        assert again.connect().is_running()
        with pytest.raises(AuthenticationException):
            box.commands.run("true")


def test_a_sandbox_outlives_the_instance_that_made_it(rig, main):
    first = rig.instance()
    box = Sandbox.create(metadata={"k": "v"}, **first.options)
    cat = box.commands.run("cat", background=True, stdin=True)
    first.stop()
    with Sandbox.connect(box.sandbox_id) as box:
        cat = box.commands.connect(cat.pid)
        cat.send_stdin("still here")
        cat.close_stdin()
        assert (cat.wait().stdout, box.get_info().metadata) == ("still here", {"k": "v"})


def test_a_watch_is_polled_at_any_instance(box, main):
    watch = box.files.watch_dir(".")
    other = Sandbox.connect(box.sandbox_id, **main.options).files.watch_dir("/tmp")
    other._watcher_id = watch._watcher_id
    box.files.make_dir("a")
    assert until(other.get_new_events)[0].name == "a"


def test_an_instance_without_the_records_serves_a_running_sandbox(rig):
    apart = rig.instance(data="apart")
    box = Sandbox.create(sandbox_url=apart.url)
    assert box.commands.run("echo a").stdout == "a\n"
    assert box.sandbox_id in [it.sandbox_id for it in Sandbox.list(**apart.options).next_items()]
    assert Sandbox.connect(box.sandbox_id, **apart.options).kill()
    assert not box.is_running()
