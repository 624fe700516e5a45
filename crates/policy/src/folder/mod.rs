//! The files of a policy folder, byte for byte.

mod compare;
mod foreign;
mod merge;
mod read;
mod renames;
mod saved;
mod stray;
mod teams;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub use self::compare::FileChange;
use self::stray::Stray;
use crate::invalid::{Invalid, is_invisible, quote};
use crate::name::{split_team_file, team_of_file};
use crate::report::Report;
use crate::settings::declares_edition_2;
use crate::source::Place;

const MAX_FILES: usize = 4096;
const MAX_DEPTH: usize = 16;
const MAX_NAME_BYTES: usize = 1024;
/// Directory entries looked at, so that naming a home folder by mistake ends quickly.
const MAX_ENTRIES: usize = 100_000;

/// The exact bytes of a policy folder's files, by their path inside it.
///
/// It travels as a map from each path to its bytes in base64.
#[derive(Clone, Debug, Eq)]
pub struct PolicyFolder {
    files: BTreeMap<String, Vec<u8>>,
    /// What lay beside them on disk, and looks meant to count. It does not travel.
    strays: Vec<Stray>,
}

impl PartialEq for PolicyFolder {
    fn eq(&self, other: &Self) -> bool {
        self.files == other.files
    }
}

/// What a file of a policy folder holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    Policies,
    Settings,
    Tests,
}

impl FileKind {
    /// The kind that a path inside the folder has, if it belongs to the policy at all.
    pub(crate) fn of(name: &str) -> Option<Self> {
        // A team's folder is laid out like the top.
        let name = split_team_file(name).map_or(name, |(_, rest)| rest);
        let name = name.to_ascii_lowercase();
        match (name.rsplit_once('/'), name.rsplit_once('.')?.1) {
            (_, "cedar") => Some(Self::Policies),
            (None, "toml") => Some(Self::Settings),
            (_, "toml") if name.starts_with("tests/") => Some(Self::Tests),
            _ => None,
        }
    }
}

/// Whether it is a team's TOML file, or a file of tests in a folder beneath `tests/`. Those count
/// only in edition 2, because a node of version 0.1 refuses a folder that holds one.
fn needs_edition_2(name: &str) -> bool {
    matches!(
        FileKind::of(name),
        Some(FileKind::Settings | FileKind::Tests)
    ) && name.matches('/').count() > 1
}

/// Whether one of the top's settings files says `edition = 2`.
fn is_edition_2(files: &BTreeMap<String, Vec<u8>>) -> bool {
    let settings = files
        .iter()
        .filter(|(name, _)| FileKind::of(name) == Some(FileKind::Settings) && !name.contains('/'));
    settings
        .filter_map(|(name, bytes)| Place::of_file(name, bytes).ok())
        .any(|file| declares_edition_2(&file))
}

impl PolicyFolder {
    /// The most bytes that a folder's files may hold together.
    pub const MAX_BYTES: usize = 8 << 20;

    /// A folder with these files, each given by its relative path.
    pub fn from_files<N: Into<String>, B: Into<Vec<u8>>>(
        files: impl IntoIterator<Item = (N, B)>,
    ) -> Result<Self, Invalid> {
        let mut checked = BTreeMap::new();
        let mut total = 0;
        for (name, bytes) in files {
            let (name, bytes) = (name.into(), bytes.into());
            check_name(&name)?;
            total += bytes.len();
            check_size(checked.len() + 1, total)?;
            if checked.insert(name.clone(), bytes).is_some() {
                return Err(given_twice(&name));
            }
        }
        // Teams' files alone are what a team pushes and pulls. They compile only beneath a top.
        if let Some(name) = checked.keys().find(|name| needs_edition_2(name))
            && checked.keys().any(|name| team_of_file(name).is_none())
            && !is_edition_2(&checked)
        {
            return Err(not_a_part(name));
        }
        Ok(Self {
            files: checked,
            strays: Vec::new(),
        })
    }

    /// Every file's bytes, by its relative path. No path leads out of the folder.
    pub fn files(&self) -> &BTreeMap<String, Vec<u8>> {
        &self.files
    }

    /// The text of each file of one kind that can be decoded.
    pub(crate) fn texts(&self, kind: FileKind, report: &Report) -> Vec<Place> {
        let files = self
            .files
            .iter()
            .filter(|(name, _)| FileKind::of(name) == Some(kind));
        files
            .filter_map(|(name, bytes)| foreign::text(name, bytes, report))
            .filter(|file| !merge::report_conflicts(file, report))
            .collect()
    }

    /// Warns of each file that looks meant to count, and is ignored.
    pub(crate) fn warn_of_strays(&self, report: &Report) {
        for stray in &self.strays {
            report.warn(&Place::of_text(&stray.name, String::new()), stray.problem());
        }
    }

    /// The SHA-256 of all names and contents, in hex.
    pub fn hash(&self) -> String {
        let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
        for (name, bytes) in &self.files {
            for part in [name.as_bytes(), bytes] {
                digest.update(&(part.len() as u64).to_be_bytes());
                digest.update(part);
            }
        }
        hex::encode(digest.finish())
    }
}

fn check_name(name: &str) -> Result<(), Invalid> {
    let plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(is_invisible);
    if name.len() > MAX_NAME_BYTES
        || name.split('/').count() > MAX_DEPTH
        || !name.split('/').all(plain)
    {
        return Err(Invalid::new(
            format!("{} cannot be the name of a policy file", quote(name)),
            format!(
                "use a relative path of at most {MAX_DEPTH} parts and {MAX_NAME_BYTES} bytes, \
                 without `..` or control characters"
            ),
        ));
    }
    match FileKind::of(name) {
        Some(_) => Ok(()),
        None => Err(not_a_part(name)),
    }
}

fn not_a_part(name: &str) -> Invalid {
    Invalid::new(
        format!("{} is not part of a policy folder", quote(name)),
        "a folder has *.cedar files at any depth, *.toml files at its top, and tests/*.toml; \
         with `edition = 2`, tests may also be in folders beneath tests/, and each teams/NAME/ is laid out like the top",
    )
}

fn given_twice(name: &str) -> Invalid {
    let message = format!("the file {} is given twice", quote(name));
    Invalid::new(message, "give each file once")
}

fn check_size(files: usize, bytes: usize) -> Result<(), Invalid> {
    if files > MAX_FILES || bytes > PolicyFolder::MAX_BYTES {
        return Err(too_large());
    }
    Ok(())
}

fn too_large() -> Invalid {
    Invalid::new(
        "the policy folder is too large",
        format!(
            "it may hold {MAX_FILES} policy files with {}MiB in all, among {MAX_ENTRIES} entries \
             at most {MAX_DEPTH} folders deep",
            PolicyFolder::MAX_BYTES >> 20
        ),
    )
}

impl Serialize for PolicyFolder {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let files = self.files.iter();
        serializer.collect_map(files.map(|(name, bytes)| (name, BASE64_STANDARD.encode(bytes))))
    }
}

impl<'de> Deserialize<'de> for PolicyFolder {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut files = Vec::new();
        for (name, text) in BTreeMap::<String, String>::deserialize(deserializer)? {
            let bytes = BASE64_STANDARD.decode(text).map_err(|error| {
                de::Error::custom(format!("the file {} is not base64: {error}", quote(&name)))
            })?;
            files.push((name, bytes));
        }
        Self::from_files(files).map_err(|invalid| de::Error::custom(invalid.with_hint()))
    }
}
