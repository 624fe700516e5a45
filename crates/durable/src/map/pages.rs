//! The map's pages in sled, which is used so that a power cut cannot harm it.
//!
//! sled's flush is `sync_file_range`, which leaves out the file's metadata and the drive's cache.
//! Yet sled then reuses the space of what the flushed writes replaced. It never syncs its blobs,
//! the files that hold large nodes of its tree. So:
//!
//! - It gets one batch at a time, and its file is really synced before the next. Whatever it
//!   overwrites during a batch was replaced by an earlier one.
//! - Its values are so small that no node becomes a blob. A larger page has a file of its own,
//!   which is on the disk before sled names it.
//!
//! | Key | Holds |
//! |---|---|
//! | the last key of a page's span, or `0xff` for the final page | the page, or its file's number |
//! | `0xff 0` | the position in the journal before which the pages have every change |
//! | `0xff 1` and a number | nothing: it says that this file is in use |

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::{Mutex, RwLock};

use super::page::{Page, Span};
use crate::{
    files::{self, create_folder, damaged},
    log::Position,
};

const SEGMENT_BYTES: usize = 1 << 20;
/// A node of more than a quarter of a segment is a blob, and a node has up to 20 entries.
const ENTRY_BYTES: usize = SEGMENT_BYTES / 4 / 22;
const SLED_CACHE_BYTES: u64 = 2 << 20;
const CACHE_BYTES: usize = 8 << 20;
/// sled can wait for ever once one of its writes has failed.
const BATCH_PATIENCE: Duration = Duration::from_secs(60);

/// sled writes a node anew at every tenth change to it.
const CHANGES_FOR_A_REWRITE: u8 = 10;
/// The most nodes that one call of [`Pages::tidy`] moves.
const MOST_MOVES: u64 = 32;
/// A write that is smaller than this moved no node.
const IDLE_BYTES: usize = 2 << 10;
/// sled's list can name nodes that have moved already, so one idle round does not show it empty.
const IDLE_ROUNDS: u32 = 6;

const FINAL: u8 = 0xff;
const FOLDED: [u8; 2] = [0xff, 0];
const IN_USE: [u8; 2] = [0xff, 1];
/// The first byte of a page's entry. After [`IN_FILE`] come the file's number and its CRC-32.
const INLINE: u8 = 0;
const IN_FILE: u8 = 1;

pub(super) struct Pages {
    sled: sled::Db,
    /// See [`Pages::tidy`].
    tidying: sled::Tree,
    /// A second handle on sled's file, by which to sync it.
    sled_file: File,
    large: PathBuf,
    next_file: AtomicU64,
    /// Shared while a page is found and read. A batch holds it alone, and empties the cache.
    cache: RwLock<Mutex<Cache>>,
}

#[derive(Default)]
struct Cache {
    by_key: BTreeMap<Vec<u8>, Arc<Page>>,
    bytes: usize,
}

/// Pages that take the place of others, all at once.
#[derive(Default)]
pub(super) struct Rewrite {
    entries: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    unused_files: Vec<u64>,
}

impl Rewrite {
    pub(super) fn remove(&mut self, page: &Page) {
        self.entries.insert(key_of(page.span()), None);
        if let Some(file) = page.file {
            self.entries.insert(in_use(file), None);
            self.unused_files.push(file);
        }
    }
}

impl Pages {
    /// Makes the one empty page of a new map.
    pub(super) fn create(folder: &Path) -> io::Result<Self> {
        create_folder(&folder.join("sled"))?;
        create_folder(&folder.join("large"))?;
        let (pages, mut rewrite) = (Self::open(folder)?, Rewrite::default());
        let everything = Span::default();
        pages.add(&mut rewrite, everything, &Page::encode(everything, &[])?)?;
        pages.apply(rewrite)?;
        files::sync(&folder.join("sled/conf"))?;
        Ok(pages)
    }

    pub(super) fn open(folder: &Path) -> io::Result<Self> {
        let (path, large) = (folder.join("sled"), folder.join("large"));
        // A killed process may have left a batch unsynced, and sled is about to build on it.
        let sled_file = File::options()
            .append(true)
            .create(true)
            .open(path.join("db"))?;
        sled_file.sync_data()?;
        let config = sled::Config::new()
            .segment_size(SEGMENT_BYTES)
            .cache_capacity(SLED_CACHE_BYTES);
        let sled = files::open_sled(&path, config)?;
        let tidying = sled.open_tree("tidying")?;
        sled.flush()?;
        sled_file.sync_data()?;
        files::sync(&path)?;

        let (mut names, mut next_file) = (HashSet::new(), 0);
        for key in sled.scan_prefix(IN_USE).keys() {
            let file = key?.last_chunk().copied().map_or(0, u64::from_be_bytes);
            names.insert(file.to_string());
            next_file = file + 1;
        }
        files::remove_where(&large, |name| !names.contains(name))?;
        Ok(Self {
            sled,
            tidying,
            sled_file,
            large,
            next_file: next_file.into(),
            cache: RwLock::default(),
        })
    }

    /// The page whose span has this key.
    pub(super) fn covering(&self, key: &str) -> io::Result<Arc<Page>> {
        let cache = self.cache.try_read_for(BATCH_PATIENCE);
        let cache = cache.ok_or_else(|| io::Error::other("a write to sled does not end"))?;
        if let Some(page) = cache.lock().covering(key) {
            return Ok(page);
        }
        let entry = self.sled.range(key.as_bytes()..).next().transpose()?;
        let page = match entry {
            Some((_, entry)) => self.load(&entry)?,
            None => None,
        };
        let Some(page) = page.filter(|page| page.covers(key)).map(Arc::new) else {
            let how = format_args!("the page for `{key}` cannot be read");
            return Err(damaged(&self.large.with_file_name("sled"), how));
        };
        cache.lock().keep(Arc::clone(&page));
        Ok(page)
    }

    fn load(&self, entry: &[u8]) -> io::Result<Option<Page>> {
        let (file, sum) = match entry {
            [INLINE, compressed @ ..] => return Ok(Page::decode(compressed, None)),
            [IN_FILE, rest @ ..] => postcard::from_bytes::<(u64, u32)>(rest),
            _ => return Ok(None),
        }
        .map_err(io::Error::other)?;
        let path = self.large.join(file.to_string());
        let compressed = fs::read(&path).map_err(|error| damaged(&path, error))?;
        match crc32fast::hash(&compressed) == sum {
            true => Ok(Page::decode(&compressed, Some(file))),
            false => Err(damaged(&path, "its checksum is wrong")),
        }
    }

    /// Whether a page needs no file of its own.
    pub(super) fn fits(span: Span<'_>, compressed: &[u8]) -> bool {
        span.last.map_or(1, str::len) + compressed.len() < ENTRY_BYTES
    }

    pub(super) fn add(
        &self,
        rewrite: &mut Rewrite,
        span: Span<'_>,
        compressed: &[u8],
    ) -> io::Result<()> {
        let entry = if Self::fits(span, compressed) {
            [&[INLINE], compressed].concat()
        } else {
            let file = self.next_file.fetch_add(1, Ordering::Relaxed);
            files::write(&self.large, &file.to_string(), compressed)?;
            rewrite.entries.insert(in_use(file), Some(Vec::new()));
            let entry = (IN_FILE, file, crc32fast::hash(compressed));
            postcard::to_stdvec(&entry).map_err(io::Error::other)?
        };
        rewrite.entries.insert(key_of(span), Some(entry));
        Ok(())
    }

    /// Blocks until the rewrite is on the disk. Only one thread at a time may call this.
    pub(super) fn apply(&self, rewrite: Rewrite) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for (key, entry) in &rewrite.entries {
            match entry {
                Some(entry) => batch.insert(key.as_slice(), entry.as_slice()),
                None => batch.remove(key.as_slice()),
            }
        }
        self.sync()?;
        let mut cache = self.cache.write();
        *cache = Mutex::default();
        self.sled.apply_batch(batch)?;
        drop(cache);
        self.sync()?;
        // sled leaves the split of a full node to whoever reads it next, outside any batch.
        for key in rewrite.entries.keys() {
            self.sled.get(key)?;
            if self.sled.flush()? > 0 {
                self.sled_file.sync_data()?;
            }
        }
        let remove = |file: &u64| fs::remove_file(self.large.join(file.to_string()));
        rewrite.unused_files.iter().try_for_each(remove)
    }

    /// Has sled empty the parts of its file that are mostly dead, so that it can use them again.
    ///
    /// Without its flusher thread, sled moves one node out of them only when it writes some other
    /// node anew, which is too seldom. So this keeps changing a tree of no other use.
    pub(super) fn tidy(&self) -> io::Result<()> {
        let mut idle = 0;
        for _ in 0..MOST_MOVES {
            let was_set = self.tidying.get([0])?.is_some_and(|value| value == [1]);
            let mut batch = sled::Batch::default();
            for key in 0..CHANGES_FOR_A_REWRITE {
                batch.insert(&[key], &[u8::from(!was_set)]);
            }
            self.sync()?;
            let readers_wait = self.cache.write();
            self.tidying.apply_batch(batch)?;
            drop(readers_wait);
            let written = self.sled.flush()?;
            self.sled_file.sync_data()?;
            idle = if written < IDLE_BYTES { idle + 1 } else { 0 };
            if idle == IDLE_ROUNDS {
                break;
            }
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.sled.flush()?;
        self.sled_file.sync_data()
    }

    pub(super) fn folded(&self) -> io::Result<Position> {
        let Some(entry) = self.sled.get(FOLDED)? else {
            return Ok(Position::default());
        };
        postcard::from_bytes(&entry).map_err(io::Error::other)
    }

    pub(super) fn set_folded(&self, position: Position) -> io::Result<()> {
        let entry = postcard::to_stdvec(&position).map_err(io::Error::other)?;
        self.apply(Rewrite {
            entries: [(FOLDED.to_vec(), Some(entry))].into(),
            ..Rewrite::default()
        })
    }
}

impl Cache {
    fn covering(&self, key: &str) -> Option<Arc<Page>> {
        let (_, page) = self.by_key.range(key.as_bytes().to_vec()..).next()?;
        page.covers(key).then(|| Arc::clone(page))
    }

    /// A full cache starts again from nothing, since the few pages in steady use are soon back.
    fn keep(&mut self, page: Arc<Page>) {
        if self.bytes > CACHE_BYTES {
            *self = Self::default();
        }
        self.bytes += page.bytes();
        self.by_key.insert(key_of(page.span()), page);
    }
}

/// No key of the map starts with [`FINAL`], since they are all UTF-8.
fn key_of(span: Span<'_>) -> Vec<u8> {
    span.last.map_or(vec![FINAL], Into::into)
}

fn in_use(file: u64) -> Vec<u8> {
    [&IN_USE[..], &file.to_be_bytes()].concat()
}
