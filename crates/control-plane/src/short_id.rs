//! The start or the end of an id, which a person may give in its place.

use std::fmt;

use crate::{
    error::{Error, Result},
    store::run_filter::TAIL,
};

const SHORTEST: usize = TAIL;
const ULID_DIGITS: &str = "0123456789ABCDEFGHJKMNPQRSTVWXYZ";
const ULID_LENGTH: usize = 26;
const NODE: &str = "node-";
const NODE_LENGTH: usize = 12;

pub(crate) struct ShortId(String);

impl ShortId {
    /// A part of the id of a run, a snapshot or a request for approval.
    pub(crate) fn of_ulid(text: &str) -> Result<Self> {
        let digits = bare(text).to_ascii_uppercase();
        let fits = (SHORTEST..=ULID_LENGTH).contains(&digits.len());
        if fits && digits.chars().all(|digit| ULID_DIGITS.contains(digit)) {
            return Ok(Self(digits));
        }
        let message = format!("an id has {ULID_LENGTH} letters and digits, and no I, L, O or U");
        Err(Error::invalid(message).hint(format_args!(
            "give all of it, or at least {SHORTEST} of its first or last characters"
        )))
    }

    /// A part of a node's id, with or without `node-`.
    pub(crate) fn of_node(text: &str) -> Option<Self> {
        let text = bare(text).to_ascii_lowercase();
        let digits = text.strip_prefix(NODE).unwrap_or(&text);
        let fits = (SHORTEST..=NODE_LENGTH).contains(&digits.len());
        (fits && digits.chars().all(|digit| digit.is_ascii_hexdigit())).then(|| Self(digits.into()))
    }

    /// The node's id, if nothing of it is missing.
    pub(crate) fn whole_node(&self) -> Option<String> {
        (self.0.len() == NODE_LENGTH).then(|| format!("{NODE}{self}"))
    }

    pub(crate) fn fits(&self, id: &str) -> bool {
        let digits = id.strip_prefix(NODE).unwrap_or(id);
        digits.starts_with(&self.0) || digits.ends_with(&self.0)
    }
}

impl fmt::Display for ShortId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Without spaces, or the mark with which the console shortens an id.
fn bare(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '…')
}
