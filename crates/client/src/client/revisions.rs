//! Pushing, pulling and following policy revisions.

use std::{fs, path::Path, time::Duration};

use stockade_policy::PolicyFolder;

use super::connection::Client;
use crate::{
    error::{Context, Error, Result},
    wire::{Draft, Merge, Merged, Page, Progress, Push, Review, Revision, Rollback, Stage},
};

const PROGRESS_POLL: Duration = Duration::from_millis(100);
/// How long connected nodes get to take a revision that has gone live.
const ROLLOUT_TIME: Duration = Duration::from_secs(60);

impl Client {
    /// Makes a folder the next revision.
    pub async fn push(&self, push: &Push) -> Result<Revision> {
        self.json(self.post(&["revisions"]).json(push)).await
    }

    /// Replaces one team's files, which the push names as `teams/TEAM/...`.
    pub async fn push_team(&self, team: &str, push: &Push) -> Result<Revision> {
        self.json(self.post(&["teams", team, "revisions"]).json(push))
            .await
    }

    /// Judges a folder, or one team's files, as a push would. It changes nothing.
    pub async fn review(&self, team: Option<&str>, draft: &Draft) -> Result<Review> {
        let request = match team {
            Some(team) => self.post(&["teams", team, "review"]),
            None => self.post(&["drafts", "review"]),
        };
        self.json(request.json(draft)).await
    }

    /// Carries the changes of a folder, or of one team's files, over to the newest revision. It
    /// changes nothing on the server.
    pub async fn merge(&self, team: Option<&str>, merge: &Merge) -> Result<Merged> {
        let request = match team {
            Some(team) => self.post(&["teams", team, "merge"]),
            None => self.post(&["drafts", "merge"]),
        };
        self.json(request.json(merge)).await
    }

    /// The number of the revision that the whole fleet has.
    pub async fn live_revision(&self) -> Result<u64> {
        let history = self.history(&Page::default()).await?;
        let live = history.iter().find(|entry| entry.stage == Stage::Released);
        let live = live.ok_or_else(|| Error::not_found("no revision was released"))?;
        Ok(live.revision)
    }

    /// Makes earlier content the next revision.
    pub async fn roll_back(&self, to: Option<u64>) -> Result<Revision> {
        self.json(self.post(&["rollback"]).json(&Rollback { to }))
            .await
    }

    /// Revisions, newest first.
    pub async fn history(&self, page: &Page) -> Result<Vec<Revision>> {
        self.json(self.get(&["revisions"]).query(page)).await
    }

    /// A revision's files.
    pub async fn pull(&self, revision: u64) -> Result<PolicyFolder> {
        self.json(self.get(&["revisions", &revision.to_string(), "folder"]))
            .await
    }

    /// Writes a revision's files, by default the newest live one's, into a folder that is new
    /// or empty. Returns the revision's number.
    pub async fn pull_into(&self, revision: Option<u64>, folder: &Path) -> Result<u64> {
        let revision = match revision {
            Some(revision) => revision,
            None => self.live_revision().await?,
        };
        let files = self.pull(revision).await?;
        if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(
                Error::conflict(format_args!("{} is not empty", folder.display()))
                    .hint("name a new folder"),
            );
        }
        for (name, bytes) in files.files() {
            let path = folder.join(name);
            let written = fs::create_dir_all(path.parent().unwrap_or(folder))
                .and_then(|()| fs::write(&path, bytes));
            written.context(format_args!("cannot write {}", path.display()))?;
        }
        Ok(revision)
    }

    /// How far a revision has got.
    pub async fn progress(&self, revision: u64) -> Result<Progress> {
        self.json(self.get(&["revisions", &revision.to_string()]))
            .await
    }

    /// Reports a revision's progress until it is rolled back, or is on every connected node, or
    /// has been live for a minute. Returns the last report.
    pub async fn await_rollout(
        &self,
        revision: u64,
        mut report: impl FnMut(&Progress),
    ) -> Result<Progress> {
        let mut live_since = None;
        loop {
            let progress = self.progress(revision).await?;
            report(&progress);
            let over = match progress.revision.stage {
                Stage::Canary => false,
                Stage::RolledBack => true,
                Stage::Released => {
                    let since = live_since.get_or_insert_with(std::time::Instant::now);
                    progress.waiting_for.is_empty() || since.elapsed() > ROLLOUT_TIME
                }
            };
            if over {
                return Ok(progress);
            }
            tokio::time::sleep(PROGRESS_POLL).await;
        }
    }

    /// Replaces the key that signs revisions.
    pub async fn rotate_signing_key(&self) -> Result<Revision> {
        self.json(self.post(&["signing-key"])).await
    }
}
