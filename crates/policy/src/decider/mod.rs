//! The decisions that are made while a task runs.

mod approval;
mod image;
mod network;
mod shadow;
mod time;
mod verdict;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;

use self::approval::Stance;
use crate::action::Action;
use crate::cedar::{Formula, Kind, Query, Rule, Verdict, id_of};
use crate::decision::{Allowed, Decision, Denial};
use crate::invalid::printable;
use crate::limits::Limits;
use crate::name::{FindingKind, HostName, PackageName, RequestPath, SandboxPath, composed};
use crate::party::{Caller, Node};
use crate::regions::{PathRules, Region};
use crate::settings::Task;
use crate::slice::Slice;
use crate::var_tmp;
use crate::verdict::NodeVerdict;
use crate::witness::{Answer, Witness};

/// Ends the reason of a denied artifact that is not `binary`.
pub(crate) const RUNS_CODE: &str = " (it runs code while it installs)";

/// Answers questions for one task, caller and node under one policy set. It is cheap to clone.
///
/// The `may_` questions leave part of a request open. They say no only when no request of that
/// kind could be allowed, and never replace the decision on the request itself.
#[derive(Clone, Debug)]
pub struct Decider {
    bound: Arc<Bound>,
    witness: Option<Arc<dyn Witness>>,
    /// Whether a path means an image's.
    in_image: bool,
    /// The time of every question, if that is not the present.
    at: Option<Timestamp>,
    /// When the package that is asked about was published.
    published: Option<Timestamp>,
    stance: Stance,
    /// The node's verdict as the run starts. `None` leaves it open.
    verdict: Option<Arc<NodeVerdict>>,
}

#[derive(Debug)]
struct Bound {
    slice: Slice,
    caller: Caller,
    node: Node,
    regions: OnceLock<Arc<[Region]>>,
    regions_in_image: OnceLock<Arc<[Region]>>,
}

impl Decider {
    pub(crate) fn new(slice: Slice, caller: &Caller, node: &Node) -> Self {
        let bound = Bound {
            slice,
            caller: caller.clone(),
            node: node.clone(),
            regions: OnceLock::new(),
            regions_in_image: OnceLock::new(),
        };
        Self {
            in_image: bound.slice.task.image.is_some(),
            bound: Arc::new(bound),
            witness: None,
            at: None,
            published: None,
            stance: Stance::default(),
            verdict: Some(Arc::default()),
        }
    }

    /// The same decider, which tells `witness` of each tunnel that it allows and of its decisions on
    /// requests, private addresses, secrets and artifacts.
    #[must_use]
    pub fn witnessed(&self, witness: Option<Arc<dyn Witness>>) -> Self {
        Self {
            witness,
            ..self.clone()
        }
    }

    /// The same decider for a run in an image. That of a task with an `image` already is one.
    #[must_use]
    pub fn in_image(&self) -> Self {
        Self {
            in_image: true,
            ..self.clone()
        }
    }

    /// Whether a path means an image's.
    pub fn is_in_image(&self) -> bool {
        self.in_image
    }

    /// The task's definition.
    pub fn task(&self) -> &Task {
        &self.bound.slice.task
    }

    /// Whether the caller may start the task with these limits.
    pub fn run(&self, limits: &Limits) -> Decision {
        let mut query = self.query(Action::Run).with_limits(limits);
        query.node_verdict = self.verdict.as_deref();
        let decision = match self.verdict.is_none() && self.reads_verdict() {
            true => self.for_some(&query, &self.task().name),
            false => self.decide(&query, &self.task().name),
        };
        decision.map_err(|mut denial| {
            if denial.policies.is_empty() && denial.advice.is_none() {
                denial.reason = format!(
                    "no policy permits the caller `{}` to run it",
                    printable(&self.bound.caller.name)
                );
            }
            denial
        })
    }

    /// The task's file system, parents first, starting with `/`.
    pub fn regions(&self) -> Arc<[Region]> {
        let divide = || -> Arc<[Region]> {
            let rules = PathRules::new(&self.bound.slice, self.in_image);
            let now = Some(self.moment());
            let mut regions = rules.regions(|action| self.query(action).at(now));
            if self.bound.slice.settings.private_var_tmp && !self.in_image {
                var_tmp::make_private(&mut regions, |action, path| {
                    self.on_path(&rules, action, path).is_forbidden()
                });
            }
            regions.into()
        };
        if self.is_timed(&Action::ON_PATHS) {
            return divide();
        }
        let known = match self.in_image {
            true => &self.bound.regions_in_image,
            false => &self.bound.regions,
        };
        Arc::clone(known.get_or_init(divide))
    }

    /// Whether the task may read, write or execute `path`. The last two need `read` as well.
    pub fn access(&self, action: Action, path: &SandboxPath) -> Decision {
        let rules = PathRules::new(&self.bound.slice, self.in_image);
        let model = var_tmp::model_for(path, || self.regions());
        let decide = |action| {
            let mut verdict = self.on_path(&rules, action, path);
            if let Some(model) = model.as_ref().filter(|_| !verdict.is_forbidden()) {
                verdict = self.on_path(&rules, action, model);
            }
            decision(action, path.as_str(), &verdict)
        };
        let allowed = Allowed {
            shadowed: self.shadows_on_path(action, path),
            ..decide(action)?
        };
        decide(Action::Read)
            .map(|_| allowed)
            .map_err(|denial| Denial {
                action: action.to_string(),
                reason: format!("it needs `read` too, and {}", denial.reason),
                ..denial
            })
    }

    /// Whether `action` is allowed on `path` by a permit that names that very path.
    pub fn permits_by_name(&self, action: Action, path: &SandboxPath) -> bool {
        let query = self.query(action).on(Kind::Path, path.as_str());
        let verdict = query.verdict(&self.rules(action));
        let mut named = verdict
            .permits
            .iter()
            .flat_map(|rule| rule.named(Kind::Path));
        verdict.is_allowed()
            && named.any(|named| named.allows && id_of(&named.uid) == path.as_str())
    }

    /// Whether an output with this finding may leave. `path` is relative to the output folder.
    pub fn release(&self, kind: FindingKind, path: &str) -> Decision {
        self.release_finding(kind, path, true)
    }

    /// The same, for a finding that may have been in the caller's own file already.
    pub fn release_finding(&self, kind: FindingKind, path: &str, introduced: bool) -> Decision {
        let query = self
            .query(Action::Release)
            .on(Kind::Finding, kind.as_str())
            .with("path", composed(path))
            .with("introduced", introduced);
        self.decide(&query, kind.as_str())
    }

    pub(crate) fn install_some_version(&self, package: &PackageName, binary: bool) -> Decision {
        let name = package.to_string();
        let mut query = self
            .query(Action::Install)
            .on(Kind::Package, &name)
            .with("binary", binary);
        query.age = self.age();
        self.for_some(&query, &name)
    }

    /// The permits that may allow a request with open parts.
    fn for_some(&self, query: &Query<'_>, resource: &str) -> Decision {
        self.may(query, resource)?;
        let permits = query.conditions(&self.rules(query.action)).permits;
        let allowed = Allowed::by(permits.iter().map(|(rule, _)| *rule));
        self.settle(query.action, resource, Ok(allowed))
    }

    pub(crate) fn slice(&self) -> &Slice {
        &self.bound.slice
    }

    pub(crate) fn parties(&self) -> (&Caller, &Node) {
        (&self.bound.caller, &self.bound.node)
    }

    pub(crate) fn query(&self, action: Action) -> Query<'_> {
        let mut query = Query::new(action, Some(self.task()));
        (query.caller, query.node) = (Some(&self.bound.caller), Some(&self.bound.node));
        query.at(Some(self.moment()))
    }

    fn on_path<'r>(
        &self,
        rules: &PathRules<'r>,
        action: Action,
        path: &SandboxPath,
    ) -> Verdict<'r> {
        let query = self.query(action).on(Kind::Path, path.as_str());
        query.verdict(&rules.at(action, path))
    }

    pub(crate) fn to(&self, action: Action, host: &HostName, port: u16) -> Query<'_> {
        self.query(action)
            .on(Kind::Host, host.as_str())
            .with_port(port)
    }

    fn secret_at(&self, host: &HostName, port: u16) -> Query<'_> {
        self.query(Action::UseSecret)
            .with("host", Kind::Host.uid(host.as_str()))
            .with_port(port)
    }

    fn rules(&self, action: Action) -> Vec<&Rule> {
        self.bound.slice.rules(action)
    }

    fn named(&self, actions: &[Action], kind: Kind) -> BTreeSet<&str> {
        let rules = actions.iter().flat_map(|action| self.rules(*action));
        let named = rules
            .filter(|rule| rule.is_permit())
            .flat_map(|rule| rule.named(kind));
        named.map(|named| id_of(&named.uid)).collect()
    }

    fn decide(&self, query: &Query<'_>, resource: &str) -> Decision {
        let decided = decision(
            query.action,
            resource,
            &query.verdict(&self.rules(query.action)),
        );
        let decided = decided.map(|allowed| self.with_shadows(allowed, query));
        self.settle(query.action, resource, decided)
    }

    /// Passes a decision on, by way of the witness if there is one.
    fn told(
        &self,
        action: Action,
        resource: &str,
        context: &[(&str, &dyn ToString)],
        decision: Decision,
    ) -> Decision {
        if let Some(witness) = &self.witness {
            let context = context
                .iter()
                .map(|(key, value)| (key.to_string(), value.to_string()));
            let context = context.filter(|(_, value)| !value.is_empty()).collect();
            witness.answered(Answer {
                action,
                resource,
                context,
                decision: &decision,
            });
        }
        decision
    }

    /// Decides a request that lacks only its path. `otherwise` allows it where no permit does.
    fn decide_with_path(
        &self,
        query: Query<'_>,
        path: &RequestPath,
        resource: &str,
        otherwise: Option<Allowed>,
    ) -> Decision {
        let allowed = match self.decide(&query.clone().with("path", path.decoded()), resource) {
            Err(denial) if !denial.is_forbid() => otherwise.clone().ok_or(denial),
            decided => decided.map(|allowed| allowed.or(otherwise.clone())),
        }?;
        if path.is_ambiguous() {
            let mut any_path = query.conditions(&self.rules(query.action));
            // No reading of the path may need an approval that this one does not.
            let is_asked =
                |rule: &Rule| allowed.approval.is_some() && allowed.policies.contains(&rule.id);
            any_path
                .permits
                .retain(|(rule, _)| rule.is_outright() || is_asked(rule));
            let otherwise =
                otherwise.filter(|other| other.approval.is_none() || allowed.approval.is_some());
            let permitted =
                Formula::any([any_path.permitted(), Formula::Constant(otherwise.is_some())]);
            if Formula::any([permitted.not(), any_path.blocked()]).may_hold() {
                let reason = "a rule about paths applies, and servers disagree on what this path \
                              means: it holds an encoded separator, a backslash or `;`";
                return Err(Denial {
                    reason: reason.into(),
                    ..denial(query.action, resource, &Verdict::default())
                });
            }
        }
        Ok(allowed)
    }

    fn allowed_when(&self, query: &Query<'_>) -> Formula {
        query.conditions(&self.rules(query.action)).allowed()
    }

    fn may(&self, query: &Query<'_>, resource: &str) -> Result<(), Denial> {
        let conditions = query.conditions(&self.rules(query.action));
        if conditions.allowed().may_hold() {
            return Ok(());
        }
        let permitted = conditions.permitted().may_hold();
        let blocks = conditions
            .blocks
            .iter()
            .filter(|(_, when)| permitted || *when == Formula::TRUE);
        let forbids = blocks.map(|(rule, _)| *rule).collect();
        Err(denial(
            query.action,
            resource,
            &Verdict {
                forbids,
                ..Verdict::default()
            },
        ))
    }
}

fn decision(action: Action, resource: &str, verdict: &Verdict<'_>) -> Decision {
    match verdict.is_allowed() {
        true => Ok(Allowed::by(verdict.permits.iter().copied())),
        false => Err(denial(action, resource, verdict)),
    }
}

fn denial(action: Action, resource: &str, verdict: &Verdict<'_>) -> Denial {
    let policies = verdict.deciding();
    let reason = match verdict.failures.first() {
        Some((rule, error)) => format!("the policy `{}` ended in an error: {error}", rule.id),
        None if policies.is_empty() => "no policy permits it".into(),
        None => format!("it is forbidden by `{}`", policies.join("`, `")),
    };
    let advice: Vec<_> = verdict
        .forbids
        .iter()
        .filter_map(|rule| rule.advice.as_deref())
        .collect();
    Denial {
        action: action.to_string(),
        resource: printable(resource),
        policies,
        reason,
        advice: (!advice.is_empty()).then(|| advice.join(" ")),
    }
}
