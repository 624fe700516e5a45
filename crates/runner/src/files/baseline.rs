//! The copies that make a caller's uploads part of what `diff` compares the workspace with.
//!
//! They lie in the sandbox's folder `added`, which the task cannot reach. A built-in in a sandbox
//! of its own writes each upload to [`INCOMING`] there, and moves it to [`FILES`] once it is whole.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use stockade_policy::{Grant, Storage};
use stockade_protocol::transfer::Piece;

use crate::isolation::Limits;

pub(super) const FILES: &str = "files";
const INCOMING: &str = "incoming";

/// What a file, a folder or a link takes besides its content.
const ENTRY_BYTES: u64 = 4096;

/// The most bytes of copies in a sandbox's life. They count toward its `disk` limit, but not toward
/// its memory, so in memory they may take no more than the task itself may.
pub(crate) fn room(grant: &Grant) -> u64 {
    match grant.storage {
        Storage::Memory => grant.limits.memory_bytes,
        Storage::Disk => u64::MAX,
    }
}

/// What a piece takes of that room.
pub(crate) fn cost(piece: &Piece) -> u64 {
    match piece {
        Piece::File { header, .. } => header.bytes.saturating_add(ENTRY_BYTES),
        Piece::Folder(_) | Piece::Link(..) | Piece::Held { .. } => ENTRY_BYTES,
        Piece::Total(_) | Piece::More(_) | Piece::End => 0,
    }
}

/// The limits of the sandbox that writes a copy of up to `room` bytes.
pub(crate) fn limits(room: u64) -> Limits {
    Limits {
        memory_bytes: room.min(1 << 50) + (128 << 20),
        millicpus: 1000,
        processes: 4,
        wall_time: Duration::from_secs(3600),
        cpu_time: Duration::from_secs(3600),
        disk_bytes: 4096,
    }
}

/// Adds what `unpack` puts in the folder that it is given, at `place` beneath the workspace.
/// The working directory is `added`.
pub(super) fn add(place: &Path, unpack: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let incoming = Path::new(INCOMING);
    // An upload whose caller went away has left its part.
    drop(fs::remove_dir_all(incoming));
    let added = unpack(&incoming.join(place)).and_then(|()| merge(incoming, Path::new(FILES)));
    drop(fs::remove_dir_all(incoming));
    added
}

/// Moves `from` to `to`. Where both are folders, what only `to` holds stays.
fn merge(from: &Path, to: &Path) -> io::Result<()> {
    match to.symlink_metadata().map(|found| found.is_dir()) {
        Ok(true) if from.symlink_metadata()?.is_dir() => {
            let entries: Vec<_> = fs::read_dir(from)?.collect::<io::Result<_>>()?;
            let mut entries = entries.iter();
            return entries.try_for_each(|entry| merge(&entry.path(), &to.join(entry.file_name())));
        }
        Ok(true) => fs::remove_dir_all(to)?,
        Ok(false) => fs::remove_file(to)?,
        Err(_) => {}
    }
    fs::rename(from, to)
}
