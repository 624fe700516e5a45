//! A solution: the values that a search gave to the open parts of a request.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use cedar_policy_core::parser::unescape::to_unescaped_string;
use jiff::Timestamp;

use super::World;
use super::outcome::{Pick, Value, holds};
use super::values::{pick_like, variable};
use crate::cedar::clock::{AGE, NOW};
use crate::cedar::formula::{Atom, Formula, OWN_SNAPSHOT, Test};
use crate::cedar::id_of;
use crate::cedar::meaning::ADDRESS;
use crate::party::{Caller, Node};

/// A value that it lacks makes no difference to the formula.
pub(crate) struct Model {
    outcomes: HashMap<Arc<Atom>, bool>,
    values: BTreeMap<String, Pick>,
}

impl Model {
    pub(super) fn new(outcomes: HashMap<Arc<Atom>, bool>, values: BTreeMap<String, Pick>) -> Self {
        Self { outcomes, values }
    }

    /// What the search could not settle.
    pub(crate) fn doubt(&self) -> Option<String> {
        let opaque = self
            .outcomes
            .keys()
            .filter(|atom| atom.test == Test::Opaque);
        let unknown = || {
            let mut values = self.values.iter();
            let (name, _) = values.find(|(_, pick)| !matches!(pick, Pick::Value(_)))?;
            Some(format!("the tests of {name}"))
        };
        let test = opaque.map(|atom| atom.subject.clone()).min();
        test.or_else(unknown)
    }

    /// Whether it makes `formula` true, as far as that is known. A value that is still free is
    /// given its usual one.
    pub(super) fn satisfies(&mut self, formula: &Formula, world: &World<'_>) -> Option<bool> {
        match formula {
            Formula::Constant(value) => Some(*value),
            Formula::Not(inner) => self.satisfies(inner, world).map(|value| !value),
            Formula::All(parts) | Formula::Any(parts) => {
                let deciding = matches!(formula, Formula::Any(_));
                let mut whole = Some(!deciding);
                for part in parts.iter() {
                    match self.satisfies(part, world) {
                        Some(value) if value == deciding => return Some(deciding),
                        Some(_) => {}
                        None => whole = None,
                    }
                }
                whole
            }
            Formula::Atom(atom) => self.outcome(atom, world),
        }
    }

    fn outcome(&mut self, atom: &Arc<Atom>, world: &World<'_>) -> Option<bool> {
        if let Some(outcome) = self.outcomes.get(atom) {
            return Some(*outcome);
        }
        let Some(name) = variable(atom) else {
            return (atom.test != Test::Opaque).then_some(false);
        };
        let usual = || pick_like(name, atom, &[], world);
        match self.values.entry(name.into()).or_insert_with(usual) {
            Pick::Value(value) => Some(holds(atom, value, world)),
            _ => None,
        }
    }

    fn value(&self, name: &str) -> Option<&Value> {
        match self.values.get(name)? {
            Pick::Value(value) => Some(value),
            _ => None,
        }
    }

    /// The tests that it passes.
    fn passed(&self) -> impl Iterator<Item = &Atom> {
        let passed = self.outcomes.iter().filter(|(_, outcome)| **outcome);
        passed.map(|(atom, _)| &**atom)
    }

    pub(crate) fn is_true(&self, name: &str) -> bool {
        self.passed().any(|atom| atom.subject == name)
    }

    pub(crate) fn number(&self, name: &str) -> Option<i64> {
        match self.value(name)? {
            Value::Number(number) => Some(*number),
            _ => None,
        }
    }

    /// A string, or the name of an entity.
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        match self.value(name)? {
            Value::Text(text) => Some(text),
            Value::Entity(uid) => Some(id_of(uid)),
            _ => None,
        }
    }

    pub(crate) fn address(&self) -> Option<IpAddr> {
        match self.value(ADDRESS)? {
            Value::Address(address) => Some(*address),
            _ => None,
        }
    }

    pub(crate) fn time(&self) -> Option<Timestamp> {
        match self.value(NOW)? {
            Value::Time(at) => Some(*at),
            _ => None,
        }
    }

    /// A release's age in milliseconds.
    pub(crate) fn age(&self) -> Option<i64> {
        self.number(AGE)
    }

    /// The caller that the request has as `name`.
    pub(crate) fn caller(&self, name: &str, otherwise: &str) -> Caller {
        let groups = self.passed().filter_map(|atom| match &atom.test {
            Test::Within(group) if atom.subject == name => Some(id_of(group).to_owned()),
            _ => None,
        });
        let mut groups: Vec<_> = groups.collect();
        groups.sort();
        Caller {
            name: self.text(name).unwrap_or(otherwise).into(),
            groups,
        }
    }

    /// The owner of a snapshot, unless that is the caller.
    pub(crate) fn other_owner(&self) -> Option<Caller> {
        (!self.is_true(OWN_SNAPSHOT)).then(|| self.caller("owner", "another"))
    }

    pub(crate) fn node(&self) -> Node {
        let label = |atom: &Atom| {
            let quoted = atom.subject.strip_prefix("node.hasTag(\"")?;
            let key = quoted.strip_suffix("\")")?;
            let value = self.text(&format!("node.getTag(\"{key}\")"));
            let key = to_unescaped_string(key).ok()?.to_string();
            Some((key, value.unwrap_or("other").to_owned()))
        };
        Node {
            name: self.text("node").map_or(Node::local().name, Into::into),
            labels: self.passed().filter_map(label).collect(),
        }
    }
}
