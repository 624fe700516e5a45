//! Which team a file or a name belongs to. Both say so by how they begin.

use crate::invalid::{Invalid, quote};

const MAX_BYTES: usize = 48;

/// The folder that holds each team's own.
pub(crate) const TEAMS: &str = "teams";

pub(crate) fn check_team_name(name: &str) -> Result<(), Invalid> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let fits = name.starts_with(plain) && name.chars().all(|c| plain(c) || c == '-' || c == '_');
    if fits && name.len() <= MAX_BYTES && name != TEAMS {
        return Ok(());
    }
    Err(Invalid::new(
        format!("{} cannot be the name of a team", quote(name)),
        format!(
            "use up to {MAX_BYTES} lower-case letters, digits, `-` and `_`, beginning with a \
             letter or digit; `{TEAMS}` itself is taken"
        ),
    ))
}

/// For the file `teams/web/a.cedar`, the team `web` and `a.cedar`.
pub(crate) fn split_team_file(file: &str) -> Option<(&str, &str)> {
    file.strip_prefix(TEAMS)?.strip_prefix('/')?.split_once('/')
}

/// The team in whose folder a file lies.
pub(crate) fn team_of_file(file: &str) -> Option<&str> {
    split_team_file(file).map(|(team, _)| team)
}

/// For the task, task group, probe or policy `web/build`, the team `web`, if there is such a team.
pub fn team_in_name(name: &str) -> Option<&str> {
    name.split_once('/').map(|(team, _)| team)
}

/// The full name of something that `team` defines.
pub(crate) fn qualified(team: &str, name: &str) -> String {
    match team_in_name(name) == Some(team) {
        true => name.into(),
        false => format!("{team}/{name}"),
    }
}

/// The team's folder, which is also the name of the task group that holds all its tasks.
pub(crate) fn team_folder(team: &str) -> String {
    format!("{TEAMS}/{team}")
}
