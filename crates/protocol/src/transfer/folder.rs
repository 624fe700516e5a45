//! An open folder, in which no link is followed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(super) use rustix::fs::FileType;
use rustix::fs::{self, AtFlags, Dir, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::RelativePath;

const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC);

/// A file as it is now: its device, inode, size and time of change. One that is edited after it
/// was hashed has another, and is sent.
pub(super) type Version = (u64, u64, u64, (i64, u32));

/// A folder held by its descriptor, so that renames above it change nothing.
#[derive(Debug)]
pub struct Folder(OwnedFd);

/// Something in a folder.
#[derive(Debug)]
pub struct Entry<'a> {
    /// The folder that holds it.
    pub parent: &'a Folder,
    /// Its path from the top of the walk.
    pub path: RelativePath,
    /// Its own status, not that of a link's target.
    pub stat: Stat,
}

impl Folder {
    /// Opens a folder that the user named. Links in `path` are theirs, and are followed.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(
            path,
            READ | OFlags::DIRECTORY,
            Mode::empty(),
        )?))
    }

    /// The same for one that must be writable.
    pub(super) fn open_to_write(path: &Path) -> io::Result<Self> {
        fs::access(path, fs::Access::WRITE_OK)?;
        Self::open(path)
    }

    /// The names in this folder, sorted.
    pub fn names(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in Dir::read_from(self)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(OsStr::from_bytes(name).to_owned()),
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    /// What this folder holds under the last name of `path`.
    pub fn entry(&self, path: RelativePath) -> io::Result<Entry<'_>> {
        let stat = fs::statat(self, path.name(), AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(Entry {
            parent: self,
            path,
            stat,
        })
    }

    /// Opens the folder `name` in this one.
    pub fn child(&self, name: &OsStr) -> io::Result<Self> {
        Ok(Self(fs::openat(
            self,
            name,
            READ | OFlags::DIRECTORY | OFlags::NOFOLLOW,
            Mode::empty(),
        )?))
    }

    pub(super) fn make_folder(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::mkdirat(self, name, Mode::from_raw_mode(0o777))?)
    }

    /// Makes a symbolic link, in place of any file or link of that name.
    pub(super) fn make_link(&self, name: &OsStr, target: &[u8]) -> io::Result<()> {
        match fs::unlinkat(self, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(fs::symlinkat(target, self, name)?),
            Err(errno) => Err(errno.into()),
        }
    }
}

impl Entry<'_> {
    /// What it is.
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    /// Its apparent size, holes included.
    pub fn bytes(&self) -> u64 {
        self.stat.st_size.try_into().unwrap_or(0)
    }

    /// Whether its owner may run it.
    pub fn is_executable(&self) -> bool {
        self.stat.st_mode & 0o100 != 0
    }

    pub(super) fn modified(&self) -> Option<(i64, u32)> {
        Some((self.stat.st_mtime, self.stat.st_mtime_nsec as u32))
    }

    pub(super) fn version(&self) -> Version {
        let changed = (self.stat.st_ctime, self.stat.st_ctime_nsec as u32);
        (self.stat.st_dev, self.stat.st_ino, self.bytes(), changed)
    }

    /// Opens it as a regular file. If it has become a link or a FIFO, that is an error, not a wait.
    pub fn open_file(&self) -> io::Result<File> {
        let flags = READ | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
        let open = || {
            let file = File::from(fs::openat(
                self.parent,
                self.path.name(),
                flags,
                Mode::empty(),
            )?);
            file.metadata()?
                .is_file()
                .then_some(file)
                .ok_or_else(|| io::Error::other("not a regular file"))
        };
        open().map_err(|error| self.path.blame(error))
    }

    /// Reads it as a link.
    pub fn link_target(&self) -> io::Result<Vec<u8>> {
        let target = fs::readlinkat(self.parent, self.path.name(), Vec::new());
        Ok(target
            .map_err(|errno| self.path.blame(errno.into()))?
            .into_bytes())
    }
}

impl From<OwnedFd> for Folder {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor)
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
