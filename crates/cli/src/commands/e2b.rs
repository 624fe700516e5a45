//! `stockade e2b`.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;

use stockade_agents::e2b::{Place, Settings, serve};
use stockade_client::{Client, ClientSettings};
use stockade_policy::TimeSpan;
use stockade_runner::local;
use stockade_telemetry::Service;

use super::setup::Setup;
use crate::{print, service};

/// The longest timeout under the built-in policy, whose own wall time suits a single command.
const LONGEST_TIMEOUT: TimeSpan = TimeSpan(24 * 3_600_000);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The address to serve; any but loopback needs --tls-cert
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7430")]
    listen: SocketAddr,
    /// What callers set as E2B_DOMAIN; all names beneath it must lead here
    #[arg(long, value_name = "NAME[:PORT]")]
    domain: Option<String>,
    /// A PEM certificate chain, for *.DOMAIN
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The folder for its records of sandboxes, which a fleet's instances share
    /// [default: beneath $XDG_STATE_HOME/stockade/e2b]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Let anyone who has a sandbox's id reach the ports that policy exposes
    #[arg(long)]
    public_ports: bool,
    /// The most requests a second from one address
    #[arg(long, value_name = "N", default_value = "2000")]
    requests_per_second: NonZeroU32,
    /// On this host, the most sandboxes at a time
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    capacity: u16,
    #[command(flatten)]
    service: service::Options,
    #[command(flatten)]
    setup: Setup,
}

pub(crate) fn main(args: Args) -> miette::Result<ExitCode> {
    let (setup, mut request) = (&args.setup, args.setup.request());
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let server = variable("STOCKADE_SERVER");
    // Each request brings its own token.
    let fleet = server.clone().map(|server| ClientSettings {
        server,
        token: String::new(),
        ca: variable("STOCKADE_CA").map(PathBuf::from),
    });
    let fleet = setup.checked(fleet.as_ref().map(Client::new).transpose()?)?;
    let place = match fleet.zip(server) {
        Some((client, server)) => Place::Fleet {
            client,
            server,
            inputs: setup.inputs.clone(),
        },
        None => {
            if setup.policies.is_none() {
                request.limits.wall_time.get_or_insert(LONGEST_TIMEOUT);
            }
            Place::Host {
                backend: setup.local()?,
                capacity: args.capacity,
                snapshots: local::snapshots,
                remove_snapshot: local::remove_snapshot,
            }
        }
    };
    let settings = Settings {
        listen: args.listen,
        domain: args.domain,
        tls: args.tls_cert.zip(args.tls_key),
        data: args.data,
        public_ports: args.public_ports,
        requests_per_second: args.requests_per_second,
        request,
    };
    args.service.run(Service::Command, async |stop| {
        let ready = |exports: &str| drop(print::text(exports));
        tokio::select! {
            served = serve(place, settings, ready) => served?,
            () = stop => {}
        }
        Ok(ExitCode::SUCCESS)
    })
}
