//! What is left of some rules once the caller or the node is known.

use std::collections::HashSet;

use crate::action::Action;
use crate::cedar::{Formula, Query, Rule};
use crate::decider::Decider;
use crate::slice::Slice;

/// The actions that the proxy enforces.
pub(super) const ON_THE_NETWORK: [Action; 5] = [
    Action::Connect,
    Action::Request,
    Action::ReachPrivate,
    Action::UseSecret,
    Action::Install,
];

/// Two callers or nodes with equal residues get the same answers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Residue(HashSet<(Action, Effect, Formula)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Effect {
    Permits,
    NeedsApproval,
    Blocks,
}

impl Residue {
    /// Of the rules for `actions` that are `wanted`. `query` makes a request with open parts.
    pub(super) fn of<'q>(
        slice: &Slice,
        actions: &[Action],
        wanted: impl Fn(&Rule) -> bool,
        query: impl Fn(Action) -> Query<'q>,
    ) -> Self {
        let mut all = HashSet::new();
        for &action in actions {
            let mut rules = slice.rules(action);
            rules.retain(|rule| wanted(rule));
            let conditions = query(action).conditions(&rules);
            for (rule, when) in conditions.permits {
                all.insert(match rule.is_outright() {
                    true => (action, Effect::Permits, when),
                    false => (action, Effect::NeedsApproval, when),
                });
            }
            let blocks = conditions.blocks.into_iter();
            all.extend(blocks.map(|(_, when)| (action, Effect::Blocks, when)));
        }
        Self(all)
    }
}

impl Decider {
    /// What tells this caller and node from others in the task's rules about paths.
    pub fn residue_on_paths(&self) -> Residue {
        self.residue(&Action::ON_PATHS)
    }

    /// The same in the rules that the proxy enforces.
    pub fn residue_on_the_network(&self) -> Residue {
        self.residue(&ON_THE_NETWORK)
    }

    fn residue(&self, actions: &[Action]) -> Residue {
        Residue::of(self.slice(), actions, Rule::reads_parties, |action| {
            self.query(action)
        })
    }
}
