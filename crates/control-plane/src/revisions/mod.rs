//! Revisions: pushing, rolling back, rotating the key that signs them, and their history.

mod canaries;
mod drafts;
mod pins;
mod push;

use std::sync::Arc;

use jiff::Timestamp;
use stockade_policy::{PolicyFolder, Proposal, TestReport};
use stockade_protocol::{Code, bundle::SigningKey};
use tokio::sync::Mutex;

pub(crate) use self::pins::Pins;
use crate::{
    approvals::SecondPerson,
    audit::{Action, Log},
    auth::Sight,
    error::{Error, Result},
    fleet::Links,
    state::{Content, Origin, REVISION, SharedState, Snapshot, revision_key},
    store::{Range, Store, persist},
    wire::{Page, Progress, Revision, Stage},
};

/// Makes revisions, and says what became of them.
pub(crate) struct Revisions {
    store: Arc<Store>,
    state: Arc<SharedState>,
    links: Arc<Links>,
    audit: Arc<Log>,
    pins: Pins,
    second_person: SecondPerson,
    /// Held by the push whose turn it is.
    pushing: Mutex<()>,
}

impl Revisions {
    pub(crate) fn new(
        store: Arc<Store>,
        state: Arc<SharedState>,
        links: Arc<Links>,
        audit: Arc<Log>,
        pins: Pins,
        second_person: SecondPerson,
    ) -> Self {
        Self {
            store,
            state,
            links,
            audit,
            pins,
            second_person,
            pushing: Mutex::new(()),
        }
    }

    /// Makes the folder that a server is started with the fleet's, unless it is the one of the last
    /// start: a restart must not undo a push. Like a push, it keeps the teams that it has no files for.
    pub(crate) async fn seed(&self, seed: &Content) -> Result<()> {
        loop {
            let before = self.state.refresh().await?;
            if before.state.seed.as_ref() == Some(&seed.digest) {
                return Ok(());
            }
            let live = self.folder_of(before.state.stable().revision).await?;
            let given = seed.folder()?;
            let whole = Proposal::of_top(&given, &live).map_err(Error::invalid)?;
            let content = Content::of(whole.folder())?;
            if content.digest != seed.digest {
                // The invariants that it was given must hold for the teams that it keeps, too.
                let (policies, given) = (content.compile().await?, given.clone());
                let proof = tokio::task::spawn_blocking(move || policies.test_at_any_time(&given));
                let report = proof.await?.and_then(TestReport::into_result);
                report.map_err(crate::state::rejected)?;
            }
            let seeded = self.state.update(|state, transaction| {
                if state.stable() != before.state.stable() {
                    return Ok(false);
                }
                state.seed = Some(seed.digest.clone());
                if state.stable().digest != content.digest {
                    content.save(transaction);
                    let message = "The folder given with --policies changed";
                    let origin = Origin::automatic(Timestamp::now(), message);
                    state.impose(content.digest.clone(), origin)?;
                }
                Ok(true)
            });
            if seeded.await? {
                return Ok(());
            }
        }
    }

    pub(crate) async fn roll_back(&self, author: &str, to: Option<u64>) -> Result<Revision> {
        let before = self.state.refresh().await?;
        let earlier = match to {
            Some(number) => self.revision(number).await?,
            None if before.state.canary().is_some() => {
                self.revision(before.state.stable().revision).await?
            }
            None => self.previous_content(&before).await?,
        };
        if earlier.stage != Stage::Released {
            return Err(Error::conflict(format_args!(
                "revision {} never passed its canaries",
                earlier.revision
            ))
            .with_code(Code::Invalid)
            .hint(format_args!(
                "to try it again, pull it, run `stockade policy merge DIR --base {} --keep-failed`, and push it",
                earlier.revision
            )));
        }
        let content = Content::load(&self.store, &earlier.digest).await?;
        let policies = content.compile().await?;
        let leave = (self
            .second_person
            .leave(author, &before, &content, &policies))
        .await?;
        let origin = Origin {
            commit: earlier.commit,
            ..origin(
                author,
                format!("Roll back to revision {}", earlier.revision),
            )
        };
        let revision =
            self.state.update(
                |state, transaction| match state.newest() == before.state.newest() {
                    true => {
                        leave.spend(transaction);
                        state.impose(content.digest.clone(), origin.clone())
                    }
                    false => Err(Error::conflict("another revision has just been made")
                        .hint("see `stockade policy history`")),
                },
            );
        self.announce(Action::PolicyRolledBack, revision.await?)
            .await
    }

    async fn previous_content(&self, now: &Snapshot) -> Result<Revision> {
        let current = now.state.stable().digest.hex();
        let recent = self
            .store
            .list::<Revision>(&Range::of(REVISION).last(1000))
            .await?;
        let previous = recent
            .into_iter()
            .find(|entry| entry.stage == Stage::Released && entry.digest != current);
        previous.ok_or_else(|| {
            Error::conflict("no recent revision has other content")
                .with_code(Code::Invalid)
                .hint("name one")
        })
    }

    pub(crate) async fn rotate_key(&self, author: &str) -> Result<Revision> {
        let (key, origin) = (
            SigningKey::generate()?,
            origin(author, "Rotate the signing key".into()),
        );
        let revision = self
            .state
            .update(|state, _| state.rotate(key.clone(), origin.clone()))
            .await?;
        self.announce(Action::SigningKeyRotated, revision).await
    }

    async fn announce(&self, action: Action, number: u64) -> Result<Revision> {
        // The revision is stored, so an outage at this moment must not be reported as its failure.
        let key = revision_key(number);
        let entry: Option<Revision> = persist("reading a revision", || self.store.get(&key)).await;
        let entry = entry.ok_or_else(|| Error::unavailable("the store has lost the revision"))?;
        let detail = match &entry.team {
            Some(team) => format!("revision {number}, of the team {team}"),
            None => format!("revision {number}"),
        };
        self.audit.record(action, &entry.author, detail).await;
        Ok(entry)
    }

    pub(crate) async fn revision(&self, number: u64) -> Result<Revision> {
        let entry = self.store.get(&revision_key(number)).await?;
        entry.ok_or_else(|| Error::not_found(format_args!("there is no revision {number}")))
    }

    /// The policy folder of a revision.
    pub(crate) async fn content(&self, number: u64) -> Result<Content> {
        Content::load(&self.store, &self.revision(number).await?.digest).await
    }

    /// A revision's files; none if this version cannot read them, so that a push can replace it.
    pub(crate) async fn folder_of(&self, number: u64) -> Result<PolicyFolder> {
        let nothing = |_| PolicyFolder::from_files::<&str, &str>([]).map_err(Error::invalid);
        self.content(number).await?.folder().or_else(nothing)
    }

    /// The history as a caller may see it. For a team's members, that is their teams' pushes, and
    /// the number of the live revision.
    pub(crate) async fn history_in(&self, sight: &Sight, page: &Page) -> Result<Vec<Revision>> {
        let live = self.state.refresh().await?.state.stable().revision;
        if sight.teams().is_none() {
            let entries = self.history(page).await?.into_iter();
            return Ok(entries.map(|entry| seen_in(sight, live, entry)).collect());
        }
        let (mut found, mut before) = (Vec::new(), page.before.clone());
        while found.len() < page.size() {
            let limit = Some(u32::MAX);
            let entries = self.history(&Page { before, limit }).await?;
            let Some(last) = entries.last() else { break };
            before = Some(last.revision.to_string());
            let is_shown =
                |entry: &Revision| entry.revision == live || sight.covers(entry.team.as_deref());
            found.extend(
                entries
                    .into_iter()
                    .filter(is_shown)
                    .map(|entry| seen_in(sight, live, entry)),
            );
        }
        found.truncate(page.size());
        Ok(found)
    }

    pub(crate) async fn history(&self, page: &Page) -> Result<Vec<Revision>> {
        let before = page.before.as_ref().map(|number| format!("{number:0>20}"));
        self.store
            .list(&Range::of(REVISION).before(before).last(page.size()))
            .await
    }

    pub(crate) async fn progress(&self, sight: &Sight, number: u64) -> Result<Progress> {
        // In this order, an entry that is still a canary has been so since before the snapshot.
        let snapshot = self.state.refresh().await?;
        let revision = self.revision(number).await?;
        let (done, waiting_for) = match snapshot.state.canary() {
            Some(canary) if revision.stage == Stage::Canary => (
                canary.passed.len(),
                canary
                    .plan
                    .nodes
                    .difference(&canary.passed)
                    .cloned()
                    .collect(),
            ),
            _ => {
                let (done, behind): (Vec<_>, Vec<_>) = self
                    .links
                    .all()
                    .into_iter()
                    .partition(|link| link.revision() >= Some(number));
                (
                    done.len(),
                    behind.iter().map(|link| link.node.name.clone()).collect(),
                )
            }
        };
        Ok(Progress {
            revision: seen_in(sight, snapshot.state.stable().revision, revision),
            done,
            waiting_for,
        })
    }
}

/// An entry of the history, without who made it and why unless the caller may know that.
fn seen_in(sight: &Sight, live: u64, mut entry: Revision) -> Revision {
    entry.in_force = entry.revision == live;
    if sight.covers(entry.team.as_deref()) {
        return entry;
    }
    Revision {
        author: "(hidden)".into(),
        message: String::new(),
        commit: None,
        team: None,
        failure: None,
        ..entry
    }
}

fn origin(author: &str, message: String) -> Origin {
    Origin {
        author: author.to_owned(),
        ..Origin::automatic(Timestamp::now(), message)
    }
}
