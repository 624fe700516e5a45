//! The second step of a run: builds the sandbox and the network that its grant describes.

use rustix::time::{ClockId, Timespec, clock_gettime};
use stockade_policy::Grant;

use super::network::{self, Network};
use super::spec;
use crate::files::parameters;
use crate::isolation::{Error, Isolation, Limits, Region, Sandbox};
use crate::job::Job;
use crate::kept::KeptStore;

/// A run with every guard in place and its start on record. None of its commands has started.
pub(super) struct Prepared {
    pub(super) job: Job,
    pub(super) grant: Grant,
    pub(super) sandbox: Sandbox,
    pub(super) network: Network,
    /// Whether policy made its grant, and so may take it away. The suite makes its own.
    pub(super) was_decided: bool,
    /// When its sandbox was ready, by the coarse clock that dates files.
    pub(super) begun: Timespec,
    /// Where its files go if an administrator keeps them.
    pub(super) kept: Option<KeptStore>,
}

impl Prepared {
    /// The task sees `more_regions` besides those of its grant. With a `scanner`'s limits, that
    /// sandbox is set up too.
    pub(super) async fn new(
        isolation: &Isolation,
        job: &Job,
        grant: Grant,
        more_regions: &[Region],
        scanner: Option<Limits>,
    ) -> Result<Self, Error> {
        let building = job.observer.step("sandbox");
        job.observer.begin_recording();
        let mut network = Network::prepare(job, &grant)?;
        let trust = network.trust();
        let mut spec = network.add_to_spec(spec::for_grant(&grant, job));
        spec::add_regions(&mut spec, more_regions);
        let pending = isolation.begin_for_task(spec, scanner, &job.policies)?;
        let mut sandbox = pending.ready().await?;
        parameters::check(&sandbox, &grant, job.request.cwd.as_deref()).await?;
        network.listen(&sandbox)?;
        network::install(trust.await?, &mut sandbox, job, &grant)?;
        job.observer.on_record().await?;
        building.end();
        Ok(Self {
            job: job.clone(),
            grant,
            sandbox,
            network,
            was_decided: true,
            begun: clock_gettime(ClockId::RealtimeCoarse),
            kept: None,
        })
    }
}
