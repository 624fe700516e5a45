//! Puts one past question to the revision of its time and to a candidate.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use jiff::Timestamp;
use serde::Serialize;
use stockade_policy::{
    Action, Allowed, Caller, Decider, Decision, HostName, Invalid, LimitRule, Node, NodeVerdict,
    PolicySet, Question, Refusal, Region, TaskRequest,
};
use stockade_protocol::audit::Decided;

use super::{
    shadow::{self, Hit},
    unknown::{self, Doubt},
};

/// A question that a candidate answers otherwise than it was answered.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Difference {
    /// The Cedar action.
    pub action: String,
    /// What it was aimed at.
    pub resource: String,
    /// The rest of the question.
    pub context: BTreeMap<String, String>,
    /// Whether the candidate allows it.
    pub allowed: bool,
    /// The groups of which a member would first have to agree. `allowed` is false then.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub approval: BTreeSet<String>,
    /// Why the candidate does, or does not.
    pub reason: String,
}

/// What came of asking again.
pub(super) enum Outcome {
    /// The candidate answered, with these differences.
    Asked(Vec<Difference>),
    /// One of Stockade's own rules gave the answer, which no candidate changes.
    NotPolicy,
    /// The log does not hold enough to tell.
    Unknown(Doubt),
}

/// A past revision.
pub(super) struct Revision {
    pub(super) policies: PolicySet,
    /// The tasks for which the candidate may differ from it, once that has been needed.
    pub(super) changed_tasks: OnceLock<BTreeSet<String>>,
}

/// All that policy knew of one run.
pub(super) struct Setting {
    pub(super) revision: Arc<Revision>,
    pub(super) task: Option<String>,
    pub(super) caller: Caller,
    /// The run's node; for a run that got none, each that it could have had.
    pub(super) nodes: Vec<Node>,
    /// That node's verdict; `None` for a run that got no node.
    pub(super) verdict: Option<NodeVerdict>,
    /// The limits and the environment that the caller asked for.
    pub(super) request: TaskRequest,
    /// When it asked.
    pub(super) time: Timestamp,
}

/// Yes or no, each with its reason. A yes comes with the groups of which one must agree, if any.
type Answer = Result<(String, BTreeSet<String>), String>;

/// What an answer comes to, without its reason.
fn verdict(answer: &Answer) -> Option<&BTreeSet<String>> {
    answer.as_ref().ok().map(|(_, approvers)| approvers)
}

/// Whether a run or a request could have ended either way under this answer.
fn needs_approval(answer: &Answer) -> bool {
    verdict(answer).is_some_and(|approvers| !approvers.is_empty())
}

impl Setting {
    /// How the run's start would differ: whether it may, and its paths. `None` if `granted` is not
    /// what its own revision says.
    pub(super) fn start(&self, candidate: &PolicySet, granted: bool) -> Option<Vec<Difference>> {
        let may_run = |policies| {
            let on = |node| {
                self.may_run(policies, node)
                    .unwrap_or_else(|invalid| Err(invalid.message))
            };
            self.nodes.iter().map(on).reduce(Result::or)
        };
        let then = may_run(&self.revision.policies)?;
        if then.is_ok() != granted && !needs_approval(&then) {
            return None;
        }
        let now = may_run(candidate)?;
        Some(match (granted, verdict(&then) == verdict(&now)) {
            (false, true) => Vec::new(),
            (true, true) => paths(
                &self.decider(&self.revision.policies)?.regions(),
                &self.decider(candidate)?.regions(),
            ),
            _ => vec![difference(Action::Run, self.task.as_deref()?, now)],
        })
    }

    /// Whether the candidate would have started the run with less of something.
    pub(super) fn lowers_a_limit(&self, candidate: &PolicySet) -> bool {
        let limits = |policies: &PolicySet| {
            let task = policies.task(self.task.as_deref()).ok()?;
            let limits = task
                .limits
                .with(&self.request.limits, LimitRule::LowerOnly)
                .ok()?;
            Some(limits.described().map(|(_, amount, _)| amount))
        };
        let both = limits(&self.revision.policies).zip(limits(candidate));
        both.is_some_and(|(then, now)| then.iter().zip(&now).any(|(then, now)| now < then))
    }

    /// Whether the candidate would have given the run another image, user, storage or mounts.
    pub(super) fn changes_the_environment(&self, candidate: &PolicySet) -> bool {
        let environment = |policies: &PolicySet| {
            let (task, asked) = (policies.task(self.task.as_deref()).ok()?, &self.request);
            let image = asked.image.clone().or(task.image.clone());
            let mounts = image
                .as_ref()
                .map(|_| BTreeSet::from_iter(task.mounts.clone()));
            let user = asked.user.unwrap_or(task.user);
            Some((image, mounts, user, asked.storage.unwrap_or(task.storage)))
        };
        let both = environment(&self.revision.policies).zip(environment(candidate));
        both.is_some_and(|(then, now)| then != now)
    }

    /// What the candidate's shadow forbids would have taken from the run at its start.
    pub(super) fn shadowed_start(&self, candidate: &PolicySet) -> Vec<Hit> {
        let Some(decider) = self.decider(candidate) else {
            return Vec::new();
        };
        let (task, run) = (decider.task().name.clone(), decider.admit(&self.request));
        let run = run.map(|allowed| (Action::Run, task, allowed.shadowed, None));
        shadow::of_paths(&decider).chain(run).collect()
    }

    /// The same for a decision at this time.
    pub(super) fn shadowed(
        &self,
        candidate: &PolicySet,
        decided: &Decided,
        time: Timestamp,
    ) -> Vec<Hit> {
        let decider = self.decider(candidate);
        let hits = decider.map(|decider| shadow::of_decision(&decider.at(time), decided));
        hits.unwrap_or_default()
    }

    /// How a decision during the run, which was recorded at `time`, would differ.
    pub(super) fn decision(
        &self,
        candidate: &PolicySet,
        decided: &Decided,
        time: Timestamp,
    ) -> Outcome {
        // Without the task there is no run, and that change is listed.
        let Some(now) = self.decider(candidate) else {
            return Outcome::Asked(Vec::new());
        };
        let is_partial = unknown::is_partial(decided);
        let asked = (!is_partial)
            .then(|| self.ask(&now, decided, time))
            .flatten();
        asked.unwrap_or_else(|| {
            if !is_partial && !is_by_policy(decided) {
                return Outcome::NotPolicy;
            }
            let Revision {
                policies,
                changed_tasks,
            } = &*self.revision;
            let changed = changed_tasks.get_or_init(|| policies.changed_tasks(candidate));
            match changed.contains(&now.task().name) {
                true => Outcome::Unknown(unknown::NOT_WHOLE),
                false => Outcome::Asked(Vec::new()),
            }
        })
    }

    /// `None` if the record is no question for a policy, or a denial that its revision does not make.
    fn ask(&self, at_start: &Decider, decided: &Decided, time: Timestamp) -> Option<Outcome> {
        let (action, allowed) = (decided.action.parse().ok()?, decided.reason.is_none());
        let question = Question::parse(action, &decided.resource, &decided.context).ok()?;
        let (then, now) = (
            self.decider(&self.revision.policies)?.at(time),
            &at_start.at(time),
        );
        let past = then.answer(&question).ok().map(worded);
        // Whatever the approver said, the policy's own answer was that one must be asked.
        let before = match past.as_ref().filter(|past| needs_approval(past)) {
            Some(past) => verdict(past).cloned(),
            None if !allowed && past.as_ref()?.is_ok() => return None,
            None => allowed.then(BTreeSet::new),
        };
        let mut answer = worded(now.answer(&question).ok()?);
        if unknown::lacks_age(&then, now, decided) {
            return Some(Outcome::Unknown(unknown::NO_AGE));
        }
        // Repeats are counted, and recorded later.
        if at_start.next_change(self.time).is_some_and(|it| it <= time)
            && at_start.answer(&question).ok()?.is_ok() != answer.is_ok()
            && (decided.count > 1 || then.answer(&question).ok()?.is_ok() != allowed)
        {
            return Some(Outcome::Unknown(unknown::NO_TIME));
        }
        if action == Action::Connect && !allowed && opens(&then, now, &decided.resource) {
            answer = outright("some requests to it are permitted".into());
        }
        if allowed
            && answer.is_ok()
            && let Some(doubt) = unknown::doubt(&then, now, action, decided)
        {
            return Some(Outcome::Unknown(doubt));
        }
        let changed = (verdict(&answer) != before.as_ref()).then(|| Difference {
            context: decided.context.clone(),
            ..difference(action, &decided.resource, answer)
        });
        Some(Outcome::Asked(changed.into_iter().collect()))
    }

    fn may_run(&self, policies: &PolicySet, node: &Node) -> Result<Answer, Invalid> {
        let decider = policies.decider(self.task.as_deref(), &self.caller, node)?;
        Ok(
            match self
                .on_its_node(&decider)
                .at(self.time)
                .assuming_approval()
                .admit(&self.request)
            {
                Ok(allowed) => worded(Ok(allowed)),
                Err(Refusal::Denied(denial)) => Err(denial.reason),
                Err(Refusal::Invalid { message, .. }) => Err(message),
            },
        )
    }

    fn decider(&self, policies: &PolicySet) -> Option<Decider> {
        let node = self.nodes.first()?;
        let decider = policies
            .decider(self.task.as_deref(), &self.caller, node)
            .ok()?
            .at(self.time)
            .assuming_approval();
        let decider = self.on_its_node(&decider);
        Some(match self.request.image {
            Some(_) => decider.in_image(),
            None => decider,
        })
    }

    fn on_its_node(&self, decider: &Decider) -> Decider {
        match &self.verdict {
            Some(verdict) => decider.with_verdict(verdict.clone()),
            None => decider.with_any_verdict(),
        }
    }
}

/// Whether a policy decided it, perhaps one of a revision that came while the task ran. Stockade's
/// own rules name no policy, and deny no package or image.
fn is_by_policy(decided: &Decided) -> bool {
    decided.reason.is_none()
        || !decided.policies.is_empty()
        || decided.action == Action::Install.as_str()
        || decided.known_action().is_some_and(Action::is_on_image)
}

/// A host that nothing may reach is refused as `connect`, before any request to it is seen.
fn opens(then: &Decider, now: &Decider, resource: &str) -> bool {
    HostName::parse_with_port(resource).is_ok_and(|(host, port)| {
        let port = port.unwrap_or(443);
        then.may_reach(&host, port).is_err()
            && now.connect(&host, port).is_err()
            && now.may_reach(&host, port).is_ok()
    })
}

/// The paths at which an action starts to be allowed or denied where it was not.
fn paths(then: &[Region], now: &[Region]) -> Vec<Difference> {
    let (then, now) = (by_path(then), by_path(now));
    let mut differences = Vec::new();
    for action in [Action::Read, Action::Write, Action::Execute] {
        let allows = |region: &Region| region.allowed.actions().any(|allowed| allowed == action);
        let change = |path: &str| {
            let (then, now) = covering(&then, path).zip(covering(&now, path))?;
            (allows(then) != allows(now)).then_some(now)
        };
        let named = then
            .iter()
            .chain(now.iter().filter(|(path, _)| !then.contains_key(*path)));
        for (path, _) in named.filter(|(_, region)| !region.respelt) {
            let inherited = parent(path).and_then(change).map(allows);
            if let Some(region) = change(path).filter(|region| inherited != Some(allows(region))) {
                let policies = region.policies.join("`, `");
                let answer = match region
                    .forbidden
                    .actions()
                    .any(|forbidden| [Action::Read, action].contains(&forbidden))
                {
                    _ if allows(region) => outright(format!("it is permitted by `{policies}`")),
                    true => Err(format!("it is forbidden; see `{policies}`")),
                    false => Err("no policy permits it".into()),
                };
                differences.push(difference(action, path, answer));
            }
        }
    }
    differences
}

fn by_path(regions: &[Region]) -> BTreeMap<&str, &Region> {
    regions
        .iter()
        .map(|region| (region.path.as_str(), region))
        .collect()
}

fn covering<'r>(regions: &BTreeMap<&str, &'r Region>, path: &str) -> Option<&'r Region> {
    std::iter::successors(Some(path), |path| parent(path))
        .find_map(|path| regions.get(path).copied())
}

fn parent(path: &str) -> Option<&str> {
    std::path::Path::new(path).parent()?.to_str()
}

fn worded(decision: Decision) -> Answer {
    let Allowed {
        policies, approval, ..
    } = decision.map_err(|denial| denial.reason)?;
    let permitted = format!("it is permitted by `{}`", policies.join("`, `"));
    match approval {
        Some(approval) => Ok((format!("{permitted}, with {approval}"), approval.groups)),
        None => outright(permitted),
    }
}

fn outright(reason: String) -> Answer {
    Ok((reason, BTreeSet::new()))
}

fn difference(action: Action, resource: &str, answer: Answer) -> Difference {
    let allowed = verdict(&answer).is_some_and(BTreeSet::is_empty);
    let (reason, approval) = answer.unwrap_or_else(|reason| (reason, BTreeSet::new()));
    Difference {
        action: action.to_string(),
        resource: resource.to_owned(),
        context: BTreeMap::new(),
        allowed,
        approval,
        reason,
    }
}
