//! Python pickles.
//!
//! Protocols 0 and 1 have no signature, so every file is followed as a pickle until it stops being
//! one. For nearly all files that is within a few bytes.

use super::{Detector, Marks, Window, first, split_run};
use crate::finding::Kind;

/// No dotted name or number on a line of a real pickle is longer.
const LONGEST_LINE: usize = 8192;

/// Follows the opcodes of a possible pickle.
#[derive(Default)]
pub(super) struct Pickle {
    pending: Pending,
    opcodes: u64,
    /// At least as many as the values and marks on the stack.
    pushed: u64,
    marked: bool,
    imported: bool,
}

/// What comes before the next opcode.
#[derive(Clone, Copy)]
enum Pending {
    Bytes(u64),
    Line,
    /// The verdict is in.
    Nothing,
}

enum Step {
    Next(Pending),
    Pickle,
    NotPickle,
}

impl Default for Pending {
    fn default() -> Self {
        Self::Bytes(0)
    }
}

impl Detector for Pickle {
    fn inspect(&mut self, window: &Window<'_>, marks: &mut Marks) {
        let mut at = window.fresh.start;
        while at < window.fresh.end {
            let left = window.fresh.end - at;
            self.pending = match self.pending {
                Pending::Nothing => return,
                Pending::Bytes(0) => match self.step(window.from(at)) {
                    Step::Next(pending) => {
                        at += 1;
                        pending
                    }
                    Step::Pickle => {
                        marks.add(
                            Kind::Pickle,
                            at,
                            "a Python pickle, which can run code when it is loaded",
                        );
                        Pending::Nothing
                    }
                    Step::NotPickle => Pending::Nothing,
                },
                Pending::Bytes(length) => {
                    let skipped = length.min(left as u64);
                    at += skipped as usize;
                    Pending::Bytes(length - skipped)
                }
                Pending::Line => match memchr::memchr(b'\n', first(window.from(at), left)) {
                    Some(length) => Pending::Bytes(length as u64 + 1),
                    None => return,
                },
            };
        }
    }
}

impl Pickle {
    fn step(&mut self, text: &[u8]) -> Step {
        let Some((&opcode, rest)) = text.split_first() else {
            return Step::NotPickle;
        };
        self.opcodes += 1;
        let skip = |length| Step::Next(Pending::Bytes(length));
        match opcode {
            0x80 => match rest {
                [2..=5, next, ..] if b"\x95cX}])(\x8a\x8cKMJGUCBN\x88\x89".contains(next) => {
                    Step::Pickle
                }
                [0..=5, ..] => skip(1),
                _ => Step::NotPickle,
            },
            0x95 => skip(8),
            // Stop, at the end of the file, after more than a word that ends in a full stop.
            b'.' if self.opcodes > 3 && self.marked && rest.is_empty() => Step::Pickle,
            // Call what was imported.
            b'R' | b'o' | b'b' | 0x81 | 0x92 if self.imported && self.pushed >= 2 => Step::Pickle,
            b'i' if self.marked && global_length(rest).is_some() => Step::Pickle,
            b'c' => global_length(rest).map_or(Step::NotPickle, |length| {
                self.imported = true;
                self.pushed += 1;
                skip(length as u64)
            }),
            0x93 if self.pushed >= 2 => {
                self.imported = true;
                skip(0)
            }
            b't' | b'l' | b'd' | b'e' | b'u' | b'1' | 0x90 | 0x91 if self.marked => skip(0),
            b'a' | b's' | b'0' | b'2' | 0x85..=0x87 | 0x94 | 0x98 if self.pushed > 0 => skip(0),
            b'q' if self.pushed > 0 => skip(1),
            b'r' if self.pushed > 0 => skip(4),
            b'p' if self.pushed > 0 && is_number_line(rest) => Step::Next(Pending::Line),
            _ => value(opcode, rest).map_or(Step::NotPickle, |pending| {
                self.marked |= matches!(opcode, b'(' | b']' | b'}');
                self.pushed += 1;
                Step::Next(pending)
            }),
        }
    }
}

/// The argument of an opcode that only pushes a value or a mark.
fn value(opcode: u8, rest: &[u8]) -> Option<Pending> {
    let counted = |width: usize| {
        let length = rest
            .get(..width)?
            .iter()
            .rev()
            .fold(0, |length: u64, &byte| length << 8 | u64::from(byte));
        length.checked_add(width as u64)
    };
    Some(Pending::Bytes(match opcode {
        b'I' | b'L' | b'F' | b'g' if is_number_line(rest) => return Some(Pending::Line),
        b'S' if matches!(rest, [b'\'' | b'"', ..]) => return Some(Pending::Line),
        b'V' => return Some(Pending::Line),
        b'(' | b')' | b']' | b'}' | b'N' | 0x88 | 0x89 | 0x8f => 0,
        b'K' | b'h' => 1,
        b'M' => 2,
        b'J' | b'j' => 4,
        b'G' => 8,
        b'U' | b'C' | 0x8a | 0x8c => counted(1)?,
        b'T' | b'X' | b'B' | 0x8b => counted(4)?,
        0x8d | 0x8e | 0x96 => counted(8)?,
        _ => return None,
    }))
}

/// The length of the two lines that name a module and something in it.
fn global_length(text: &[u8]) -> Option<usize> {
    let line = |text| match split_run(text, |byte| {
        byte.is_ascii_alphanumeric() || b"._".contains(&byte)
    }) {
        (name @ [_, ..], [b'\n', rest @ ..]) => Some((name.len() + 1, rest)),
        _ => None,
    };
    let (module, rest) = line(first(text, LONGEST_LINE))?;
    Some(module + line(rest)?.0)
}

fn is_number_line(text: &[u8]) -> bool {
    let is_part = |byte: u8| byte.is_ascii_hexdigit() || b"+-._ Lxoin".contains(&byte);
    matches!(
        split_run(first(text, LONGEST_LINE), is_part),
        ([_, ..], [] | [b'\n', ..])
    )
}
