//! Finds the files of one folder that another has under new names.

use std::collections::{BTreeMap, HashSet};

use super::FileKind;
use super::saved::Saved;

/// With more files gone or more added, only a file whose bytes are unchanged is followed.
const MOST_COMPARED: usize = 20;

pub(super) type Files = BTreeMap<String, Vec<u8>>;

/// The old and the new name of each file that has kept most of its lines.
pub(super) fn renames(old: &Files, new: &Files) -> Vec<(String, String)> {
    let (gone, mut added) = (only_in(old, new), only_in(new, old));
    let may_compare = gone.len().max(added.len()) <= MOST_COMPARED;
    let mut found = Vec::new();
    for (name, bytes) in gone {
        let scores = added.iter().enumerate().map(|(nth, (other, theirs))| {
            let is_alike = || FileKind::of(name) == FileKind::of(other);
            match bytes == *theirs {
                true if is_alike() => (101, nth),
                false if may_compare && is_alike() => (likeness(bytes, theirs), nth),
                _ => (0, nth),
            }
        });
        if let Some((50.., nth)) = scores.max() {
            found.push((name.to_owned(), added.remove(nth).0.to_owned()));
        }
    }
    found
}

fn only_in<'a>(files: &'a Files, other: &Files) -> Vec<(&'a str, &'a [u8])> {
    let only = files.iter().filter(|(name, _)| !other.contains_key(*name));
    only.map(|(name, bytes)| (name.as_str(), bytes.as_slice()))
        .collect()
}

/// The percentage of two files' text that is in lines which both have.
fn likeness(one: &[u8], other: &[u8]) -> usize {
    let texts = [one, other].map(|bytes| Saved::read(bytes).text);
    let [one, other] = texts
        .each_ref()
        .map(|text| text.lines().collect::<HashSet<_>>());
    let shared: usize = one.intersection(&other).map(|line| line.len()).sum();
    let all: usize = one.iter().chain(&other).map(|line| line.len()).sum();
    200 * shared / all.max(1)
}
