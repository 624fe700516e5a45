//! Files and folders whose names are on the disk too.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
    sync::OnceLock,
    time::{Duration, Instant},
};

/// A daemon that was just stopped may hold its locks for a moment more.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

/// Makes a folder that only its owner can enter, and those above it, unless it exists.
pub fn create_folder(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|it| !it.exists()).count();
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&path)?;
    for parent in path.ancestors().skip(1).take(missing) {
        match sync(parent) {
            // A folder that its owner may write to but not list cannot be opened.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => sync(&path)?,
            other => other?,
        }
    }
    Ok(())
}

/// Syncs a file, or the names in a folder.
pub(crate) fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Writes a file in `folder`. Until this returns, a crash can leave any part of it.
pub(crate) fn write(folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let mut file = File::create(folder.join(name))?;
    file.write_all(content)?;
    file.sync_all()?;
    sync(folder)
}

/// Removes the files and folders in `folder` whose names are picked.
pub(crate) fn remove_where(folder: &Path, picked: impl Fn(&str) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().to_str().is_some_and(&picked) {
            continue;
        }
        match entry.file_type()?.is_dir() {
            true => fs::remove_dir_all(entry.path())?,
            false => fs::remove_file(entry.path())?,
        }
    }
    Ok(())
}

/// Opens sled without its background thread, so that it writes only when it is told to.
pub(crate) fn open_sled(folder: &Path, config: sled::Config) -> io::Result<sled::Db> {
    // sled would take a snapshot that it had only begun to write for its latest, and give up.
    remove_where(folder, |name| name.ends_with(".generating"))?;
    let config = config.path(folder).flush_every_ms(None);
    Ok(patiently(|| config.open())?)
}

/// Repeats a step that fails while another process holds a lock.
pub(crate) fn patiently<T, E>(step: impl Fn() -> Result<T, E>) -> Result<T, E> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match step() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(LOCK_PATIENCE / 100),
            outcome => return outcome,
        }
    }
}

pub(crate) fn damaged(path: &Path, how: impl std::fmt::Display) -> io::Error {
    let message = format!("{} is damaged: {how}", path.display());
    io::Error::new(ErrorKind::InvalidData, message)
}

/// The first failure of a write. After it memory and disk may differ, and only reopening mends that.
#[derive(Default)]
pub(crate) struct Failure(OnceLock<(ErrorKind, String)>);

impl Failure {
    pub(crate) fn check(&self) -> io::Result<()> {
        let failure = self.0.get().cloned();
        failure.map_or(Ok(()), |(kind, text)| Err(io::Error::new(kind, text)))
    }

    /// Takes a step unless an earlier one has failed.
    pub(crate) fn attempt<T>(&self, step: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.check()?;
        step().inspect_err(|error| drop(self.0.set((error.kind(), error.to_string()))))
    }
}
