//! Compares two policy sets where a permit has `@approval`.
//!
//! What is allowed outright is compared first, and then what each group's agreement allows. So
//! removing an `@approval` grants more, and so does giving it to another group.

use std::collections::BTreeSet;

use super::view::Terms;
use crate::cedar::Rule;

/// The changes that `compare` finds on one cell. `terms` gives the old and the new terms.
pub(super) fn compare_by_approval<'a, C: PartialEq>(
    terms: impl Fn() -> [Terms<'a>; 2],
    compare: impl Fn(&Terms<'a>, &Terms<'a>) -> Vec<C>,
    remarked: impl Fn(C, &str) -> C,
) -> Vec<C> {
    let [old, new] = terms();
    let permits = old.rules.permits.iter().chain(&new.rules.permits);
    let groups = BTreeSet::from_iter(permits.filter_map(|(rule, _)| group_of(rule)));
    if groups.is_empty() {
        return compare(&old, &new);
    }
    let with_agreement = |group: Option<&str>| {
        let [old, new] = terms().map(|mut terms| {
            let permits = &mut terms.rules.permits;
            permits.retain(|(rule, _)| rule.is_outright() || group_of(rule) == group);
            terms
        });
        compare(&old, &new)
    };
    let outright = with_agreement(None);
    let mut changes = Vec::new();
    for group in groups {
        let remark = format!("with the approval of `{group}`");
        let found = with_agreement(Some(group)).into_iter();
        let own = found.filter(|change| !outright.contains(change));
        changes.extend(own.map(|change| remarked(change, &remark)));
    }
    let outright = outright.into_iter();
    let outright = outright.map(|change| remarked(change, "without approval"));
    outright.chain(changes).collect()
}

fn group_of(permit: &Rule) -> Option<&str> {
    permit.marks.approval.as_deref()
}
