//! Takes the questions of a node's runs, and gives their rulings.

use std::time::Duration;

use jiff::Timestamp;
use stockade_policy::{Action, TimeSpan};
use stockade_protocol::{
    approval::{Ask, Extent, Matter, Ruling},
    run::RunId,
};

use super::{
    answers::is_standing,
    queue::{Approvals, standing_key_of_run, too_many},
};
use crate::{
    error::Result,
    wire::{Approval, ApprovalState, Run},
};

impl Approvals {
    /// Stores a question of `run`, whose record says whose it is. The ruling, if it is refused at once.
    pub(crate) async fn submit(
        &self,
        run: Run,
        ask: Ask,
        left: TimeSpan,
    ) -> Result<Option<Ruling>> {
        let policy_bytes: usize = ask.policies.iter().map(String::len).sum();
        let is_malformed = ask.matter.bytes().max(policy_bytes) > Matter::MOST_BYTES
            || ask.matter.action.parse::<Action>().is_err();
        let is_anothers = (self.get(ask.id).await?).is_some_and(|known| known.run != Some(run.id));
        if is_malformed || is_anothers {
            let why = "the server takes no such question";
            return Ok(Some(Ruling::Unasked(why.into())));
        }
        let now = Timestamp::now();
        let left = left.min(stockade_policy::Approval::LONGEST_WAIT);
        let mut approval = Approval {
            id: ask.id,
            state: ApprovalState::Pending,
            matter: ask.matter,
            caller: run.caller,
            run: Some(run.id),
            task: Some(run.task),
            node: Some(run.node),
            policies: ask.policies,
            asked: now,
            expires: now + Duration::from_millis(left.0),
            answer: None,
            covered_by: None,
            may_answer: false,
            is_own: false,
        };
        let earlier = self.standing(&standing_key_of_run(&approval)).await?;
        if let Some(earlier) = earlier.filter(is_standing) {
            approval.state = ApprovalState::Approved;
            (approval.answer, approval.covered_by) = (earlier.answer, Some(earlier.id));
        }
        let has_room = self.add(&approval, |_| Ok(())).await?;
        Ok((!has_room).then(|| Ruling::Unasked(too_many(&approval.caller.name))))
    }

    /// What a node is to be told of a question, once it no longer waits.
    pub(crate) async fn ruling(&self, id: RunId) -> Result<Option<Ruling>> {
        let Some(Approval { state, answer, .. }) = self.get(id).await? else {
            return Ok(Some(Ruling::Unasked(
                "the server has lost the question".into(),
            )));
        };
        Ok(Some(match (state, answer) {
            (ApprovalState::Pending, _) => return Ok(None),
            (ApprovalState::Approved, Some(answer)) => Ruling::Yes {
                group: answer.group,
                extent: match answer.until {
                    Some(until) => Extent::Until(until),
                    None if answer.for_run => Extent::Run,
                    None => Extent::Once,
                },
            },
            (ApprovalState::Denied, Some(answer)) => Ruling::No(match answer.reason.as_str() {
                "" => format!("{} said no", answer.by),
                reason => format!("{} said no: {reason}", answer.by),
            }),
            _ => Ruling::Unanswered,
        }))
    }
}
