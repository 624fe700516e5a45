//! The values that Stockade holds, compiled for searching.

use std::fmt;
use std::sync::Arc;

use super::spelling::{Comparison, Spelling};
use crate::detect::{Detector, Marks, Window};
use crate::finding::Kind;

/// Secret values to look for: as they stand, in base64 at any alignment, in hex, URL-encoded and
/// JSON-escaped. Cheap to clone.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Compiled>);

#[derive(Default)]
struct Compiled {
    spellings: Vec<(Arc<str>, Spelling)>,
    /// Whether a spelling can start with each pair of bytes.
    openings: Vec<bool>,
}

/// What a search found first.
pub(crate) enum Search<'a> {
    Nothing,
    Found(Hit<'a>),
    /// The text ends in what may become a secret. `underway` once its first few bytes are there.
    Undecided {
        start: usize,
        underway: bool,
    },
}

/// One occurrence of a secret.
pub(crate) struct Hit<'a> {
    pub(crate) start: usize,
    pub(crate) end: usize,
    pub(crate) name: &'a str,
    spelling: &'a Spelling,
}

impl Secrets {
    /// Compiles pairs of a name and a value. Empty values are left out.
    pub fn new<N: AsRef<str>, V: AsRef<[u8]>>(secrets: impl IntoIterator<Item = (N, V)>) -> Self {
        let mut spellings = Vec::new();
        for (name, value) in secrets {
            let name = Arc::<str>::from(name.as_ref());
            // A value read from a file often ends in a line break that its users strip.
            let value = value.as_ref().trim_ascii();
            if !value.is_empty() {
                spellings.extend(
                    Spelling::all(value)
                        .into_iter()
                        .map(|one| (name.clone(), one)),
                );
            }
        }
        if spellings.is_empty() {
            return Self::default();
        }
        let mut openings = vec![false; 1 << 16];
        for (_, spelling) in &spellings {
            mark_openings(spelling, &mut openings);
        }
        Self(Arc::new(Compiled {
            spellings,
            openings,
        }))
    }

    /// Whether there is nothing to look for.
    pub fn is_empty(&self) -> bool {
        self.0.spellings.is_empty()
    }

    /// The most bytes that one occurrence can take.
    pub(crate) fn longest_spelling(&self) -> usize {
        self.0
            .spellings
            .iter()
            .map(|(_, spelling)| spelling.longest())
            .max()
            .unwrap_or(0)
    }

    /// Searches `text` from offset `from`. With `more`, the text may go on.
    pub(crate) fn search(&self, text: &[u8], from: usize, more: bool) -> Search<'_> {
        if self.is_empty() {
            return Search::Nothing;
        }
        let mut start = from;
        while start < text.len() {
            start += self.next_opening(text.get(start..).unwrap_or_default());
            match self.compare_at(text, start, more) {
                Search::Nothing => start += 1,
                found => return found,
            }
        }
        Search::Nothing
    }

    /// The offset of the first pair that can start a secret, or else of the last byte.
    fn next_opening(&self, text: &[u8]) -> usize {
        let openings = self.0.openings.as_slice();
        let opens = |&pair: &[u8; 2]| openings.get(opening_index(pair)) == Some(&true);
        text.array_windows()
            .position(opens)
            .unwrap_or(text.len().saturating_sub(1))
    }

    fn compare_at(&self, text: &[u8], start: usize, more: bool) -> Search<'_> {
        let rest = text.get(start..).unwrap_or_default();
        let mut longest: Option<Hit<'_>> = None;
        let mut starting = false;
        for (name, spelling) in &self.0.spellings {
            match spelling.compare(rest) {
                Comparison::Underway if more => {
                    return Search::Undecided {
                        start,
                        underway: true,
                    };
                }
                Comparison::Starting if more => starting = true,
                Comparison::Same(length)
                    if longest.as_ref().is_none_or(|hit| hit.end < start + length) =>
                {
                    longest = Some(Hit {
                        start,
                        end: start + length,
                        name,
                        spelling,
                    });
                }
                _ => {}
            }
        }
        if starting {
            return Search::Undecided {
                start,
                underway: longest.is_some(),
            };
        }
        longest.map_or(Search::Nothing, Search::Found)
    }
}

impl Detector for Secrets {
    fn inspect(&mut self, window: &Window<'_>, marks: &mut Marks) {
        if let Search::Found(hit) = self.search(window.text, window.fresh.start, false) {
            marks.add(Kind::Secret, hit.start, hit.describe());
        }
    }
}

impl Hit<'_> {
    /// Names the secret and its encoding, without its value.
    pub(crate) fn describe(&self) -> String {
        format!("the secret {}{}", self.name, self.spelling.suffix())
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secrets(..)")
    }
}

fn mark_openings(spelling: &Spelling, openings: &mut [bool]) {
    let possible = |text: &[u8]| spelling.compare(text) != Comparison::Different;
    for first in (0..=u8::MAX).filter(|&first| possible(&[first])) {
        for second in (0..=u8::MAX).filter(|&second| possible(&[first, second])) {
            if let Some(opens) = openings.get_mut(opening_index([first, second])) {
                *opens = true;
            }
        }
    }
}

fn opening_index(pair: [u8; 2]) -> usize {
    u16::from_le_bytes(pair).into()
}
