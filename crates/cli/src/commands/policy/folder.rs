//! Reading a policy folder that a command names.

use std::path::Path;

use stockade_policy::{Invalid, PolicyFolder, PolicySet, Proposal};

pub(super) fn compile(folder: &Path) -> miette::Result<PolicySet> {
    Ok(PolicySet::compile(&PolicyFolder::read(folder)?)?)
}

/// The folder with the files that a push of it would keep of the `live` one's teams.
pub(super) fn compile_over(
    folder: &PolicyFolder,
    live: &PolicyFolder,
) -> miette::Result<PolicySet> {
    Ok(Proposal::of_top(folder, live)?.compile()?)
}

/// A whole folder, or one that holds the files of `team`.
pub(in crate::commands) fn read_part(
    folder: &Path,
    team: Option<&str>,
) -> Result<PolicyFolder, Invalid> {
    match team {
        Some(team) => PolicyFolder::read_team(folder, team),
        None => PolicyFolder::read(folder),
    }
}
