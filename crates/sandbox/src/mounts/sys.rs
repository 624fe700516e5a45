//! The task's `/sys`: its own cgroups and the processors, read-only, and nothing else.
//!
//! The cgroups are real mounts, because Java and Go look them up in `/proc/self/mountinfo`.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, CWD, FileType, Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::mount::Mount;
use super::stage::{self, Stage};
use crate::spec::Access;
use crate::switches::{Guard, is_on};

const CGROUPS: &str = "fs/cgroup";
const PROCESSORS: &str = "devices/system/cpu";
/// It says which attacks on the processors this host has no defence against.
const MASKED_IN_PROCESSORS: &str = "vulnerabilities";

/// What `/proc/cgroups` said on a v2 host until Linux 6.12 began to leave controllers out.
/// Java before version 25 looks for no limit unless it finds these.
const V2_CONTROLLERS: &str = "#subsys_name\thierarchy\tnum_cgroups\tenabled\n\
    cpuset\t0\t1\t1\ncpu\t0\t1\t1\ncpuacct\t0\t1\t1\nmemory\t0\t1\t1\npids\t0\t1\t1\n";

/// The host's folders of one sandbox's cgroups.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum OwnCgroups {
    V2(PathBuf),
    V1 {
        /// Each folder with its controllers, apart by commas.
        groups: Vec<(String, PathBuf)>,
        /// The cpuset that the sandbox shares with its launcher.
        cpuset: Option<PathBuf>,
    },
}

pub(super) fn fill(stage: &Stage, sys: BorrowedFd<'_>, cgroups: &OwnCgroups) -> io::Result<()> {
    for folder in ["fs", CGROUPS, "devices", "devices/system"] {
        make_folder(sys, folder)?;
    }
    show_processors(stage, sys)?;
    match cgroups {
        OwnCgroups::V2(group) => show(Entry::require(CWD, group)?, sys, CGROUPS),
        OwnCgroups::V1 { groups, cpuset } => {
            for (controllers, group) in groups {
                show_v1_group(sys, controllers, group)?;
            }
            cpuset.iter().try_for_each(|group| show_cpuset(sys, group))
        }
    }
}

/// Call this once the stage's `/proc` is in the new root.
pub(super) fn list_controllers(stage: &Stage, cgroups: &OwnCgroups) -> io::Result<()> {
    const NAME: &str = "cgroups";
    if !matches!(cgroups, OwnCgroups::V2(_)) || Entry::open(&stage.proc, NAME)?.is_none() {
        return Ok(());
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(fs::openat(stage, NAME, flags, Mode::from_raw_mode(0o444))?)
        .write_all(V2_CONTROLLERS.as_bytes())?;
    show(Entry::require(stage, NAME)?, stage.proc.as_fd(), NAME)
}

/// One mount of the whole folder, so that a start costs the same however many processors there are.
fn show_processors(stage: &Stage, sys: BorrowedFd<'_>) -> io::Result<()> {
    let Some(source) = Entry::open(CWD, Path::new("/sys").join(PROCESSORS))? else {
        return Ok(());
    };
    make_folder(sys, PROCESSORS)?;
    // A container may have covered files in it, and an ordinary user may not uncover them.
    let mount = Mount::bind_recursively(&source)?.restrict(Access::READ)?;
    let mount = mount.attach(sys, PROCESSORS)?;
    if Entry::open(&source, MASKED_IN_PROCESSORS)?.is_some() {
        let empty = Entry::require(stage, stage::EMPTY)?;
        show(empty, mount.as_fd(), MASKED_IN_PROCESSORS)?;
    }
    Ok(())
}

/// As on a host, controllers that share a folder each have a link to it.
fn show_v1_group(sys: BorrowedFd<'_>, controllers: &str, group: &Path) -> io::Result<()> {
    let folder = format!("{CGROUPS}/{controllers}");
    make_folder(sys, &folder)?;
    for name in controllers.split(',').filter(|name| *name != controllers) {
        fs::symlinkat(controllers, sys, format!("{CGROUPS}/{name}"))?;
    }
    show(Entry::require(CWD, group)?, sys, &folder)
}

/// Java looks for no limit unless a cpuset is mounted. That cgroup is not the task's alone, so the
/// task gets one file of it: the list of the processors that it may run on.
fn show_cpuset(sys: BorrowedFd<'_>, group: &Path) -> io::Result<()> {
    const FILE: &str = "cpuset.cpus";
    let Some(source) = Entry::open(CWD, group.join(FILE))? else {
        return Ok(());
    };
    let folder = format!("{CGROUPS}/cpuset");
    let file = format!("{folder}/{FILE}");
    make_folder(sys, &folder)?;
    fs::mknodat(sys, &file, FileType::RegularFile, Mode::empty(), 0)?;
    show(source, sys, &file)
}

fn show(source: Entry, folder: BorrowedFd<'_>, name: &str) -> io::Result<()> {
    let access = Access {
        write: !is_on(Guard::ReadOnlyCgroups),
        ..Access::READ
    };
    let mount = Mount::bind(source)?.restrict(access)?;
    mount.attach(folder, name).map(drop)
}

fn make_folder(sys: BorrowedFd<'_>, path: &str) -> io::Result<()> {
    Ok(fs::mkdirat(sys, path, Mode::from_raw_mode(0o755))?)
}
