//! Finds credentials that Stockade does not hold: it masks them in a command line or a URL, and
//! notices them in a stream.

mod named;
#[cfg(test)]
mod tests;

use std::ops::Range;

use crate::detect::credentials::{self, LONGEST};

const MARK: &str = "[redacted:credential]";
/// What a stream's next chunk is read behind, besides an unfinished word: enough for the start of a key.
const CONTEXT_BYTES: usize = 400;

/// A text, or a list of them, that is safe to store.
#[derive(Debug)]
pub struct Masked<T> {
    /// It has `[redacted:credential]` in place of each credential.
    pub text: T,
    /// What each was, such as `a GitHub token`.
    pub found: Vec<&'static str>,
}

/// Masks what has the format of a credential, and the value of a name such as `password`.
pub fn mask_credentials(text: &str) -> Masked<String> {
    mask(text, None, |_| true)
}

/// The same for a text that a person is to approve. It masks only single words, behind which no
/// command can hide.
pub fn mask_words(text: &str) -> Masked<String> {
    let is_syntax = |c: char| c.is_whitespace() || "$`;|&<>(){}'\"".contains(c);
    mask(text, None, |value| !value.contains(is_syntax))
}

/// The same for a command, in which an option's value may be the next argument.
pub fn mask_arguments(arguments: &[String]) -> Masked<Vec<String>> {
    let mut all = Masked {
        text: Vec::new(),
        found: Vec::new(),
    };
    let mut previous = "";
    for argument in arguments {
        let Masked { text, found } =
            mask(argument, named::after_option(previous, argument), |_| true);
        all.text.push(text);
        all.found.extend(found);
        previous = argument;
    }
    all
}

fn mask(
    text: &str,
    known: Option<(Range<usize>, &'static str)>,
    may_hide: impl Fn(&str) -> bool,
) -> Masked<String> {
    let by_format = credentials::locate(text.as_bytes());
    let mut places = Vec::from_iter(by_format.chain(known).chain(named::locate(text)));
    places.retain(|(place, _)| text.get(place.clone()).is_none_or(&may_hide));
    // Of two at one place, the format says more.
    places.sort_by_key(|(place, _)| place.start);
    let (mut masked, mut found, mut done) = (String::new(), Vec::new(), 0);
    for (place, what) in places {
        if let Some(between) = text.get(done..place.start) {
            masked.extend([between, MARK]);
            found.push(what);
        }
        done = done.max(place.end);
    }
    masked.push_str(text.get(done..).unwrap_or_default());
    Masked {
        text: masked,
        found,
    }
}

/// Notices credentials in a stream by their format, wherever its chunks happen to end.
#[derive(Debug, Default)]
pub struct CredentialWatch {
    tail: Vec<u8>,
    seen: Vec<&'static str>,
}

impl CredentialWatch {
    /// Takes the next chunk. Returns the kinds of credential that the stream had not shown before.
    pub fn push(&mut self, chunk: &[u8]) -> &[&'static str] {
        let (known, old) = (self.seen.len(), self.tail.len());
        self.tail.extend_from_slice(chunk);
        for (place, what) in credentials::locate(&self.tail) {
            // An earlier one has been judged, and may since have lost the bytes before it.
            if place.end >= old && !self.seen.contains(&what) {
                self.seen.push(what);
            }
        }
        let last = self.tail.iter().rev().take(LONGEST);
        let word = last
            .take_while(|byte| credentials::is_in_word(**byte))
            .count();
        self.tail
            .drain(..self.tail.len().saturating_sub(word + CONTEXT_BYTES));
        self.seen.get(known..).unwrap_or_default()
    }
}
