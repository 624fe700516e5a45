//! What a decider knows of its node's verdict. Unless it is told, the node has none.

use super::Decider;
use crate::action::Action;
use crate::party::Node;
use crate::verdict::NodeVerdict;

impl Decider {
    /// The same decider, on a node with this verdict.
    #[must_use]
    pub fn with_verdict(&self, verdict: NodeVerdict) -> Self {
        Self {
            verdict: Some(verdict.into()),
            ..self.clone()
        }
    }

    /// The same decider for looking ahead: it allows a run that some verdict of the node would.
    /// Nothing may be started on its word alone. A local run never has a verdict.
    #[must_use]
    pub fn with_any_verdict(&self) -> Self {
        match self.bound.node.name == Node::local().name {
            true => self.clone(),
            false => Self {
                verdict: None,
                ..self.clone()
            },
        }
    }

    /// Whether a rule for running the task, with `@shadow` or without, reads the verdict or its age.
    pub fn reads_verdict(&self) -> bool {
        let shadows = self.slice().shadows(Action::Run);
        let mut rules = self.rules(Action::Run).into_iter().chain(shadows);
        rules.any(|rule| rule.timing.reads_verdict)
    }

    /// The same decider, with the verdict under which `other` started its run.
    pub(crate) fn judged_like(&self, other: &Self) -> Self {
        Self {
            verdict: other.verdict.clone(),
            ..self.clone()
        }
    }
}
