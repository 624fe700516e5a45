//! What one run of the suite probes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use stockade_policy::{Caller, Node, PolicySet, Storage, User};
use stockade_runner::Rootfs;

/// What to probe. The built-in grant always is.
#[derive(Clone, Default)]
pub struct Plan {
    /// A policy folder to probe as well.
    pub subject: Option<Subject>,
    /// The runner's [data folder](stockade_runner::Runner::data_folder), by a path that this
    /// process can write to. Without it, a decoy stands in for the data folder.
    pub data_folder: Option<PathBuf>,
    /// If not empty, only the probes whose ids start with one of these.
    pub only: Vec<String>,
    /// What every probe's sandbox gets, in place of what its task says.
    pub environment: Environment,
    /// The revision before the subject's. The classes that differ from it are probed first, and a
    /// probe that leaves one of them out is inconclusive.
    pub earlier: Option<Arc<PolicySet>>,
    /// The time after which no further class is begun, for each task and each operator's probe.
    pub budget: Option<Duration>,
}

/// The image, user and storage of a sandbox. `None` leaves one as the task has it.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    /// The image.
    pub image: Option<Rootfs>,
    /// Who the task is inside.
    pub user: Option<User>,
    /// Where its files are kept.
    pub storage: Option<Storage>,
}

/// Tasks whose real grants are probed. The folder's own probes run too.
#[derive(Clone)]
pub struct Subject {
    /// The policies.
    pub policies: Arc<PolicySet>,
    /// The names of the tasks.
    pub tasks: Vec<String>,
    /// The caller for the built-in probes, and the first class for the others.
    pub caller: Caller,
    /// This host, as policies see it. The local node stands for all nodes.
    pub node: Node,
}

impl Plan {
    pub(crate) fn includes(&self, id: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|prefix| id.starts_with(prefix))
    }
}
