//! The values that Stockade holds, compiled for searching.

use std::fmt;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use super::escape::Reader;
use super::forms::fewest_symbols;
use super::sieve::Sieve;
use super::spelling::{Case, Comparison, Spelling, folded};

/// Secret values to look for: as they stand, in base64 at any alignment and in hex, with URL, JSON
/// and HTML escapes, and with these inside one another. Cheap to clone.
#[derive(Clone, Default)]
pub struct Secrets {
    values: Arc<Values>,
    /// Shared by all clones.
    replacement: Arc<RwLock<Option<Arc<Values>>>>,
}

#[derive(Default)]
struct Values {
    named: Vec<(Arc<str>, Vec<u8>)>,
    /// No spelling takes fewer bytes.
    shortest: usize,
    /// Made when the first text comes that could hold a value.
    compiled: OnceLock<Compiled>,
}

struct Compiled {
    /// The spellings with their secrets' names, listed under [`Spelling::initial`].
    by_initial: Vec<Vec<(Arc<str>, Spelling)>>,
    longest: usize,
    sieve: Sieve,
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
    /// Takes pairs of a name and a value. Empty values are left out.
    pub fn new<N: AsRef<str>, V: AsRef<[u8]>>(secrets: impl IntoIterator<Item = (N, V)>) -> Self {
        let named: Vec<(Arc<str>, Vec<u8>)> = secrets
            .into_iter()
            // A value read from a file often ends in a line break that its users strip.
            .map(|(name, value)| (name.as_ref().into(), value.as_ref().trim_ascii().to_vec()))
            .filter(|(_, value): &(_, Vec<u8>)| !value.is_empty())
            .collect();
        let shortest = named.iter().map(|(_, value)| fewest_symbols(value)).min();
        Self {
            values: Arc::new(Values {
                named,
                shortest: shortest.unwrap_or(0),
                compiled: OnceLock::new(),
            }),
            replacement: Arc::default(),
        }
    }

    /// Has every [`Redactor`](crate::Redactor) of these secrets or their clones look for other values,
    /// from its next chunk on.
    pub fn replace<N: AsRef<str>, V: AsRef<[u8]>>(
        &self,
        secrets: impl IntoIterator<Item = (N, V)>,
    ) {
        let values = Self::new(secrets).values;
        let replacement = self.replacement.write();
        *replacement.unwrap_or_else(PoisonError::into_inner) = Some(values);
    }

    /// Takes up the values of the last [`Secrets::replace`].
    pub(crate) fn refresh(&mut self) {
        let replacement = self.replacement.read();
        if let Some(values) = &*replacement.unwrap_or_else(PoisonError::into_inner) {
            self.values = Arc::clone(values);
        }
    }

    /// Whether there is nothing to look for.
    pub fn is_empty(&self) -> bool {
        self.values.named.is_empty()
    }

    /// The bytes to allow for one occurrence.
    pub(crate) fn longest_spelling(&self) -> usize {
        self.compiled().longest
    }

    /// Whether a short and complete text holds a secret, whatever the case of its letters.
    pub(crate) fn occurs_in_any_case(&self, text: &[u8]) -> bool {
        let found = |start| self.compare_at(text, start, false, Case::Any);
        !self.is_empty() && (0..text.len()).any(|start| matches!(found(start), Search::Found(_)))
    }

    /// Searches `text` from offset `from`. With `more`, the text may go on.
    pub(crate) fn search(&self, text: &[u8], from: usize, more: bool) -> Search<'_> {
        if self.is_empty() || (!more && text.len() < self.values.shortest) {
            return Search::Nothing;
        }
        let sieve = &self.compiled().sieve;
        let mut from = from;
        while let Some(start) = sieve.next(text, from) {
            match self.compare_at(text, start, more, Case::Exact) {
                Search::Nothing => from = start + 1,
                found => return found,
            }
        }
        Search::Nothing
    }

    fn compiled(&self) -> &Compiled {
        let Values {
            named, compiled, ..
        } = &*self.values;
        compiled.get_or_init(|| Compiled::new(named))
    }

    fn compare_at(&self, text: &[u8], start: usize, more: bool, case: Case) -> Search<'_> {
        let mut attempt = Attempt {
            compiled: self.compiled(),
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

impl Compiled {
    fn new(named: &[(Arc<str>, Vec<u8>)]) -> Self {
        let mut by_initial: Vec<_> = (0..=u8::MAX).map(|_| Vec::new()).collect();
        for (name, value) in named {
            for spelling in Spelling::all(value) {
                if let Some(listed) = by_initial.get_mut(usize::from(spelling.initial())) {
                    listed.push((name.clone(), spelling));
                }
            }
        }
        let spellings = Vec::from_iter(by_initial.iter().flatten().map(|(_, spelling)| spelling));
        Self {
            longest: spellings.iter().map(|one| one.longest()).max().unwrap_or(0),
            sieve: Sieve::new(&spellings),
            by_initial,
        }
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

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;
    use crate::secret::forms::forms;
    use crate::testing::seeded;

    /// The start of a form of `value`, with some symbols escaped, set apart or replaced.
    fn written(value: &str, form: Index, changes: &[u8]) -> Vec<u8> {
        let forms = Vec::from_iter(forms(value.as_bytes()));
        let symbols = form.get(&forms).1.iter().zip(changes);
        let write = |(&symbol, &change): (&u32, &u8)| match (change, symbol as u8) {
            (0, byte) => format!("%{byte:02x}").into_bytes(),
            (1, _) => format!("&#{symbol};").into_bytes(),
            (2, _) => format!("\\u{symbol:04x}").into_bytes(),
            (3..=6, byte) => vec![b" :\r\n"[usize::from(change - 3)], byte],
            (7 | 8, byte) => vec![byte.to_ascii_uppercase()],
            (9.., b' ') | (9, _) => vec![b'+'],
            (10..20, b'+') => vec![b'-'],
            (10..20, b'/') => vec![b'_'],
            (_, byte) => vec![byte],
        };
        symbols.flat_map(write).collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_sieve_passes_every_place_where_a_comparison_finds_something(
            values in vec("[a?é~%][a-c ?>~\né%]{0,13}", 1..5),
            pieces in vec((any::<[Index; 2]>(), vec(0..30u8, 1..12)), 1..40),
            padding in proptest::sample::select(&[0, 5000][..]),
        ) {
            let secrets = Secrets::new(values.iter().map(|value| ("KEY", value)));
            let mut spellings = secrets.compiled().by_initial.iter().flatten();
            prop_assert!(spellings.all(|(_, spelling)| spelling.shortest() >= secrets.values.shortest));
            let mut text = vec![0; padding];
            for ([value, form], changes) in pieces {
                let from = text.len().saturating_sub(12);
                text.extend(written(value.get(&values).trim_ascii(), form, &changes));
                let next = |&at: &usize| secrets.compiled().sieve.next(&text, at);
                let passed = Vec::from_iter(std::iter::successors(next(&from), |at| next(&(at + 1))));
                for at in (from..text.len()).filter(|at| !passed.contains(at)) {
                    prop_assert!(matches!(secrets.compare_at(&text, at, true, Case::Exact), Search::Nothing));
                }
            }
        }
    }
}
