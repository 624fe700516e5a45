//! Numbers the control plane's own events, as a node numbers its own. An event whose commit had an
//! unknown outcome can then be offered again, and is stored once.

use stockade_protocol::audit::Event;

use super::{
    append::{Entry, SOURCE},
    keys::ordinal,
};
use crate::names::AUTOMATIC;

/// The log takes a number to mean that all lower ones are stored. So a series serves one action at
/// a time, and no other after one that has failed.
pub(super) struct Series {
    key: String,
    next: u64,
}

impl Series {
    pub(super) fn new() -> Self {
        Self::named(&ordinal(rand::random()))
    }

    /// Every series of this name gives the same numbers.
    pub(super) fn named(name: &str) -> Self {
        let key = format!("{SOURCE}/{AUTOMATIC}/{name}");
        Self { key, next: 0 }
    }

    pub(super) fn number(&mut self, events: Vec<Event>) -> Vec<Entry> {
        let entry = |event| {
            let origin = Some((self.key.clone(), self.next));
            self.next += 1;
            Entry { origin, event }
        };
        events.into_iter().map(entry).collect()
    }
}
