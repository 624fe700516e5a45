//! What a caller's groups give it in the teams of the live revision.

use axum::http::StatusCode;
use stockade_policy::{Team, team_in_name};

use crate::{
    error::{Error, Result},
    state::{SharedState, Snapshot},
    wire::{Principal, Role},
};

/// A way to belong to a team.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Member {
    Author,
    Viewer,
    /// An author or a viewer. Both see the team's files.
    Any,
}

impl Member {
    /// The teams to which the caller belongs in this way.
    pub(crate) fn teams(self, now: &Snapshot, caller: &Principal) -> Vec<String> {
        let belongs = |team: &&Team| match self {
            Self::Author => team.has_author(&caller.groups),
            Self::Viewer => team.has_viewer(&caller.groups),
            Self::Any => team.has_author(&caller.groups) || team.has_viewer(&caller.groups),
        };
        let teams = now.stable.policies.iter().flat_map(|set| set.teams());
        teams
            .filter(belongs)
            .map(|team| team.name.clone())
            .collect()
    }

    /// The same, with every change that any replica has acknowledged.
    pub(crate) async fn teams_now(
        self,
        state: &SharedState,
        caller: &Principal,
    ) -> Result<Vec<String>> {
        if caller.groups.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.teams(&*state.refresh().await?, caller))
    }
}

/// Refuses a caller who may not replace this team's files.
pub(crate) fn check_author(now: &Snapshot, caller: &Principal, team: &str) -> Result<()> {
    let own = Member::Author.teams(now, caller);
    if caller.roles.contains(&Role::Author) || own.iter().any(|own| own == team) {
        return Ok(());
    }
    let message = format!("`{}` is not an author of the team `{team}`", caller.name);
    Err(Error::new(StatusCode::FORBIDDEN, message)
        .hint("the top's authors list a team's groups under `authors` in [teams.NAME]"))
}

/// Whose runs, log or policies a caller sees, apart from its own runs.
pub(crate) enum Sight {
    All,
    Teams(Vec<String>),
}

impl Sight {
    /// For runs, snapshots and the audit log.
    pub(crate) async fn of_runs(state: &SharedState, caller: &Principal) -> Result<Self> {
        Self::of(state, caller, [Role::View, Role::Admin], Member::Viewer).await
    }

    /// For revisions.
    pub(crate) async fn of_policies(state: &SharedState, caller: &Principal) -> Result<Self> {
        Self::of(state, caller, [Role::View, Role::Author], Member::Any).await
    }

    async fn of(
        state: &SharedState,
        caller: &Principal,
        roles: [Role; 2],
        member: Member,
    ) -> Result<Self> {
        match roles.iter().any(|role| caller.roles.contains(role)) {
            true => Ok(Self::All),
            false => member.teams_now(state, caller).await.map(Self::Teams),
        }
    }

    /// The teams that it is limited to.
    pub(crate) fn teams(&self) -> Option<&[String]> {
        match self {
            Self::All => None,
            Self::Teams(teams) => Some(teams),
        }
    }

    /// The caller's name, if it sees nobody else's.
    pub(crate) fn only_own<'a>(&self, caller: &'a Principal) -> Option<&'a str> {
        self.teams()?.is_empty().then_some(&caller.name)
    }

    /// Whether it takes in a team, or for `None` the top.
    pub(crate) fn covers(&self, team: Option<&str>) -> bool {
        self.teams()
            .is_none_or(|teams| teams.iter().any(|own| team == Some(own)))
    }

    pub(crate) fn covers_task(&self, task: &str) -> bool {
        self.covers(team_in_name(task))
    }
}
