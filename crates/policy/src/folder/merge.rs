//! Carries a draft's changes over to a folder that has moved on since the draft began.

use std::collections::BTreeSet;

use similar::TextMerge;

use super::PolicyFolder;
use super::renames::{Files, renames};
use super::saved::Saved;
use crate::invalid::{Invalid, quote};
use crate::mistake::Mistake;
use crate::name::team_of_file;
use crate::report::Report;
use crate::source::Place;

/// The line that begins a conflict. No folder with such a line is valid.
const OPENING: &str = "<<<<<<< your draft";
/// A longer file that both sides have changed becomes one conflict, which bounds the work.
const MOST_LINES: usize = 100_000;

impl PolicyFolder {
    /// This draft, which began as `base`, with the changes from `base` to `newer` in it too. Where
    /// both changed the same lines, the file has both versions between marks, and the second bears
    /// `label`. A team that the draft defines and has no file for stays out, since a push keeps it.
    pub fn merge(&self, base: &Self, newer: &Self, label: &str) -> Result<Self, Invalid> {
        if let Some(conflict) = self.conflicts().first() {
            return Err(Invalid::new(
                format!("{} still has a conflict", quote(&conflict.file)),
                "settle the conflicts of the last merge first",
            ));
        }
        let mut kept = self.defined_teams();
        for team in self.files.keys().filter_map(|name| team_of_file(name)) {
            kept.remove(team);
        }
        let is_replaced = |team: Option<&str>| team.is_none_or(|team| !kept.contains(team));
        let [mut base, mut theirs] = [base, newer].map(|folder| folder.filtered(is_replaced).files);
        let mut ours = self.files.clone();
        follow_renames(&mut base, &ours, &mut theirs);
        follow_renames(&mut base, &theirs, &mut ours);
        let names = BTreeSet::from_iter(ours.keys().chain(theirs.keys()));
        Self::from_files(names.into_iter().filter_map(|name| {
            let versions = [&base, &ours, &theirs].map(|files| files.get(name));
            Some((name.clone(), merge_file(versions, label)?))
        }))
    }

    /// An error for each conflict that [`Self::merge`] has left, and that is not yet settled.
    pub fn conflicts(&self) -> Vec<Mistake> {
        let report = Report::default();
        for (name, bytes) in &self.files {
            report_conflicts(&Place::of_text(name, Saved::read(bytes).text), &report);
        }
        let errors = report.finish().err();
        errors.map(|errors| errors.list()).unwrap_or_default()
    }
}

/// Reports each conflict in a file, and says whether there was one. Inside a text of several lines,
/// no parser would notice it.
pub(super) fn report_conflicts(file: &Place, report: &Report) -> bool {
    let text = file.text();
    let starts_a_line = |at: usize| at == 0 || text.as_bytes().get(at - 1) == Some(&b'\n');
    let mut found = false;
    for (at, _) in text.match_indices(OPENING) {
        if starts_a_line(at) {
            report.error(&file.part(at..at + OPENING.len()), Invalid::conflict());
            found = true;
        }
    }
    found
}

/// Gives the files that were renamed in `side` their new names in the other two folders.
fn follow_renames(base: &mut Files, side: &Files, other: &mut Files) {
    for (old, new) in renames(base, side) {
        if other.contains_key(&old) && !other.contains_key(&new) {
            for files in [&mut *base, &mut *other] {
                let moved = files.remove(&old);
                files.extend(moved.map(|bytes| (new.clone(), bytes)));
            }
        }
    }
}

/// One file's bytes, or `None` if it is to be removed.
fn merge_file(versions: [Option<&Vec<u8>>; 3], label: &str) -> Option<Vec<u8>> {
    let [base, ours, theirs] = versions;
    if ours == base {
        return theirs.cloned();
    }
    if theirs == base || theirs == ours {
        return ours.cloned();
    }
    let is_in_both = ours.and(theirs).is_some();
    let is_only_ours = theirs.is_none();
    let [base, ours, theirs] = versions.map(|bytes| Saved::read(bytes.map_or(&[], Vec::as_slice)));
    let form = match is_only_ours || is_in_both && ours.form != base.form {
        true => ours.form,
        false => theirs.form,
    };
    let can_merge = |file: &&Saved| file.is_text && file.text.lines().nth(MOST_LINES).is_none();
    let (mine, yours) = (ours.text.as_str(), theirs.text.as_str());
    let text = if is_in_both && [&base, &ours, &theirs].iter().all(can_merge) {
        let mut merge = TextMerge::from_lines(base.text.as_str(), mine, yours);
        merge.labels("", OPENING.trim_start_matches(['<', ' ']), label);
        merge.to_string()
    } else {
        let (mine, yours) = (whole_lines(mine), whole_lines(yours));
        format!("{OPENING}\n{mine}=======\n{yours}>>>>>>> {label}\n")
    };
    Some(form.write(&text))
}

fn whole_lines(text: &str) -> String {
    text.lines().flat_map(|line| [line, "\n"]).collect()
}
