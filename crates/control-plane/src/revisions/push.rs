//! Makes a revision of a pushed folder, or of one team's files, while others push too.

use std::{sync::Arc, time::Duration};

use stockade_policy::{PolicyFolder, PolicySet, Proposal};
use stockade_protocol::Code;
use tokio::time::Instant;

use super::{Revisions, canaries, origin, pins};
use crate::{
    approvals::Leave,
    audit::Action,
    auth::check_author,
    error::{Error, Result},
    names::check_name,
    state::{CanaryPlan, Content, Origin, Snapshot, vet_proposal},
    wire::{Principal, Push, Revision},
};

const MAX_MESSAGE_BYTES: usize = 4096;
/// Canaries take no runs, so one team may not make canaries of the whole fleet.
const MOST_TEAM_CANARIES: u8 = 25;
/// How long a push waits for other teams' pushes and canaries. A client waits for two minutes.
const PATIENCE: Duration = Duration::from_secs(90);

/// One push, through all its attempts.
struct Job<'a> {
    author: &'a Principal,
    team: Option<&'a str>,
    push: Push,
    /// The revision that its author last saw.
    base: u64,
    /// The tags that have been looked up for it.
    digests: pins::Digests,
}

/// A revision that has been validated on top of `before`.
struct Candidate {
    before: Arc<Snapshot>,
    content: Content,
    /// Held until the revision is loaded, which then reuses its rules.
    _policies: Arc<PolicySet>,
    plan: Option<CanaryPlan>,
    too_old: Vec<String>,
    leave: Leave,
}

impl Revisions {
    /// Validates, signs and stores a folder, or the files of `team`. Once this returns, no new run
    /// is decided by an older one, except on the nodes that a canary has not reached.
    pub(crate) async fn push(
        &self,
        author: &Principal,
        team: Option<&str>,
        push: Push,
    ) -> Result<Revision> {
        check(&push, team)?;
        let deadline = Instant::now() + PATIENCE;
        let mut now = self.state.refresh().await?;
        let mut job = Job {
            base: push.base.unwrap_or(now.state.newest()),
            digests: pins::Digests::new(),
            author,
            team,
            push,
        };
        // The first attempt may wait for registries, so it holds nobody up. Later ones take turns.
        let mut turn = None;
        loop {
            team.map_or(Ok(()), |team| check_author(&now, author, team))?;
            if let Some(canary) = now.state.canary()
                && (team.is_some() || canary.is_a_teams())
            {
                turn = None;
                self.await_verdict(canary.seal.revision, deadline).await?;
            } else {
                let candidate = self.prepare(&mut job, now).await?;
                if turn.is_none() {
                    turn = Some(self.pushing.lock().await);
                }
                if let Some(number) = self.commit(&job, &candidate).await? {
                    drop(turn);
                    let revision = self.announce(Action::PolicyPushed, number).await?;
                    return Ok(Revision {
                        too_old: candidate.too_old,
                        ..revision
                    });
                }
            }
            if deadline <= Instant::now() {
                return Err(Error::busy("other pushes kept coming first").hint("try again"));
            }
            now = self.state.refresh().await?;
        }
    }

    /// What pushing `pushed` over `live` would make live, without the digests of its tags.
    pub(crate) fn propose(
        team: Option<&str>,
        pushed: &PolicyFolder,
        live: &PolicyFolder,
    ) -> Result<Proposal> {
        let live = pins::without_pins(live)?;
        let proposal = match team {
            Some(team) => Proposal::of_team(team, pushed, &live),
            None => Proposal::of_top(&pins::without_pins(pushed)?, &live),
        };
        proposal.map_err(|problem| Error {
            hint: problem.hint,
            ..Error::invalid(problem.message)
        })
    }

    /// A revision's folder as it was pushed, which is how a proposal can be compared with it.
    pub(crate) fn unpinned(folder: &PolicyFolder) -> Result<Content> {
        Content::of(&pins::without_pins(folder)?)
    }

    /// The connected nodes that would refuse these policies.
    pub(crate) fn too_old_for(&self, policies: &PolicySet) -> Vec<String> {
        let mut old = self.links.all();
        old.retain(|link| link.facts.features.is_empty());
        if old.is_empty() || !policies.is_too_new_for_first_nodes() {
            return Vec::new();
        }
        old.iter().map(|link| link.node.name.clone()).collect()
    }

    async fn await_verdict(&self, revision: u64, deadline: Instant) -> Result<()> {
        let mut snapshots = self.state.watch();
        let is_over = |now: &Arc<Snapshot>| {
            let canary = now.state.canary();
            canary.is_none_or(|canary| canary.seal.revision != revision)
        };
        let over = async { snapshots.wait_for(is_over).await.is_ok() };
        match tokio::time::timeout_at(deadline, over).await {
            Ok(true) => Ok(()),
            _ => Err(
                Error::conflict(format_args!("revision {revision} is still on its canaries")).hint(
                    "try again; the role `author` can stop it with `stockade policy rollback`",
                ),
            ),
        }
    }

    async fn prepare(&self, job: &mut Job<'_>, before: Arc<Snapshot>) -> Result<Candidate> {
        let live = self.folder_of(before.state.stable().revision).await?;
        let proposal = Self::propose(job.team, &job.push.folder, &live)?;
        let (proposal, mut policies) = vet_proposal(proposal).await?;
        if self.would_undo(job.base, &before, &proposal, &live).await? {
            let (newest, base) = (before.state.newest(), job.base);
            let message = format!("the newest revision is {newest}, and this push replaces {base}");
            return Err(Error::conflict(message).hint(format_args!(
                "merge its changes first, as `stockade policy merge DIR --base {base}` does"
            )));
        }
        let too_old = self.too_old_for(&policies);
        if !too_old.is_empty() && too_old.len() >= self.links.all().len() {
            let names = too_old.join(", ");
            let message = format!("every connected node is too old for this folder: {names}");
            return Err(Error::conflict(message)
                .with_code(Code::Invalid)
                .hint("upgrade the nodes first"));
        }
        let kept = pins::kept(&live, before.stable.policies.as_deref(), &proposal);
        let pinned = self
            .pins
            .add(proposal.folder(), &policies, &kept, &mut job.digests);
        let pinned = pinned.await?;
        let content = Content::of(pinned.as_ref().unwrap_or(proposal.folder()))?;
        if pinned.is_some() {
            policies = content.compile().await?;
        }
        let plan = (job.push.canary)
            .map(|percent| {
                canaries::plan(&self.links, &before, &policies, percent, proposal.team())
            })
            .transpose()?;
        let leave = self
            .second_person
            .leave(&job.author.name, &before, &content, &policies);
        let leave = leave.await?;
        Ok(Candidate {
            leave,
            before,
            content,
            _policies: policies,
            plan,
            too_old,
        })
    }

    /// Whether a push would undo a revision after `base`. With teams, only one that changed the
    /// same files counts.
    pub(super) async fn would_undo(
        &self,
        base: u64,
        now: &Snapshot,
        proposal: &Proposal,
        live: &PolicyFolder,
    ) -> Result<bool> {
        let newest = now.state.newest();
        if (1..newest).contains(&base) && !live.defined_teams().is_empty() {
            let then = pins::without_pins(&self.folder_of(base).await?)?;
            return Ok(!proposal.replaces_the_same_in(&then, &pins::without_pins(live)?));
        }
        Ok(base != newest)
    }

    /// The new revision's number, unless another came first.
    async fn commit(&self, job: &Job<'_>, candidate: &Candidate) -> Result<Option<u64>> {
        let Candidate {
            before,
            content,
            plan,
            ..
        } = candidate;
        let origin = Origin {
            commit: job.push.commit.clone(),
            team: job.team.map(String::from),
            ..origin(&job.author.name, job.push.message.clone())
        };
        let committed = self.state.update(|state, transaction| {
            if state.newest() != before.state.newest() || state.stable() != before.state.stable() {
                return Ok(None);
            }
            candidate.leave.spend(transaction);
            content.save(transaction);
            state
                .push(content.digest.clone(), origin.clone(), plan.clone())
                .map(Some)
        });
        committed.await
    }
}

fn check(push: &Push, team: Option<&str>) -> Result<()> {
    if push.message.len() > MAX_MESSAGE_BYTES {
        return Err(Error::invalid(format_args!(
            "a message can have at most {MAX_MESSAGE_BYTES} bytes"
        )));
    }
    if team.is_some() && push.canary > Some(MOST_TEAM_CANARIES) {
        return Err(Error::invalid(format_args!(
            "a team's canaries can be at most {MOST_TEAM_CANARIES} percent of the nodes"
        )));
    }
    let mut commit = push.commit.iter();
    commit.try_for_each(|commit| check_name("a commit", commit))
}
