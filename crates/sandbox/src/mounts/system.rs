//! The parts of the system that every sandbox has its own of: `/proc`, `/dev`, and a few files.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::BorrowedFd;

use rustix::fs::{self, FileType, Mode, OFlags};

use super::entry::Entry;
use super::mount::Mount;
use super::place::Slot;
use super::stage::Stage;
use crate::identity::TASK_ID;
use crate::spec::{Access, GeneratedFile, HOME};

pub(crate) const HOST_NAME: &str = "stockade";

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
/// The host has a fixed number of terminals for everyone.
const MAX_TERMINALS: &str = "64";
/// Boot parameters may hold secrets, and no namespace separates keyrings.
const MASKED_IN_PROC: [&str; 2] = ["cmdline", "keys"];

pub(super) fn generated_files() -> Vec<GeneratedFile> {
    let passwd = format!(
        "root:x:0:0:root:/root:/bin/sh\n\
         task:x:{TASK_ID}:{TASK_ID}:task:{HOME}:/bin/sh\n\
         nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"
    );
    let files = [
        ("/etc/passwd", passwd),
        (
            "/etc/group",
            format!("root:x:0:\ntask:x:{TASK_ID}:\nnogroup:x:65534:\n"),
        ),
        (
            "/etc/hosts",
            format!("127.0.0.1 localhost {HOST_NAME}\n::1 localhost ip6-localhost\n"),
        ),
        (
            "/etc/nsswitch.conf",
            "passwd: files\ngroup: files\nhosts: files dns\n".to_owned(),
        ),
        ("/etc/resolv.conf", String::new()),
    ];
    files
        .map(|(path, text)| GeneratedFile {
            path: path.into(),
            contents: text.into(),
        })
        .into()
}

pub(super) fn place_file(slot: Slot<'_>, contents: &[u8]) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = fs::openat(
        slot.parent.target,
        slot.name,
        flags,
        Mode::from_raw_mode(0o644),
    )?;
    File::from(file).write_all(contents)
}

pub(super) fn place_proc(stage: &Stage, slot: Slot<'_>) -> io::Result<()> {
    fs::mkdirat(slot.parent.target, slot.name, Mode::from_raw_mode(0o555))?;
    let proc = stage.proc.try_clone()?.restrict(Access {
        execute: false,
        ..Access::ALL
    })?;
    let proc = proc.attach(slot.parent.target, slot.name)?;
    for name in MASKED_IN_PROC {
        if Entry::open(&proc, name)?.is_some() {
            device(stage, "null")?.attach(&proc, name)?;
        }
    }
    Ok(())
}

pub(super) fn fill_dev(stage: &Stage, dev: BorrowedFd<'_>) -> io::Result<()> {
    for name in DEVICES {
        fs::mknodat(dev, name, FileType::RegularFile, Mode::empty(), 0)?;
        device(stage, name)?.attach(dev, name)?;
    }
    for (name, target) in DEVICE_LINKS {
        fs::symlinkat(target, dev, name)?;
    }
    fs::mkdirat(dev, "pts", Mode::from_raw_mode(0o755))?;
    let options = [("ptmxmode", "666"), ("mode", "620"), ("max", MAX_TERMINALS)];
    Mount::new("devpts", &options)?
        .set(libc::MOUNT_ATTR_NOEXEC, None)?
        .attach(dev, "pts")
        .map(drop)
}

/// Read-only protects the node's mode and times; the device itself still takes writes.
fn device(stage: &Stage, name: &str) -> io::Result<Mount> {
    let flags = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NOEXEC;
    Mount::bind(Entry::require(&stage.host_devices, name)?)?.set(flags, None)
}
