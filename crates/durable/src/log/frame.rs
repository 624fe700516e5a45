//! A record as it lies in a segment.
//!
//! | Bytes | Hold, least significant first |
//! |---|---|
//! | 4 | the CRC-32 of the frame's position and of all that follows |
//! | 4 | the record's length |
//! | 8 | how much of this segment was on the disk when the frame was written |
//! | the rest | the record. An empty one seals the segment: the log goes on in the next |

use std::io;

use super::Position;

const HEADER: usize = 16;

pub(super) struct Frame<'a> {
    pub(super) synced: u64,
    pub(super) record: &'a [u8],
}

impl<'a> Frame<'a> {
    pub(super) fn encode(&self, at: Position) -> io::Result<Vec<u8>> {
        let length = u32::try_from(self.record.len())
            .map_err(|_| io::Error::other("a record is larger than 4 GiB"))?;
        let (sum, length) = (self.checksum(at).to_le_bytes(), length.to_le_bytes());
        Ok([&sum[..], &length, &self.synced.to_le_bytes(), self.record].concat())
    }

    /// The frame at the start of `bytes`, if it is whole and was written at this position.
    pub(super) fn decode(bytes: &'a [u8], at: Position) -> Option<Self> {
        let (sum, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (synced, rest) = rest.split_first_chunk()?;
        let frame = Self {
            synced: u64::from_le_bytes(*synced),
            record: rest.get(..u32::from_le_bytes(*length) as usize)?,
        };
        let is_plausible = frame.synced <= at.offset && (*sum, *length) != ([0; 4], [0; 4]);
        (is_plausible && frame.checksum(at) == u32::from_le_bytes(*sum)).then_some(frame)
    }

    /// Where the next frame is, if this one is `at`.
    pub(super) fn end(&self, at: Position) -> Position {
        match self.record.len() {
            0 => Position::start_of(at.segment + 1),
            length => Position {
                offset: at.offset + (HEADER + length) as u64,
                ..at
            },
        }
    }

    fn checksum(&self, at: Position) -> u32 {
        let mut sum = crc32fast::Hasher::new();
        let numbers = [at.segment, at.offset, self.record.len() as u64, self.synced];
        sum.update(numbers.map(u64::to_le_bytes).as_flattened());
        sum.update(self.record);
        sum.finalize()
    }
}
