"""Runs in the guest of `cargo xtask power-cut`, and starts the subject whenever there is power.

The subject is the program in the arguments, or else a fleet. xtask/src/power_cut/machine.rs
describes the files by which guest and host talk.
"""

import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import power_cut_fleet

DISKS = {"vdc": "/srv/server", "vdd": "/srv/node"}
POWER = Path("power")


def wait_until(condition: Callable[[], bool]) -> None:
    while not condition():
        time.sleep(0.05)


def run_subject(cgroup: Path) -> None:
    (cgroup / "cgroup.procs").write_text("0")
    for device, folder in DISKS.items():
        os.makedirs(folder, exist_ok=True)
        subprocess.check_call(["busybox", "mount", "-t", "ext4", f"/dev/{device}", folder])
    if command := sys.argv[1:]:
        os.execv(command[0], command)
    power_cut_fleet.main()
    sys.exit(0)


def forget_everything(cgroup: Path) -> None:
    """Leaves no process, file system or cached page that knows what the disks have lost."""
    (cgroup / "cgroup.kill").write_text("1")
    Path("killed").touch()
    wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
    for device, folder in DISKS.items():
        subprocess.call(["busybox", "umount", "-l", folder])
        # A sandbox's mount namespace can keep the file system alive for a moment.
        wait_until(lambda device=device: not os.path.exists(f"/sys/fs/ext4/{device}"))
        subprocess.check_call(["busybox", "blockdev", "--flushbufs", f"/dev/{device}"])
    Path("off").touch()


def main() -> None:
    for number in itertools.count():
        wait_until(POWER.exists)
        cgroup = Path(f"/sys/fs/cgroup/subject-{number}")
        cgroup.mkdir()
        if (subject := os.fork()) == 0:
            run_subject(cgroup)
        while POWER.exists():
            ended, status = os.waitpid(subject, os.WNOHANG)
            if ended:
                sys.exit(os.waitstatus_to_exitcode(status))
            time.sleep(0.1)
        forget_everything(cgroup)
        os.waitpid(subject, 0)


main()
