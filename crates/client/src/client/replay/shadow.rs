//! Sums up what a candidate's `@shadow` forbids would have denied.

use std::collections::BTreeMap;

use serde::Serialize;
use stockade_policy::{Action, Decider, HostName, Question};
use stockade_protocol::{audit::Decided, run::RunId};

use super::unknown;

const MAX_LISTED: usize = 10_000;
const ONLY_THE_GRANT: &str = "only the grant is known, not whether the task used it";
const IN_A_TUNNEL: &str = "it was a tunnel, whose requests are not in the log";

/// Something that was allowed, and that a shadow forbid would deny.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Shadowed {
    /// The id of the forbid.
    pub policy: String,
    /// The task.
    pub task: String,
    /// The Cedar action.
    pub action: String,
    /// What it was aimed at.
    pub resource: String,
    /// Why the log cannot show that the task would have noticed, if it cannot.
    pub doubt: Option<&'static str>,
    /// How often it arose. For a path, in how many runs it was granted.
    pub count: u64,
    /// The latest run in which it did.
    pub run: RunId,
}

/// The action and resource, the forbids, and the doubt.
pub(super) type Hit = (Action, String, Vec<String>, Option<&'static str>);

/// What the shadow forbids would take from a run's file system.
pub(super) fn of_paths(decider: &Decider) -> impl Iterator<Item = Hit> + use<> {
    let paths = decider.shadowed_paths().into_iter();
    paths.map(|(action, path, forbids)| (action, path.to_string(), forbids, Some(ONLY_THE_GRANT)))
}

/// What they say of something that was allowed while a task ran.
pub(super) fn of_decision(decider: &Decider, decided: &Decided) -> Vec<Hit> {
    let is_whole = decided.reason.is_none() && !unknown::is_partial(decided);
    let Some(action) = decided.known_action().filter(|_| is_whole) else {
        return Vec::new();
    };
    let question = Question::parse(action, &decided.resource, &decided.context);
    let Ok(Ok(allowed)) = question.and_then(|question| decider.answer(&question)) else {
        return Vec::new();
    };
    let mut hits = vec![(action, decided.resource.clone(), allowed.shadowed, None)];
    if action == Action::Connect
        && let Ok((host, Some(port))) = HostName::parse_with_port(&decided.resource)
    {
        let (resource, forbids) = (
            decided.resource.clone(),
            decider.shadows_in_tunnel(&host, port),
        );
        hits.push((Action::Request, resource, forbids, Some(IN_A_TUNNEL)));
    }
    hits
}

/// The hits so far, by forbid, task, action and resource.
#[derive(Default)]
pub(super) struct Sums(BTreeMap<[String; 4], Shadowed>);

impl Sums {
    pub(super) fn add(&mut self, task: &str, run: RunId, count: u64, hit: Hit) {
        let (action, resource, forbids, doubt) = hit;
        for policy in forbids {
            let mut key = [policy, task.into(), action.to_string(), resource.clone()];
            if self.0.len() >= MAX_LISTED && !self.0.contains_key(&key) {
                key[3] = unknown::OTHERS.into();
            }
            let [policy, task, action, resource] = key.clone();
            let sum = self.0.entry(key).or_insert(Shadowed {
                policy,
                task,
                action,
                resource,
                doubt,
                count: 0,
                run,
            });
            (sum.count, sum.run) = (sum.count + count, run);
        }
    }

    pub(super) fn into_list(self) -> Vec<Shadowed> {
        self.0.into_values().collect()
    }
}
