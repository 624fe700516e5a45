//! `stockade node`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use miette::miette;
use stockade_node_agent::daemon::{Daemon, MemoryRules, NodeConfig, system_folders};
use stockade_policy::ByteSize;
use stockade_protocol::pki::JoinToken;
use stockade_telemetry::Service;

use crate::{flags::duration, print, service};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder for the node's key and policy
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// A token from `stockade fleet invite`; a node that is enrolled takes only its addresses
    #[arg(
        long,
        value_name = "TOKEN",
        env = "STOCKADE_JOIN",
        hide_env_values = true
    )]
    join: Option<String>,
    /// A replica to connect to; repeat it for each [default: those of the join token]
    #[arg(
        long = "server",
        value_name = "HOST:PORT",
        env = "STOCKADE_NODE_SERVERS",
        value_delimiter = ','
    )]
    servers: Vec<String>,
    /// The most tasks at one time
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..=1000))]
    capacity: u32,
    /// The most memory for all tasks together [default: a little less than the host has]
    #[arg(long, value_name = "SIZE", value_parser = task_memory)]
    task_memory: Option<u64>,
    /// Take a run only if the memory limits of all tasks then add up to no more than that
    #[arg(long)]
    reserve_memory: bool,
    /// End all tasks after this long without any replica
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration)]
    offline_limit: Duration,
    /// When told to stop, take no more tasks and let the running ones finish, for up to this long [default: end them at once]
    #[arg(long, value_name = "TIME", env = "STOCKADE_DRAIN_TIME", value_parser = duration)]
    drain_time: Option<Duration>,
    /// The time between passes of the adversarial suite, give or take a fifth
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = duration)]
    suite_interval: Duration,
    /// Take no tasks while this much of the audit log waits for a replica
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = spool_size)]
    spool_size: u64,
    /// Let policies grant only host paths beneath these folders [default: any]
    #[arg(long, value_name = "DIR")]
    grantable: Vec<PathBuf>,
    /// Let policies grant writing only beneath these folders [default: any, or with --grantable none]
    #[arg(long, value_name = "DIR")]
    writable: Vec<PathBuf>,
    /// Without --grantable allow only the system's programs and settings, and without --writable no writing
    #[arg(long, env = "STOCKADE_SAFE_LISTS", hide_env_values = true, value_parser = clap::builder::BoolishValueParser::new())]
    safe_lists: bool,
    /// A folder that no task sees, whatever the policy says
    #[arg(long = "hide", value_name = "DIR")]
    hidden: Vec<PathBuf>,
    #[command(flatten)]
    service: service::Options,
}

pub(crate) fn main(mut args: Args) -> miette::Result<ExitCode> {
    if args.safe_lists && args.grantable.is_empty() {
        args.grantable = system_folders();
    }
    let join = args.join.filter(|token| !token.is_empty());
    let mut memory = MemoryRules::default();
    (memory.cap_bytes, memory.reserve) = (args.task_memory, args.reserve_memory);
    let config = NodeConfig {
        data: args.data,
        join: join.as_deref().map(join_token).transpose()?,
        servers: args.servers,
        hidden: args.hidden,
        writable: Some(args.writable)
            .filter(|folders| !folders.is_empty() || !args.grantable.is_empty()),
        grantable: Some(args.grantable).filter(|folders| !folders.is_empty()),
        capacity: args.capacity,
        spool_bytes: args.spool_size,
        offline_limit: args.offline_limit,
        suite_interval: args.suite_interval,
    };
    let daemon = Daemon::start_with(config, memory)?;
    args.service.run(Service::Node, async |stop| {
        let enrolled = |id: &str| drop(print::text(id));
        daemon
            .serve_and_drain(enrolled, stop, patience(args.drain_time))
            .await?;
        Ok(ExitCode::SUCCESS)
    })
}

/// Ends after the time of a drain, or at another order to stop.
async fn patience(drain_time: Option<Duration>) {
    let Some(time) = drain_time else { return };
    match service::termination() {
        Ok(again) => drop(tokio::time::timeout(time, again).await),
        Err(_) => tokio::time::sleep(time).await,
    }
}

/// Not left to the argument parser, which would print the token in its error.
pub(super) fn join_token(text: &str) -> miette::Result<JoinToken> {
    let hint = "copy all that `stockade fleet invite` prints";
    text.parse()
        .map_err(|error| miette!(help = hint, "{error}"))
}

fn spool_size(text: &str) -> Result<u64, String> {
    size_from(ByteSize(64 << 10), text)
}

fn task_memory(text: &str) -> Result<u64, String> {
    size_from(ByteSize(128 << 20), text)
}

fn size_from(least: ByteSize, text: &str) -> Result<u64, String> {
    match crate::flags::parse(text)? {
        ByteSize(bytes) if bytes < least.0 => Err(format!("it must be at least {least}")),
        ByteSize(bytes) => Ok(bytes),
    }
}
