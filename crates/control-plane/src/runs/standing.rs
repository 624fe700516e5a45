//! Refuses a run on a node whose suite has already settled that the node would decline it.

use stockade_policy::{Action, Decider, Denial, NodeVerdict, PolicySet, Refusal, TaskRequest};
use stockade_protocol::{link::Health, suite::Verdict};

/// Whether there is anything in a pass for which a node could decline a run.
pub(super) fn has_failed(health: &Health) -> bool {
    !health.stopped.is_empty() || health.suite.verdict == Verdict::Escaped
}

/// Why the node will not take the run, however long it waits for a pass that finds the same.
pub(super) fn refusal(
    health: &Health,
    policies: &PolicySet,
    decider: &Decider,
    request: &TaskRequest,
) -> Option<Refusal> {
    let task = &decider.task().name;
    if let Some(probe) = health.stopped.get(task) {
        return Some(Refusal::Denied(Denial {
            action: Action::Run.to_string(),
            resource: task.clone(),
            policies: Vec::new(),
            reason: format!("the probe {probe} has stopped the task on each node that may run it"),
            advice: Some("An administrator sees why in `stockade fleet list`.".into()),
        }));
    }
    // Another team's results are no part of the verdict that this task's rules see.
    let team = |name: &str| policies.team_of(name).map(|team| &team.name);
    let has_escaped = health.suite.failures.iter().any(|probe| {
        let owner = probe.id.strip_prefix("operator/").or(probe.task.as_deref());
        let owner = owner.and_then(team);
        probe.verdict == Verdict::Escaped && (owner.is_none() || owner == team(task))
    });
    if !has_escaped || !decider.reads_verdict() {
        return None;
    }
    let escaped = decider.with_verdict(NodeVerdict {
        verdict: Verdict::Escaped.to_string(),
        age_ms: 0,
    });
    escaped.assuming_approval().admit(request).err()
}
