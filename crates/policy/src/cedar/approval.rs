//! What `@approval` means on one policy, and where it may stand.

use super::rule::Rule;
use crate::action::Action;
use crate::approval::Approval;
use crate::invalid::Invalid;
use crate::quantity::TimeSpan;

/// The actions that are decided as they occur, and so can wait for a person.
const ACTIONS: [Action; 5] = [
    Action::Run,
    Action::Connect,
    Action::Request,
    Action::Install,
    Action::Release,
];

const DEFAULT_WAIT: TimeSpan = TimeSpan(5 * 60_000);

impl Rule {
    /// The agreement that this permit needs.
    pub(crate) fn approval(&self) -> Option<Approval> {
        Some(Approval {
            groups: [self.marks.approval.clone()?].into(),
            policies: [self.id.clone()].into(),
            wait: self.marks.approval_wait.unwrap_or(DEFAULT_WAIT),
        })
    }

    /// Whether it needs nobody's agreement.
    pub(crate) fn is_outright(&self) -> bool {
        self.marks.approval.is_none()
    }

    /// Refuses an `@approval` or an `@approvalWait` that stands where nothing could enforce it.
    pub(crate) fn check_approval(&self) -> Result<(), Invalid> {
        let refuse = |message: &str, hint: &str| Err(Invalid::new(message, hint));
        let unfit = self.actions.iter().find(|action| !ACTIONS.contains(action));
        match (&self.marks.approval, unfit) {
            (None, _) if self.marks.approval_wait.is_some() => refuse(
                "`@approvalWait` has no effect without `@approval`",
                "add `@approval(\"GROUP\")`",
            ),
            (None, _) => Ok(()),
            _ if !self.is_permit() => refuse(
                "`@approval` belongs on a permit: nobody can approve what a forbid denies",
                "narrow the forbid, and put `@approval` on a permit for the rest",
            ),
            _ if self.marks.boundary.is_some() => refuse(
                "a `@boundary` permit grants nothing, so it cannot have `@approval`",
                "leave it out of the boundary, and give it in a permit of its own with `@approval`",
            ),
            (_, Some(action)) => refuse(
                &format!("`{action}` cannot wait for an approval"),
                "`@approval` works for run, connect, request, install and release; \
                 for a whole task, put it on the permit for `run`",
            ),
            (_, None) => Ok(()),
        }
    }
}
