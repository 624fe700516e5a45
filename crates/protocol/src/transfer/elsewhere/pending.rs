//! A file on macOS or Windows that gets its name only once it is whole.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use cap_std::fs::OpenOptions;

use super::Folder;
use super::folder::temporary_name;

/// A file being written. Dropping it, or being killed, leaves nothing under its name.
#[derive(Debug)]
pub struct PendingFile {
    file: File,
    folder: Arc<Folder>,
    name: OsString,
    temporary: String,
}

impl PendingFile {
    /// Starts the file `name` in `folder`.
    #[cfg_attr(windows, expect(unused_variables, reason = "files have no mode"))]
    pub(super) fn create(folder: Arc<Folder>, name: &OsStr, executable: bool) -> io::Result<Self> {
        let (mut options, temporary) = (OpenOptions::new(), temporary_name());
        options.write(true).create_new(true);
        #[cfg(unix)]
        cap_std::fs::OpenOptionsExt::mode(&mut options, if executable { 0o777 } else { 0o666 });
        Ok(Self {
            file: folder.0.open_with(&temporary, &options)?.into_std(),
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
        let whole = Duration::from_secs(seconds.unsigned_abs());
        let time = match seconds < 0 {
            true => UNIX_EPOCH.checked_sub(whole),
            false => UNIX_EPOCH.checked_add(whole),
        };
        let time = time.and_then(|time| time.checked_add(Duration::from_nanos(nanoseconds.into())));
        let time = time.ok_or_else(|| io::Error::other("this system cannot hold its time"))?;
        self.file.set_modified(time)
    }

    /// Gives the file its name. A file or link of that name is replaced, never written through.
    pub fn finish(self) -> io::Result<()> {
        let folder = &self.folder.0;
        folder.rename(&self.temporary, folder, &self.name)
    }
}

impl Drop for PendingFile {
    fn drop(&mut self) {
        // Once the file is finished, nothing has this name.
        let _ = self.folder.0.remove_file(&self.temporary);
    }
}
