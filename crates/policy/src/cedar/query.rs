//! One question for Cedar, whole or with parts left open.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use cedar_policy_core::ast::{
    Context, Entity, EntityUID, EntityUIDEntry, Expr, Literal, PartialValue, Request, SlotEnv,
    Type, Unknown, Value, ValueKind,
};
use cedar_policy_core::entities::{Entities, NoEntitiesSchema, TCComputation};
use cedar_policy_core::evaluator::Evaluator;
use cedar_policy_core::extensions::Extensions;

use super::clock::{AGE, CLOCK, Moment, NOW, extension};
use super::entity::ancestors;
use super::meaning::ADDRESS;
use super::reduce::Reducer;
use super::version::{self, Adapter};
use super::{Conditions, Formula, Kind, Rule, id_of, range};
use crate::action::Action;
use crate::invalid::printable;
use crate::limits::Limits;
use crate::name::Registry;
use crate::party::{Caller, Node};
use crate::settings::Task;
use crate::verdict::{NodeVerdict, VERDICT, VERDICT_AGE};

/// The keys whose values Cedar writes as calls. Such a call in a context with open parts would keep
/// it from reading any key, so there these stay open at first.
const WRITTEN_AS_CALLS: [&str; 4] = [ADDRESS, NOW, AGE, VERDICT_AGE];

type Values = Vec<(&'static str, Value)>;

/// A request. What is `None`, and each key that the context lacks, is left open.
#[derive(Clone)]
pub(crate) struct Query<'a> {
    pub action: Action,
    pub task: Option<&'a Task>,
    pub caller: Option<&'a Caller>,
    pub node: Option<&'a Node>,
    /// Not used for `run`, whose resource is the task.
    pub resource: Option<EntityUID>,
    /// For `restore`: the snapshot's owner, and the task that it was taken under.
    pub maker: Option<(&'a Caller, &'a Task)>,
    pub now: Option<Moment<'a>>,
    /// For `install`: the milliseconds since the release was published.
    pub age: Option<i64>,
    /// For `run`: what the suite last found on the node.
    pub node_verdict: Option<&'a NodeVerdict>,
    context: Values,
}

/// The rules that bear on a whole request.
#[derive(Default)]
pub(crate) struct Verdict<'r> {
    pub permits: Vec<&'r Rule>,
    pub forbids: Vec<&'r Rule>,
    /// Rules that ended in an error, with its text. Cedar would skip them; here they deny.
    pub failures: Vec<(&'r Rule, String)>,
}

impl Verdict<'_> {
    pub(crate) fn is_forbidden(&self) -> bool {
        !self.forbids.is_empty() || !self.failures.is_empty()
    }

    pub(crate) fn is_allowed(&self) -> bool {
        !self.permits.is_empty() && !self.is_forbidden()
    }

    pub(crate) fn denying(&self) -> impl Iterator<Item = &Rule> {
        let failed = self.failures.iter().map(|(rule, _)| rule);
        self.forbids.iter().chain(failed).copied()
    }

    /// The ids of the rules that settle it: those that deny it, or else those that permit it.
    pub(crate) fn deciding(&self) -> Vec<String> {
        let mut ids: Vec<_> = match self.is_forbidden() {
            true => self.denying().map(|rule| rule.id.clone()).collect(),
            false => self.permits.iter().map(|rule| rule.id.clone()).collect(),
        };
        ids.sort();
        ids.dedup();
        ids
    }
}

impl<'a> Query<'a> {
    /// A request of which only the action and perhaps the task are known.
    pub(crate) fn new(action: Action, task: Option<&'a Task>) -> Self {
        Self {
            action,
            task,
            caller: None,
            node: None,
            resource: None,
            maker: None,
            now: None,
            age: None,
            node_verdict: None,
            context: Vec::new(),
        }
    }

    pub(crate) fn on(mut self, kind: Kind, id: &str) -> Self {
        self.resource = Some(kind.uid(id));
        self
    }

    pub(crate) fn at(self, now: Option<Moment<'a>>) -> Self {
        Self { now, ..self }
    }

    pub(crate) fn with(mut self, key: &'static str, value: impl Into<Value>) -> Self {
        self.context.push((key, value.into()));
        self
    }

    pub(crate) fn with_port(self, port: u16) -> Self {
        self.with("port", i64::from(port))
    }

    pub(crate) fn with_limits(self, limits: &Limits) -> Self {
        self.with("limits", Value::record(limits.fields(), None))
    }

    /// Should Cedar not take the address, it stays open, and a rule that tests it fails and denies.
    pub(crate) fn with_address(self, address: IpAddr) -> Self {
        match extension("ip", &address.to_string()) {
            Some(value) => self.with(ADDRESS, value),
            None => self,
        }
    }

    /// Evaluates each rule. One that needs an open part counts as failed.
    pub(crate) fn verdict<'r>(&self, rules: &[&'r Rule]) -> Verdict<'r> {
        let mut verdict = Verdict::default();
        self.for_each(
            rules,
            |rule, condition, Reducer { evaluator, .. }| match evaluator
                .interpret(condition, &SlotEnv::new())
            {
                Ok(value) if value == false.into() => {}
                Ok(_) if rule.is_permit() => verdict.permits.push(rule),
                Ok(_) => verdict.forbids.push(rule),
                Err(error) => {
                    let unordered = (self.version()).and_then(|(registry, listed)| {
                        range::unordered(condition, registry, listed)
                    });
                    let cause = unordered.unwrap_or_else(|| printable(&error.to_string()));
                    verdict.failures.push((rule, cause));
                }
            },
        );
        verdict
    }

    /// What each rule still demands of the open parts.
    pub(crate) fn conditions<'r>(&self, rules: &[&'r Rule]) -> Conditions<'r> {
        let mut conditions = Conditions::default();
        self.for_each(rules, |rule, condition, reducer| {
            let (matches, fails) = reducer.reduce(condition);
            if rule.is_permit() {
                conditions.permits.push((rule, matches));
                conditions.blocks.push((rule, fails));
            } else {
                conditions
                    .blocks
                    .push((rule, Formula::any([matches, fails])));
            }
        });
        conditions
            .permits
            .retain(|(_, formula)| *formula != Formula::FALSE);
        conditions
            .blocks
            .retain(|(_, formula)| *formula != Formula::FALSE);
        conditions
    }

    /// The registry and the version, if it asks about one version of a package.
    fn version(&self) -> Option<(Registry, &str)> {
        let (_, value) = self.context.iter().find(|(key, _)| *key == version::KEY)?;
        let (registry, _) = id_of(self.resource.as_ref()?).split_once('/')?;
        match value.value_kind() {
            ValueKind::Lit(Literal::String(listed)) => {
                Some((registry.parse().ok()?, listed.as_str()))
            }
            _ => None,
        }
    }

    /// Visits each rule that may apply, with its condition adapted to the version.
    fn for_each<'r>(
        &self,
        rules: &[&'r Rule],
        mut visit: impl FnMut(&'r Rule, &Expr, &Reducer<'_, '_>),
    ) {
        let mut rules = rules.to_vec();
        if let Some(resource) = self.resource.as_ref().filter(|_| !rules.is_empty()) {
            let mut lineage = ancestors(resource).unwrap_or_default();
            lineage.push(resource.clone());
            rules.retain(|rule| rule.may_concern(&lineage));
        }
        if rules.is_empty() {
            return;
        }
        let (context, withheld) = self.context(&rules);
        // Loading the extensions starts Cedar's parser, which most runs never need.
        let extensions = match !withheld.is_empty() || rules.iter().any(|rule| rule.uses_extensions)
        {
            true => Extensions::all_available(),
            false => Extensions::none(),
        };
        let Some(entities) = self.entities() else {
            // With no rule visited, nothing is permitted.
            return;
        };
        let evaluator = &Evaluator::new(self.request(context), &entities, extensions);
        let reducer = Reducer {
            evaluator,
            task: self.task,
            withheld: &withheld,
        };
        let adapter = self.version().map(|(registry, listed)| Adapter {
            evaluator,
            registry,
            listed,
        });
        for rule in rules {
            rule.with_stack(|| {
                let condition = adapter
                    .as_ref()
                    .map_or(Cow::Borrowed(&rule.condition), |it| {
                        Cow::Owned(it.condition(&rule.condition, rule.is_permit()))
                    });
                visit(rule, &condition, &reducer);
            });
        }
    }

    fn request(&self, context: Context) -> Request {
        let entry = |uid: Option<EntityUID>, kind: Kind| match uid {
            Some(uid) => EntityUIDEntry::known(uid, None),
            None => EntityUIDEntry::unknown_with_type(kind.entity_type(), None),
        };
        let task = entry(self.task.map(|task| Kind::Task.uid(&task.name)), Kind::Task);
        let action = entry(Some(Kind::Action.uid(self.action.as_str())), Kind::Action);
        let resource = |kind| entry(self.resource.clone(), kind);
        let (principal, resource) = match self.action {
            Action::Run => (entry(self.caller_uid(), Kind::Caller), task),
            Action::Read | Action::Write | Action::Execute => (task, resource(Kind::Path)),
            Action::Connect | Action::Request | Action::ReachPrivate => {
                (task, resource(Kind::Host))
            }
            Action::UseSecret => (task, resource(Kind::Secret)),
            Action::Install => (task, resource(Kind::Package)),
            Action::Release => (task, resource(Kind::Finding)),
            Action::UseImage
            | Action::BeRoot
            | Action::Snapshot
            | Action::Restore
            | Action::Expose => (task, resource(Kind::Image)),
        };
        Request::new_unchecked(principal, action, resource, Some(context))
    }

    fn caller_uid(&self) -> Option<EntityUID> {
        self.caller.map(|caller| Kind::Caller.uid(&caller.name))
    }

    /// The context for these rules, and the values that it leaves open although they are known.
    fn context(&self, rules: &[&Rule]) -> (Context, Values) {
        let mut keys = vec!["node"];
        keys.extend((self.action != Action::Run).then_some("caller"));
        keys.extend(self.action.context_keys());
        for key in rules.iter().flat_map(|rule| rule.timing.keys()) {
            let has_it = match key {
                AGE => self.action == Action::Install,
                VERDICT | VERDICT_AGE => self.action == Action::Run,
                _ => true,
            };
            if has_it && !keys.contains(&key) {
                keys.push(key);
            }
        }
        let value = |key: &str| match key {
            NOW => self.now?.record(),
            CLOCK => Some(self.now?.at.as_millisecond().into()),
            AGE => extension("duration", &format!("{}ms", self.age?)),
            VERDICT => Some(self.node_verdict?.verdict.as_str().into()),
            VERDICT_AGE => {
                let age = self.node_verdict?.age_ms.min(i64::MAX.unsigned_abs());
                extension("duration", &format!("{age}ms"))
            }
            "node" => self.node.map(|node| Kind::Node.uid(&node.name).into()),
            "caller" => self.caller_uid().map(Value::from),
            "owner" => Some(Kind::Caller.uid(&self.maker?.0.name).into()),
            "origin" => Some(Kind::Task.uid(&self.maker?.1.name).into()),
            _ => Some(
                self.context
                    .iter()
                    .find(|(known, _)| *known == key)?
                    .1
                    .clone(),
            ),
        };
        let whole = keys.iter().map(|key| Some(((*key).into(), value(key)?)));
        if let Some(whole) = whole.collect::<Option<BTreeMap<_, _>>>() {
            return (Context::Value(Arc::new(whole)), Vec::new());
        }
        let (mut partial, mut withheld) = (BTreeMap::new(), Vec::new());
        for key in keys {
            let mut known = value(key);
            if WRITTEN_AS_CALLS.contains(&key) {
                withheld.extend(known.take().map(|value| (key, value)));
            }
            partial.insert(key.into(), known.map_or_else(|| open(key), Expr::from));
        }
        (Context::RestrictedResidual(Arc::new(partial)), withheld)
    }

    fn entities(&self) -> Option<Entities> {
        let mut entities = Vec::new();
        let mut add = |uid, parents: Vec<EntityUID>, typed: Option<bool>, node: Option<&Node>| {
            let attributes =
                typed.map(|typed| ("typed".into(), PartialValue::from(Value::from(typed))));
            let labels = node.into_iter().flat_map(|node| &node.labels);
            let tags = labels.map(|(key, value)| (key.into(), Value::from(value.as_str()).into()));
            let parents = parents.into_iter().collect();
            entities.push(Entity::new_with_attr_partial_value(
                uid,
                attributes,
                HashSet::new(),
                parents,
                tags,
            ));
        };
        let groups =
            |kind: Kind, names: &[String]| names.iter().map(|name| kind.uid(name)).collect();
        // An entity is given once. Where both are the same, the present request describes it.
        let (owner, origin) = self.maker.unzip();
        let origin = origin.filter(|origin| self.task.is_none_or(|task| task.name != origin.name));
        let owner = owner.filter(|owner| self.caller_uid() != Some(Kind::Caller.uid(&owner.name)));
        for task in self.task.into_iter().chain(origin) {
            add(
                Kind::Task.uid(&task.name),
                groups(Kind::TaskGroup, &task.groups),
                Some(task.is_typed()),
                None,
            );
        }
        for caller in self.caller.into_iter().chain(owner) {
            add(
                Kind::Caller.uid(&caller.name),
                groups(Kind::Group, &caller.groups),
                None,
                None,
            );
        }
        if let Some(node) = self.node {
            add(Kind::Node.uid(&node.name), Vec::new(), None, Some(node));
        }
        let in_context = self
            .context
            .iter()
            .flat_map(|(_, value)| value.all_literal_uids());
        for uid in self.resource.clone().into_iter().chain(in_context) {
            let parents = ancestors(&uid).unwrap_or_default();
            add(uid, parents, None, None);
        }
        let closure = TCComputation::AssumeAlreadyComputed;
        Entities::from_entities(
            entities,
            None::<&NoEntitiesSchema>,
            closure,
            Extensions::none(),
        )
        .ok()
    }
}

/// Stands for a context value that is left open.
fn open(key: &str) -> Expr {
    let kind = match key {
        "caller" | "owner" => Kind::Caller,
        "origin" => Kind::Task,
        "node" => Kind::Node,
        "host" => Kind::Host,
        _ => return Expr::unknown(Unknown::new_untyped(key)),
    };
    let ty = kind.entity_type();
    Expr::unknown(Unknown::new_with_type(key, Type::Entity { ty }))
}
