//! `stockade server`.

use std::{net::SocketAddr, path::PathBuf, process::ExitCode, time::Duration};

use stockade_control_plane::{
    Server, ServerConfig, ServerLimits, ServerOptions, SnapshotSettings, TrustedProxy,
    WebhookSettings,
};
use stockade_policy::{ByteSize, HostName, ImageName, PolicyFolder, TimeSpan};
use stockade_protocol::snapshot::Quota;
use stockade_telemetry::Service;

use crate::{
    flags::{duration, parse},
    print,
    remote::explain,
    service,
};

pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder for the store, and for `env` with an administrator's token
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The API's TCP address; nodes use the same port, over UDP or else TCP
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS, env = "STOCKADE_LISTEN")]
    listen: SocketAddr,
    /// Keep the store in PostgreSQL, which several replicas can share
    #[arg(
        long,
        value_name = "URL",
        env = "STOCKADE_DATABASE_URL",
        hide_env_values = true
    )]
    database_url: Option<String>,
    /// A replica as nodes and callers reach it; repeat it for each [default: this one]
    #[arg(
        long,
        value_name = "HOST:PORT",
        env = "STOCKADE_ADVERTISE",
        value_delimiter = ','
    )]
    advertise: Vec<String>,
    /// Another name for the API's certificate, which nodes do not dial; repeat it for several
    #[arg(long = "certificate-name", value_name = "HOST", env = "STOCKADE_CERTIFICATE_NAMES", value_delimiter = ',', value_parser = parse::<HostName>)]
    certificate_names: Vec<HostName>,
    /// The API's certificate chain, in place of one from the fleet's own CA
    #[arg(long, value_name = "PEM", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The identity providers whose JWTs are accepted
    #[arg(long, value_name = "TOML")]
    issuers: Option<PathBuf>,
    /// A policy folder to push, unless it is the one of the last start
    #[arg(long, value_name = "DIR")]
    policies: Option<PathBuf>,
    /// How long a node's certificate lasts; it is renewed halfway
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = duration)]
    certificate_lifetime: Duration,
    /// How long the records of runs are kept, for `stockade runs`
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = duration)]
    retention: Duration,
    /// How long the audit log's records are kept
    #[arg(long, value_name = "TIME", default_value = "400d", value_parser = duration)]
    audit_retention: Duration,
    /// A caller's runs at one time
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u32).range(1..))]
    runs_per_caller: u32,
    /// A caller's requests to this replica in a second
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..))]
    requests_per_second: u32,
    /// The runs that may wait for a node
    #[arg(long, value_name = "N", default_value_t = 256)]
    queue_length: u32,
    /// How long each may wait
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    queue_time: Duration,
    /// Post escapes, findings, cloned nodes and requests for approval to this address
    #[arg(
        long,
        value_name = "URL",
        env = "STOCKADE_WEBHOOK",
        hide_env_values = true,
        requires = "webhook_secret"
    )]
    webhook: Option<String>,
    /// The file with the `whsec_` secret that signs those posts
    #[arg(
        long,
        value_name = "FILE",
        env = "STOCKADE_WEBHOOK_SECRET_FILE",
        requires = "webhook"
    )]
    webhook_secret: Option<PathBuf>,
    /// Have another member of this group agree to each push or rollback that grants more
    #[arg(long, value_name = "GROUP", env = "STOCKADE_PUSH_APPROVERS", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    push_approvers: Option<String>,
    /// Keep the store's private keys encrypted by the key in this file; further ones only decrypt
    #[arg(
        long = "wrapping-key",
        value_name = "FILE",
        env = "STOCKADE_WRAPPING_KEY_FILE",
        value_delimiter = ','
    )]
    wrapping_keys: Vec<PathBuf>,
    /// A proxy whose X-Forwarded-For gives the audit log a caller's address; repeat it for several
    #[arg(
        long = "trusted-proxy",
        value_name = "CIDR",
        env = "STOCKADE_TRUSTED_PROXIES",
        value_delimiter = ','
    )]
    trusted_proxies: Vec<TrustedProxy>,
    #[command(flatten)]
    snapshots: SnapshotFlags,
    #[command(flatten)]
    service: service::Options,
}

#[derive(clap::Args)]
struct SnapshotFlags {
    /// The longest that a snapshot is kept
    #[arg(long, value_name = "TIME", default_value_t = Quota::default().lifetime, value_parser = parse::<TimeSpan>)]
    snapshot_lifetime: TimeSpan,
    /// The size of a caller's snapshots together
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(Quota::default().bytes), value_parser = parse::<ByteSize>)]
    snapshot_quota: ByteSize,
    /// A caller's snapshots at one time, up to 1000
    #[arg(long, value_name = "N", default_value_t = Quota::default().count as u16, value_parser = clap::value_parser!(u16).range(..=1000))]
    snapshots_per_caller: u16,
    /// Keep snapshots in this repository too, encrypted, so that any node can restore one
    #[arg(long, value_name = "HOST/PATH", env = "STOCKADE_SNAPSHOT_REGISTRY", value_parser = repository)]
    snapshot_registry: Option<ImageName>,
    /// The secret that holds USER:PASSWORD for it
    #[arg(long, value_name = "NAME", requires = "snapshot_registry")]
    snapshot_registry_secret: Option<String>,
}

impl From<SnapshotFlags> for SnapshotSettings {
    fn from(flags: SnapshotFlags) -> Self {
        let mut settings = Self::default();
        settings.quota = Quota {
            bytes: flags.snapshot_quota.0,
            count: flags.snapshots_per_caller.into(),
            lifetime: flags.snapshot_lifetime,
        };
        (settings.registry, settings.secret) =
            (flags.snapshot_registry, flags.snapshot_registry_secret);
        settings
    }
}

/// A short name would mean a public registry, which nobody wants for snapshots by accident.
fn repository(text: &str) -> Result<ImageName, String> {
    let name: ImageName = parse(text)?;
    let is_whole =
        text.starts_with(&format!("{}/", name.registry())) && !name.repository().is_empty();
    is_whole
        .then_some(name)
        .ok_or_else(|| "write the registry's host, a `/` and the repository".into())
}

pub(crate) fn main(args: Args) -> miette::Result<ExitCode> {
    let config = ServerConfig {
        data: args.data,
        listen: args.listen,
        database_url: args.database_url,
        advertise: args.advertise,
        tls: args.tls_cert.zip(args.tls_key),
        issuers: args.issuers,
        policies: args
            .policies
            .as_deref()
            .map(PolicyFolder::read)
            .transpose()?,
        certificate_lifetime: args.certificate_lifetime,
        retention: args.retention,
        audit_retention: args.audit_retention,
        limits: ServerLimits {
            runs_per_caller: args.runs_per_caller,
            requests_per_second: args.requests_per_second,
            queue_length: args.queue_length,
            queue_time: args.queue_time,
        },
    };
    let mut options = ServerOptions::default();
    (options.snapshots, options.push_approvers) = (args.snapshots.into(), args.push_approvers);
    options.trusted_proxies = args.trusted_proxies;
    options.certificate_names = args.certificate_names;
    options.wrapping_keys = args.wrapping_keys;
    let webhook = args.webhook.zip(args.webhook_secret);
    options.webhook = webhook.map(|(url, secret_file)| WebhookSettings { url, secret_file });
    args.service.run(Service::Server, async |stop| {
        let server = Server::start_with(config, options).await.map_err(explain)?;
        print::text(&server.admin().server)?;
        server.serve(stop).await?;
        Ok(ExitCode::SUCCESS)
    })
}
