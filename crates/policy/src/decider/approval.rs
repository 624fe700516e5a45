//! What a decider makes of a permit with `@approval`.
//!
//! Unless it is told otherwise, it denies what only such a permit allows. So code that cannot ask
//! anyone needs no knowledge of approvals in order to fail closed.

use std::collections::BTreeSet;
use std::sync::Arc;

use stockade_switches::{Guard, is_on};

use super::Decider;
use crate::action::Action;
use crate::approval::Approval;
use crate::cedar::Rule;
use crate::decision::{Allowed, Decision, Denial};
use crate::invalid::printable;

/// Marks the denial as one that a person, and no further permit, is meant to lift.
const ADVICE: &str = "It is allowed only once a member of that group has agreed.";

/// What is known of the approval that a decision may need.
#[derive(Clone, Debug, Default)]
pub(super) enum Stance {
    #[default]
    Unasked,
    /// The decision says which approval it would need.
    Assumed,
    /// A member of this group has agreed to this action.
    Given(Action, Arc<str>),
    /// Nobody agreed, for this reason.
    Refused(Arc<str>),
}

impl Stance {
    fn covers(&self, action: Action, approval: &Approval) -> bool {
        let may_agree =
            |group: &str| approval.groups.contains(group) || !is_on(Guard::ApprovalGroup);
        matches!(self, Self::Given(given, group) if *given == action && may_agree(group))
    }
}

impl Decider {
    /// The same decider for looking ahead. It allows what an approval would, and names that approval
    /// in [`Allowed::approval`]. Nothing may be let through on its word alone.
    #[must_use]
    pub fn assuming_approval(&self) -> Self {
        self.with_stance(Stance::Assumed)
    }

    /// The same decider, for the one question about `action` to which a member of `group` agreed.
    #[must_use]
    pub fn approved(&self, action: Action, group: &str) -> Self {
        self.with_stance(Stance::Given(action, group.into()))
    }

    /// The same decider, whose denials say why there was no approval.
    #[must_use]
    pub fn unapproved(&self, why: &str) -> Self {
        self.with_stance(Stance::Refused(why.into()))
    }

    /// Whether one of the task's permits for `action` has `@approval`.
    pub fn may_need_approval(&self, action: Action) -> bool {
        self.rules(action).iter().any(|rule| !rule.is_outright())
    }

    /// The same decider, with the approval that `other` was given.
    pub(crate) fn approved_like(&self, other: &Self) -> Self {
        self.with_stance(other.stance.clone())
    }

    /// Turns a decision that assumes an approval into this decider's own.
    pub(super) fn settle(&self, action: Action, resource: &str, decision: Decision) -> Decision {
        let allowed = decision?;
        let Some(approval) = &allowed.approval else {
            return Ok(allowed);
        };
        let reason = match &self.stance {
            Stance::Assumed => return Ok(allowed),
            stance if stance.covers(action, approval) || !is_on(Guard::Approval) => {
                return Ok(Allowed {
                    approval: None,
                    ..allowed
                });
            }
            Stance::Refused(why) => format!("it needs {approval}, and {}", printable(why)),
            Stance::Unasked | Stance::Given(..) => format!("it needs {approval}"),
        };
        Err(Denial {
            action: action.to_string(),
            resource: printable(resource),
            policies: Vec::new(),
            reason,
            advice: Some(ADVICE.into()),
        })
    }

    fn with_stance(&self, stance: Stance) -> Self {
        Self {
            stance,
            ..self.clone()
        }
    }
}

impl Allowed {
    /// What these matching permits allow. One that needs nobody makes the others needless.
    pub(super) fn by<'r>(permits: impl Iterator<Item = &'r Rule>) -> Self {
        let (mut counted, marked): (Vec<_>, Vec<_>) = permits.partition(|rule| rule.is_outright());
        if counted.is_empty() {
            counted = marked;
        }
        let ids = BTreeSet::from_iter(counted.iter().map(|rule| rule.id.clone()));
        let approvals = counted.into_iter().filter_map(Rule::approval);
        Self {
            policies: ids.into_iter().collect(),
            approval: approvals.reduce(Approval::or),
            shadowed: Vec::new(),
        }
    }

    /// The easier of two ways to the same thing; this one, if both are outright.
    pub(super) fn or(self, other: Option<Self>) -> Self {
        let (Some(own), Some(other)) = (self.approval.clone(), other) else {
            return self;
        };
        let Some(either) = other.approval.clone().map(|theirs| own.or(theirs)) else {
            return other;
        };
        Self {
            policies: either.policies.iter().cloned().collect(),
            approval: Some(either),
            ..self
        }
    }
}
