//! The store: one folder that any number of processes share.
//!
//! ```text
//! v1/layers/KEY/   a layer's files, its `record`, and in `from/` who has supplied it
//! v1/roots/KEY/    a stack of layers as one folder of hard links, and its `record`
//! v1/images/KEY    what an origin's digest stands for: its settings and its layers
//! v1/tags/KEY      the digest that a tag had when it was last pulled
//! v1/staging/ID/   work in progress, and the room that it has claimed
//! v1/locks/KEY     held while one thing is made, so that it is made once
//! v1/lock          held to claim room, and to publish or remove anything
//! ```
//!
//! Everything appears and disappears by a rename. A layer or a root is in use while its record has
//! a shared lock, which the kernel drops if the holder dies.

mod entry;
mod images;
mod lock_file;
mod once;
mod room;
mod root;
mod staging;

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stockade_policy::ByteSize;
use stockade_protocol::Code;
use stockade_switches::{Guard, is_on};
use tokio::sync::watch;

pub(crate) use self::entry::{LayerRecord, StoredLayer};
pub use self::images::Held;
pub(crate) use self::root::ImageRecord;
pub use self::root::Root;
pub(crate) use self::staging::Staging;
use crate::error::{Result, disk};

const FOLDER_VARIABLE: &str = "STOCKADE_IMAGE_STORE";
const SIZE_VARIABLE: &str = "STOCKADE_IMAGE_STORE_SIZE";
const DEFAULT_SIZE: u64 = 20 << 30;

const FORMAT: &str = "v1";
const LAYERS: &str = "layers";
const ROOTS: &str = "roots";
const IMAGES: &str = "images";
const TAGS: &str = "tags";
const STAGING: &str = "staging";
const LOCKS: &str = "locks";

/// A size-limited store of verified images. Its methods that are not `async` wait for the disk.
#[derive(Clone, Debug)]
pub struct Store {
    folder: Arc<Path>,
    capacity: Result<u64>,
    changes: watch::Sender<()>,
}

/// Shows that the store's own lock is held.
struct Locked(#[expect(dead_code, reason = "closing it releases the lock")] File);

impl Store {
    /// The store in `folder`, which is made when it is first needed.
    /// It holds as much as `STOCKADE_IMAGE_STORE_SIZE` says.
    pub fn at(folder: &Path) -> Self {
        let size = std::env::var_os(SIZE_VARIABLE).filter(|size| !size.is_empty());
        let capacity = size.map_or(Ok(DEFAULT_SIZE), |size| {
            let size = size.to_string_lossy().parse::<ByteSize>();
            let size = size.map_err(|invalid| crate::error::about(SIZE_VARIABLE)(invalid.into()));
            size.map(|size| size.0)
        });
        Self {
            folder: folder.into(),
            capacity,
            changes: watch::Sender::new(()),
        }
    }

    /// The same store, holding at most `bytes`.
    #[must_use]
    pub fn holding(self, bytes: u64) -> Self {
        Self {
            capacity: Ok(match is_on(Guard::LayerSize) {
                true => bytes,
                false => DEFAULT_SIZE,
            }),
            ..self
        }
    }

    /// The store of this user's local runs, if the user has a place for one.
    pub fn of_user() -> Option<Self> {
        let set = |name| std::env::var_os(name).filter(|path| !path.is_empty());
        let absolute = |name| {
            set(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let folder = match set(FOLDER_VARIABLE) {
            Some(folder) => std::path::absolute(folder).ok()?,
            None => absolute("XDG_CACHE_HOME")
                .or_else(|| Some(absolute("HOME")?.join(".cache")))?
                .join("stockade/images"),
        };
        Some(Self::at(&folder))
    }

    /// Its folder. Images use only `v1` in it.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The most bytes that it holds.
    pub fn capacity(&self) -> Result<u64> {
        self.capacity.clone()
    }

    /// Changes whenever this process has added or removed an image.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Deletes every image, and needs no room to do so. Nothing may be using the store.
    pub fn clear(&self) -> std::io::Result<()> {
        match fs::remove_dir_all(self.folder.join(FORMAT)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    fn path(&self, kind: &str, key: &str) -> PathBuf {
        self.folder.join(FORMAT).join(kind).join(key)
    }

    /// Whether the store has been made. One that another user could fill is refused.
    fn exists(&self) -> Result<bool> {
        let facts = match self.folder.join(FORMAT).symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            facts => facts.map_err(disk)?,
        };
        if facts.uid() == rustix::process::geteuid().as_raw() && facts.mode() & 0o022 == 0 {
            return Ok(true);
        }
        Err(Code::Invalid
            .problem(format_args!(
                "another user owns or can write the image store {:?}",
                self.folder
            ))
            .hint("Set STOCKADE_IMAGE_STORE to a folder of your own."))
    }

    fn create(&self) -> Result<()> {
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(0o700);
        builder.create(self.folder.join(FORMAT)).map_err(disk)?;
        self.exists()?;
        [LAYERS, ROOTS, IMAGES, TAGS, STAGING, LOCKS]
            .into_iter()
            .try_for_each(|kind| builder.create(self.path(kind, "")).map_err(disk))
    }

    fn lock(&self) -> Result<Locked> {
        self.create()?;
        let file = File::create(self.folder.join(FORMAT).join("lock")).map_err(disk)?;
        file.lock().map_err(disk)?;
        Ok(Locked(file))
    }

    fn keys(&self, kind: &str) -> Result<Vec<String>> {
        let entries = fs::read_dir(self.path(kind, "")).map_err(disk)?;
        entries
            .map(|entry| Ok(entry.map_err(disk)?.file_name().to_string_lossy().into()))
            .collect()
    }
}
