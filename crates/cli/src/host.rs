//! What the commands that also work on a fleet use of this host, when no fleet is named.

use miette::{Context, IntoDiagnostic, miette};
pub(crate) use stockade_agents::holder;
use stockade_client::{Backend, wire::Run};
pub(crate) use stockade_control_plane::{Location, Recipient, backup_for, restore_with};
use stockade_local::{Host, guard_failed};
use stockade_policy::Caller;
use stockade_protocol::{Problem, link::Requester};
pub(crate) use stockade_runner::Quarantine;
pub(crate) use stockade_runner::local::{LocalRun, Tool, caller, remove_snapshot, snapshots};

/// A backend for many runs. No thread may exist yet.
pub(crate) fn start(flags: LocalRun, keep_path: bool) -> Result<Backend, Problem> {
    Ok(backend(
        Host::start(flags).map_err(guard_failed)?,
        keep_path,
    ))
}

/// A backend for one run. No thread may exist yet.
pub(crate) fn for_one_run(flags: LocalRun, keep_path: bool) -> Result<Backend, Problem> {
    Ok(backend(
        Host::for_one_run(flags).map_err(guard_failed)?,
        keep_path,
    ))
}

fn backend(host: Host, keep_path: bool) -> Backend {
    Backend::local(
        host.keeping_path(keep_path)
            .showing_pulls(crate::pulls::bars()),
    )
}

/// This user's open sandboxes.
pub(crate) async fn sandboxes() -> miette::Result<Vec<Run>> {
    let Caller { name, groups } = caller();
    let you = Requester {
        name,
        groups,
        via: None,
    };
    let listed = stockade_agents::listing::list(&you).await;
    listed
        .into_diagnostic()
        .wrap_err("cannot list this host's sockets")
}

/// The files that this user's runs withheld.
pub(crate) fn quarantine() -> miette::Result<Quarantine> {
    Quarantine::of_user().ok_or_else(|| {
        miette!(
            help = "Set HOME or XDG_STATE_HOME.",
            "this user has no quarantine"
        )
    })
}
