//! The requests on one cell that one policy set allows and another denies.

use std::collections::HashSet;

use super::change::{Change, Direction};
use super::view::{Terms, worded};
use crate::cedar::{Formula, Found, Rule, World};

pub(super) fn losses(old: &Terms<'_>, new: &Terms<'_>, world: &World<'_>) -> Vec<Change> {
    gains(new, old, world)
        .into_iter()
        .map(|change| Change {
            direction: Direction::Less,
            ..change
        })
        .collect()
}

/// A request that `new` allows and `old` denies matches a permit that `old` lacks, or was held up
/// by something that `new` lacks. So these are all the ways to gain one.
pub(super) fn gains(old: &Terms<'_>, new: &Terms<'_>, world: &World<'_>) -> Vec<Change> {
    let gain = |parts: Vec<Formula>| match Formula::all(parts).search(world) {
        Found::Nothing => None,
        Found::Certain(model) => {
            let is_later =
                |time: &jiff::Timestamp| time.as_millisecond() > world.since.as_millisecond();
            let remark = model
                .time()
                .filter(is_later)
                .map(|time| format!(" (as at {time})"));
            Some(Change::new(Direction::More, &remark.unwrap_or_default()))
        }
        Found::Doubtful(_) | Found::GaveUp => Some(Change::new(Direction::Unsettled, "")),
    };
    let (unhindered, allowed) = (new.unhindered(), new.allowed());
    let (was_permitted, was_denied) = (old.rules.permitted(), old.allowed().not());
    let added = absent(&new.rules.permits, &old.rules.permits).filter_map(|(rule, when)| {
        Some(caused_by(
            rule,
            when,
            gain(vec![when.clone(), unhindered.clone(), was_denied.clone()])?,
        ))
    });
    let lifted = absent(&old.rules.blocks, &new.rules.blocks).filter_map(|(rule, when)| {
        Some(caused_by(
            rule,
            when,
            gain(vec![when.clone(), was_permitted.clone(), allowed.clone()])?,
        ))
    });
    let mut changes: Vec<_> = added.chain(lifted).collect();
    if let Some(unreadable) = old
        .unreadable
        .clone()
        .filter(|_| changes.is_empty() && old.unreadable != new.unreadable)
    {
        changes.extend(gain(vec![unreadable, allowed]));
    }
    changes
}

type Part<'r> = (&'r Rule, Formula);

/// The parts whose condition is not among `others`.
pub(super) fn absent<'p, 'r>(
    parts: &'p [Part<'r>],
    others: &'p [Part<'_>],
) -> impl Iterator<Item = &'p Part<'r>> {
    let others: HashSet<_> = others.iter().map(|(_, when)| when).collect();
    parts.iter().filter(move |(_, when)| !others.contains(when))
}

pub(super) fn caused_by(rule: &Rule, when: &Formula, change: Change) -> Change {
    Change {
        when: worded(when),
        policy: Some(rule.id.clone()),
        ..change
    }
}
