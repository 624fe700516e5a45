//! What `sandbox create`, `mcp`, `e2b` and `frames` share: the flags that say where and how tasks run.

use std::num::NonZeroU16;
use std::path::PathBuf;

use stockade_client::{Backend, Client};
use stockade_policy::{Permit, TimeSpan};
use stockade_protocol::Problem;
use stockade_protocol::open::Open;
use stockade_protocol::run::RunRequest;

use crate::flags::{EnvironmentFlags, LimitFlags, PermitFlags, duration, key_and_value, port};
use crate::remote::check_flags;

#[derive(clap::Args)]
pub(crate) struct Setup {
    /// The policy folder; without it, the built-in policy applies
    #[arg(long, value_name = "DIR")]
    pub(super) policies: Option<PathBuf>,
    /// A file, or a folder's contents, to put in /workspace; the original never changes
    #[arg(long = "in", value_name = "PATH")]
    pub(super) inputs: Vec<PathBuf>,
    /// Also show the --in folder at its path on this host, with its git repository, and start there
    #[arg(long)]
    keep_path: bool,
    /// A variable for every free command
    #[arg(long, value_name = "K=V", value_parser = key_and_value)]
    env: Vec<(String, String)>,
    /// The folder in which free commands start [default: /workspace]
    #[arg(long, value_name = "PATH")]
    cwd: Option<String>,
    /// End a sandbox that has not been used for this long [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    idle_time: Option<std::time::Duration>,
    /// On a fleet, use only nodes that have this label
    #[arg(long, value_name = "LABEL=VALUE", value_parser = key_and_value)]
    on: Vec<(String, String)>,
    #[command(flatten)]
    environment: EnvironmentFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    permits: PermitFlags,
    /// Let `stockade sandbox forward` reach this port of an open sandbox
    #[arg(long, value_name = "PORT", value_parser = port)]
    expose: Vec<NonZeroU16>,
}

impl Setup {
    /// The request for an open sandbox of the default task.
    pub(crate) fn request(&self) -> RunRequest {
        let idle_time = self.idle_time.map(|time| TimeSpan(time.as_millis() as u64));
        RunRequest {
            env: self.env.iter().cloned().collect(),
            cwd: self.cwd.clone(),
            limits: self.limits.overrides(),
            on: self.on.iter().cloned().collect(),
            open: Some(Open { idle_time }),
            ..self.environment.request()
        }
    }

    /// The fleet that the environment names, if it names one.
    pub(crate) fn fleet(&self) -> miette::Result<Option<Backend>> {
        let client = self.checked(Client::from_env()?)?;
        Ok(client.map(|client| Backend::fleet(client, self.inputs.clone())))
    }

    /// Refuses the flags that do not work on that fleet or, without one, on this host.
    pub(super) fn checked(&self, fleet: Option<Client>) -> miette::Result<Option<Client>> {
        let local_flag = self
            .policies
            .as_ref()
            .map(|_| "--policies")
            .or(self.keep_path.then_some("--keep-path"))
            .or((!self.expose.is_empty()).then_some("--expose"))
            .or(self.permits.first_given());
        let needs_fleet = (!self.on.is_empty()).then_some("--on needs a control plane");
        Ok(check_flags(fleet, local_flag, needs_fleet)?)
    }

    /// This host. No thread may exist yet.
    pub(crate) fn local(&self) -> Result<Backend, Problem> {
        let mut flags = self
            .permits
            .local(self.policies.clone(), self.inputs.clone());
        let ports = self.expose.iter().map(|port| Permit::Expose(port.get()));
        flags.permits.extend(ports);
        crate::host::start(self.environment.add_permits(flags), self.keep_path)
    }
}
