//! Files that look meant to be part of a policy folder, and are not.

use std::collections::BTreeMap;

use toml::de::DeTable;

use super::needs_edition_2;
use crate::invalid::{Invalid, nearest, quote};
use crate::name::team_of_file;
use crate::settings::Settings;
use crate::source::{Place, decode};

const EXTENSIONS: [&str; 2] = ["cedar", "toml"];

/// One such file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Stray {
    /// Its path inside the folder.
    pub name: String,
    cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    NestedTest,
    Misplaced,
    Misnamed,
}

impl Stray {
    pub(super) fn problem(&self) -> Invalid {
        let (cause, hint) = match self.cause {
            Cause::NestedTest => (
                "tests in a folder beneath tests/ run only in edition 2",
                "move it up into tests/, or write `edition = 2` at the top of tasks.toml once \
                 every node is upgraded",
            ),
            Cause::Misplaced => (
                "a .toml file counts only at the top of the folder or in tests/, and in edition 2 \
                 likewise in teams/NAME/",
                "move it there, or out of the folder",
            ),
            Cause::Misnamed => (
                "it looks like a policy file, but its name does not end in .cedar or .toml",
                "rename it, or move it out of the folder",
            ),
        };
        Invalid::new(format!("{} is ignored: {cause}", quote(&self.name)), hint)
    }
}

/// Judges a file that is not among the `counted` ones. `sample` gives its first bytes, if it may
/// be read.
pub(super) fn judge(
    name: &str,
    sample: impl FnOnce() -> Option<Vec<u8>>,
    counted: &BTreeMap<String, Vec<u8>>,
) -> Option<Stray> {
    let lower = name.to_ascii_lowercase();
    let (folders, file) = lower.rsplit_once('/').unwrap_or(("", &lower));
    let text = || {
        let bytes = sample()?;
        let (text, _) = decode(&bytes);
        Place::of_file(name, text.as_bytes()).ok()
    };
    // Hidden folders hold other tools' files, some with tables named as ours: .cargo/config.toml.
    let hidden = folders.split('/').any(|folder| folder.starts_with('.'));
    let cause = if needs_edition_2(name) && team_of_file(name).is_none() {
        Some(Cause::NestedTest)
    } else if hidden || is_copy(name, counted) {
        None
    } else if file.ends_with(".toml") {
        (!text().is_some_and(|text| is_other_toml(text.text()))).then_some(Cause::Misplaced)
    } else {
        let other_format = matches!(&*lower, "tasks.yaml" | "tasks.yml" | "tasks.json");
        let meant = other_format
            || has_our_extension(file)
            || text().is_some_and(|text| starts_like_ours(text.text()));
        meant.then_some(Cause::Misnamed)
    };
    cause.map(|cause| Stray {
        name: name.into(),
        cause,
    })
}

/// Whether an editor or a merge made it from a file that counts: `a.cedar~`, `.a.cedar.swp`.
fn is_copy(name: &str, counted: &BTreeMap<String, Vec<u8>>) -> bool {
    let (folders, file) = name.split_at(name.rfind('/').map_or(0, |slash| slash + 1));
    let file = file.trim_start_matches(['.', '#']);
    let mut originals = file
        .match_indices(['.', '~', '#'])
        .map(|(end, _)| file.split_at(end).0);
    originals.any(|original| counted.contains_key(&format!("{folders}{original}")))
}

/// Whether its extension is one slip from ours, or ours is followed by more: `a.cedar.json`.
fn has_our_extension(file: &str) -> bool {
    let parts: Vec<_> = file.split('.').skip(1).collect();
    let slipped = |last: &&str| {
        let close = |ours: &&str| strsim::osa_distance(last, ours) <= 1;
        EXTENSIONS.iter().any(close)
    };
    parts.last().is_some_and(slipped) || parts.contains(&"cedar")
}

/// Whether it is TOML with something in it, and nothing that reads like one of our tables.
fn is_other_toml(text: &str) -> bool {
    let (top, _) = DeTable::parse_recoverable(text);
    let top = top.into_inner();
    !top.is_empty()
        && top
            .keys()
            .all(|key| nearest(key.get_ref(), tables()).is_none())
}

/// Whether the first line that is no comment begins a policy, or one of our tables.
fn starts_like_ours(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim);
    let first =
        lines.find(|line| !(line.is_empty() || line.starts_with("//") || line.starts_with('#')));
    let first = first.unwrap_or_default().replace([' ', '\t'], "");
    let policy = ["permit(", "forbid(", "@id(", "@advice(", "[[test]]"];
    let heading = |table| [".", "]"].map(|end| format!("[{table}{end}"));
    let mut headings = Settings::TABLES.into_iter().flat_map(heading);
    policy.iter().any(|start| first.starts_with(start))
        || headings.any(|start| first.starts_with(&start))
}

fn tables() -> impl Iterator<Item = &'static str> {
    Settings::TABLES.into_iter().chain(["test"])
}
