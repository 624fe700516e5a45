//! The log's files, and finding its end in them after a crash.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    path::PathBuf,
};

use super::{Position, frame::Frame};
use crate::files::{self, damaged};

/// A folder of files that are named by consecutive numbers.
pub(super) struct Segments(pub(super) PathBuf);

impl Segments {
    pub(super) fn path(&self, segment: u64) -> PathBuf {
        self.0.join(name(segment))
    }

    pub(super) fn open(&self, segment: u64) -> io::Result<File> {
        File::options().write(true).open(self.path(segment))
    }

    pub(super) fn create(&self, segment: u64, zeros: u64) -> io::Result<File> {
        files::write(&self.0, &name(segment), &vec![0; zeros as usize])?;
        self.open(segment)
    }

    /// Each removal reaches the disk before the next, so that no crash leaves a gap.
    pub(super) fn remove(&self, segment: u64) -> io::Result<()> {
        fs::remove_file(self.path(segment))?;
        files::sync(&self.0)
    }

    /// Up to `most` bytes of one segment.
    pub(super) fn bytes(&self, from: Position, most: u64) -> io::Result<Vec<u8>> {
        let (mut file, mut bytes) = (File::open(self.path(from.segment))?, Vec::new());
        file.seek(SeekFrom::Start(from.offset))?;
        file.take(most).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub(super) fn unreadable(&self, at: Position) -> io::Error {
        let how = format_args!("the record at byte {} cannot be read", at.offset);
        damaged(&self.path(at.segment), how)
    }

    /// Cuts off what a crash left half written, puts the rest on the disk, and gives its extent.
    pub(super) fn recover(&self) -> io::Result<Range<Position>> {
        let mut numbers = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let name = entry?.file_name();
            numbers.extend(name.to_str().and_then(|name| name.parse::<u64>().ok()));
        }
        numbers.sort_unstable();
        let (Some(&first), Some(&last)) = (numbers.first(), numbers.last()) else {
            return Err(damaged(&self.0, "it is empty"));
        };
        let mut end = Position::start_of(first);
        for (segment, expected) in numbers.into_iter().zip(first..) {
            if segment != expected {
                return Err(damaged(&self.path(expected), "it is missing"));
            }
            end = self.examine(segment, end)?;
        }
        if end.segment > last {
            return Err(damaged(&self.path(end.segment), "it is missing"));
        }
        for segment in (end.segment + 1..=last).rev() {
            self.remove(segment)?;
        }
        self.open(end.segment)?.set_len(end.offset)?;
        for segment in first..=end.segment {
            files::sync(&self.path(segment))?;
        }
        files::sync(&self.0)?;
        Ok(Position::start_of(first)..end)
    }

    /// Moves `end` past the segment's whole frames. What follows those is a torn tail, unless a
    /// frame in it says that the disk already had more: then acknowledged records are damaged.
    fn examine(&self, segment: u64, mut end: Position) -> io::Result<Position> {
        let bytes = self.bytes(Position::start_of(segment), u64::MAX)?;
        let frame_at = |offset: u64| {
            Frame::decode(bytes.get(offset as usize..)?, Position { segment, offset })
        };
        while end.segment == segment
            && let Some(frame) = frame_at(end.offset)
        {
            end = frame.end(end);
        }
        if end.segment > segment {
            return Ok(end);
        }
        let torn = if end.segment == segment {
            end.offset
        } else {
            0
        };
        let used = bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0) as u64;
        let mut later = (torn..used).filter_map(frame_at);
        match later.any(|frame| frame.synced > torn) {
            true => Err(self.unreadable(end)),
            false => Ok(end),
        }
    }
}

fn name(segment: u64) -> String {
    format!("{segment:012}")
}
