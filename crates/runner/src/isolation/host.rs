//! This host's way of making sandboxes.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use stockade_policy::{PolicySet, program_data};
use stockade_protocol::run::Enforcement;
use stockade_sandbox::{Access, Config, Error, Launcher, Limits, Memory, Source, Spec};

use super::range::Range;
use super::sandbox::{Pending, Sandbox};
use super::standby::{Order, Standby};
use super::wait::readable;

/// Makes sandboxes, through a launcher process that keeps the privileges for it.
#[derive(Clone, Debug)]
pub struct Isolation {
    launcher: Launcher,
    standby: Option<Arc<Standby>>,
    /// Programs' data in `/var` that this host may not grant. A task runs without it.
    left_out: Arc<[PathBuf]>,
}

impl Isolation {
    /// Forks the launcher. `memory_bytes` is the most that all tasks may hold together.
    pub(crate) fn start(config: Config, memory_bytes: Option<u64>) -> Result<Self, Error> {
        let is_barred = |path: &PathBuf| {
            let mut listed = config.grantable.iter().chain(&config.writable).flatten();
            config.grantable.is_some() && !listed.any(|top| path.starts_with(top))
        };
        let left_out = program_data()
            .map(PathBuf::from)
            .filter(is_barred)
            .collect();
        let launcher = Launcher::start_capped(config, memory_bytes)?;
        Ok(Self {
            launcher,
            standby: None,
            left_out,
        })
    }

    /// Makes its sandboxes in `range`, and none ahead.
    pub(crate) fn within(&self, range: &Range) -> Self {
        Self {
            launcher: range.launcher().clone(),
            standby: None,
            left_out: Arc::clone(&self.left_out),
        }
    }

    pub(crate) fn preparing_ahead(self) -> Self {
        Self {
            standby: Some(Arc::default()),
            ..self
        }
    }

    pub(crate) fn expect_one(&self) -> Result<(), Error> {
        self.launcher.expect_one()
    }

    pub(crate) fn enforcement(&self) -> Enforcement {
        Enforcement {
            landlock_abi: self.launcher.landlock_abi(),
            cgroups: self.launcher.cgroups().to_string(),
            seccomp: true,
        }
    }

    /// A new sandbox, with every guard in place.
    pub(crate) async fn create(&self, spec: Spec) -> Result<Sandbox, Error> {
        Pending(self.launcher.create(self.narrowed(spec))?)
            .ready()
            .await
    }

    fn narrowed(&self, mut spec: Spec) -> Spec {
        for region in &mut spec.regions {
            let is_read_only = region.source == Source::Host && !region.allowed.write;
            if is_read_only && self.left_out.contains(&region.path) {
                region.allowed = Access::NONE;
            }
        }
        spec
    }

    /// Begins a task's sandbox, and with `inspection` the one in which to read its files. They may
    /// have been prepared ahead, under the same `policies`.
    pub(crate) fn begin_for_task(
        &self,
        spec: Spec,
        inspection: Option<Limits>,
        policies: &Arc<PolicySet>,
    ) -> Result<Pending, Error> {
        let order = Order {
            launcher: self.launcher.clone(),
            spec: self.narrowed(spec),
            inspection,
        };
        match &self.standby {
            Some(standby) => standby.take(order, policies).map(Pending),
            None => order.place().map(Pending),
        }
    }

    /// The launcher's pid and the sandboxes' memory, if the launcher works.
    pub async fn check(&self) -> Result<(u32, Memory), Error> {
        let checking = self.launcher.check()?;
        readable(&checking).await?;
        checking.wait()
    }

    /// The sandboxes' memory. This blocks, so it can be called before there is a runtime.
    pub fn memory(&self) -> Result<Memory, Error> {
        let (_pid, memory) = self.launcher.check()?.wait()?;
        Ok(memory)
    }

    /// Makes a range that has `addresses`. Its tasks do not see `hidden`, and may be given this
    /// process's own files in `decoys`, whatever the host's lists say. This blocks.
    pub fn range(
        &self,
        addresses: &[Ipv4Addr],
        hidden: PathBuf,
        decoys: PathBuf,
    ) -> Result<Range, Error> {
        let network = self.launcher.decoy_network(addresses, hidden, Some(decoys));
        network.map(Range)
    }
}
