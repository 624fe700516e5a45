"""What only an instance without a fleet has."""

import subprocess

import e2b
import httpx
import pytest
from e2b import Sandbox
from rig import until


def test_the_key_and_paused_sandboxes_outlast_a_restart(rig):
    first = rig.instance(data="restarted")
    running, paused = (Sandbox.create(**first.options) for _ in range(2))
    paused.files.write("a", "kept")
    paused.pause()
    first.stop()
    second = rig.instance(data="restarted")
    assert second.key == first.key
    assert [it.sandbox_id for it in Sandbox.list(**second.options).next_items()] == [
        paused.sandbox_id
    ]
    assert not Sandbox.kill(running.sandbox_id, **second.options)
    with Sandbox.connect(paused.sandbox_id, **second.options) as box:
        assert box.files.read("a") == "kept"
    folder = rig.folder / "restarted"
    assert all(path.stat().st_mode & 0o077 == 0 for path in [folder, *folder.iterdir()])


def test_sandboxes_and_requests_are_limited(rig):
    options = rig.instance("--capacity", "1", data="one").options
    with Sandbox.create(**options), pytest.raises(e2b.RateLimitException, match="--capacity"):
        Sandbox.create(**options, retries=0)
    assert Sandbox.create(**options).kill()

    slow = rig.instance("--requests-per-second", "1", data="slow")
    with httpx.Client(base_url=slow.url) as client:
        assert client.get("/health").is_success
        until(lambda: client.get("/health").status_code == 429)
        until(lambda: client.get("/health").is_success)


def test_a_domain_can_be_set(rig):
    flags = ["--listen", "127.0.0.1:0", "--data", rig.folder / "named"]
    printed = rig.spawn("e2b", *flags, "--domain", "boxes.test").stdout
    assert printed.readline() == "export E2B_DOMAIN=boxes.test\n"
    assert printed.readline().startswith("export E2B_API_KEY=e2b_")


def test_unsafe_settings_are_refused(rig):
    (rig.folder / "open").mkdir()
    (rig.folder / "open").chmod(0o777)
    for flags, reason in [
        (["--listen", "0.0.0.0:0"], "plain HTTP"),
        (["--listen", "127.0.0.1:0", "--data", rig.folder / "records"], "own --data"),
        (["--listen", "127.0.0.1:0", "--data", rig.folder / "open"], "other users"),
    ]:
        command = ["stockade", "e2b", *flags]
        ended = subprocess.run(command, env=rig.env, capture_output=True, text=True, timeout=120)
        assert ended.returncode == 125 and reason in ended.stderr
