//! The fleet's shared state, and the rules of a rollout, free of I/O.
//!
//! Replicas change it only by compare-and-swap, so whichever replica hears a verdict or notices a
//! deadline can take the next step, and none leads.
//!
//! A revision that goes to the whole fleet is *live*. The API and the store call that stage
//! `released`.

#[cfg(test)]
mod simulation;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_protocol::{
    Blob,
    bundle::{KeyError, Seal, SigningKey, Succession},
    link::{Block, Requester, Trial, TrialVerdict},
};

use crate::{
    error::{Error, Result},
    names::AUTOMATIC,
    wire::{BlockTarget, Revision, Stage},
};

/// Canaries that have not all passed in this time, and some more for each task, have failed.
const CANARY_SECONDS: i64 = 120;
const CANARY_SECONDS_PER_TASK: i64 = 10;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct FleetState {
    /// Rises with every change.
    pub(crate) edition: u64,
    pub(crate) blocks: BTreeSet<Block>,
    /// Apart from `blocks`, which go to nodes of any version.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) blocked_groups: BTreeSet<String>,
    pub(crate) drained: BTreeSet<String>,
    /// Rises with every change of a node's labels, which makes each replica read them again.
    #[serde(default)]
    pub(crate) relabellings: u64,
    /// Rises with every revocation, which makes each replica check its nodes again.
    pub(crate) revocations: u64,
    /// The digest of the folder that a server was last started with.
    pub(crate) seed: Option<Blob>,
    /// Rises with every change of the CA, which makes each replica read that again.
    #[serde(default)]
    pub(crate) authority_edition: u64,
    /// Stored here only while a replica of the previous version may read it. Otherwise it has a
    /// document of its own, and is here only during an update.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) signing_key: Option<Blob>,
    successions: Vec<Succession>,
    stable: Seal,
    canary: Option<Canary>,
    /// Entries of the history that must be stored together with this state.
    #[serde(skip)]
    unsaved: Vec<Revision>,
}

/// A revision that is being tried on some nodes.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Canary {
    pub(crate) seal: Seal,
    pub(crate) plan: CanaryPlan,
    pub(crate) passed: BTreeSet<String>,
    entry: Revision,
}

impl Canary {
    pub(crate) fn is_a_teams(&self) -> bool {
        self.entry.team.is_some()
    }
}

/// Where a revision is tried, and with which tasks' grants.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct CanaryPlan {
    pub(crate) nodes: BTreeSet<String>,
    pub(crate) tasks: Vec<String>,
    /// The team that pushed the revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) team: Option<String>,
}

/// Who makes a revision, when and why.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub(crate) author: String,
    pub(crate) time: Timestamp,
    pub(crate) message: String,
    pub(crate) commit: Option<String>,
    /// The team whose files alone it replaces.
    pub(crate) team: Option<String>,
}

impl Origin {
    /// A revision that the control plane makes by itself.
    pub(crate) fn automatic(time: Timestamp, message: impl Into<String>) -> Self {
        Self {
            author: AUTOMATIC.into(),
            time,
            message: message.into(),
            commit: None,
            team: None,
        }
    }

    fn entry(self, seal: &Seal, stage: Stage) -> Revision {
        Revision {
            revision: seal.revision,
            digest: seal.digest.hex(),
            author: self.author,
            time: self.time,
            message: self.message,
            commit: self.commit,
            team: self.team,
            stage,
            failure: None,
            too_old: Vec::new(),
            in_force: false,
        }
    }
}

impl FleetState {
    /// The blocks of groups.
    pub(crate) fn group_blocks(&self) -> impl Iterator<Item = BlockTarget> {
        self.blocked_groups.iter().cloned().map(BlockTarget::Group)
    }

    /// The message for a run that a block of any kind stops.
    pub(crate) fn stops(&self, requester: &Requester, task: &str) -> Option<String> {
        let mut blocks = self.blocks.iter();
        let reason = blocks.find_map(|block| block.stops(requester, task));
        reason.or_else(|| self.group_blocks().find_map(|it| it.stops(requester, task)))
    }

    /// A new fleet, at revision 1.
    pub(crate) fn new(signing_key: Blob, digest: Blob, origin: Origin) -> Result<Self> {
        let stable = SigningKey::load(&signing_key)?.seal(1, digest);
        Ok(Self {
            edition: 1,
            blocks: BTreeSet::new(),
            blocked_groups: BTreeSet::new(),
            drained: BTreeSet::new(),
            relabellings: 0,
            revocations: 0,
            seed: None,
            authority_edition: 0,
            signing_key: Some(signing_key),
            successions: Vec::new(),
            unsaved: vec![origin.entry(&stable, Stage::Released)],
            stable,
            canary: None,
        })
    }

    pub(super) fn signing_key(&self) -> Result<SigningKey> {
        let key = self.signing_key.as_ref().ok_or(KeyError)?;
        Ok(SigningKey::load(key)?)
    }

    pub(crate) fn successions(&self) -> &[Succession] {
        &self.successions
    }

    /// The revision of every node that is no canary.
    pub(crate) fn stable(&self) -> &Seal {
        &self.stable
    }

    pub(crate) fn canary(&self) -> Option<&Canary> {
        self.canary.as_ref()
    }

    pub(crate) fn newest(&self) -> u64 {
        self.canary()
            .map_or(&self.stable, |canary| &canary.seal)
            .revision
    }

    /// The revision that a node should hold.
    pub(crate) fn target(&self, node: &str) -> &Seal {
        let canary = self
            .canary()
            .filter(|canary| canary.plan.nodes.contains(node));
        canary.map_or(&self.stable, |canary| &canary.seal)
    }

    /// The verdict that a node owes. Until it has passed, the node gets no tasks.
    pub(crate) fn trial(&self, node: &str) -> Option<Trial> {
        let canary = self.canary()?;
        (canary.plan.nodes.contains(node) && !canary.passed.contains(node)).then(|| Trial {
            seal: canary.seal.clone(),
            tasks: canary.plan.tasks.clone(),
            team: canary.plan.team.clone(),
        })
    }

    /// Issues the next revision: to the plan's nodes, or with no plan to all.
    pub(crate) fn push(
        &mut self,
        digest: Blob,
        origin: Origin,
        plan: Option<CanaryPlan>,
    ) -> Result<u64> {
        self.refuse_during_canary()?;
        let Some(plan) = plan else {
            return self.go_live(digest, origin, 0);
        };
        let seal = self.signing_key()?.seal(self.newest() + 1, digest);
        let entry = origin.entry(&seal, Stage::Canary);
        self.unsaved.push(entry.clone());
        self.canary = Some(Canary {
            seal,
            plan,
            passed: BTreeSet::new(),
            entry,
        });
        Ok(self.newest())
    }

    /// Issues content to all nodes at once, which also stops a canary.
    pub(crate) fn impose(&mut self, digest: Blob, origin: Origin) -> Result<u64> {
        self.go_live(digest, origin, 0)
    }

    /// Replaces the signing key, and issues the stable content under the new one.
    pub(crate) fn rotate(&mut self, next: Blob, origin: Origin) -> Result<u64> {
        self.refuse_during_canary()?;
        let succession = self
            .signing_key()?
            .hand_over(SigningKey::load(&next)?.public());
        self.successions.push(succession);
        self.signing_key = Some(next);
        self.go_live(self.stable.digest.clone(), origin, 0)
    }

    /// Takes a canary's verdict. One failure rolls back; the last pass makes it live.
    pub(crate) fn judge(
        &mut self,
        node: &str,
        verdict: &TrialVerdict,
        now: Timestamp,
    ) -> Result<()> {
        if self
            .trial(node)
            .is_none_or(|trial| trial.seal != verdict.seal)
        {
            return Ok(());
        }
        if let Some(failure) = &verdict.failure {
            return self.fail_canary(&format!("on {node}, {failure}"), now);
        }
        if let Some(canary) = &mut self.canary {
            canary.passed.insert(node.to_owned());
        }
        if let Some(canary) = self
            .canary
            .take_if(|canary| canary.passed == canary.plan.nodes)
        {
            self.stable = canary.seal;
            self.unsaved.push(Revision {
                stage: Stage::Released,
                ..canary.entry
            });
        }
        Ok(())
    }

    /// The revision whose canaries have been silent for too long, if there is one.
    pub(crate) fn overdue(&self, now: Timestamp) -> Option<&Canary> {
        self.canary().filter(|canary| {
            let allowed = CANARY_SECONDS + CANARY_SECONDS_PER_TASK * canary.plan.tasks.len() as i64;
            now.duration_since(canary.entry.time).as_secs() > allowed
        })
    }

    /// Rolls back a revision that is overdue.
    pub(crate) fn expire(&mut self, now: Timestamp) -> Result<()> {
        let Some(canary) = self.overdue(now) else {
            return Ok(());
        };
        let silent: Vec<_> = canary
            .plan
            .nodes
            .difference(&canary.passed)
            .cloned()
            .collect();
        let failure = format!("no verdict came from {} in time", silent.join(", "));
        self.fail_canary(&failure, now)
    }

    /// Whether a node holds a revision that would keep it from taking its target.
    pub(crate) fn is_ahead(&self, node: &str, held: &Seal) -> bool {
        let target = self.target(node);
        held.revision >= target.revision && held != target
    }

    /// Issues the stable content above a revision that was forgotten in a restore. The seal proves
    /// that the revision was issued, so a node cannot drive the numbers up.
    pub(crate) fn overtake(&mut self, node: &str, held: &Seal, now: Timestamp) -> Result<()> {
        if self.is_ahead(node, held) && held.is_by(&self.signing_key()?.public()) {
            let message = format!(
                "Reissue revision {}: {node} holds a revision {} that this store does not know",
                self.stable.revision, held.revision
            );
            self.go_live(
                self.stable.digest.clone(),
                Origin::automatic(now, message),
                held.revision,
            )?;
        }
        Ok(())
    }

    /// Describes the unsaved revisions that went live with no person's order. `on_trial` is the
    /// revision that was on its canaries before the change.
    pub(crate) fn went_live_by_itself(&self, on_trial: Option<u64>) -> Vec<String> {
        let describe = |entry: &Revision| match entry.revision {
            number if Some(number) == on_trial => {
                Some(format!("revision {number}: its canaries passed"))
            }
            number if entry.author == AUTOMATIC => {
                Some(format!("revision {number}: {}", entry.message))
            }
            _ => None,
        };
        let live = self
            .unsaved
            .iter()
            .filter(|entry| entry.stage == Stage::Released);
        live.filter_map(describe).collect()
    }

    /// The entries of the history that have changed, oldest change first.
    pub(crate) fn take_unsaved(&mut self) -> Vec<Revision> {
        std::mem::take(&mut self.unsaved)
    }

    fn fail_canary(&mut self, failure: &str, now: Timestamp) -> Result<()> {
        let origin = Origin::automatic(now, failure);
        self.go_live(self.stable.digest.clone(), origin, 0)
            .map(drop)
    }

    /// Gives all nodes a revision above every other, and above `floor`.
    fn go_live(&mut self, digest: Blob, origin: Origin, floor: u64) -> Result<u64> {
        let revision = self.newest().max(floor) + 1;
        self.stable = self.signing_key()?.seal(revision, digest);
        if let Some(canary) = self.canary.take() {
            self.unsaved.push(Revision {
                stage: Stage::RolledBack,
                failure: Some(origin.message.clone()),
                ..canary.entry
            });
        }
        self.unsaved
            .push(origin.entry(&self.stable, Stage::Released));
        Ok(revision)
    }

    fn refuse_during_canary(&self) -> Result<()> {
        self.canary().map_or(Ok(()), |Canary { entry, .. }| {
            let message = format!(
                "revision {} by {} is still on its canaries",
                entry.revision, entry.author
            );
            Err(Error::conflict(message)
                .hint("wait for it, or stop it with `stockade policy rollback`"))
        })
    }
}
