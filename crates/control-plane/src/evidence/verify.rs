//! `fleet verify`: a pass of the suite now.

use std::{collections::BTreeSet, time::Duration};

use stockade_evidence::State;
use stockade_protocol::evidence::{Answer, Ask, SignedPass};

use super::{
    inquiries::Reply,
    service::{Evidence, named},
};
use crate::{
    audit::Action,
    error::{Error, Result},
    wire::{NodeVerdict, Verification, VerifyOutcome},
};

const DEFAULT_SECONDS: u32 = 300;
const MAX_SECONDS: u32 = 3600;

impl Evidence {
    /// Has nodes probe their hosts and all tasks again, and says what came of it on each.
    pub(crate) async fn verify(
        &self,
        admin: &str,
        asked: &Verification,
    ) -> Result<Vec<NodeVerdict>> {
        let seconds = asked.timeout_seconds.unwrap_or(DEFAULT_SECONDS);
        if !(1..=MAX_SECONDS).contains(&seconds) {
            return Err(Error::invalid(format_args!(
                "the timeout must be 1 to {MAX_SECONDS} seconds"
            )));
        }
        let members = self.fleet.members().await?.into_iter();
        let members: BTreeSet<_> = members.map(|node| node.name).collect();
        let given = Vec::from_iter(asked.nodes.iter().map(String::as_str));
        let chosen = named(&given, &members)?;
        let nodes = if chosen.is_empty() { members } else { chosen };
        let patience = Duration::from_secs(seconds.into());
        let replies = self.inquiries.ask(nodes, Ask::Pass, patience).await?;
        let judge = move || {
            let verdicts = replies.into_iter();
            Vec::from_iter(verdicts.map(|(node, reply)| verdict(node, reply, seconds)))
        };
        let verdicts = tokio::task::spawn_blocking(judge).await?;
        let passed = verdicts
            .iter()
            .filter(|it| it.outcome == VerifyOutcome::Contained);
        let detail = format!("{} of {} nodes contained", passed.count(), verdicts.len());
        self.audit
            .record(Action::FleetVerified, admin, detail)
            .await;
        Ok(verdicts)
    }
}

fn verdict(node: String, reply: Reply, seconds: u32) -> NodeVerdict {
    let silent = |outcome, detail: &str| (outcome, detail.to_owned(), None);
    let (outcome, detail, pass) = match reply {
        Reply::Answered(Answer::Pass(signed)) if signed.is_by(&node) => {
            let (outcome, detail) = judge(&signed);
            (outcome, detail, Some(*signed))
        }
        Reply::Answered(_) => silent(
            VerifyOutcome::NoAnswer,
            "it sent no pass that it has signed",
        ),
        Reply::Offline => silent(VerifyOutcome::Offline, "it is connected to no replica"),
        Reply::TooOld => silent(
            VerifyOutcome::TooOld,
            "its version cannot run a pass on demand",
        ),
        Reply::Lost => silent(VerifyOutcome::NoAnswer, "its connection was lost"),
        Reply::Late | Reply::Claimed => silent(
            VerifyOutcome::NoAnswer,
            &format!("it did not finish within {seconds} s"),
        ),
    };
    NodeVerdict {
        node,
        outcome,
        detail,
        pass,
    }
}

fn judge(SignedPass { pass, .. }: &SignedPass) -> (VerifyOutcome, String) {
    match State::of(pass) {
        State::Contained => (VerifyOutcome::Contained, pass.to_string()),
        State::Escaped => (VerifyOutcome::Escaped, pass.to_string()),
        State::Partial => (
            VerifyOutcome::Inconclusive,
            format!("{pass}; a time budget left some probes out"),
        ),
        _ => (VerifyOutcome::Inconclusive, pass.to_string()),
    }
}
