//! The values that an open part of a request can have, and the outcome of a test for each.

use std::net::IpAddr;
use std::sync::Arc;

use cedar_policy_core::ast::{EntityUID, Literal};
use jiff::Timestamp;

use super::World;
use crate::cedar::formula::{Atom, Test};
use crate::cedar::solve::lies_in;
use crate::cedar::version::{KEY as VERSION, pieces};
use crate::name::{Registry, Version, compare_versions};
use crate::time::weekday_of;

pub(super) const HOUR: &str = "now.hour";
pub(super) const MINUTE: &str = "now.minute";
pub(super) const WEEKDAY: &str = "now.weekday";

/// A test with its outcome.
pub(super) type Fact = (Arc<Atom>, bool);

/// The value of one open part of a request.
#[derive(Clone)]
pub(super) enum Value {
    Number(i64),
    Text(String),
    Entity(EntityUID),
    Address(IpAddr),
    Time(Timestamp),
}

#[derive(Clone)]
pub(super) enum Pick {
    Value(Value),
    Impossible,
    /// None was found, though there may be one.
    Unknown,
}

/// The outcome of a test for one value.
pub(super) fn holds(atom: &Atom, value: &Value, world: &World<'_>) -> bool {
    match (&atom.test, value) {
        (_, Value::Time(at)) => holds(atom, &part_of_time(&atom.subject, *at, world), world),
        (test, Value::Text(text)) if atom.subject == VERSION => {
            holds_for_version(test, text, world.registry, false)
        }
        (Test::Equals(Literal::Long(other)), Value::Number(number)) => number == other,
        (Test::AtMost(most), Value::Number(number)) => number <= most,
        (Test::Equals(Literal::String(other)), Value::Text(text)) => text == other.as_str(),
        (Test::Like(pattern), Value::Text(text)) => pattern.wildcard_match(text),
        (Test::Equals(Literal::EntityUID(other)), Value::Entity(uid)) => *uid == **other,
        (Test::Within(outer), Value::Entity(uid)) => lies_in(uid, outer) == Some(true),
        (Test::InRange(range), Value::Address(address)) => range.contains(address),
        _ => false,
    }
}

pub(super) fn holds_for_version(
    test: &Test,
    listed: &str,
    registry: Option<Registry>,
    ignores_local: bool,
) -> bool {
    let Some(registry) = registry else {
        return false;
    };
    let version = Version {
        registry,
        listed,
        ignores_local,
    };
    match test {
        Test::Equals(Literal::String(written)) => version.is(written),
        Test::Like(pattern) => version.is_like(&pieces(pattern)),
        Test::Ordered(bound) => compare_versions(registry, listed, bound).is_some(),
        Test::Below { bound, or_equal } => compare_versions(registry, listed, bound)
            .is_some_and(|order| order.is_lt() || (*or_equal && order.is_eq())),
        _ => false,
    }
}

/// What a test of `subject` sees of a moment.
pub(super) fn part_of_time(subject: &str, at: Timestamp, world: &World<'_>) -> Value {
    let wall = world.zone.wall_clock(at);
    match subject {
        HOUR => Value::Number(wall.hour().into()),
        MINUTE => Value::Number(wall.minute().into()),
        WEEKDAY => Value::Text(weekday_of(wall).into()),
        _ => Value::Number(at.as_millisecond()),
    }
}
