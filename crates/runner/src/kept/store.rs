//! Where a node holds archives until an administrator removes them. Nothing else ever does.
//!
//! An archive is `ID.tar`, its manifest again as `ID.entries`, and `ID.json`, which describes it
//! and is written last.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stockade_protocol::run::RunId;
use stockade_protocol::suspect::{Kept, KeptListing};
use stockade_protocol::transfer::Digester;
use stockade_protocol::{Code, Problem};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::messages::Room;
use crate::files::room::{Claim, Disk, Space};

const CAPACITY: u64 = 8 << 30;
const MOST_ARCHIVES: usize = 1000;
const LARGEST_ARCHIVE: u64 = 1 << 30;
const SMALLEST_ARCHIVE: u64 = 1 << 20;
const LARGEST_LISTING: u64 = 32 << 20;

/// A node's archives of suspect runs' files.
#[derive(Clone, Debug)]
pub struct KeptStore {
    folder: Arc<Path>,
    /// Held by the one archive that is being written.
    turn: Arc<Mutex<()>>,
}

/// An archive that is being written. Dropping it removes what was not published.
pub(super) struct Draft {
    store: KeptStore,
    id: RunId,
    file: File,
    claim: Claim,
    bytes: u64,
    digester: Digester,
    _turn: OwnedMutexGuard<()>,
}

impl KeptStore {
    /// The store in `folder`, which is made for the first archive.
    pub fn at(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            turn: Arc::default(),
        }
    }

    /// Every archive, oldest first. This blocks, as do the next three.
    pub fn list(&self) -> io::Result<Vec<Kept>> {
        let is_description = |path: &PathBuf| path.extension().is_some_and(|it| it == "json");
        let mut all = Vec::<Kept>::new();
        for path in self.files()?.into_iter().filter(is_description) {
            match fs::read(path) {
                // It has just been removed.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                text => all.push(serde_json::from_slice(&text?)?),
            }
        }
        all.sort_by_key(|kept| kept.id);
        Ok(all)
    }

    /// One archive with its entries. The error is [`ErrorKind::NotFound`] if there is none.
    pub fn listing(&self, id: RunId) -> io::Result<KeptListing> {
        Ok(KeptListing {
            kept: self.describe(id)?,
            entries: serde_json::from_slice(&fs::read(self.path(id, "entries"))?)?,
        })
    }

    /// One archive with its content.
    pub fn open(&self, id: RunId) -> io::Result<(Kept, File)> {
        Ok((self.describe(id)?, File::open(self.path(id, "tar"))?))
    }

    /// Removes an archive, and says what it was.
    pub fn remove(&self, id: RunId) -> io::Result<Kept> {
        let kept = self.describe(id)?;
        fs::remove_file(self.path(id, "json"))?;
        self.discard(id);
        File::open(&self.folder)?.sync_all().map(|()| kept)
    }

    /// Waits for its turn, and begins an archive that may take the returned room.
    pub(super) async fn draft(&self, id: RunId) -> Result<(Draft, Room), Problem> {
        let (store, turn) = (self.clone(), Arc::clone(&self.turn).lock_owned().await);
        let begun = tokio::task::spawn_blocking(move || store.begin(id, turn)).await;
        match begun.map_err(io::Error::from).flatten() {
            Ok(begun) => Ok(begun),
            Err(error) if error.kind() == ErrorKind::StorageFull => Err(Code::Busy
                .problem("its node has no room to keep more files")
                .hint("Fetch and remove some: see `stockade kept list`.")),
            Err(error) => {
                Err(Code::Unavailable.problem(format_args!("its node cannot keep files: {error}")))
            }
        }
    }

    fn begin(self, id: RunId, turn: OwnedMutexGuard<()>) -> io::Result<(Draft, Room)> {
        (fs::DirBuilder::new().recursive(true).mode(0o700)).create(&self.folder)?;
        let mut used = 0;
        for path in self.files()? {
            if path.with_extension("json").exists() {
                used += path.metadata().map_or(0, |found| found.len());
            } else {
                // A node died while it wrote or removed this.
                let _ = fs::remove_file(path);
            }
        }
        // Half of the spare disk stays for uploads and withheld files.
        let spare = Disk::of(&self.folder)?.spare().bytes / 2;
        let bytes = LARGEST_ARCHIVE
            .min(CAPACITY.saturating_sub(used))
            .min(spare);
        if bytes < SMALLEST_ARCHIVE || self.list()?.len() >= MOST_ARCHIVES {
            return Err(ErrorKind::StorageFull.into());
        }
        let listing = LARGEST_LISTING.min(bytes / 8);
        let room = Room {
            content: bytes - 2 * listing,
            listing,
        };
        let draft = Draft {
            file: create(&self.path(id, "tar"))?,
            claim: Claim::on(&self.folder),
            store: self,
            id,
            bytes: 0,
            digester: Digester::default(),
            _turn: turn,
        };
        Ok((draft, room))
    }

    fn describe(&self, id: RunId) -> io::Result<Kept> {
        Ok(serde_json::from_slice(&fs::read(self.path(id, "json"))?)?)
    }

    /// What cannot be removed now goes before the next archive is written.
    fn discard(&self, id: RunId) {
        for extension in ["tar", "entries", "draft"] {
            let _ = fs::remove_file(self.path(id, extension));
        }
    }

    fn files(&self) -> io::Result<Vec<PathBuf>> {
        match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries?.map(|entry| Ok(entry?.path())).collect(),
        }
    }

    fn path(&self, id: RunId, extension: &str) -> PathBuf {
        self.folder.join(format!("{id}.{extension}"))
    }
}

impl Draft {
    /// Completes `about`, and puts all on the disk.
    pub(super) fn publish(mut self, mut about: Kept, manifest: &[u8]) -> io::Result<Kept> {
        about.bytes = self.bytes;
        about.sha256 = std::mem::take(&mut self.digester).finish().into();
        self.file.sync_all()?;
        let (store, id, description) = (&self.store, self.id, serde_json::to_vec(&about)?);
        for (extension, content) in [("entries", manifest), ("draft", description.as_slice())] {
            self.claim
                .spend(Space::of_bytes(content.len() as u64), || {
                    let mut file = create(&store.path(id, extension))?;
                    file.write_all(content).and_then(|()| file.sync_all())
                })?;
        }
        fs::rename(store.path(id, "draft"), store.path(id, "json"))?;
        // The store's folder may be as new as the files.
        let mut folders = store.folder.ancestors().take(2);
        folders.try_for_each(|folder| File::open(folder)?.sync_all())?;
        Ok(about)
    }
}

impl Write for Draft {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let space = Space::of_bytes(data.len() as u64);
        self.claim.spend(space, || self.file.write_all(data))?;
        self.digester.add(data);
        self.bytes += space.bytes;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.store.path(self.id, "json").exists() {
            self.store.discard(self.id);
        }
    }
}

fn create(path: &Path) -> io::Result<File> {
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
}
