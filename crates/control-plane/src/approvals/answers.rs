//! Who may see a request for approval, who may answer it, and what an answer does.

use axum::http::StatusCode;
use jiff::Timestamp;
use stockade_policy::TimeSpan;
use stockade_protocol::{
    approval::{Extent, LONGEST_TIME},
    link::Requester,
    run::RunId,
};

use super::queue::{APPROVAL, Approvals, standing_key_of_run, unknown, without_content};
use crate::{
    error::{Error, Result},
    store::Range,
    wire::{Agreement, Approval, ApprovalAnswer, ApprovalState, Objection, Page, Principal, Role},
};

const MAX_REASON_CHARS: usize = 1000;
/// The requests that are read at a time in search of those that a reader may see.
const SEARCH_PAGE: usize = 100;

impl Approvals {
    /// The pending requests that `reader` may see, newest first.
    pub(crate) async fn pending(&self, reader: &Principal, page: &Page) -> Result<Vec<Approval>> {
        let is_on_page = |id: &RunId| page.before.as_ref().is_none_or(|end| id.to_string() < *end);
        let mut listed = Vec::new();
        for id in self.waiting().await?.into_keys().rev() {
            if listed.len() < page.size() && is_on_page(&id) {
                let seen = self.get(id).await?.and_then(|it| as_seen_by(reader, it));
                listed.extend(seen.map(without_content));
            }
        }
        Ok(listed)
    }

    /// All the requests that `reader` may see, newest first.
    pub(crate) async fn history(&self, reader: &Principal, page: &Page) -> Result<Vec<Approval>> {
        let (mut listed, mut before) = (Vec::new(), page.before.clone());
        while listed.len() < page.size() {
            let range = Range::of(APPROVAL).before(before).last(SEARCH_PAGE);
            let found = self.store.list::<Approval>(&range).await?;
            before = found.get(SEARCH_PAGE - 1).map(|last| last.id.to_string());
            let seen = found.into_iter().filter_map(|it| as_seen_by(reader, it));
            listed.extend(seen.map(without_content));
            if before.is_none() {
                break;
            }
        }
        listed.truncate(page.size());
        Ok(listed)
    }

    pub(crate) async fn show(&self, reader: &Principal, id: RunId) -> Result<Approval> {
        let seen = self.get(id).await?.and_then(|it| as_seen_by(reader, it));
        seen.ok_or_else(|| unknown(id))
    }

    pub(crate) async fn approve(
        &self,
        approver: &Principal,
        id: RunId,
        agreement: Agreement,
    ) -> Result<Approval> {
        let until = end_of(&agreement)?;
        self.check_answerer(approver, &agreement.reason).await?;
        let approved = self.change(id, |approval, transaction| {
            let answer = answer_by(approver, approval, &agreement.reason)?;
            check_pending(approval)?;
            if approval.run.is_none() && (agreement.for_run || until.is_some()) {
                return Err(Error::invalid("a push can only be approved once"));
            }
            if until.is_some() {
                transaction.put(&standing_key_of_run(approval), &id)?;
            }
            approval.state = ApprovalState::Approved;
            approval.answer = Some(ApprovalAnswer {
                for_run: agreement.for_run,
                until,
                ..answer
            });
            Ok(())
        });
        as_seen_by(approver, approved.await?).ok_or_else(|| unknown(id))
    }

    /// Refuses a pending request, or takes back an agreement that later runs could use.
    pub(crate) async fn deny(
        &self,
        approver: &Principal,
        id: RunId,
        Objection { reason }: Objection,
    ) -> Result<Approval> {
        self.check_answerer(approver, &reason).await?;
        let denied = self.change(id, |approval, _| {
            let answer = answer_by(approver, approval, &reason)?;
            if !is_standing(approval) {
                check_pending(approval)?;
            }
            (approval.state, approval.answer) = (ApprovalState::Denied, Some(answer));
            Ok(())
        });
        as_seen_by(approver, denied.await?).ok_or_else(|| unknown(id))
    }

    async fn check_answerer(&self, approver: &Principal, reason: &str) -> Result<()> {
        if reason.chars().count() > MAX_REASON_CHARS {
            return Err(Error::invalid(format_args!(
                "a reason can have at most {MAX_REASON_CHARS} characters"
            )));
        }
        let requester = Requester {
            name: approver.name.clone(),
            groups: approver.groups.clone(),
            via: None,
        };
        // No task has an empty name, so only a block of the caller or of a group can match.
        match self.state.refresh().await?.state.stops(&requester, "") {
            Some(reason) => Err(forbidden(reason)),
            None => Ok(()),
        }
    }
}

/// Whether it is an agreement for a time that has not run out.
pub(super) fn is_standing(approval: &Approval) -> bool {
    let until = approval.answer.as_ref().and_then(|answer| answer.until);
    approval.state == ApprovalState::Approved
        && approval.covered_by.is_none()
        && until.is_some_and(|until| Timestamp::now() < until)
}

/// The request as far as `reader` may see it. The roles `view` and `admin` see no run's files or input.
fn as_seen_by(reader: &Principal, mut approval: Approval) -> Option<Approval> {
    approval.may_answer = group_for(reader, &approval).is_ok();
    approval.is_own = approval.caller.owner() == reader.name;
    if approval.may_answer || approval.is_own {
        return Some(approval);
    }
    let sees_all = reader.roles.contains(&Role::View) || reader.roles.contains(&Role::Admin);
    sees_all.then(|| without_content(approval))
}

fn answer_by(approver: &Principal, approval: &Approval, reason: &str) -> Result<ApprovalAnswer> {
    Ok(ApprovalAnswer {
        by: approver.name.clone(),
        group: group_for(approver, approval)?.to_owned(),
        time: Timestamp::now(),
        reason: reason.to_owned(),
        for_run: false,
        until: None,
    })
}

/// The group for which `approver` may answer.
fn group_for<'a>(approver: &Principal, approval: &'a Approval) -> Result<&'a str> {
    let name = &approver.name;
    if could_be(name, &approval.caller) {
        return Err(
            forbidden(format!("`{name}` cannot answer their own request"))
                .hint("ask another member of the group"),
        );
    }
    let mut groups = approval.matter.groups.iter();
    let group = groups.find(|group| approver.groups.contains(group));
    group.map(String::as_str).ok_or_else(|| {
        forbidden(format!(
            "`{name}` is in no group that may answer this request"
        ))
    })
}

/// Whether `name` is the caller, the backend that asked for them, or that backend's user signed in
/// by another way: `ann` and `sso:ann` may both be `portal/ann`.
fn could_be(name: &str, caller: &Requester) -> bool {
    let user = (caller.via.as_ref()).and_then(|via| caller.name.strip_prefix(&format!("{via}/")));
    let bare = name.split_once(':').map_or(name, |(_issuer, bare)| bare);
    name == caller.name || name == caller.owner() || user == Some(name) || user == Some(bare)
}

fn check_pending(approval: &Approval) -> Result<()> {
    let state = match approval.state {
        ApprovalState::Pending if Timestamp::now() < approval.expires => return Ok(()),
        ApprovalState::Pending => ApprovalState::Expired,
        state => state,
    };
    let error = Error::conflict(format_args!("the request no longer waits: it is {state}"));
    Err(match approval.covered_by {
        Some(earlier) => error.hint(format_args!("the agreement to {earlier} answered it")),
        None => error,
    })
}

fn end_of(agreement: &Agreement) -> Result<Option<Timestamp>> {
    let Some(seconds) = agreement.for_seconds else {
        return Ok(None);
    };
    match Extent::lasting(TimeSpan(seconds.saturating_mul(1000))) {
        _ if agreement.for_run => Err(Error::invalid("agree for the run or for a time, not both")),
        Some(Extent::Until(end)) => Ok(Some(end)),
        _ => Err(Error::invalid(format_args!(
            "an agreement can last from 1s to {LONGEST_TIME}"
        ))),
    }
}

fn forbidden(message: String) -> Error {
    Error::new(StatusCode::FORBIDDEN, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backend_and_its_user_both_count_as_the_caller() {
        let caller = Requester {
            name: "portal/ann".into(),
            groups: Vec::new(),
            via: Some("portal".into()),
        };
        for name in ["portal", "ann", "sso:ann"] {
            assert!(could_be(name, &caller), "{name}");
        }
        for name in ["bob", "sso:bob", "joann"] {
            assert!(!could_be(name, &caller), "{name}");
        }
    }
}
