"""A subject of `cargo xtask power-cut`.

It starts a server and a node, checks that they still have all that they acknowledged before, and
then gives them work until the power fails. xtask/src/power_cut/machine.rs describes its files.
"""

import base64
import contextlib
import http.client
import json
import os
import random
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

STOCKADE = "/opt/stockade"
ADDRESS = "127.0.0.1:7420"
SERVER_ENV = Path("/srv/server/data/env")
PATIENCE_SECONDS = 300
POLICY = """
permit (principal, action == Action::"run", resource);
permit (principal, action in [Action::"read", Action::"execute"], resource)
when { resource in [Path::"/usr", Path::"/bin", Path::"/lib", Path::"/lib64"] };
"""

daemons: dict[str, subprocess.Popen[bytes]] = {}


class Refused(Exception):
    pass


def request(route: str, body: object = None) -> bytes:
    with contextlib.closing(http.client.HTTPConnection(ADDRESS)) as connection:
        token = os.environ.get("STOCKADE_TOKEN")
        headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        text = None if body is None else json.dumps(body)
        connection.request("POST" if text else "GET", route, text, headers)
        response = connection.getresponse()
        if response.status >= 300:
            raise Refused(route, response.read())
        return response.read()


def call(route: str, body: object = None) -> Any:
    return json.loads(request(route, body))


def log_of(daemon: str) -> str:
    return Path(f"/tmp/{daemon}.log").read_text()


def start(daemon: str, *flags: str) -> None:
    with open(f"/tmp/{daemon}.log", "w") as log:
        argv = [STOCKADE, daemon, "--data", f"/srv/{daemon}/data", *flags]
        daemons[daemon] = subprocess.Popen(argv, stdout=log, stderr=log)


def report_lost(lines: list[str]) -> NoReturn:
    Path("lost").write_text("".join(f"  {line}\n" for line in lines))
    sys.exit(1)


def wait_for(step: Callable[[], Any]) -> Any:
    """Repeats a step until it gives something. A daemon that cannot start has lost everything."""
    deadline, last = time.monotonic() + PATIENCE_SECONDS, "nothing"
    while time.monotonic() < deadline:
        try:
            if outcome := step():
                return outcome
        except (OSError, Refused) as error:
            last = repr(error)
        for name, daemon in daemons.items():
            if daemon.poll() is not None:
                report_lost([f"the {name} has stopped: {log_of(name)}"])
        time.sleep(0.3)
    logs = "".join(map(log_of, daemons))
    sys.exit(f"gave up waiting for {step.__qualname__}, which gave {last}:\n{logs}")


def acknowledge(*promise: object) -> None:
    with open("acknowledged", "a") as file:
        file.write(" ".join(map(str, promise)) + "\n")


def push() -> None:
    message = os.urandom(8).hex()
    # Both sled and the embedded store keep a large document in a file of its own.
    filler = os.urandom(random.choice([0, 0, 75_000])).hex()
    files = {
        "tasks.toml": f"[tasks.shell]\n# {filler}\n",
        "main.cedar": f"{POLICY}// {os.urandom(2000).hex()}\n",
    }
    folder = {name: base64.b64encode(text.encode()).decode() for name, text in files.items()}
    pushed = call("/v1/revisions", {"folder": folder, "message": message})
    acknowledge("push", pushed["revision"], message)


def run() -> str:
    result = call("/v1/runs", {"argv": ["/bin/true"]})
    if result["status"] != "exited":
        raise Refused(result)
    acknowledge("run", result["id"])
    return str(result["id"])


def command(sandbox: str) -> None:
    mark = os.urandom(8).hex()
    result = call(f"/v1/sandboxes/{sandbox}/operations", {"exec": {"argv": ["/bin/true", mark]}})
    if result["status"] != "exited":
        raise Refused(result)
    acknowledge("command", mark)


def observe(seen: set[tuple[object, ...]]) -> None:
    """The server has vouched for its log's end, and the node for the revision that it reports."""
    end, revision = call("/v1/audit/checkpoint")["at"], call("/v1/nodes")[0]["report"]["revision"]
    for promise in {("record", end["seq"], end["hash"]), ("held", revision or 0)} - seen:
        seen.add(promise)
        acknowledge(*promise)


def kept_in_log() -> set[str]:
    kept, started = set(), set()
    for record in map(json.loads, request("/v1/audit/export").splitlines()):
        kept.add(f"record {record.get('seq')} {record.get('hash')}")
        match record.get("kind"):
            case "run_started":
                started.add(record["run"])
            case "run_ended" if record["status"] == "exited" and record["run"] in started:
                kept.add(f"run {record['run']}")
            case "operation":
                kept.update(f"command {word}" for word in record["arguments"])
    return kept


def check(promises: list[str]) -> None:
    # The spool keeps its order, so once this run's end is in the log, all that it held is.
    last = wait_for(run)
    wait_for(lambda: b"run_ended" in request(f"/v1/audit?run={last}"))
    kept = kept_in_log()
    route = "/v1/revisions?limit=1000"
    revisions = call(route)
    while revisions:
        kept.update(f"push {it['revision']} {it['message']}" for it in revisions)
        revisions = call(f"{route}&before={revisions[-1]['revision']}")
    resumed = re.search(r"resumed the stored revision revision=(\d+)", log_of("node"))
    kept.update(f"held {number}" for number in range(int(resumed[1]) + 1 if resumed else 1))
    if lost := [promise for promise in promises if promise not in kept]:
        report_lost(lost)


def repeat(step: Callable[[], object], pause: float) -> None:
    while True:
        with contextlib.suppress(Refused):
            step()
        time.sleep(pause)


def main() -> None:
    promises, is_founded = Path("acknowledged").read_text().splitlines(), SERVER_ENV.exists()
    # Only a build with debug assertions heeds these. Any other runs the whole suite at each start.
    os.environ["STOCKADE_TEST_PROBES"] = "secret-read/grant-of-credentials"
    os.environ["STOCKADE_TEST_NO_DIGEST"] = "1"
    start("server", "--listen", ADDRESS, "--runs-per-caller", "1000")
    wait_for(lambda: http.client.HTTPConnection(ADDRESS).connect() or SERVER_ENV.exists())
    os.environ.update(re.findall(r"export (\w+)=(.*)", SERVER_ENV.read_text()))
    if is_founded:
        start("node")
    else:
        invitation = subprocess.check_output([STOCKADE, "fleet", "invite"], text=True)
        start("node", "--join", invitation.strip())
        wait_for(lambda: push() or True)
    check(promises)
    if not is_founded:
        os.sync()
    if Path("last").exists():
        kinds = {promise.split()[0] for promise in promises}
        if untried := {"push", "run", "command", "record", "held"} - kinds:
            sys.exit(f"the cuts came too soon to try {untried}")
        sys.exit(subprocess.call([STOCKADE, "audit", "verify"]))
    seen: set[tuple[object, ...]] = set()
    observe(seen)
    sandbox = wait_for(lambda: call("/v1/sandboxes", {}))["id"]
    for work in [(push, 0), (run, 0), (lambda: command(sandbox), 0.5), (lambda: observe(seen), 1)]:
        threading.Thread(target=repeat, args=work, daemon=True).start()
    Path("working").touch()
    threading.Event().wait()
