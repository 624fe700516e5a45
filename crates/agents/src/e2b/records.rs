//! The folder that all instances share, with one file for each sandbox.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_policy::Limits;
use stockade_protocol::run::RunId;
use tempfile::NamedTempFile;

use super::wish::Wish;

const LOCK_PAUSE: Duration = Duration::from_millis(10);
/// The age at which the file of a watcher is a leftover.
const LEFTOVER_AGE: Duration = Duration::from_secs(600);

/// What E2B knows of a sandbox.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Record {
    /// The id of its first run.
    pub(super) id: RunId,
    /// Its latest run. Each resumption starts another.
    pub(super) run: RunId,
    pub(super) owner: String,
    pub(super) task: String,
    pub(super) wish: Wish,
    pub(super) limits: Limits,
    /// Where relative paths start, if that is known.
    pub(super) folder: String,
    pub(super) started: Timestamp,
    /// Its timeout or, while it is paused, its snapshot's expiry.
    pub(super) ends: Timestamp,
    /// Whether that timeout comes before the run's own wall time, which cannot be lowered.
    pub(super) is_shortened: bool,
    /// The snapshot that holds it while it is paused.
    pub(super) paused: Option<RunId>,
    /// Oldest first.
    pub(super) passes: Vec<Pass>,
    pub(super) contexts: Vec<CodeContext>,
}

/// The access that one API key has been given to one sandbox.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Pass {
    /// The key's digest.
    pub(super) key: String,
    /// The access token that the SDK holds. It stays the same through a pause.
    pub(super) access: String,
    /// The fleet's token for the latest run.
    pub(super) token: String,
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct CodeContext {
    pub(super) id: String,
    /// The interpreter's name. A sandbox has few, so they are used again.
    pub(super) interpreter: String,
    pub(super) cwd: String,
}

pub(super) struct Records {
    folder: PathBuf,
    /// When this instance next looks at each sandbox.
    due: Mutex<HashMap<RunId, Timestamp>>,
}

/// Keeps every instance from changing one thing.
pub(super) struct Lock {
    path: PathBuf,
    _file: File,
}

impl Records {
    pub(super) fn open(folder: PathBuf) -> io::Result<Self> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        let about = folder.metadata()?;
        if about.mode() & 0o022 != 0 || about.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other("other users can write to it"));
        }
        let due = Mutex::default();
        Ok(Self { folder, due })
    }

    pub(super) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.join(name)
    }

    pub(super) async fn get(&self, id: RunId) -> io::Result<Option<Record>> {
        let path = self.path(format!("{id}.json"));
        aside(move || read(&path)).await
    }

    /// Only a paused sandbox must outlast a power cut.
    pub(super) async fn put(&self, record: &Record) -> io::Result<()> {
        let (folder, path) = (
            self.folder.clone(),
            self.path(format!("{}.json", record.id)),
        );
        let (json, is_durable) = (serde_json::to_vec(record)?, record.paused.is_some());
        aside(move || {
            let mut draft = NamedTempFile::new_in(&folder)?;
            draft.write_all(&json)?;
            if is_durable {
                draft.as_file().sync_all()?;
            }
            draft.persist(path)?;
            match is_durable {
                true => File::open(folder)?.sync_all(),
                false => Ok(()),
            }
        })
        .await?;
        self.remind(record.id, record.ends);
        Ok(())
    }

    pub(super) async fn remove(&self, id: RunId) -> io::Result<()> {
        self.due().remove(&id);
        let removed = tokio::fs::remove_file(self.path(format!("{id}.json"))).await;
        unless_absent(removed).map(drop)
    }

    /// The records that `wanted` selects. One that cannot be read is reported and left out.
    pub(super) async fn all(
        &self,
        wanted: impl Fn(&Record) -> bool + Send + 'static,
    ) -> io::Result<Vec<Record>> {
        let folder = self.folder.clone();
        aside(move || {
            let mut records = Vec::new();
            for entry in fs::read_dir(folder)? {
                let path = entry?.path();
                if path.extension().is_some_and(|kind| kind == "json") {
                    match read(&path) {
                        Ok(record) => records.extend(record.filter(&wanted)),
                        Err(error) => tracing::warn!(%error, ?path, "cannot read a record"),
                    }
                }
            }
            Ok(records)
        })
        .await
    }

    /// Removes what an instance left when it was killed.
    pub(super) async fn remove_leftovers(&self) -> io::Result<()> {
        let folder = self.folder.clone();
        aside(move || {
            for entry in fs::read_dir(folder)? {
                let (path, now) = (entry?.path(), std::time::SystemTime::now());
                let is_old = |file: &File| {
                    let changed = file.metadata().and_then(|about| about.modified());
                    changed.is_ok_and(|changed| changed + LEFTOVER_AGE < now)
                };
                if path.extension().is_some_and(|kind| kind == "watch")
                    && File::open(&path).is_ok_and(|file| is_old(&file))
                {
                    unless_absent(fs::remove_file(path))?;
                }
            }
            Ok(())
        })
        .await
    }

    pub(super) async fn lock(&self, name: impl std::fmt::Display) -> io::Result<Lock> {
        let name = name.to_string();
        loop {
            match self.try_lock(&name)? {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(LOCK_PAUSE).await,
            }
        }
    }

    pub(super) fn try_lock(&self, name: &str) -> io::Result<Option<Lock>> {
        let path = self.path(format!("{name}.lock"));
        let file = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        // Its last holder may have removed this file after it was opened here.
        let named = unless_absent(path.metadata())?.map(|named| named.ino());
        let is_named = named == Some(file.metadata()?.ino());
        Ok(is_named.then(|| Lock { path, _file: file }))
    }

    pub(super) fn remind(&self, id: RunId, when: Timestamp) {
        self.due().insert(id, when);
    }

    pub(super) fn take_due(&self) -> Vec<RunId> {
        let (mut due, now) = (self.due(), Timestamp::now());
        due.extract_if(|_, when| *when <= now)
            .map(|(id, _)| id)
            .collect()
    }

    fn due(&self) -> MutexGuard<'_, HashMap<RunId, Timestamp>> {
        self.due.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Record {
    /// Whether a timeout has passed that the run itself knows nothing of.
    pub(super) fn is_overdue(&self) -> bool {
        (self.is_shortened || self.paused.is_some()) && self.ends <= Timestamp::now()
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// A sandbox's id as E2B has it. It is part of host names, which lose their case.
pub(super) fn name(id: RunId) -> String {
    id.to_string().to_ascii_lowercase()
}

pub(super) fn from_now(ms: u64) -> Timestamp {
    let later = Timestamp::now().checked_add(Duration::from_millis(ms));
    later.unwrap_or(Timestamp::MAX)
}

pub(super) fn unless_absent<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(super) async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn read(path: &Path) -> io::Result<Option<Record>> {
    let json = unless_absent(fs::read(path))?;
    // A power cut can leave the record of a running sandbox empty.
    let json = json.filter(|json| !json.is_empty());
    Ok(json.map(|json| serde_json::from_slice(&json)).transpose()?)
}
