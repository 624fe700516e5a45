//! The task's private folders. They share one file system, a tmpfs or a disk, and so one limit.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, Mode};
use rustix::mount::{FsPickFlags, fsconfig_reconfigure, fsconfig_set_string, fspick};

use super::entry::Entry;
use super::mount::Mount;
use super::stage::Stage;
use crate::error::{Cause, Result, Step};
use crate::folders::Folders;
use crate::spec::{HOME, OUTPUT, VAR_TMP, WORKSPACE};
use crate::switches::{Guard, is_on};

/// Each scratch folder's path in the sandbox, its name on the tmpfs, and its mode.
pub(super) const FOLDERS: [(&str, &str, u32); 5] = [
    (WORKSPACE, "workspace", 0o755),
    (OUTPUT, "output", 0o755),
    ("/tmp", "tmp", 0o1777),
    (HOME, "home", 0o700),
    ("/dev/shm", "shm", 0o1777),
];

/// One that appears only where the spec asks for it.
pub(super) const OPTIONAL: (&str, &str, u32) = (VAR_TMP, "var-tmp", 0o1777);

/// The name of [`Folders::added`] on the tmpfs.
const ADDED: &str = "added";

const BYTES_PER_FILE: u64 = 4096;
/// Stockade's own folders on the tmpfs should not use up a small limit.
const SPARE_FILES: u64 = 64;

/// Unchanging views of what the workspace began with. See [`Folders`].
#[derive(Default)]
pub(super) struct Views {
    pub(super) original: Option<OwnedFd>,
    pub(super) inputs: Option<OwnedFd>,
}

pub(super) struct Scratch {
    mount: Mount,
    /// The tmpfs's folder on the stage.
    pub(super) name: String,
    bytes: u64,
}

impl Scratch {
    /// Without a `disk`, the folders are in memory.
    pub(super) fn mount(stage: &Stage, disk_bytes: u64, disk: Option<Mount>) -> Result<Self> {
        let bytes = bytes_allowed(disk_bytes);
        let mount = || -> io::Result<Self> {
            let (size, files) = (bytes.to_string(), file_limit(bytes).to_string());
            let options = [
                ("mode", "755"),
                ("size", size.as_str()),
                ("nr_inodes", files.as_str()),
            ];
            let mount = disk.map_or_else(|| Mount::new("tmpfs", &options), Ok)?;
            let (mount, name) = stage.park(mount)?;
            for (_, name, mode) in FOLDERS.into_iter().chain([OPTIONAL]) {
                fs::mkdirat(&mount, name, Mode::from_raw_mode(mode))?;
                stage.give_to_task(&mount, name)?;
            }
            Ok(Self { mount, name, bytes })
        };
        mount().step(Cause::Mounts, "mount the scratch folders")
    }

    /// The scratch folder that appears at exactly this path in the sandbox.
    pub(super) fn folder_at(&self, path: &Path) -> Option<io::Result<Entry>> {
        let (_, name, _) = FOLDERS
            .iter()
            .chain([&OPTIONAL])
            .find(|(known, ..)| path == Path::new(known))?;
        Some(Entry::require(&self.mount, name))
    }

    pub(super) fn workspace(&self) -> io::Result<Entry> {
        Entry::require(&self.mount, "workspace")
    }

    pub(super) fn folders(&self, stage: &Stage, views: Views) -> Result<Folders> {
        let open = |name| {
            let folder = Entry::require(&self.mount, name).and_then(|entry| entry.open_folder());
            folder.step(Cause::Mounts, format_args!("open /{name}"))
        };
        let make_added = || {
            fs::mkdirat(&self.mount, ADDED, Mode::RWXU)
                .map_err(io::Error::from)
                .and_then(|()| stage.give_to_task(&self.mount, ADDED))
                .step(Cause::Mounts, "make the folder for uploads")?;
            open(ADDED)
        };
        Ok(Folders {
            output: open("output")?,
            workspace: open("workspace")?,
            added: views.original.is_some().then(make_added).transpose()?,
            original: views.original,
            inputs: views.inputs,
        })
    }

    /// Runs `fill`, and raises the limit by what it stored, so that the task has all of it left.
    pub(super) fn fill_for_free(&self, fill: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        const WHILE_FILLING: u64 = 8 << 30;
        self.resize(WHILE_FILLING, file_limit(WHILE_FILLING))?;
        fill()?;
        let space = fs::fstatvfs(&self.mount)?;
        let stored = (space.f_blocks - space.f_bfree) * space.f_bsize;
        self.resize(
            self.bytes + stored,
            file_limit(self.bytes) + space.f_files - space.f_ffree,
        )
    }

    fn resize(&self, bytes: u64, files: u64) -> io::Result<()> {
        let flags = FsPickFlags::FSPICK_EMPTY_PATH | FsPickFlags::FSPICK_CLOEXEC;
        let context = fspick(&self.mount, "", flags)?;
        fsconfig_set_string(&context, "size", bytes.to_string())?;
        fsconfig_set_string(&context, "nr_inodes", files.to_string())?;
        Ok(fsconfig_reconfigure(&context)?)
    }
}

impl AsFd for Scratch {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.mount.as_fd()
    }
}

pub(super) fn bytes_allowed(limit: u64) -> u64 {
    // To tmpfs, a size of zero means no limit.
    if is_on(Guard::Disk) {
        limit.max(1)
    } else {
        1 << 30
    }
}

pub(super) fn file_limit(bytes: u64) -> u64 {
    bytes / BYTES_PER_FILE + SPARE_FILES
}
