//! Turns the audit records of escapes and findings into events, in the transaction that stores them.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;
use stockade_protocol::{
    audit::{Event, What},
    suite::Verdict,
};

use super::outbox::Outbox;
use crate::{error::Result, store::Transaction};

/// In one post. The audit log has the rest.
const MOST_FINDINGS: usize = 20;

#[derive(Serialize)]
struct Numbered<'a> {
    seq: u64,
    #[serde(flatten)]
    event: &'a Event,
}

/// The findings of one run that are stored together go in one post.
pub(super) fn enqueue(transaction: &mut Transaction<'_>, events: &[(u64, &Event)]) -> Result<()> {
    let mut by_run = BTreeMap::<_, Vec<_>>::new();
    for &(seq, event) in events {
        let record = Numbered { seq, event };
        match &event.what {
            What::Suite(suite) if suite.verdict == Verdict::Escaped => {
                Outbox::MAIN.add(transaction, "suite.escaped", &record)?;
            }
            What::Finding { .. } => {
                let run = (event.run, &event.task, &event.caller, &event.node);
                by_run.entry(run).or_default().push(record);
            }
            _ => {}
        }
    }
    for ((run, task, caller, node), mut findings) in by_run {
        let omitted = findings.len().saturating_sub(MOST_FINDINGS);
        findings.truncate(MOST_FINDINGS);
        let data = json!({
            "run": run, "task": task, "caller": caller, "node": node,
            "findings": findings, "omitted": omitted,
        });
        Outbox::FINDINGS.add(transaction, "finding.reported", &data)?;
    }
    Ok(())
}
