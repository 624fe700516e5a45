//! A queue of records in files, called segments.
//!
//! A killed process loses no record that was appended. A power cut loses none that was synced, and
//! of the others it keeps the oldest, each whole.

mod frame;
mod segments;
#[cfg(test)]
mod tests;

use std::{
    fs::File,
    io,
    ops::{ControlFlow, Range},
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::{frame::Frame, segments::Segments};
use crate::files::{Failure, create_folder};

/// A place between two records.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Position {
    /// The number of the segment.
    pub segment: u64,
    /// The bytes before it in that segment.
    pub offset: u64,
}

impl Position {
    fn start_of(segment: u64) -> Self {
        Self { segment, offset: 0 }
    }
}

/// Once a write has failed, every later one fails with the same error.
pub struct Log {
    segments: Segments,
    ahead: u64,
    tail: Mutex<Tail>,
    /// Held during a sync. Appending goes on meanwhile, and the next sync takes all of that.
    syncing: Mutex<()>,
    /// The oldest segment. Held while segments are added or removed.
    oldest: Mutex<u64>,
    failure: Failure,
}

struct Tail {
    file: Arc<File>,
    file_bytes: u64,
    end: Position,
    synced: Position,
}

impl Log {
    /// Makes an empty log in a new folder. See [`Log::open`].
    pub fn create(folder: &Path, ahead: u64) -> io::Result<Self> {
        create_folder(folder)?;
        Segments(folder.to_owned()).create(0, 0)?;
        Self::open(folder, ahead)
    }

    /// Opens a log. It writes zeros `ahead` bytes at a time, so that most records go into blocks
    /// that the file already has: to sync those, the file system need not commit its own journal.
    pub fn open(folder: &Path, ahead: u64) -> io::Result<Self> {
        let segments = Segments(folder.to_owned());
        let Range { start, end } = segments.recover()?;
        Ok(Self {
            tail: Mutex::new(Tail {
                file: Arc::new(segments.open(end.segment)?),
                file_bytes: end.offset,
                end,
                synced: end,
            }),
            segments,
            ahead,
            syncing: Mutex::default(),
            oldest: Mutex::new(start.segment),
            failure: Failure::default(),
        })
    }

    /// The position before the oldest record.
    pub fn start(&self) -> Position {
        Position::start_of(*self.oldest.lock())
    }

    /// The position after the newest record.
    pub fn end(&self) -> Position {
        self.tail.lock().end
    }

    /// The position up to which records are on the disk.
    pub fn synced(&self) -> Position {
        self.tail.lock().synced
    }

    /// Adds a record, which must not be empty, and gives the position after it.
    pub fn append(&self, record: &[u8]) -> io::Result<Position> {
        if record.is_empty() {
            return Err(io::Error::other("a record cannot be empty"));
        }
        let mut tail = self.tail.lock();
        self.failure.attempt(|| tail.write(record))?;
        if tail.end.offset > tail.file_bytes {
            // Without room for the zeros there may still be room for more records.
            let zeros = vec![0; self.ahead as usize];
            let written = tail.file.write_at(&zeros, tail.end.offset).unwrap_or(0);
            tail.file_bytes = tail.end.offset + written as u64;
        }
        Ok(tail.end)
    }

    /// Blocks until the records before `wanted` are on the disk.
    pub fn sync(&self, wanted: Position) -> io::Result<()> {
        let _syncing = self.syncing.lock();
        let tail = self.tail.lock();
        if tail.synced >= wanted {
            return Ok(());
        }
        let (file, end) = (Arc::clone(&tail.file), tail.end);
        drop(tail);
        self.failure.attempt(|| file.sync_data())?;
        self.tail.lock().synced = end;
        Ok(())
    }

    /// Starts a new segment and gives its start. All before that is then on the disk.
    pub fn roll(&self) -> io::Result<Position> {
        let _oldest = self.oldest.lock();
        let start = Position::start_of(self.end().segment + 1);
        let create = || self.segments.create(start.segment, self.ahead);
        let file = self.failure.attempt(create)?;
        let _syncing = self.syncing.lock();
        let mut tail = self.tail.lock();
        self.failure.attempt(|| tail.write(&[]))?;
        let sealed = std::mem::replace(&mut tail.file, Arc::new(file));
        tail.file_bytes = self.ahead;
        drop(tail);
        self.failure.attempt(|| sealed.sync_data())?;
        self.tail.lock().synced = start;
        Ok(start)
    }

    /// Removes the segments that lie wholly before a position.
    pub fn remove_before(&self, position: Position) -> io::Result<()> {
        let mut oldest = self.oldest.lock();
        while *oldest < position.min(self.end()).segment {
            self.failure.attempt(|| self.segments.remove(*oldest))?;
            *oldest += 1;
        }
        Ok(())
    }

    /// Shows `visit` the records in a range until it breaks off. Gives the position after the last.
    pub fn read(
        &self,
        Range { start: mut at, end }: Range<Position>,
        mut visit: impl FnMut(&[u8]) -> io::Result<ControlFlow<()>>,
    ) -> io::Result<Position> {
        while at < end {
            let first = at;
            let most = match first.segment == end.segment {
                true => end.offset - first.offset,
                false => u64::MAX,
            };
            let bytes = self.segments.bytes(first, most)?;
            while at.segment == first.segment && at < end {
                let frame = bytes
                    .get((at.offset - first.offset) as usize..)
                    .and_then(|rest| Frame::decode(rest, at))
                    .ok_or_else(|| self.segments.unreadable(at))?;
                at = frame.end(at);
                if !frame.record.is_empty() && visit(frame.record)?.is_break() {
                    return Ok(at);
                }
            }
        }
        Ok(at)
    }
}

impl Tail {
    fn write(&mut self, record: &[u8]) -> io::Result<()> {
        let synced = self.synced.max(Position::start_of(self.end.segment)).offset;
        let frame = Frame { synced, record };
        let bytes = frame.encode(self.end)?;
        self.file.write_all_at(&bytes, self.end.offset)?;
        self.end = frame.end(self.end);
        Ok(())
    }
}
