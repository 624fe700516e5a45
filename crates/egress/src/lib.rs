//! A task's only way to the network: the proxy, secret injection and the package gateway.
//!
//! The task's network namespace has no route out. An [`Egress`] listens inside it, and everything
//! that arrives takes the same path: normalise the name, ask the policy, only then resolve,
//! classify every address, and dial the address that was checked. Only the module `gate` asks the
//! policy.

mod attempts;
mod authority;
mod body;
mod browsers;
mod client;
mod company_proxy;
mod connection;
mod denial;
mod destination;
mod dial;
mod dns;
mod environment;
mod error;
mod fetcher;
mod forward;
mod framing;
mod gate;
mod gateway;
mod headers;
mod listen;
mod lock;
mod meter;
mod metered;
mod on_demand;
mod outside;
mod paced;
mod package_cache;
mod pool;
mod proxy;
mod redact;
mod rejection;
mod request;
mod secrets;
mod setup;
mod stand_ins;
mod task;
#[cfg(test)]
mod tests;
mod traffic;
mod trust;
mod trust_stores;
mod tunnel;
mod visit;
mod websocket;

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use stockade_policy::{Decider, Denial, Witness};

pub use crate::company_proxy::CompanyProxy;
pub use crate::error::Error;
pub use crate::fetcher::{FetchError, FetchedBody, Fetcher};
use crate::gate::Gate;
pub use crate::gate::{Approver, Wish};
pub use crate::gateway::{host_companion, host_registry};
pub use crate::listen::TaskNetwork;
pub use crate::outside::{Dialer, Outside, Resolver};
pub use crate::package_cache::PackageCache;
use crate::proxy::Proxy;
pub use crate::secrets::{Loan, SecretName, SecretValue, Secrets};
pub use crate::setup::{TaskSetup, Trust};
use crate::task::Task;
pub use crate::trust::Roots;
pub use crate::visit::{Visit, VisitError};
pub use stockade_policy::{AddressClass, classify, is_metadata_name};

/// The network of one task. Dropping it closes every listener and connection.
pub struct Egress(Arc<Proxy>);

impl Egress {
    /// Prepares a task's network. It opens and reads nothing yet.
    pub fn new(
        decider: Decider,
        secrets: &Secrets,
        network_bytes: u64,
        outside: Arc<Outside>,
    ) -> Result<Self, Error> {
        let gate = Gate::new(decider, outside.clone());
        let task = Arc::new(Task::new(gate, network_bytes, outside));
        Proxy::new(task, secrets).map(|proxy| Self(Arc::new(proxy)))
    }

    /// The variables and files that lead the task's programs here. Empty without a network permit.
    pub fn setup(&self) -> Result<TaskSetup, Error> {
        let mut setup = self.setup_without_trust();
        let trust = setup.trust_files.drain(..).zip(self.trust()?.contents);
        setup.files.extend(trust);
        Ok(setup)
    }

    /// The quick part of [`Egress::setup`]. Its files are the same for every run of a task.
    pub fn setup_without_trust(&self) -> TaskSetup {
        environment::setup(&self.0)
    }

    /// The rest: makes the task's CA, and reads the host's.
    pub fn trust(&self) -> Result<Trust, Error> {
        environment::trust(&self.0)
    }

    /// Starts listening in the task's network namespace, on the current tokio runtime.
    ///
    /// A task without a network permit gets one socket, which records the names that it asks for.
    pub fn listen(&self, network: Arc<dyn TaskNetwork>) -> Result<(), Error> {
        dns::start(&self.0, network.clone())?;
        listen::start(&self.0, &*network)?;
        on_demand::start(&self.0, network)
    }

    /// Tells `witness` of all that is allowed to leave, and of every denial. A task has one at most.
    pub fn set_witness(&self, witness: Arc<dyn Witness>) {
        self.0.task.gate.set_witness(witness);
    }

    /// Has `approver` asked about what needs an approval. Without one, that is denied.
    pub fn set_approver(&self, approver: Arc<dyn Approver>) {
        self.0.task.gate.set_approver(approver);
    }

    /// Applies a new revision. What it no longer permits is closed at once.
    pub fn set_decider(&self, decider: Decider) {
        self.0.task.gate.set_decider(decider);
    }

    /// Connects `socket`, which is of the task's network namespace, to a server of the task's own.
    pub async fn visit(&self, socket: OwnedFd, to: SocketAddr) -> Result<Visit, VisitError> {
        Visit::open(&self.0, socket, to).await
    }

    /// Ends the task's network for good.
    pub fn close(&self) {
        self.0.task.closed.cancel();
    }

    /// Completes when the task tries to go beyond its `network` limit, which ends its network.
    pub async fn limit_reached(&self) {
        self.0.task.meter.exceeded().cancelled().await;
    }

    /// Whether the task has tried to go beyond its `network` limit.
    pub fn is_limit_reached(&self) -> bool {
        self.0.task.meter.exceeded().is_cancelled()
    }

    /// The bytes sent to and received from the outside so far.
    pub fn bytes_used(&self) -> u64 {
        self.0.task.meter.used()
    }

    /// Each `HOST:PORT` so far, with the bytes sent to it and received from it.
    pub fn traffic(&self) -> Vec<(String, u64, u64)> {
        self.0.task.traffic.all()
    }

    /// What has been denied so far, in order and without repeats.
    pub fn denials(&self) -> Vec<Denial> {
        self.settle_denials();
        self.0.task.gate.denials()
    }

    /// Records the denials that are certain only once a command has ended: those of a port of
    /// `localhost`, where the task might still have started a server of its own.
    pub fn settle_denials(&self) {
        on_demand::report_unanswered(&self.0);
    }

    /// The denials from now on, repeats included. A receiver that lags gets the latest.
    pub fn watch_denials(&self) -> tokio::sync::broadcast::Receiver<Denial> {
        self.0.task.gate.watch_denials()
    }
}

impl Drop for Egress {
    fn drop(&mut self) {
        self.close();
    }
}
