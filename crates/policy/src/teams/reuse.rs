//! Compiled rules are shared by all the policy sets of a process that have the same files.
//!
//! A revision mostly differs from the last by one team's files. A server or a node that holds the
//! last one compiles only those. Nothing is kept here: a part goes with the last set that has it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use ring::digest::{Context, SHA256};
use toml::de::DeTable;

use crate::cedar::Rule;
use crate::folder::{FileKind, PolicyFolder};
use crate::name::team_of_file;
use crate::report::Report;

static IN_USE: Mutex<BTreeMap<Fingerprint, Weak<Part>>> = Mutex::new(BTreeMap::new());

/// The rules of a folder's top, or of one team.
#[derive(Debug, Default)]
pub(super) struct Part {
    pub(super) rules: Vec<Arc<Rule>>,
    pub(super) fingerprint: Option<Fingerprint>,
}

/// A digest of all the files that a part's rules depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub(super) fn of_top(folder: &PolicyFolder) -> Self {
        let files = folder.files().iter();
        let files = files.filter(|(name, bytes)| {
            team_of_file(name).is_none() && !holds_only_image_pins(name, bytes)
        });
        Self::of(&[], files)
    }

    pub(super) fn with_team(self, folder: &PolicyFolder, team: &str) -> Self {
        let files = folder.files().iter();
        let files = files.filter(|(name, _)| team_of_file(name) == Some(team));
        Self::of(&[&self.0, team.as_bytes()].concat(), files)
    }

    fn of<'a>(start: &[u8], files: impl Iterator<Item = (&'a String, &'a Vec<u8>)>) -> Self {
        let mut digest = Context::new(&SHA256);
        let mut add = |part: &[u8]| {
            digest.update(&(part.len() as u64).to_be_bytes());
            digest.update(part);
        };
        add(start);
        for (name, bytes) in files {
            add(name.as_bytes());
            add(bytes);
        }
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest.finish().as_ref());
        Self(bytes)
    }
}

/// A push writes such a file for the tags of all teams, and no rule depends on it.
fn holds_only_image_pins(name: &str, bytes: &[u8]) -> bool {
    FileKind::of(name) == Some(FileKind::Settings)
        && str::from_utf8(bytes).is_ok_and(|text| {
            DeTable::parse(text).is_ok_and(|top| {
                top.get_ref()
                    .keys()
                    .all(|key| key.get_ref() == "image_pins")
            })
        })
}

/// The part with this fingerprint. A part that is reused reports nothing, so `may_reuse` is only
/// for files that a fleet has accepted.
pub(super) fn or_compile(
    fingerprint: Option<Fingerprint>,
    may_reuse: bool,
    report: &Report,
    compile: impl FnOnce() -> Vec<Rule>,
) -> Arc<Part> {
    let in_use = || IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
    let known = fingerprint.and_then(|fingerprint| in_use().get(&fingerprint)?.upgrade());
    if let Some(known) = known.clone().filter(|_| may_reuse) {
        return known;
    }
    let rules = compile().into_iter().map(Arc::new).collect();
    let part = Arc::new(Part { rules, fingerprint });
    // After an error anywhere, rules or what they depend on may be missing.
    let Some(fingerprint) = fingerprint.filter(|_| report.error_count() == 0) else {
        return part;
    };
    known.unwrap_or_else(|| {
        let mut in_use = in_use();
        in_use.retain(|_, part| part.strong_count() > 0);
        in_use.insert(fingerprint, Arc::downgrade(&part));
        part
    })
}
