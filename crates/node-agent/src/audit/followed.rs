//! Which revision answers a running task's questions, once one has been pushed during its run.

use stockade_policy::Action;
use stockade_protocol::audit::Decided;
use stockade_runner::Progress;

/// Each is `None` while the run's first revision holds.
#[derive(Debug, Default)]
pub(super) struct Followed {
    newest: Option<u64>,
    /// The proxy takes a revision a moment later, and in a task without a network never.
    of_network: Option<u64>,
}

impl Followed {
    pub(super) fn note(&mut self, progress: Progress) {
        match progress {
            Progress::Revised(revision) => self.newest = Some(revision),
            Progress::NetworkRevised => self.of_network = self.newest,
            Progress::Waited => {}
        }
    }

    /// Adds the revision that holds the rules which a decision names.
    pub(super) fn stamp(&self, decided: Decided) -> Decided {
        use Action::{Connect, Expose, Install, ReachPrivate, Request, UseSecret};
        let revision = match decided.known_action() {
            _ if decided.policies.is_empty() => None,
            Some(Connect | Request | ReachPrivate | UseSecret | Install) => self.of_network,
            Some(Expose) => self.newest,
            _ => None,
        };
        Decided {
            revision,
            ..decided
        }
    }
}
