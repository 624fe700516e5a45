//! An ordered map of text.
//!
//! A commit is one record in a journal, and its changes stay in memory. When the journal has grown,
//! a thread *folds* them into compressed pages in sled, and then removes that part of the journal.

mod fold;
mod layers;
mod page;
mod pages;
#[cfg(test)]
mod tests;
mod walk;

use std::{
    io,
    ops::{ControlFlow, Range},
    path::Path,
    sync::{Arc, atomic::Ordering, mpsc},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};

use self::{
    fold::Changes,
    layers::Layers,
    walk::{Keys, walk},
};

/// Commits wait for a fold once the journal has grown by this many folds' worth since it began.
const MOST_FOLDS_BEHIND: u64 = 8;
/// No fold can run during a dump, so it is given up before the changes take more memory than this.
const MOST_BYTES_DURING_DUMP: u64 = 512 << 20;
const CLOSE_PATIENCE: Duration = Duration::from_secs(5);

/// How a map uses its disk.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// The journal's size at which it is folded into sled.
    pub journal: u64,
    /// How much space the journal takes ahead of need, which makes a sync quicker.
    pub ahead: u64,
}

/// Once a write has failed, all use of it fails with the same error until it is opened again.
pub struct Map {
    layers: Arc<Layers>,
    sizes: Sizes,
    /// Asks the folding thread to fold, if the journal's newest segment is still this one.
    fold_due: mpsc::SyncSender<u64>,
    /// Disconnects when that thread has ended.
    thread_ended: Mutex<mpsc::Receiver<()>>,
}

/// Changes that are committed together. Nobody else writes while it exists.
pub struct Group<'a> {
    map: &'a Map,
    changes: Changes,
    _writing: MutexGuard<'a, ()>,
}

impl Map {
    /// Opens or makes the map in a folder. It converts a sled database of version 0.1.0 there.
    pub fn open(folder: &Path, sizes: Sizes) -> io::Result<Self> {
        let layers = Arc::new(Layers::open(folder, sizes.ahead)?);
        let ((fold_due, requests), (alive, ended)) = (mpsc::sync_channel(1), mpsc::channel());
        if !layers.recent.read().newer.is_empty() {
            fold_due.try_send(layers.journal.end().segment).ok();
        }
        let shared = Arc::clone(&layers);
        let thread = std::thread::Builder::new().name("store-fold".into());
        thread.spawn(move || {
            keep_folding(shared, &requests);
            drop(alive);
        })?;
        Ok(Self {
            layers,
            sizes,
            fold_due,
            thread_ended: Mutex::new(ended),
        })
    }

    /// Fails if a write has failed, whether in a commit or in the background.
    pub fn check(&self) -> io::Result<()> {
        self.layers.failure.check()
    }

    /// The value under a key.
    pub fn get(&self, key: &str) -> io::Result<Option<String>> {
        self.layers.get(key)
    }

    /// Up to `limit` keys of a range with their values, from either end, as of one moment.
    pub fn scan(
        &self,
        Range { start, end }: Range<&str>,
        descending: bool,
        limit: usize,
    ) -> io::Result<Vec<(String, String)>> {
        self.check()?;
        let keys = Keys {
            start,
            end: Some(end.max(start)),
            descending,
        };
        let recent = self.layers.recent.read();
        let found = walk(&self.layers.pages, [&recent.older, &recent.newer], keys);
        found.take(limit).collect()
    }

    /// Shows `visit` every key and value as of one moment, in rising order, until it breaks off.
    /// Commits go on meanwhile.
    pub fn dump(&self, mut visit: impl FnMut(String, String) -> ControlFlow<()>) -> io::Result<()> {
        let layers = &*self.layers;
        let _no_fold = layers.folding.read();
        self.check()?;
        let recent = layers.recent.read().clone();
        let all = Keys::default();
        for document in walk(&layers.pages, [&recent.older, &recent.newer], all) {
            if layers.journal.end().offset > MOST_BYTES_DURING_DUMP {
                let most = MOST_BYTES_DURING_DUMP >> 20;
                let message = format!("more than {most} MiB were written while it was being read");
                return Err(io::Error::other(message));
            }
            let (key, value) = document?;
            if visit(key, value).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Blocks until it is this thread's turn to write.
    pub fn begin(&self) -> Group<'_> {
        if self.is_behind() {
            // This waits for a fold that runs, but not for one that is itself waiting for a dump.
            drop(self.layers.folding.read_recursive());
        }
        self.group(self.layers.writing.lock())
    }

    /// The same, if that needs no waiting.
    pub fn try_begin(&self) -> Option<Group<'_>> {
        let writing = self.layers.writing.try_lock();
        writing
            .filter(|_| !self.is_behind())
            .map(|it| self.group(it))
    }

    /// Blocks until all that was committed is on the disk. It does not hold up other commits.
    pub fn sync(&self) -> io::Result<()> {
        let Layers {
            journal, failure, ..
        } = &*self.layers;
        failure.attempt(|| journal.sync(journal.end()))
    }

    fn is_behind(&self) -> bool {
        self.layers.journal.end().offset > self.sizes.journal * MOST_FOLDS_BEHIND
    }

    fn group<'a>(&'a self, writing: MutexGuard<'a, ()>) -> Group<'a> {
        Group {
            map: self,
            changes: Changes::new(),
            _writing: writing,
        }
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        self.layers.closing.store(true, Ordering::Relaxed);
        self.fold_due = mpsc::sync_channel(0).0;
        let ended = self.thread_ended.get_mut();
        ended.recv_timeout(CLOSE_PATIENCE).ok();
    }
}

impl Group<'_> {
    /// The value under a key, with this group's changes.
    pub fn get(&self, key: &str) -> io::Result<Option<String>> {
        match self.changes.get(key) {
            Some(value) => Ok(value.clone()),
            None => self.map.get(key),
        }
    }

    /// Sets a key's value, or removes the key.
    pub fn set(&mut self, key: String, value: Option<String>) {
        self.changes.insert(key, value);
    }

    /// If `durable`, blocks until these changes and all before them are on the disk. Otherwise a
    /// power cut may undo them until [`Map::sync`], though never only some of them.
    pub fn commit(self, durable: bool) -> io::Result<()> {
        let (map, layers) = (self.map, &self.map.layers);
        let commit = || layers.commit(self.changes, durable);
        layers.failure.attempt(commit)?;
        let end = layers.journal.end();
        if end.offset >= map.sizes.journal {
            map.fold_due.try_send(end.segment).ok();
        }
        Ok(())
    }
}

fn keep_folding(layers: Arc<Layers>, requests: &mpsc::Receiver<u64>) {
    let is_open = || !layers.closing.load(Ordering::Relaxed);
    for segment in requests {
        let is_due = is_open() && segment == layers.journal.end().segment;
        if is_due && layers.failure.attempt(|| layers.fold()).is_err() && is_open() {
            // sled is never closed after a failed write, since it can hang doing that.
            std::mem::forget(layers);
            return;
        }
    }
}
