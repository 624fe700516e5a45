//! `stockade sandbox forward`, `token` and `list`.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::process::ExitCode;
use std::time::Duration;

use miette::{Context, IntoDiagnostic, miette};
use serde_json::json;
use stockade_agents::forward::Forward;
use stockade_client::wire::NewSandboxToken;
use stockade_client::{Backend, Client};
use stockade_protocol::run::RunId;

use crate::commands::run;
use crate::flags::{duration, port};
use crate::print;
use crate::remote::{Format, block_on};

#[derive(clap::Args)]
pub(super) struct ForwardArgs {
    /// The sandbox's id
    #[arg(value_parser = crate::ids::run)]
    sandbox: RunId,
    /// The port on which the server listens inside
    #[arg(value_parser = port)]
    port: NonZeroU16,
    /// The port of 127.0.0.1 to listen on [default: a free one]
    #[arg(long, value_name = "PORT", value_parser = port)]
    local_port: Option<NonZeroU16>,
}

#[derive(clap::Args)]
pub(super) struct TokenArgs {
    /// The sandbox's id
    #[arg(value_parser = crate::ids::run)]
    sandbox: RunId,
    /// How long it works [default: as long as the sandbox and your own token]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    expires: Option<Duration>,
}

pub(super) fn forward(args: &ForwardArgs, format: Format) -> miette::Result<ExitCode> {
    let (client, local_port) = (Client::from_env()?, args.local_port.map_or(0, u16::from));
    if client.as_ref().and_then(Client::port) == Some(local_port) {
        let help =
            "a browser could take the sandbox's pages for the console's; choose another port";
        return Err(miette!(
            help = help,
            "port {local_port} is the control plane's"
        ));
    }
    let forward = Forward {
        fleet: client.map(|client| Backend::fleet(client, Vec::new())),
        sandbox: args.sandbox,
        port: args.port,
        complain: |problem| print::hinted(problem, &problem.hint),
    };
    let ready = |address: SocketAddr| {
        let url = format!("http://{address}");
        let value = json!({ "host": address.ip(), "port": address.port(), "url": url });
        if let Err(error) = format.value(&value, address.to_string()) {
            print::error(&*error);
        }
    };
    let result = block_on(forward.serve(local_port, ready))?
        .into_diagnostic()
        .wrap_err_with(|| format!("cannot listen on 127.0.0.1:{local_port}"))?;
    Ok(run::report(&result.into(), format.json))
}

pub(super) fn token(args: &TokenArgs, format: Format) -> miette::Result<ExitCode> {
    let client = Client::from_env()?.ok_or_else(|| {
        let help = "a worker of the same Unix user needs only the id; for another, use a fleet, such as `stockade up`";
        miette!(help = help, "a sandbox on this host has no tokens")
    })?;
    let new = NewSandboxToken {
        lifetime_seconds: args.expires.map(|time| time.as_secs()),
    };
    let issued = block_on(client.create_sandbox_token(args.sandbox, &new))??;
    format.value(&issued, &issued.token)
}

pub(super) fn list(format: Format) -> miette::Result<ExitCode> {
    let sandboxes = match Client::from_env()? {
        Some(client) => block_on(client.sandboxes())??,
        None => block_on(crate::host::sandboxes())??,
    };
    format.list(
        &sandboxes,
        ["ID", "STARTED", "CALLER", "TASK", "NODE"],
        |run| {
            [
                run.id.to_string(),
                format!("{:.0}", run.started),
                run.caller.name.clone(),
                run.task.clone(),
                run.node.clone(),
            ]
        },
    )
}
