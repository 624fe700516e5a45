//! Frees a node's disk, also so that it can start on a full one: the store and the spool need room.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::FallocateFlags;
use stockade_durable::Folder;
use stockade_runner::{Claim, Disk, Runner, Space, Upload};

use super::{
    privileges::{AGENT_HOME, IMAGES, PACKAGES, UPLOADED, UPLOADS},
    quarantine,
};

/// A file that only takes up space, to be removed when something else has filled the disk.
const BALLAST: &str = "ballast";
const BALLAST_BYTES: u64 = 16 << 20;
const BALLAST_RETRY: Duration = Duration::from_secs(60);
const EXPIRY_PAUSE: Duration = Duration::from_secs(60);
/// The new files that a start may need.
const START_ENTRIES: u64 = 16;
/// The folder, within the agent's, of the store.
pub(super) const STORE: &str = "store";

/// If the disk is full, removes as few of these as will do: the uploads of runs that died with the
/// last node, the package cache, the images, the ballast, the oldest withheld files. Call it before
/// the store is opened.
pub(super) fn make_room_to_start() -> io::Result<()> {
    let disk = || Disk::of(Path::new(AGENT_HOME));
    let is_full = || -> io::Result<bool> {
        let disk = disk()?;
        Ok(disk.free.bytes < ballast_bytes(&disk) / 2 || disk.free.entries < START_ENTRIES)
    };
    if !is_full()? {
        return Ok(());
    }
    // The lock shows that no other node uses this folder. Opening the store will say why there is none.
    let Ok(_lock) = Folder::lock(&in_home(STORE)) else {
        return Ok(());
    };
    tracing::warn!("the data folder's disk is full; making room to start");
    clear_uploads()?;
    if is_full()? && in_home(PACKAGES).exists() {
        fs::remove_dir_all(in_home(PACKAGES))?;
    }
    if is_full()? {
        stockade_image::Store::at(&in_home(IMAGES)).clear()?;
    }
    if is_full()? && in_home(BALLAST).exists() {
        fs::remove_file(in_home(BALLAST))?;
    }
    if is_full()? {
        quarantine::of_node().shed_until(|| {
            let disk = disk()?;
            Ok(!is_full()? && disk.free.bytes >= disk.reserve().bytes)
        })?;
    }
    Ok(())
}

/// Removes all that callers uploaded to an earlier node.
pub(super) fn clear_uploads() -> io::Result<()> {
    Upload::clear_all(&in_home(UPLOADS))?;
    Upload::clear_all(&in_home(UPLOADED))
}

pub(super) async fn keep_expiring_uploads(runner: Runner) {
    loop {
        tokio::time::sleep(EXPIRY_PAUSE).await;
        let runner = runner.clone();
        let _ = tokio::task::spawn_blocking(move || runner.expire_uploads()).await;
    }
}

/// Makes the ballast now, or else as soon as there is room for it.
pub(super) fn keep_ballast() {
    let Err(error) = make_ballast() else {
        return;
    };
    tracing::warn!(%error, "no space could be set aside for a start on a full disk");
    tokio::spawn(async move {
        while make_ballast().is_err() {
            tokio::time::sleep(BALLAST_RETRY).await;
        }
    });
}

fn make_ballast() -> io::Result<()> {
    let (home, path) = (Path::new(AGENT_HOME), in_home(BALLAST));
    let bytes = ballast_bytes(&Disk::of(home)?);
    if path.metadata().is_ok_and(|found| found.len() >= bytes) {
        return Ok(());
    }
    Claim::on(home).spend(Space { bytes, entries: 1 }, || {
        let file = File::create(&path)?;
        rustix::fs::fallocate(file, FallocateFlags::empty(), 0, bytes).map_err(Into::into)
    })
}

fn ballast_bytes(disk: &Disk) -> u64 {
    BALLAST_BYTES.min(disk.reserve().bytes / 2)
}

fn in_home(name: &str) -> PathBuf {
    Path::new(AGENT_HOME).join(name)
}
