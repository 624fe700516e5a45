//! The values that Stockade holds, compiled for searching.

use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use super::escape::{Escape, Reader};
use super::spelling::{Case, Comparison, Spelling, folded};

/// Secret values to look for: as they stand, in base64 at any alignment and in hex, with URL, JSON
/// and HTML escapes, and with these inside one another. Cheap to clone.
#[derive(Clone, Default)]
pub struct Secrets {
    compiled: Arc<Compiled>,
    /// Shared by all clones.
    replacement: Arc<RwLock<Option<Arc<Compiled>>>>,
}

#[derive(Default)]
struct Compiled {
    /// The spellings with their secrets' names, listed under [`Spelling::initial`].
    by_initial: Vec<Vec<(Arc<str>, Spelling)>>,
    longest: usize,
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
    suffix: &'static str,
}

/// The comparisons of all spellings with the text at one offset.
struct Attempt<'a, 't> {
    compiled: &'a Compiled,
    text: &'t [u8],
    start: usize,
    more: bool,
    case: Case,
    longest: Option<Hit<'a>>,
    starting: bool,
    underway: bool,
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
                spellings.extend(Spelling::all(value).map(|one| (name.clone(), one)));
            }
        }
        if spellings.is_empty() {
            return Self::default();
        }
        let mut compiled = Compiled {
            by_initial: (0..=u8::MAX).map(|_| Vec::new()).collect(),
            longest: 0,
            openings: vec![false; 1 << 16],
        };
        for (name, spelling) in spellings {
            mark_openings(&spelling, &mut compiled.openings);
            compiled.longest = compiled.longest.max(spelling.longest());
            if let Some(listed) = compiled.by_initial.get_mut(usize::from(spelling.initial())) {
                listed.push((name, spelling));
            }
        }
        for first in (0..=u8::MAX).filter(|&first| Escape::opened_by(first.into()).is_some()) {
            (0..=u8::MAX).for_each(|second| mark([first, second], &mut compiled.openings));
        }
        Self {
            compiled: Arc::new(compiled),
            replacement: Arc::default(),
        }
    }

    /// Has every [`Redactor`](crate::Redactor) of these secrets or their clones look for other values,
    /// from its next chunk on.
    pub fn replace<N: AsRef<str>, V: AsRef<[u8]>>(
        &self,
        secrets: impl IntoIterator<Item = (N, V)>,
    ) {
        let compiled = Self::new(secrets).compiled;
        let replacement = self.replacement.write();
        *replacement.unwrap_or_else(PoisonError::into_inner) = Some(compiled);
    }

    /// Takes up the values of the last [`Secrets::replace`].
    pub(crate) fn refresh(&mut self) {
        let replacement = self.replacement.read();
        if let Some(compiled) = &*replacement.unwrap_or_else(PoisonError::into_inner) {
            self.compiled = Arc::clone(compiled);
        }
    }

    /// Whether there is nothing to look for.
    pub fn is_empty(&self) -> bool {
        self.compiled.by_initial.is_empty()
    }

    /// The bytes to allow for one occurrence.
    pub(crate) fn longest_spelling(&self) -> usize {
        self.compiled.longest
    }

    /// Whether a short and complete text holds a secret, whatever the case of its letters.
    pub(crate) fn occurs_in_any_case(&self, text: &[u8]) -> bool {
        let found = |start| self.compare_at(text, start, false, Case::Any);
        (0..text.len()).any(|start| matches!(found(start), Search::Found(_)))
    }

    /// Searches `text` from offset `from`. With `more`, the text may go on.
    pub(crate) fn search(&self, text: &[u8], from: usize, more: bool) -> Search<'_> {
        if self.is_empty() {
            return Search::Nothing;
        }
        let mut start = from;
        while start < text.len() {
            start += self.next_opening(text.get(start..).unwrap_or_default());
            match self.compare_at(text, start, more, Case::Exact) {
                Search::Nothing => start += 1,
                found => return found,
            }
        }
        Search::Nothing
    }

    /// The offset of the first pair that can start a secret, or else of the last byte.
    fn next_opening(&self, text: &[u8]) -> usize {
        let openings = self.compiled.openings.as_slice();
        let opens = |&pair: &[u8; 2]| openings.get(opening_index(pair)) == Some(&true);
        text.array_windows()
            .position(opens)
            .unwrap_or(text.len().saturating_sub(1))
    }

    fn compare_at(&self, text: &[u8], start: usize, more: bool, case: Case) -> Search<'_> {
        let mut attempt = Attempt {
            compiled: &self.compiled,
            text: text.get(start..).unwrap_or_default(),
            start,
            more,
            case,
            longest: None,
            starting: false,
            underway: false,
        };
        attempt.read_with(Reader::default());
        if more && (attempt.starting || attempt.underway) {
            let underway = attempt.underway || attempt.longest.is_some();
            return Search::Undecided { start, underway };
        }
        attempt.longest.map_or(Search::Nothing, Search::Found)
    }
}

impl Attempt<'_, '_> {
    /// Compares the text as `reader` reads it, and then with each further escaping undone.
    fn read_with(&mut self, mut reader: Reader) {
        let Some((first, _)) = reader.read(self.text) else {
            self.starting = true;
            return;
        };
        let listed = self.compiled.by_initial.get(usize::from(folded(first)));
        for (name, spelling) in listed.into_iter().flatten() {
            if !self.more && spelling.shortest() > self.text.len() {
                continue;
            }
            match spelling.compare(self.text, &mut reader, self.case) {
                Comparison::Different => {}
                Comparison::Starting => self.starting = true,
                Comparison::Underway => self.underway = true,
                Comparison::Same(length) => {
                    let (start, end) = (self.start, self.start + length);
                    if self.longest.as_ref().is_none_or(|hit| hit.end < end) {
                        self.longest = Some(Hit {
                            start,
                            end,
                            name,
                            suffix: spelling.suffix(reader.outermost()),
                        });
                    }
                }
            }
        }
        reader.deeper().for_each(|deeper| self.read_with(deeper));
    }
}

impl Hit<'_> {
    /// Names the secret and its encoding, without its value.
    pub(crate) fn describe(&self) -> String {
        format!("the secret {}{}", self.name, self.suffix)
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secrets(..)")
    }
}

fn mark_openings(spelling: &Spelling, openings: &mut [bool]) {
    let admitted = |index| (0..=u8::MAX).filter(move |&byte| spelling.admits(index, byte));
    let seconds: Vec<_> = admitted(1).collect();
    for first in admitted(0) {
        for &second in &seconds {
            mark([first, second], openings);
        }
    }
}

fn mark(pair: [u8; 2], openings: &mut [bool]) {
    if let Some(opens) = openings.get_mut(opening_index(pair)) {
        *opens = true;
    }
}

fn opening_index(pair: [u8; 2]) -> usize {
    u16::from_le_bytes(pair).into()
}
