//! Stores requests for approval. Each change of one is audited, and sent to the webhook.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use stockade_protocol::{Blob, run::RunId};

use crate::{
    audit::{Action, Log},
    error::{Error, Result},
    names::AUTOMATIC,
    state::SharedState,
    store::{Range, Store, Transaction},
    webhook::Webhook,
    wire::{Approval, ApprovalState},
};

pub(super) const APPROVAL: &str = "approval";
const WAITING: &str = "approval-waiting";
const STANDING: &str = "approval-standing";

/// One caller's pending requests, over all runs and pushes.
const MOST_WAITING: usize = 50;
const PRUNE_PAGE: usize = 100;
/// No agreement is in force for longer after its request was made.
const LONGEST_LIFE: Duration = Duration::from_secs(8 * 86_400);

/// The deadlines of one caller's pending requests.
type Waiting = BTreeMap<RunId, Timestamp>;

/// The fleet's requests for approval.
pub(crate) struct Approvals {
    pub(crate) store: Arc<Store>,
    pub(crate) state: Arc<SharedState>,
    pub(crate) audit: Arc<Log>,
    pub(crate) webhook: Arc<Webhook>,
}

impl Approvals {
    pub(super) async fn get(&self, id: RunId) -> Result<Option<Approval>> {
        self.store.get(&key(id)).await
    }

    /// The request that was last made to stand for this matter.
    pub(super) async fn standing(&self, standing_key: &str) -> Result<Option<Approval>> {
        match self.store.get(standing_key).await? {
            Some(id) => self.get(id).await,
            None => Ok(None),
        }
    }

    /// Every pending request.
    pub(super) async fn waiting(&self) -> Result<Waiting> {
        let lists = self.store.list::<Waiting>(&Range::of(WAITING)).await?;
        Ok(lists.into_iter().flatten().collect())
    }

    /// Stores a new request with whatever `also` writes, unless another replica has it already.
    /// False if its caller has too many that wait.
    pub(super) async fn add(
        &self,
        new: &Approval,
        also: impl Fn(&mut Transaction<'_>) -> Result<()>,
    ) -> Result<bool> {
        loop {
            let mut transaction = self.store.begin();
            if transaction.get::<Approval>(&key(new.id)).await?.is_some() {
                return Ok(true);
            }
            if self.save(&mut transaction, new).await? > MOST_WAITING {
                return Ok(false);
            }
            also(&mut transaction)?;
            if transaction.commit().await? {
                self.record(new).await;
                return Ok(true);
            }
        }
    }

    /// Changes a request, if `change` gives it another state. Of two who answer at once, the second
    /// sees what the first did.
    pub(super) async fn change(
        &self,
        id: RunId,
        change: impl Fn(&mut Approval, &mut Transaction<'_>) -> Result<()>,
    ) -> Result<Approval> {
        loop {
            let mut transaction = self.store.begin();
            let approval = transaction.get::<Approval>(&key(id)).await?;
            let mut approval = approval.ok_or_else(|| unknown(id))?;
            let before = approval.state;
            change(&mut approval, &mut transaction)?;
            if approval.state == before {
                return Ok(approval);
            }
            self.save(&mut transaction, &approval).await?;
            if transaction.commit().await? {
                self.record(&approval).await;
                return Ok(approval);
            }
        }
    }

    /// Ends a request that is still pending, with no answer.
    pub(crate) async fn close(&self, id: RunId, state: ApprovalState) -> Result<()> {
        let closed = self.change(id, |approval, _| {
            if approval.state == ApprovalState::Pending {
                approval.state = state;
            }
            Ok(())
        });
        closed.await.map(drop)
    }

    /// Ends the requests whose time is up, whether or not their node says so.
    pub(crate) async fn sweep(&self) -> Result<()> {
        for (id, deadline) in self.waiting().await? {
            if deadline <= Timestamp::now() {
                self.close(id, ApprovalState::Expired).await?;
            }
        }
        Ok(())
    }

    /// Removes the requests from before `cutoff` that can no longer matter.
    pub(crate) async fn prune(&self, cutoff: Timestamp) -> Result<()> {
        let cutoff = cutoff.min(Timestamp::now() - LONGEST_LIFE);
        loop {
            let range = Range::of(APPROVAL).first(PRUNE_PAGE);
            let mut old = self.store.list::<Approval>(&range).await?;
            old.retain(|it| it.asked < cutoff && it.state != ApprovalState::Pending);
            let mut transaction = self.store.begin().lazily();
            old.iter().for_each(|it| transaction.delete(&key(it.id)));
            transaction.commit().await?;
            if old.len() < PRUNE_PAGE {
                break;
            }
        }
        for (standing_key, id) in self.store.scan::<RunId>(&Range::of(STANDING)).await? {
            let mut transaction = self.store.begin().lazily();
            if self.get(id).await?.is_none() && transaction.get(&standing_key).await? == Some(id) {
                transaction.delete(&standing_key);
                transaction.commit().await?;
            }
        }
        Ok(())
    }

    /// Writes a request in its new state. Gives the number of its caller's that then wait.
    async fn save(&self, transaction: &mut Transaction<'_>, approval: &Approval) -> Result<usize> {
        let caller = Blob::sha256(approval.caller.name.as_bytes()).hex();
        let waiting_key = format!("{WAITING}/{caller}");
        let waiting = transaction.get::<Waiting>(&waiting_key).await?;
        let mut waiting = waiting.unwrap_or_default();
        match approval.state {
            ApprovalState::Pending => waiting.insert(approval.id, approval.expires),
            _ => waiting.remove(&approval.id),
        };
        match waiting.is_empty() {
            true => transaction.delete(&waiting_key),
            false => transaction.put(&waiting_key, &waiting)?,
        }
        transaction.put(&key(approval.id), approval)?;
        if approval.covered_by.is_none() {
            let kind = format!("approval.{}", approval.state);
            let data = without_content(approval.clone());
            self.webhook.enqueue(transaction, &kind, &data)?;
        }
        Ok(waiting.len())
    }

    async fn record(&self, approval: &Approval) {
        let (caller, answer) = (approval.caller.name.as_str(), approval.answer.as_ref());
        let by = answer.map_or(AUTOMATIC, |answer| answer.by.as_str());
        let (action, actor) = match approval.state {
            ApprovalState::Pending => (Action::ApprovalRequested, caller),
            ApprovalState::Approved if approval.covered_by.is_some() => {
                (Action::ApprovalReused, caller)
            }
            ApprovalState::Approved => (Action::ApprovalGiven, by),
            ApprovalState::Denied => (Action::ApprovalDenied, by),
            ApprovalState::Expired => (Action::ApprovalExpired, AUTOMATIC),
            _ => (Action::ApprovalWithdrawn, AUTOMATIC),
        };
        let run = approval.run.zip(approval.task.as_deref());
        let detail = describe(approval);
        self.audit.record_in_run(run, action, actor, &detail).await;
    }
}

/// For the audit log, which cuts a long text. So what a task can make long comes last.
fn describe(approval: &Approval) -> String {
    let mut text = format!("{} for {}", approval.id, approval.caller.name);
    if let Some(answer) = &approval.answer {
        text += &format!(", by {} of {}", answer.by, answer.group);
        text += &match (approval.state, answer.until, answer.for_run) {
            (ApprovalState::Approved, Some(until), _) => format!(", until {until:.0}"),
            (ApprovalState::Approved, None, true) => ", for the run".to_owned(),
            (ApprovalState::Approved, None, false) => ", once".to_owned(),
            _ => String::new(),
        };
        if !answer.reason.is_empty() {
            text += &format!(" ({:?})", answer.reason);
        }
    }
    let matter = &approval.matter;
    text += &format!(": {} {}", matter.action, matter.resource);
    for (key, value) in &matter.details {
        text += &format!("; {key}: {value}");
    }
    text
}

pub(super) fn without_content(mut approval: Approval) -> Approval {
    approval.matter.content = None;
    approval
}

pub(super) fn standing_key(digest: &str) -> String {
    format!("{STANDING}/{digest}")
}

/// The key under which an agreement for a time answers the same caller's later runs of the task.
pub(super) fn standing_key_of_run(approval: &Approval) -> String {
    let task = approval.task.as_deref().unwrap_or_default();
    standing_key(&approval.matter.digest(&[&approval.caller.name, task]))
}

pub(super) fn too_many(caller: &str) -> String {
    format!("`{caller}` has {MOST_WAITING} requests that wait for approval, the most allowed")
}

pub(super) fn unknown(id: RunId) -> Error {
    Error::not_found(format_args!("there is no request for approval {id}"))
        .hint("see `stockade approvals list`")
}

fn key(id: RunId) -> String {
    format!("{APPROVAL}/{id}")
}
