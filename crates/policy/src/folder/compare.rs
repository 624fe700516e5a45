//! The difference between two folders' text.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use similar::TextDiff;

use super::PolicyFolder;
use super::renames::renames;
use super::saved::Saved;

/// After this time the rest of a difference is still right, but may be longer than it need be.
const PATIENCE: Duration = Duration::from_secs(2);

/// One file that differs between two folders.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileChange {
    /// Its path in the old folder; `None` if it was added.
    pub old: Option<String>,
    /// Its path in the new folder; `None` if it was removed.
    pub new: Option<String>,
    /// The changed lines, as the hunks of a unified diff.
    pub hunks: String,
    /// A change of its encoding or its line ends, in words.
    pub form: Option<String>,
}

impl PolicyFolder {
    /// The files in which `new` differs from this folder, in the order of their paths.
    pub fn changed_files(&self, new: &Self) -> Vec<FileChange> {
        let deadline = Instant::now() + PATIENCE;
        let renamed = BTreeMap::from_iter(renames(&self.files, &new.files));
        let arrived = BTreeSet::from_iter(renamed.values());
        let names = BTreeSet::from_iter(self.files.keys().chain(new.files.keys()));
        let names = names.into_iter().filter(|name| !arrived.contains(name));
        let change = |name: &String| {
            let before = self.files.get_key_value(name);
            let after = new.files.get_key_value(renamed.get(name).unwrap_or(name));
            (before != after).then(|| FileChange::between(before, after, deadline))
        };
        names.filter_map(change).collect()
    }
}

type File<'a> = Option<(&'a String, &'a Vec<u8>)>;

impl FileChange {
    fn between(old: File<'_>, new: File<'_>, deadline: Instant) -> Self {
        let read = |file: File<'_>| Saved::read(file.map_or(&[], |(_, bytes)| bytes.as_slice()));
        let (before, after) = (read(old), read(new));
        let diff = TextDiff::configure()
            .deadline(deadline)
            .diff_lines(before.text.as_str(), after.text.as_str());
        let hunks = diff.unified_diff().to_string();
        let is_reformed = old.and(new).is_some() && before.form != after.form;
        Self {
            old: old.map(|(name, _)| name.clone()),
            new: new.map(|(name, _)| name.clone()),
            hunks,
            form: is_reformed.then(|| format!("{} -> {}", before.form, after.form)),
        }
    }
}

/// As a unified diff. The text may hold control characters.
impl fmt::Display for FileChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(form) = &self.form {
            writeln!(f, "saved as: {form}")?;
        }
        for (mark, name) in [("--- a/", &self.old), ("+++ b/", &self.new)] {
            match name {
                Some(name) => writeln!(f, "{mark}{name}")?,
                None => writeln!(f, "{mark:.4}/dev/null")?,
            }
        }
        f.write_str(&self.hunks)
    }
}
