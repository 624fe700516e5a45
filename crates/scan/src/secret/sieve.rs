//! Rules out, by their first few bytes, nearly all the places where a secret could start.

use std::sync::OnceLock;

use super::escape::Escape;
use super::spelling::Spelling;

/// How many bytes are looked at. A comparison gives up at a mismatch within as many symbols, so
/// the sieve reveals no more of a value than that does.
const DEPTH: usize = 4;

/// Spellings are sorted into this many groups, with a bit for each.
const GROUPS: usize = u64::BITS as usize;

/// From this length on, a text is worth building the table of pairs.
const LONG_TEXT: usize = 4096;

/// How many pairs are looked up in one turn of a loop.
const BLOCK: usize = 8;

/// Whether a secret can start with each pair of bytes.
type Pairs = [bool; 1 << 16];

pub(super) struct Sieve {
    /// For each offset and byte, the groups with a spelling that can have that byte there.
    tables: Box<[[u64; 256]; DEPTH]>,
    pairs: OnceLock<Option<Box<Pairs>>>,
}

impl Sieve {
    /// It is finest if spellings that start alike are neighbours.
    pub(super) fn new(spellings: &[&Spelling]) -> Self {
        let mut tables = Box::new([[0; 256]; DEPTH]);
        for (offset, table) in tables.iter_mut().enumerate() {
            let mut any_byte = 0;
            for (rank, spelling) in spellings.iter().enumerate() {
                let group = 1 << (rank * GROUPS / spellings.len());
                match spelling.bytes_at(offset) {
                    Some(bytes) => bytes.for_each(|byte| {
                        if let Some(groups) = table.get_mut(usize::from(byte)) {
                            *groups |= group;
                        }
                    }),
                    None => any_byte |= group,
                }
            }
            for (byte, groups) in (0..=u8::MAX).zip(table) {
                *groups |= if opens_escape(byte) {
                    u64::MAX
                } else {
                    any_byte
                };
            }
        }
        Self {
            tables,
            pairs: OnceLock::new(),
        }
    }

    /// The first offset from `at` where a secret could start, even if `text` ends within it.
    pub(super) fn next(&self, text: &[u8], mut at: usize) -> Option<usize> {
        let pairs = match text.len() {
            LONG_TEXT.. => Some(self.pairs.get_or_init(|| self.all_pairs())),
            _ => self.pairs.get(),
        };
        if let Some(Some(pairs)) = pairs {
            loop {
                at += first_opening(pairs, text.get(at..)?);
                if at + BLOCK >= text.len() {
                    break;
                }
                if self.admits(text, at) {
                    return Some(at);
                }
                at += 1;
            }
        }
        (at..text.len()).find(|&at| self.admits(text, at))
    }

    fn all_pairs(&self) -> Option<Box<Pairs>> {
        let mut pairs = vec![false; 1 << 16];
        for first in (0..=u8::MAX).filter(|&first| self.groups(0, first) != 0) {
            for pair in (0..=u8::MAX).map(|second| [first, second]) {
                *pairs.get_mut(usize::from(u16::from_le_bytes(pair)))? = self.admits(&pair, 0);
            }
        }
        pairs.try_into().ok()
    }

    #[inline]
    fn admits(&self, text: &[u8], at: usize) -> bool {
        let mut groups = u64::MAX;
        for (offset, &byte) in text.iter().skip(at).take(DEPTH).enumerate() {
            groups &= self.groups(offset, byte);
            // An escape has any length, so the bytes after it say nothing.
            if groups == 0 || opens_escape(byte) {
                break;
            }
        }
        groups != 0
    }

    #[inline]
    fn groups(&self, offset: usize, byte: u8) -> u64 {
        let groups = self
            .tables
            .get(offset)
            .and_then(|table| table.get(usize::from(byte)));
        groups.map_or(u64::MAX, |groups| *groups)
    }
}

/// The offset of the first of `pairs` in `text`, or else an offset within its last block.
#[inline(never)]
fn first_opening(pairs: &Pairs, text: &[u8]) -> usize {
    let opens = |pair: &[u8; 2]| pairs.get(usize::from(u16::from_le_bytes(*pair))) == Some(&true);
    let mut rest = text;
    while let Some(block) = rest.first_chunk::<{ BLOCK + 1 }>() {
        if let Some(offset) = block.array_windows().position(opens) {
            return text.len() - rest.len() + offset;
        }
        (_, rest) = rest.split_at(BLOCK);
    }
    text.len() - rest.len()
}

fn opens_escape(byte: u8) -> bool {
    Escape::opened_by(byte.into()).is_some()
}
