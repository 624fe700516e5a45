//! A folder that one process holds, and in which version 0.1.0 kept a bare sled database.
//!
//! | Name | Is |
//! |---|---|
//! | `v2` | today's data |
//! | `conf` | sled's settings. Once `v2` is complete they name a version that sled refuses to open |
//! | `unfinished` | there while `v2` is being made |
//! | `db`, `blobs`, `snap.*` | the earlier database, until `v2` is complete |

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::Path,
};

use crate::files::{self, create_folder, damaged};

const DATA: &str = "v2";
const SETTINGS: &str = "conf";
const SETTINGS_DRAFT: &str = "conf.new";
const UNFINISHED: &str = "unfinished";
const EARLIER_FILE: &str = "db";
const EARLIER_CACHE_BYTES: u64 = 4 << 20;
const REFUSED_SETTINGS: &str = "segment_size: 524288\nuse_compression: false\nversion: 2.0\n";

/// Keeps other processes out of a folder for as long as it lives.
pub struct Folder {
    _lock: File,
}

/// The keys and values that version 0.1.0 stored, in rising order.
pub type Earlier<'a> = &'a mut dyn Iterator<Item = io::Result<(Vec<u8>, Vec<u8>)>>;

impl Folder {
    /// Locks the folder, and calls `open` with the place for today's data. If that place is new,
    /// `open` also gets the earlier data, which may be none, and must leave it all on the disk.
    pub fn open<T>(
        path: &Path,
        open: impl FnOnce(&Path, Option<Earlier<'_>>) -> io::Result<T>,
    ) -> io::Result<(Self, T)> {
        create_folder(path)?;
        let lock = File::open(path)?;
        files::patiently(|| lock.try_lock()).map_err(|error| match error {
            fs::TryLockError::WouldBlock => io::Error::other("another process is using it"),
            fs::TryLockError::Error(error) => error,
        })?;
        let settings = match fs::read(path.join(SETTINGS)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            other => other?,
        };
        let data = path.join(DATA);
        let opened = match (settings == refused_settings(), data.try_exists()?) {
            (true, true) => open(&data, None)?,
            (true, false) => return Err(damaged(path, format_args!("`{DATA}` is missing"))),
            (false, true) if !path.join(UNFINISHED).exists() => {
                let how =
                    format_args!("`{SETTINGS}` is not the one that was written with `{DATA}`");
                return Err(damaged(path, how));
            }
            (false, _) => take_over(path, open)?,
        };
        // A killed process may have renamed the settings and not synced that.
        lock.sync_all()?;
        files::remove_where(path, |name| {
            [UNFINISHED, EARLIER_FILE, "blobs"].contains(&name) || name.starts_with("snap.")
        })?;
        Ok((Self { _lock: lock }, opened))
    }

    /// Whether version 0.1.0's database is there, which [`Folder::open`] would take over for good.
    pub fn is_earlier(path: &Path) -> bool {
        path.join(EARLIER_FILE).exists()
    }

    /// Keeps out the daemons of this and earlier versions, and writes nothing.
    pub fn lock(path: &Path) -> io::Result<Vec<File>> {
        let paths = [path.to_owned(), path.join(EARLIER_FILE)];
        let lock = |path| {
            let file = File::open(path)?;
            files::patiently(|| file.try_lock())?;
            Ok(file)
        };
        paths.iter().filter(|it| it.exists()).map(lock).collect()
    }
}

/// The earlier database stays whole until one rename, so this can be interrupted at any point.
fn take_over<T>(
    path: &Path,
    open: impl FnOnce(&Path, Option<Earlier<'_>>) -> io::Result<T>,
) -> io::Result<T> {
    let config = sled::Config::new().cache_capacity(EARLIER_CACHE_BYTES);
    let has_earlier = path.join(EARLIER_FILE).try_exists()?;
    let earlier = has_earlier.then(|| files::open_sled(path, config));
    let earlier = earlier.transpose()?;
    if has_earlier {
        tracing::info!(folder = %path.display(), "converting what an earlier version stored");
    }
    files::write(path, UNFINISHED, b"")?;
    files::remove_where(path, |name| name == DATA)?;
    create_folder(&path.join(DATA))?;
    let mut entries = earlier.iter().flat_map(|sled| sled.iter()).map(|entry| {
        let (key, value) = entry?;
        Ok((key.to_vec(), value.to_vec()))
    });
    let opened = open(&path.join(DATA), Some(&mut entries))?;
    files::write(path, SETTINGS_DRAFT, &refused_settings())?;
    fs::rename(path.join(SETTINGS_DRAFT), path.join(SETTINGS))?;
    Ok(opened)
}

fn refused_settings() -> Vec<u8> {
    let text = REFUSED_SETTINGS.as_bytes();
    [text, &crc32fast::hash(text).to_le_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Opens the folder, and gives the number of earlier entries if it was offered any.
    fn offered(path: &Path) -> io::Result<Option<usize>> {
        let opened = Folder::open(path, |_, earlier| Ok(earlier.map(Iterator::count)));
        opened.map(|(_, count)| count)
    }

    #[test]
    fn a_takeover_can_be_interrupted_and_then_shuts_the_earlier_version_out() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        let earlier = || files::open_sled(path, sled::Config::new()).unwrap();
        earlier().insert("a", "1").unwrap();
        let interrupted = Folder::open::<()>(path, |data, _| {
            fs::write(data.join("half"), "")?;
            Err(io::Error::other("interrupted"))
        });
        assert!(interrupted.is_err());

        earlier().insert("b", "2").unwrap();
        fs::write(path.join("snap.FFFFFFFFFFFFFFFF.generating"), "").unwrap();
        assert_eq!(offered(path).unwrap(), Some(2));
        assert!(!path.join("v2/half").exists() && !path.join("db").exists());
        assert!(matches!(sled::open(path), Err(sled::Error::Unsupported(_))));
        assert_eq!(offered(path).unwrap(), None);
    }

    #[test]
    fn data_whose_settings_are_gone_is_refused_and_kept() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(offered(folder.path()).unwrap(), Some(0));
        fs::remove_file(folder.path().join("conf")).unwrap();
        let refusal = offered(folder.path()).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidData);
        assert!(folder.path().join("v2").exists());
    }
}
