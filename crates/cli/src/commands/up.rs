//! `stockade up`: a `server` and a `node`, as two child processes.
//!
//! Each child reads a pipe that only this process holds open, so both stop however it ends.

use std::{
    fs::{self, DirBuilder, File},
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::{ExitCode, Stdio},
    time::Duration,
};

use miette::{Context, IntoDiagnostic, miette};
use stockade_client::{
    Client, ClientSettings,
    wire::{NewInvitation, NodeState},
};
use stockade_telemetry::Service;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, ChildStdin, Command},
};

use crate::{print, service};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder for all state, and for `env` with an administrator's token
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// A policy folder to push, unless it is the one of the last start [default: the built-in policy]
    #[arg(long, value_name = "DIR")]
    policies: Option<PathBuf>,
    /// The API's TCP address; nodes use the same port, over UDP or else TCP
    #[arg(long, value_name = "ADDR", default_value = super::server::DEFAULT_ADDRESS)]
    listen: SocketAddr,
    #[command(flatten)]
    service: service::Options,
}

pub(crate) fn main(args: &Args) -> miette::Result<ExitCode> {
    stockade_runner::prepare_cgroups().map_err(stockade_local::guard_failed)?;
    let _lock = claim(&args.data)?;
    let env = args.data.join("env");
    let _ = fs::remove_file(&env);
    let outcome = args.service.run(Service::Command, async |stop| {
        let mut children = Vec::new();
        let outcome = tokio::select! {
            biased;
            () = stop => Ok(ExitCode::SUCCESS),
            ended = supervise(args, &mut children) => ended,
        };
        // The node goes first, so that the server hears how its tasks ended.
        for (mut child, lifeline) in children.into_iter().rev() {
            drop(lifeline);
            let _ = child.wait().await;
        }
        outcome
    });
    let _ = fs::remove_file(&env);
    outcome
}

fn claim(data: &Path) -> miette::Result<File> {
    let folder = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(data)
        .and_then(|()| File::open(data));
    let folder = folder
        .into_diagnostic()
        .with_context(|| format!("cannot use {}", data.display()))?;
    let in_use = |_| {
        miette!(
            help = "stop it, or choose another folder",
            "another `stockade up` uses {}",
            data.display()
        )
    };
    folder.try_lock().map_err(in_use)?;
    Ok(folder)
}

type Children = Vec<(Child, Option<ChildStdin>)>;

/// Starts both daemons, and returns when one of them has ended. It has said why itself.
async fn supervise(args: &Args, children: &mut Children) -> miette::Result<ExitCode> {
    let failed = Ok(ExitCode::from(print::FAILED));
    let mut server = daemon(args, "server")?;
    server.arg("--listen").arg(args.listen.to_string());
    server.args(
        args.policies
            .iter()
            .flat_map(|folder| [Path::new("--policies"), folder]),
    );
    if start(server, children).await?.is_none() {
        return failed;
    }
    let settings = ClientSettings::read(&args.data.join("server/env"));
    let settings = settings.ok_or_else(|| miette!("the server wrote no settings"))?;
    let client = Client::new(&settings)?;
    let invitation = NewInvitation {
        labels: Default::default(),
        reusable: false,
        lifetime_seconds: 600,
    };
    let invitation = client.invite(&invitation).await?;
    let mut node = daemon(args, "node")?;
    node.arg("--hide")
        .arg(&args.data)
        .env("STOCKADE_JOIN", &invitation.token);
    node.args(
        settings
            .server
            .split_once("://")
            .iter()
            .flat_map(|(_, address)| ["--server", address]),
    );
    let Some(id) = start(node, children).await? else {
        return failed;
    };
    client.revoke(&invitation.id).await?;
    let [(server, _), (node, _)] = children.as_mut_slice() else {
        return failed;
    };
    let ended = tokio::select! {
        Err(error) = announce(args, &client, &settings, &id) => return Err(error),
        status = server.wait() => format!("the server has stopped ({})", status.into_diagnostic()?),
        status = node.wait() => format!("the node has stopped ({})", status.into_diagnostic()?),
    };
    Err(miette!("{ended}"))
}

fn daemon(args: &Args, name: &str) -> miette::Result<Command> {
    let mut command = Command::new(std::env::current_exe().into_diagnostic()?);
    command.args([
        name,
        "--until-eof",
        "--log",
        &args.service.log.to_string(),
        "--data",
    ]);
    command
        .arg(args.data.join(name))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    // Out of the terminal's reach: this process stops them, in the right order.
    command.process_group(0).env_remove("STOCKADE_TOKEN");
    Ok(command)
}

/// The line that a daemon prints once it has started, or `None` if it failed.
async fn start(mut command: Command, children: &mut Children) -> miette::Result<Option<String>> {
    let mut child = command
        .spawn()
        .into_diagnostic()
        .context("cannot start a daemon")?;
    let (lifeline, stdout) = (child.stdin.take(), child.stdout.take());
    children.push((child, lifeline));
    let stdout = stdout.ok_or_else(|| miette!("cannot read a daemon's output"))?;
    BufReader::new(stdout)
        .lines()
        .next_line()
        .await
        .into_diagnostic()
}

/// Writes `env` once the node has settled.
async fn announce(
    args: &Args,
    client: &Client,
    settings: &ClientSettings,
    node: &str,
) -> miette::Result<()> {
    let state = loop {
        match client
            .nodes()
            .await?
            .iter()
            .find(|summary| summary.id == node)
            .map(|summary| summary.state)
        {
            None | Some(NodeState::Offline | NodeState::Syncing | NodeState::Verifying) => {}
            Some(state) => break state,
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    };
    let env = args.data.join("env");
    settings.write(&env)?;
    let server = &settings.server;
    let hints = [
        format!("to use it, run `. {}`", env.display()),
        format!("the console is at {server}/console/; sign in with the token in that file"),
    ];
    print::hinted(format_args!("serving {server}; {node} is {state}"), hints);
    Ok(())
}
