//! The parts of a folder that belong to its teams.

use std::collections::BTreeSet;

use super::{FileKind, PolicyFolder};
use crate::invalid::Invalid;
use crate::name::team_of_file;
use crate::settings::defined_teams;
use crate::source::Place;

impl PolicyFolder {
    /// The files of these teams, by their paths in the whole folder.
    pub fn of_teams(&self, teams: &[impl AsRef<str>]) -> Self {
        let defined = self.defined_teams();
        let is_wanted = |team: &str| teams.iter().any(|wanted| wanted.as_ref() == team);
        self.filtered(|team| team.is_some_and(|team| is_wanted(team) && defined.contains(team)))
    }

    /// The names in its `[teams]` tables.
    pub fn defined_teams(&self) -> BTreeSet<String> {
        let top = self.files.iter().filter(|(name, _)| {
            team_of_file(name).is_none() && FileKind::of(name) == Some(FileKind::Settings)
        });
        top.filter_map(|(name, bytes)| Place::of_file(name, bytes).ok())
            .flat_map(|file| defined_teams(&file))
            .collect()
    }

    /// The files whose team is wanted. The top's have none.
    pub(crate) fn filtered(&self, is_wanted: impl Fn(Option<&str>) -> bool) -> Self {
        let files = self.files.iter();
        let files = files.filter(|(name, _)| is_wanted(team_of_file(name)));
        Self {
            files: files
                .map(|(name, bytes)| (name.clone(), bytes.clone()))
                .collect(),
            strays: Vec::new(),
        }
    }

    /// The files of both.
    pub(crate) fn joined(&self, other: Self) -> Result<Self, Invalid> {
        Self::from_files(self.files.clone().into_iter().chain(other.files))
    }
}
