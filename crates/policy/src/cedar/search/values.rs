//! Picks a value that gives several tests their outcomes.
//!
//! For most types a short list of candidates has one value of every kind that the tests can tell
//! apart. If none of them fits, no value does.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use cedar_policy_core::ast::Literal;

use super::outcome::{Fact, Pick, Value, holds};
use super::{World, address, text, time, version};
use crate::cedar::clock::{AGE, CLOCK, NOW};
use crate::cedar::formula::{Atom, Test};
use crate::cedar::meaning::ADDRESS;
use crate::cedar::version::KEY as VERSION;
use crate::cedar::{Kind, id_of};
use crate::limits::Limits;
use crate::verdict::{VERDICT, VERDICT_AGE, VERDICTS};

/// The name of the value that a test is about. `None` if its outcome is free of all other tests.
pub(super) fn variable(atom: &Atom) -> Option<&str> {
    match &atom.test {
        Test::Opaque | Test::Means(_) | Test::Equals(Literal::Bool(_)) => None,
        Test::Within(uid) if matches!(Kind::of(uid), Some(Kind::Group | Kind::TaskGroup)) => None,
        _ if atom.subject == CLOCK || atom.subject.starts_with("now.") => Some(NOW),
        _ => Some(&atom.subject),
    }
}

/// A value of the variable `name` for which all of `facts` are so.
pub(super) fn pick(name: &str, facts: &[Fact], world: &World<'_>) -> Pick {
    match facts.first() {
        Some((sample, _)) => pick_like(name, sample, facts, world),
        None => Pick::Unknown,
    }
}

/// The same, with a test of that variable that shows its type.
pub(super) fn pick_like(name: &str, sample: &Atom, facts: &[Fact], world: &World<'_>) -> Pick {
    let candidates = match (name, &sample.test) {
        (NOW, _) => return time::pick(facts, world),
        (VERSION, _) => return version::pick(facts, world.registry),
        (VERDICT, _) => VERDICTS.map(|it| Value::Text(it.into())).into(),
        (ADDRESS, _) => address::candidates(facts),
        (_, Test::AtMost(_) | Test::Equals(Literal::Long(_))) => numbers(name, facts, world.limits),
        (_, Test::Within(_) | Test::Equals(Literal::EntityUID(_))) => entities(name, facts),
        _ => match text::candidates(name, facts) {
            Some(texts) => texts.into_iter().map(Value::Text).collect(),
            None => return Pick::Unknown,
        },
    };
    let fits = |value: &Value| {
        let mut facts = facts.iter();
        facts.all(|(atom, outcome)| holds(atom, value, world) == *outcome)
    };
    let found = candidates.into_iter().find(fits);
    found.map_or(Pick::Impossible, Pick::Value)
}

/// The usual value, each number in a test with its neighbours, and the two ends.
fn numbers(name: &str, facts: &[Fact], limits: &Limits) -> Vec<Value> {
    let (usual, range) = match name {
        "port" => (443, 1..=65535),
        AGE | VERDICT_AGE => (0, 0..=i64::MAX),
        _ => limit(name, limits).unwrap_or((0, i64::MIN..=i64::MAX)),
    };
    let constants = facts.iter().filter_map(|(atom, _)| match atom.test {
        Test::AtMost(number) | Test::Equals(Literal::Long(number)) => Some(number),
        _ => None,
    });
    let near = constants.flat_map(|n| [n, n.saturating_add(1), n.saturating_sub(1)]);
    let all = [usual].into_iter().chain(near);
    all.chain([*range.start(), *range.end()])
        .filter(|number| range.contains(number))
        .map(Value::Number)
        .collect()
}

fn limit(name: &str, usual: &Limits) -> Option<(i64, RangeInclusive<i64>)> {
    let key = name.strip_prefix("limits.")?;
    let of = |limits: &Limits| Some(limits.fields().into_iter().find(|(k, _)| *k == key)?.1);
    Some((of(usual)?, of(&Limits::LEAST)?..=of(&Limits::MOST)?))
}

/// One that no test names, each named one, and for hosts one beneath each.
fn entities(name: &str, facts: &[Fact]) -> Vec<Value> {
    let named = facts.iter().filter_map(|(atom, _)| match &atom.test {
        Test::Equals(Literal::EntityUID(uid)) => Some(&**uid),
        Test::Within(uid) => Some(uid),
        _ => None,
    });
    let named: Vec<_> = named.collect();
    let (kind, mut fresh) = match name {
        "host" => (Kind::Host, "unnamed".to_owned()),
        "node" => (Kind::Node, "local".into()),
        "origin" => (Kind::Task, "unnamed".into()),
        "owner" => (Kind::Caller, "another".into()),
        _ => (Kind::Caller, "anyone".into()),
    };
    while named.iter().any(|uid| id_of(uid).starts_with(&fresh)) {
        fresh.push('x');
    }
    let domains = named.iter().map(|uid| id_of(uid));
    let domains = domains.filter(|id| kind == Kind::Host && id.parse::<IpAddr>().is_err());
    let beneath = domains.map(|domain| kind.uid(&format!("{fresh}.{domain}")));
    let all = [kind.uid(&fresh)].into_iter();
    all.chain(named.iter().map(|uid| (*uid).clone()))
        .chain(beneath)
        .map(Value::Entity)
        .collect()
}
