//! Suspends a caller, with all that it has handed out, and lets it back in.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::Blocks;
use crate::{
    audit::Action,
    auth::{Source, revoke_jwts},
    error::{Error, Result},
    names::check_name,
    wire::{BlockTarget, NewSuspension, Reinstatement, Run, Suspension, SuspensionOutcome},
};

const MAX_REASON_CHARS: usize = 1000;
/// A run that was let in just before a suspension has started by then.
const LAST_STARTS: SignedDuration = SignedDuration::from_secs(1);

impl Blocks {
    /// Stores a suspension, and waits until the runs that it stops have ended.
    pub(crate) async fn suspend(
        &self,
        admin: &Source,
        new: NewSuspension,
    ) -> Result<SuspensionOutcome> {
        check(&new, admin)?;
        self.store.require_upgraded("suspend a caller").await?;
        let NewSuspension { caller, reason } = new;
        let mut suspension = Suspension {
            holders: self.tokens.holders_from(&caller).await?,
            by: admin.name().into(),
            time: Timestamp::now(),
            caller,
            reason,
        };
        let stops_so_far = |run: &Run| stops(&suspension, run);
        let before = self.stopped_by(&stops_so_far).await.unwrap_or_default();
        suspension.time = Timestamp::now();
        self.suspensions.add(&suspension, &admin.lineage).await?;
        let target = BlockTarget::Caller(suspension.caller.clone());
        let detail = match suspension.reason.as_str() {
            "" => target.to_string(),
            reason => format!("{target}: {reason}"),
        };
        self.audit
            .record(Action::Suspended, admin.name(), detail)
            .await;
        // Until it was stored, the caller could make more tokens and start runs with them.
        let holders = self.tokens.holders_from(&suspension.caller).await?;
        if holders != suspension.holders {
            suspension.holders = holders;
            self.suspensions.add(&suspension, &admin.lineage).await?;
        }
        let mut tokens = self.tokens.list_with_makers().await?;
        tokens.retain(|it| Timestamp::now() < it.token.expires);
        let (closed, others): (Vec<_>, Vec<_>) = tokens
            .into_iter()
            .partition(|it| it.comes_from(&suspension.caller));
        let stops = |run: &Run| stops(&suspension, run);
        let reach = self.await_last_starts().await?;
        Ok(SuspensionOutcome {
            runs: self.settle(&target, &stops, before, reach).await?,
            tokens: closed.into_iter().map(|it| it.token.id).collect(),
            unattributed: others.iter().filter(|it| it.made_by.is_none()).count(),
        })
    }

    pub(crate) async fn reinstate(&self, admin: &Source, order: &Reinstatement) -> Result<()> {
        let caller = &order.caller;
        if !self.suspensions.holds(caller).await? {
            return Err(Error::not_found("there is no such suspension")
                .hint("see `stockade fleet suspensions`"));
        }
        self.suspensions.check(&admin.lineage).await?;
        let mut detail = BlockTarget::Caller(caller.clone()).to_string();
        if order.revoke {
            self.revoke_all_from(caller, admin.name()).await?;
            detail += ": its credentials are revoked";
        }
        self.suspensions.lift(caller, &admin.lineage).await?;
        self.audit
            .record(Action::Reinstated, admin.name(), detail)
            .await;
        Ok(())
    }

    async fn revoke_all_from(&self, caller: &str, admin: &str) -> Result<()> {
        revoke_jwts(&self.store, caller).await?;
        let tokens = self.tokens.list_with_makers().await?.into_iter();
        let doomed = tokens.filter(|it| it.comes_from(caller));
        let ids: BTreeSet<String> = doomed.map(|it| it.token.id).collect();
        for token in self.tokens.remove(|token| ids.contains(&token.id)).await? {
            let detail = format!("{} for {}", token.id, token.principal.name);
            self.audit.record(Action::TokenRevoked, admin, detail).await;
        }
        for id in self.invitations.withdraw_all_from(caller).await? {
            self.audit
                .record(Action::InvitationWithdrawn, admin, id)
                .await;
        }
        Ok(())
    }
}

fn check(NewSuspension { caller, reason }: &NewSuspension, admin: &Source) -> Result<()> {
    check_name("the name to suspend", caller)?;
    if reason.chars().count() > MAX_REASON_CHARS {
        return Err(Error::invalid(format_args!(
            "a reason can have at most {MAX_REASON_CHARS} characters"
        )));
    }
    if caller.contains('/') && !caller.contains(':') {
        let message = format!("`{caller}` is a delegate's user, and has no credentials here");
        return Err(Error::invalid(message).hint("use `stockade fleet block --caller`"));
    }
    if admin.lineage.contains(caller) {
        let message = format!("suspending `{caller}` would close your own credentials too");
        return Err(Error::conflict(message)
            .hint("use credentials that do not come from that caller, or revoke its tokens"));
    }
    Ok(())
}

/// The message for a run that a suspension ends. A run's record has no token but a name, which
/// tokens from other makers may share. So a holder's later runs go on.
pub(super) fn stops(suspension: &Suspension, run: &Run) -> Option<String> {
    let (caller, owner) = (&suspension.caller, run.caller.owner());
    let is_a_holders =
        suspension.holders.contains(owner) && run.started <= suspension.time + LAST_STARTS;
    (owner == caller || is_a_holders).then(|| format!("an administrator has suspended `{caller}`"))
}
