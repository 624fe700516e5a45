//! Relates drafts to the history: what has changed since one began, and merging that into it.

use stockade_policy::{PolicyFolder, Proposal};
use tokio::task::spawn_blocking;

use super::{Revisions, pins::without_pins};
use crate::{
    auth::Sight,
    error::{Error, Result},
    wire::{Merge, Merged, Page, Stage, TextChanges},
};

impl Revisions {
    /// The newest revision, if a push of `proposal` with this `base` would be refused for it.
    pub(crate) async fn behind(&self, base: u64, proposal: &Proposal) -> Result<Option<u64>> {
        let now = self.state.refresh().await?;
        let live = self.folder_of(now.state.stable().revision).await?;
        let is_behind = self.would_undo(base, &now, proposal, &live).await?;
        Ok(is_behind.then(|| now.state.newest()))
    }

    /// The draft on top of the newest revision, even if that is on its canaries. A team's draft
    /// stands on a canary only if the canary is the team's own.
    pub(crate) async fn merge(&self, team: Option<&str>, merge: Merge) -> Result<Merged> {
        let now = self.state.refresh().await?;
        let newest = self.revision(now.state.newest()).await?;
        let onto = match team.is_none() || newest.team.as_deref() == team {
            true => newest.revision,
            false => now.state.stable().revision,
        };
        let (ancestor, newer) = (self.ancestor(&merge).await?, self.folder_of(onto).await?);
        // This refuses a team's draft that has another's files.
        Self::propose(team, &merge.folder, &newer)?;
        let part = |folder: &PolicyFolder| match team {
            Some(team) => Ok(folder.of_teams(&[team])),
            None => without_pins(folder),
        };
        let (ancestor, newer) = (part(&ancestor)?, part(&newer)?);
        let draft = without_pins(&merge.folder)?;
        let work = move || {
            let folder = draft.merge(&ancestor, &newer, &format!("revision {onto}"));
            folder.map(|folder| Merged {
                conflicts: folder.conflicts(),
                base: onto,
                folder,
            })
        };
        spawn_blocking(work).await?.map_err(|problem| Error {
            hint: problem.hint,
            ..Error::invalid(problem.message)
        })
    }

    /// The folder from which a draft's own changes are counted.
    async fn ancestor(&self, merge: &Merge) -> Result<PolicyFolder> {
        let base = merge.base;
        let number = match (self.revision(base).await?.stage, merge.keep_failed) {
            (Stage::RolledBack, Some(true)) => self.live_before(base).await?.unwrap_or(base),
            (Stage::RolledBack, None) => {
                let message = format!("revision {base} was stopped at its canaries");
                return Err(Error::conflict(message).hint(
                    "say whether its changes stay in the draft: --keep-failed or --drop-failed, \
                     or `keep_failed` in the API",
                ));
            }
            _ => base,
        };
        self.folder_of(number).await
    }

    /// The last revision before this one that went to the whole fleet.
    pub(crate) async fn live_before(&self, number: u64) -> Result<Option<u64>> {
        let page = Page {
            before: Some(number.to_string()),
            limit: Some(u32::MAX),
        };
        let earlier = self.history(&page).await?;
        let live = earlier.iter().find(|entry| entry.stage == Stage::Released);
        Ok(live.map(|entry| entry.revision))
    }

    pub(crate) async fn text_changes(
        &self,
        sight: &Sight,
        from: Option<u64>,
        number: u64,
    ) -> Result<TextChanges> {
        let new = self.folder_in(sight, number).await?;
        let from = match from {
            Some(from) => Some(from),
            None => self.live_before(number).await?,
        };
        let old = match from {
            Some(from) => self.folder_in(sight, from).await?,
            None => PolicyFolder::from_files::<&str, &str>([]).map_err(Error::invalid)?,
        };
        let files = spawn_blocking(move || old.changed_files(&new)).await?;
        Ok(TextChanges { from, files })
    }

    /// A revision's files, as far as a caller may see them.
    pub(crate) async fn folder_in(&self, sight: &Sight, number: u64) -> Result<PolicyFolder> {
        let folder = self.content(number).await?.folder()?;
        Ok(match sight.teams() {
            Some(teams) => folder.of_teams(teams),
            None => folder,
        })
    }
}
