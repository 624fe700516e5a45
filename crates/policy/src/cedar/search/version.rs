//! Finds a version that passes tests with `==`, `like` and ranges.
//!
//! A version has many spellings, so no list of candidates is complete. That none passes is shown
//! from the tests themselves: two contradict each other, or their bounds leave no room.

use std::cmp::Ordering;

use cedar_policy_core::ast::{Literal, Pattern};

use super::outcome::{Fact, Pick, Value, holds_for_version};
use crate::cedar::formula::Test;
use crate::cedar::solve::excludes;
use crate::cedar::version::pieces;
use crate::name::{Registry, compare_versions};

/// Higher than any real part of a version.
const HUGE: &str = "999999999";

pub(super) fn pick(facts: &[Fact], registry: Option<Registry>) -> Pick {
    if contradict(facts, registry) || registry.is_some_and(|r| leave_no_room(facts, r)) {
        return Pick::Impossible;
    }
    let usual = ["1.0.0", "0.0.0", "0.0.0-0", "999999999.0.0", "unordered"].map(String::from);
    let near = facts.iter().flat_map(|(atom, _)| near(&atom.test));
    let fits = |text: &String| {
        [false, true].into_iter().any(|ignores_local| {
            let mut facts = facts.iter();
            facts.all(|(atom, outcome)| {
                holds_for_version(&atom.test, text, registry, ignores_local) == *outcome
            })
        })
    };
    let found = near.chain(usual).find(fits);
    found.map_or(Pick::Unknown, |text| Pick::Value(Value::Text(text)))
}

fn contradict(facts: &[Fact], registry: Option<Registry>) -> bool {
    let mut passed = facts.iter().filter(|(_, outcome)| *outcome);
    passed.any(|(first, _)| {
        facts.iter().any(|(second, outcome)| {
            let is_respelt = match (&first.test, &second.test) {
                (Test::Equals(Literal::String(text)), Test::Equals(_)) => {
                    holds_for_version(&second.test, text, registry, false)
                }
                _ => false,
            };
            (is_respelt && !outcome)
                || excludes(first, (&first.test, true), (&second.test, *outcome))
        })
    })
}

/// Whether the version must have a place in the registry's order, and none is left for it.
fn leave_no_room(facts: &[Fact], registry: Registry) -> bool {
    let is_version = |text: &str| compare_versions(registry, text, text).is_some();
    // Each bound, with whether the version may equal it.
    let (mut lower, mut upper) = (Vec::<(String, bool)>::new(), Vec::new());
    let (mut is_ordered, mut is_unordered) = (false, false);
    for (atom, outcome) in facts {
        match (&atom.test, outcome) {
            (Test::Ordered(bound) | Test::Below { bound, .. }, true) if !is_version(bound) => {
                return true;
            }
            (Test::Ordered(_), true) => is_ordered = true,
            (Test::Ordered(bound), false) => is_unordered |= is_version(bound),
            (Test::Below { bound, or_equal }, true) => {
                is_ordered = true;
                upper.push((bound.clone(), *or_equal));
            }
            (Test::Below { bound, or_equal }, false) => lower.push((bound.clone(), !or_equal)),
            (Test::Equals(Literal::String(text)), true) if is_version(text) => {
                is_ordered = true;
                lower.push((text.to_string(), true));
                upper.push((text.to_string(), true));
            }
            (Test::Like(pattern), true) => {
                let (before, after) = around_series(pattern).unwrap_or_default();
                lower.extend(before.map(|bound| (bound, false)));
                upper.extend(after.map(|bound| (bound, false)));
            }
            _ => {}
        }
    }
    let crosses =
        |(low, at_low): &(String, bool), (high, at_high): &(String, bool)| match compare_versions(
            registry, low, high,
        ) {
            Some(Ordering::Equal) => !(*at_low && *at_high),
            order => order == Some(Ordering::Greater),
        };
    let is_empty = (lower.iter()).any(|low| upper.iter().any(|high| crosses(low, high)));
    is_ordered && (is_unordered || is_empty)
}

/// For a pattern such as `1.4.*`, a version below all that fit it, and one above.
fn around_series(pattern: &Pattern) -> Option<(Option<String>, Option<String>)> {
    let pieces = pieces(pattern);
    let [start, end] = pieces.as_slice() else {
        return None;
    };
    let series = start.strip_suffix('.').filter(|_| end.is_empty())?;
    let before = shifted(series, -1).map(|before| format!("{before}.{HUGE}"));
    Some((before, shifted(series, 1)))
}

/// Plain numbers with dots between them, the last one changed.
fn shifted(numbers: &str, by: i64) -> Option<String> {
    let parts = numbers.split('.').map(|part| part.parse::<u64>().ok());
    let mut parts: Vec<_> = parts.collect::<Option<_>>()?;
    let last = parts.last_mut()?;
    *last = last.checked_add_signed(by)?;
    let parts: Vec<_> = parts.iter().map(u64::to_string).collect();
    Some(parts.join("."))
}

/// The versions in and around a test.
fn near(test: &Test) -> Vec<String> {
    let texts = match test {
        Test::Equals(Literal::String(text)) => vec![text.to_string()],
        Test::Below { bound, .. } => vec![bound.clone()],
        Test::Like(pattern) => {
            let fills = ["0", "0.0", "1.0.0", "", HUGE];
            fills.map(|fill| pieces(pattern).join(fill)).into()
        }
        _ => Vec::new(),
    };
    let around = |text: String| {
        let missing = 2usize.saturating_sub(text.matches('.').count());
        let full = text.clone() + &".0".repeat(missing);
        let others = [shifted(&full, 1), shifted(&full, -1)];
        let (early, late) = (format!("{full}-rc.1"), format!("{full}.1"));
        let all = [full, text].into_iter().chain(others.into_iter().flatten());
        all.chain([early, late])
    };
    texts.into_iter().flat_map(around).collect()
}
