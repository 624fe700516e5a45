//! An open folder on macOS or Windows, in which no link or junction is followed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::{MAIN_SEPARATOR, Path};
use std::time::UNIX_EPOCH;

use cap_fs_ext::{DirExt, FollowSymlinks, MetadataExt, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, Metadata, OpenOptions};

use super::RelativePath;

/// A file as it is now: its device, number, path, size and time. One that is edited after it was
/// hashed has another, and is sent. On ReFS, two files can have one number.
pub(super) type Version = (u64, u64, Vec<u8>, u64, Option<(i64, u32)>);

/// What an [`Entry`] is.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum FileType {
    /// A file.
    RegularFile,
    /// A folder.
    Directory,
    /// A symbolic link or a junction.
    Symlink,
    /// A socket, a FIFO or a device.
    Unknown,
}

/// A folder held by its handle, so that renames above it change nothing.
#[derive(Debug)]
pub struct Folder(pub(super) Dir);

/// Something in a folder.
#[derive(Debug)]
pub struct Entry<'a> {
    /// The folder that holds it.
    pub parent: &'a Folder,
    /// Its path from the top of the walk.
    pub path: RelativePath,
    /// Its own, not that of a link's target.
    metadata: Metadata,
}

impl Folder {
    /// Opens a folder that the user named. Links in `path` are theirs, and are followed.
    pub fn open(path: &Path) -> io::Result<Self> {
        Dir::open_ambient_dir(path, cap_std::ambient_authority()).map(Self)
    }

    /// The same for one that must be writable. Only trying tells what its access list allows.
    pub(super) fn open_to_write(path: &Path) -> io::Result<Self> {
        let (folder, trial) = (Self::open(path)?, temporary_name());
        folder.0.create_dir(&trial)?;
        folder.0.remove_dir(&trial)?;
        Ok(folder)
    }

    /// The names in this folder, sorted.
    pub fn names(&self) -> io::Result<Vec<OsString>> {
        let names = self.0.entries()?.map(|entry| Ok(entry?.file_name()));
        let mut names: Vec<_> = names.collect::<io::Result<_>>()?;
        names.sort_unstable();
        Ok(names)
    }

    /// What this folder holds under the last name of `path`.
    pub fn entry(&self, path: RelativePath) -> io::Result<Entry<'_>> {
        Ok(Entry {
            parent: self,
            metadata: self.0.symlink_metadata(path.name())?,
            path,
        })
    }

    /// Opens the folder `name` in this one.
    pub fn child(&self, name: &OsStr) -> io::Result<Self> {
        self.0.open_dir_nofollow(name).map(Self)
    }

    pub(super) fn make_folder(&self, name: &OsStr) -> io::Result<()> {
        self.0.create_dir(name)
    }

    /// Only a host with sandboxes is sent links.
    pub(super) fn make_link(&self, _: &OsStr, _: &[u8]) -> io::Result<()> {
        Err(io::Error::other("a link is accepted only on Linux"))
    }
}

impl Entry<'_> {
    /// What it is.
    pub fn kind(&self) -> FileType {
        match self.metadata.file_type() {
            kind if kind.is_symlink() => FileType::Symlink,
            kind if kind.is_dir() => FileType::Directory,
            kind if kind.is_file() => FileType::RegularFile,
            _ => FileType::Unknown,
        }
    }

    /// Its apparent size, holes included.
    pub fn bytes(&self) -> u64 {
        self.metadata.len()
    }

    /// Whether its owner may run it.
    #[cfg(unix)]
    pub fn is_executable(&self) -> bool {
        cap_std::fs::MetadataExt::mode(&self.metadata) & 0o100 != 0
    }

    /// Windows has no such mark.
    #[cfg(windows)]
    pub fn is_executable(&self) -> bool {
        false
    }

    pub(super) fn modified(&self) -> Option<(i64, u32)> {
        let time = self.metadata.modified().ok()?.into_std();
        let age = time.duration_since(UNIX_EPOCH).ok()?;
        Some((age.as_secs().try_into().ok()?, age.subsec_nanos()))
    }

    pub(super) fn version(&self) -> Version {
        let (device, number) = (self.metadata.dev(), self.metadata.ino());
        let path = self.path.as_bytes().to_vec();
        (device, number, path, self.bytes(), self.modified())
    }

    /// Opens it as a regular file. If it has become a link or a FIFO, that is an error, not a wait.
    pub fn open_file(&self) -> io::Result<File> {
        let mut options = OpenOptions::new();
        options.read(true).follow(FollowSymlinks::No).nonblock(true);
        let open = || {
            let file = self.parent.0.open_with(self.path.name(), &options)?;
            match file.metadata()?.is_file() {
                true => Ok(file.into_std()),
                false => Err(io::Error::other("not a regular file")),
            }
        };
        open().map_err(|error| self.path.blame(error))
    }

    /// Reads it as a link, with `/` between the names.
    pub fn link_target(&self) -> io::Result<Vec<u8>> {
        let target = self.parent.0.read_link_contents(self.path.name());
        let target = target.map_err(|error| self.path.blame(error))?;
        let for_linux = |&byte: &u8| match char::from(byte) {
            MAIN_SEPARATOR => b'/',
            _ => byte,
        };
        Ok(target
            .as_os_str()
            .as_encoded_bytes()
            .iter()
            .map(for_linux)
            .collect())
    }
}

pub(super) fn temporary_name() -> String {
    format!(".stockade-{}", ulid::Ulid::generate())
}
