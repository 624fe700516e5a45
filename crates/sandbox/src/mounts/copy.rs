//! Copies an input that cannot be an overlay's layer. It follows no link.

use std::ffi::OsStr;
use std::fs::File;
use std::io;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Timespec, Timestamps};

use super::entry::Entry;
use super::mount::path_of;
use super::stage::Stage;

const MAX_DEPTH: usize = 256;

/// Makes copies that belong to the task.
pub(super) struct Copier<'a>(pub(super) &'a Stage);

impl Copier<'_> {
    pub(super) fn contents(&self, from: &Entry, to: &Entry, depth: usize) -> io::Result<()> {
        if depth > MAX_DEPTH {
            return Err(io::Error::other(format!(
                "it is more than {MAX_DEPTH} folders deep"
            )));
        }
        for (name, _) in from.list()? {
            Entry::require(from, &name)
                .and_then(|entry| self.entry(&entry, to, &name, depth))
                .map_err(|error| io::Error::new(error.kind(), format!("{name:?}: {error}")))?;
        }
        Ok(())
    }

    /// Sockets, FIFOs and devices are left out.
    pub(super) fn entry(
        &self,
        from: &Entry,
        to: &Entry,
        name: &OsStr,
        depth: usize,
    ) -> io::Result<()> {
        if from.is_folder() {
            fs::mkdirat(to, name, from.permissions() | Mode::RWXU)?;
            self.contents(from, &Entry::require(to, name)?, depth + 1)?;
        } else if from.is(FileType::Symlink) {
            fs::symlinkat(from.link_target()?, to, name)?;
        } else if from.is(FileType::RegularFile) {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut copy = File::from(fs::openat(to, name, flags, from.permissions())?);
            io::copy(&mut File::open(path_of(from))?, &mut copy)?;
        } else {
            return Ok(());
        }
        // Build tools compare times.
        let time = Timespec {
            tv_sec: from.stat.st_mtime,
            tv_nsec: from.stat.st_mtime_nsec as _,
        };
        let times = Timestamps {
            last_access: time,
            last_modification: time,
        };
        fs::utimensat(to, name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        self.0.give_to_task(to, name)
    }
}
