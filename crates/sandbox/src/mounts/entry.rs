//! A file, folder or link that was opened without following any link.

use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, Dir, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

#[derive(Debug)]
pub(crate) struct Entry {
    descriptor: OwnedFd,
    pub(super) stat: Stat,
}

impl Entry {
    /// `None` if the path is absent, passes through a link, or is out of this user's reach.
    pub(crate) fn open(folder: impl AsFd, path: impl AsRef<Path>) -> io::Result<Option<Self>> {
        match Self::require(folder, path) {
            Err(error) if is_out_of_reach(&error) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    pub(super) fn require(folder: impl AsFd, path: impl AsRef<Path>) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let descriptor = fs::openat2(
            folder,
            path.as_ref(),
            flags,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS,
        )?;
        Ok(Self {
            stat: fs::fstat(&descriptor)?,
            descriptor,
        })
    }

    pub(crate) fn is(&self, file_type: FileType) -> bool {
        FileType::from_raw_mode(self.stat.st_mode) == file_type
    }

    pub(super) fn is_folder(&self) -> bool {
        self.is(FileType::Directory)
    }

    /// The permission bits, without set-id and sticky bits.
    pub(super) fn permissions(&self) -> Mode {
        Mode::from_raw_mode(self.stat.st_mode & 0o777)
    }

    pub(super) fn link_target(&self) -> io::Result<CString> {
        Ok(fs::readlinkat(self, "", Vec::new())?)
    }

    /// The same folder, opened for reading.
    pub(super) fn open_folder(&self) -> io::Result<OwnedFd> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(fs::openat(self, ".", flags, Mode::empty())?)
    }

    /// The names in this folder, with their types where the file system tells them.
    pub(super) fn list(&self) -> io::Result<Vec<(OsString, FileType)>> {
        let mut names = Vec::new();
        for entry in Dir::new(self.open_folder()?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                names.push((name.to_owned(), entry.file_type()));
            }
        }
        Ok(names)
    }
}

impl AsFd for Entry {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

pub(super) fn is_out_of_reach(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS)
    )
}
