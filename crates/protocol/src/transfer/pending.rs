//! A file that gets its name only once it is whole.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::Folder;

/// A file being written. Dropping it, or being killed, leaves nothing under its name.
#[derive(Debug)]
pub struct PendingFile {
    file: File,
    folder: Arc<Folder>,
    name: OsString,
    /// Its name for now. It has none where the file system allows that.
    temporary: Option<String>,
}

impl PendingFile {
    /// Starts the file `name` in `folder`. Its mode is the usual one under the umask.
    pub(super) fn create(folder: Arc<Folder>, name: &OsStr, executable: bool) -> io::Result<Self> {
        let mode = Mode::from_raw_mode(if executable { 0o777 } else { 0o666 });
        let flags = OFlags::WRONLY | OFlags::CLOEXEC;
        let (file, temporary) = match fs::openat(&folder, ".", flags | OFlags::TMPFILE, mode) {
            Err(Errno::OPNOTSUPP) => {
                let temporary = temporary_name();
                (
                    fs::openat(
                        &folder,
                        &temporary,
                        flags | OFlags::CREATE | OFlags::EXCL,
                        mode,
                    )?,
                    Some(temporary),
                )
            }
            nameless => (nameless?, None),
        };
        Ok(Self {
            file: file.into(),
            folder,
            name: name.to_owned(),
            temporary,
        })
    }

    /// Starts the regular file that a user named. What is there stays until the new one is whole.
    pub fn replacing(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let is_other = path.symlink_metadata().is_ok_and(|found| !found.is_file());
        match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) if !is_other => {
                Self::create(Arc::new(Folder::open(folder)?), name, false)
            }
            _ => Err(io::Error::other("it is not a regular file")),
        }
    }

    /// The file, to write to.
    pub fn file(&self) -> &File {
        &self.file
    }

    pub(super) fn set_modified(&self, seconds: i64, nanoseconds: u32) -> io::Result<()> {
        let time = Timespec {
            tv_sec: seconds,
            tv_nsec: nanoseconds.into(),
        };
        let times = Timestamps {
            last_access: time,
            last_modification: time,
        };
        Ok(fs::futimens(&self.file, &times)?)
    }

    /// Gives the file its name. A file or link of that name is replaced, never written through.
    pub fn finish(mut self) -> io::Result<()> {
        if self.temporary.is_none() {
            match self.link(&self.name) {
                Err(Errno::EXIST) => {}
                linked => return Ok(linked?),
            }
            let temporary = temporary_name();
            self.link(temporary.as_ref())?;
            self.temporary = Some(temporary);
        }
        if let Some(temporary) = &self.temporary {
            fs::renameat(&self.folder, temporary, &self.folder, &self.name)?;
        }
        self.temporary = None;
        Ok(())
    }

    fn link(&self, name: &OsStr) -> rustix::io::Result<()> {
        let source = format!("/proc/thread-self/fd/{}", self.file.as_raw_fd());
        fs::linkat(CWD, source, &self.folder, name, AtFlags::SYMLINK_FOLLOW)
    }
}

impl Drop for PendingFile {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            let _ = fs::unlinkat(&self.folder, temporary, AtFlags::empty());
        }
    }
}

fn temporary_name() -> String {
    format!(".stockade-{}", ulid::Ulid::generate())
}
