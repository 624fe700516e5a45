//! The stage: a tmpfs on which the new root and its parts are assembled.
//!
//! It covers `/dev` in the new mount namespace, since no grant can come from there. It is also
//! the working directory, so overlay options can name its folders briefly.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};

use super::entry::Entry;
use super::mount::Mount;
use crate::error::{Cause, Result, Step};
use crate::identity::{self, Identity};
use crate::spec::Access;

/// An empty folder on the stage. An overlay with no upper layer needs two lower ones.
pub(super) const EMPTY: &str = "empty";

/// Inputs that have to be copied are held here, outside the task's limits.
pub(super) const CAPACITY: &str = "8 GiB and 2,000,000 files";
const OPTIONS: [(&str, &str); 3] = [("mode", "755"), ("size", "8g"), ("nr_inodes", "2000000")];

pub(super) struct Stage {
    mount: Mount,
    pub(super) identity: Identity,
    /// The host's `/dev`, beneath the stage.
    pub(super) host_devices: Entry,
    /// A proc file system of the new PID namespace.
    pub(super) proc: Mount,
    next_name: Cell<u32>,
}

impl Stage {
    pub(super) fn mount(identity: Identity) -> Result<Self> {
        let host_devices = Entry::require(CWD, "/dev").step(Cause::Mounts, "open /dev")?;
        let mount = || -> io::Result<Mount> {
            let mount = Mount::new("tmpfs", &OPTIONS)?.attach(CWD, "/dev")?;
            rustix::process::fchdir(&mount)?;
            fs::mkdirat(&mount, EMPTY, Mode::from_raw_mode(0o755))?;
            Ok(mount)
        };
        let mount = mount()
            .step(Cause::Mounts, "mount a tmpfs")
            .map_err(identity::with_namespace_hint)?;
        // PID 1 holds Stockade's command line, so the task sees only what it could trace.
        let proc = Mount::new("proc", &[("hidepid", "ptraceable")])
            .step(Cause::Mounts, "mount /proc")
            .map_err(|error| error.hint("In a container, no part of /proc may be masked."))?;
        Ok(Self {
            mount,
            identity,
            host_devices,
            proc,
            next_name: Cell::new(0),
        })
    }

    /// A new, empty folder, and its name on the stage.
    pub(super) fn folder(&self) -> io::Result<(Entry, String)> {
        let name = self.new_name();
        fs::mkdirat(self, &name, Mode::from_raw_mode(0o755))?;
        Ok((Entry::require(self, &name)?, name))
    }

    /// Attaches a mount to a new folder, and returns that folder's name.
    pub(super) fn park(&self, mount: Mount) -> io::Result<(Mount, String)> {
        let (_, name) = self.folder()?;
        Ok((mount.attach(self, &name)?, name))
    }

    /// A mount that hides a file: a dead socket, which archivers and searches pass over.
    pub(super) fn mask(&self) -> io::Result<Mount> {
        let name = self.new_name();
        fs::mknodat(self, &name, FileType::Socket, Mode::empty(), 0)?;
        Mount::bind(Entry::require(self, &name)?)?.restrict(Access::READ)
    }

    /// Makes the empty file for one of the spec's blanks, and opens it for writing.
    pub(super) fn make_blank(&self, index: usize) -> Result<OwnedFd> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        fs::openat(self, blank_name(index), flags, Mode::from_raw_mode(0o644))
            .step(Cause::Mounts, "make an empty file")
    }

    /// A read-only mount of that file.
    pub(super) fn show_blank(&self, index: usize) -> io::Result<Mount> {
        Mount::bind(Entry::require(self, blank_name(index))?)?.restrict(Access::READ)
    }

    /// Makes a new file or folder the task's.
    pub(super) fn give_to_task(&self, folder: impl AsFd, name: impl AsRef<Path>) -> io::Result<()> {
        if let Some((user, group)) = self.identity.owner() {
            fs::chownat(
                folder,
                name.as_ref(),
                Some(user),
                Some(group),
                AtFlags::SYMLINK_NOFOLLOW,
            )?;
        }
        Ok(())
    }

    /// An idmap that makes the owner of `entry` the task. An ordinary user needs and gets none.
    pub(super) fn idmap_for(&self, entry: &Entry) -> io::Result<Option<OwnedFd>> {
        let Identity::Dedicated(task) = self.identity else {
            return Ok(None);
        };
        let owner = (entry.stat.st_uid, entry.stat.st_gid);
        identity::idmap(self.proc.as_fd(), owner, task).map(Some)
    }

    fn new_name(&self) -> String {
        self.next_name.replace(self.next_name.get() + 1).to_string()
    }
}

fn blank_name(index: usize) -> String {
    format!("blank-{index}")
}

impl AsFd for Stage {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.mount.as_fd()
    }
}
