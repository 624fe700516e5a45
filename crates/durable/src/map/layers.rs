//! The journal, its changes in memory, and the pages beneath them.

use std::{
    io,
    ops::ControlFlow,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::{Mutex, RwLock};

use super::{
    fold::{Changes, Fold},
    pages::Pages,
};
use crate::{
    files::{Failure, damaged},
    folder::{Earlier, Folder},
    log::Log,
};

/// How many of an earlier version's documents are in memory at once, in bytes.
const IMPORT_BYTES: usize = 4 << 20;

/// Locks are taken in the order of the fields.
pub(super) struct Layers {
    /// A fold holds this alone. Dumps share it, and so see pages that do not change.
    pub(super) folding: RwLock<()>,
    /// Held from a commit's first read until its changes can be seen.
    pub(super) writing: Mutex<()>,
    pub(super) recent: RwLock<Recent>,
    pub(super) journal: Log,
    pub(super) pages: Pages,
    pub(super) failure: Failure,
    pub(super) closing: AtomicBool,
    _folder: Folder,
}

/// What the journal holds.
#[derive(Clone, Default)]
pub(super) struct Recent {
    /// The changes that are being folded into the pages.
    pub(super) older: Arc<Changes>,
    pub(super) newer: Changes,
}

impl Layers {
    pub(super) fn open(path: &Path, ahead: u64) -> io::Result<Self> {
        let (folder, (journal, pages)) = Folder::open(path, |data, earlier| {
            let journal = data.join("journal");
            let Some(earlier) = earlier else {
                return Ok((Log::open(&journal, ahead)?, Pages::open(data)?));
            };
            let pages = Pages::create(data)?;
            import(earlier, &pages)?;
            Ok((Log::create(&journal, ahead)?, pages))
        })?;
        let folded = pages.folded()?;
        if folded < journal.start() || folded > journal.end() {
            return Err(damaged(
                path,
                "its journal and sled are from different times",
            ));
        }
        let mut recent = Recent::default();
        journal.read(folded..journal.end(), |record| {
            let changes: Changes = postcard::from_bytes(record).map_err(io::Error::other)?;
            recent.newer.extend(changes);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(Self {
            folding: RwLock::default(),
            writing: Mutex::default(),
            recent: RwLock::new(recent),
            journal,
            pages,
            failure: Failure::default(),
            closing: AtomicBool::new(false),
            _folder: folder,
        })
    }

    pub(super) fn get(&self, key: &str) -> io::Result<Option<String>> {
        self.failure.check()?;
        let recent = self.recent.read();
        match recent.newer.get(key) {
            Some(value) => Ok(value.clone()),
            None => self.get_beneath(&recent, key),
        }
    }

    fn get_beneath(&self, recent: &Recent, key: &str) -> io::Result<Option<String>> {
        match recent.older.get(key) {
            Some(value) => Ok(value.clone()),
            None => Ok(self.pages.covering(key)?.get(key).map(Into::into)),
        }
    }

    /// The caller holds `writing`. Nobody sees a durable change before it is on the disk.
    pub(super) fn commit(&self, changes: Changes, durable: bool) -> io::Result<()> {
        // A key that came and went since the last fold leaves nothing for scans to step over.
        let (recent, mut passing) = (self.recent.read(), Vec::new());
        for (key, _) in changes.iter().filter(|(_, value)| value.is_none()) {
            if recent.newer.contains_key(key) && self.get_beneath(&recent, key)?.is_none() {
                passing.push(key.clone());
            }
        }
        drop(recent);
        if !changes.is_empty() {
            let record = postcard::to_stdvec(&changes).map_err(io::Error::other)?;
            self.journal.append(&record)?;
        }
        if durable {
            self.journal.sync(self.journal.end())?;
        }
        let mut recent = self.recent.write();
        recent.newer.extend(changes);
        for key in passing {
            recent.newer.remove(&key);
        }
        Ok(())
    }

    /// Moves the journal's changes into the pages. Commits go on meanwhile, into a new segment.
    pub(super) fn fold(&self) -> io::Result<()> {
        let _folding = self.folding.write();
        let writing = self.writing.lock();
        let start = self.journal.roll()?;
        let mut recent = self.recent.write();
        let changes = Arc::new(std::mem::take(&mut recent.newer));
        recent.older = Arc::clone(&changes);
        drop((recent, writing));

        let mut fold = Fold::new(&self.pages, &changes);
        while fold.step()? {
            if self.closing.load(Ordering::Relaxed) {
                return Err(io::Error::other("it was closed"));
            }
        }
        self.pages.set_folded(start)?;
        self.recent.write().older = Arc::default();
        self.journal.remove_before(start)?;
        self.pages.tidy()
    }
}

fn import(earlier: Earlier<'_>, pages: &Pages) -> io::Result<()> {
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).map_err(io::Error::other);
    let mut earlier = earlier.peekable();
    while earlier.peek().is_some() {
        let (mut changes, mut bytes) = (Changes::new(), 0);
        while bytes < IMPORT_BYTES
            && let Some((key, value)) = earlier.next().transpose()?
        {
            bytes += key.len() + value.len();
            changes.insert(text(key)?, Some(text(value)?));
        }
        let mut fold = Fold::new(pages, &changes);
        while fold.step()? {}
    }
    Ok(())
}
