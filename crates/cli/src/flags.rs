//! The flags and parsers that several commands share.

use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::{OsStringValueParser, TypedValueParser};
use stockade_policy::{
    ByteSize, Count, Cpus, FindingKind, HostName, ImageRef, Invalid, LimitOverrides, Permit,
    Registry, Storage, TimeSpan, Upstream, User, escape_bytes,
};
use stockade_protocol::Problem;
use stockade_protocol::run::RunRequest;

use crate::host::{LocalRun, Tool};

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub(crate) struct LimitFlags {
    /// Memory, scratch files included, such as 512MiB
    #[arg(long, value_name = "SIZE", value_parser = parse::<ByteSize>)]
    memory: Option<ByteSize>,
    /// The share of the processors, such as 0.5
    #[arg(long, value_name = "N", value_parser = parse::<Cpus>)]
    cpus: Option<Cpus>,
    /// Processes and threads at one time
    #[arg(long, value_name = "N", value_parser = parse::<Count>)]
    processes: Option<Count>,
    /// Elapsed time, such as 1m30s
    #[arg(long, value_name = "TIME", value_parser = parse::<TimeSpan>)]
    wall_time: Option<TimeSpan>,
    /// Processor time, over all processes
    #[arg(long, value_name = "TIME", value_parser = parse::<TimeSpan>)]
    cpu_time: Option<TimeSpan>,
    /// Scratch space
    #[arg(long, value_name = "SIZE", value_parser = parse::<ByteSize>)]
    disk: Option<ByteSize>,
    /// Standard output, standard error and delivered files together
    #[arg(long, value_name = "SIZE", value_parser = parse::<ByteSize>)]
    output: Option<ByteSize>,
    /// Network traffic, in both directions together
    #[arg(long, value_name = "SIZE", value_parser = parse::<ByteSize>)]
    network: Option<ByteSize>,
}

#[derive(clap::Args)]
#[command(
    next_help_heading = "Environment (in a local run each adds its permit; a forbid still wins)"
)]
pub(crate) struct EnvironmentFlags {
    /// The image to run in: a registry's reference, oci:DIR or docker-archive:FILE
    #[arg(long, value_name = "REF", value_parser = parse::<ImageRef>)]
    image: Option<ImageRef>,
    /// Who the task is inside its sandbox: task or root
    #[arg(long, value_name = "USER", value_parser = parse::<User>)]
    user: Option<User>,
    /// Where the task's files are kept: memory or disk
    #[arg(long, value_name = "KIND", value_parser = parse::<Storage>)]
    storage: Option<Storage>,
    /// The snapshot to start from
    #[arg(long, value_name = "SNAPSHOT", value_parser = crate::ids::origin)]
    from: Option<String>,
}

impl EnvironmentFlags {
    /// A request that asks for this environment, and nothing else.
    pub(crate) fn request(&self) -> RunRequest {
        RunRequest {
            image: self.image.clone(),
            user: self.user,
            storage: self.storage,
            from: self.from.clone(),
            ..RunRequest::default()
        }
    }

    pub(crate) fn add_permits(&self, mut local: LocalRun) -> LocalRun {
        let permits = [
            self.image.as_ref().map(|image| Permit::Image(image.name())),
            (self.user == Some(User::Root)).then_some(Permit::Root),
            self.from.as_ref().map(|_| Permit::Restore),
        ];
        local.permits.extend(permits.into_iter().flatten());
        local
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Permits (local runs only; a forbid still wins)")]
pub(crate) struct PermitFlags {
    /// Let the task read a path of this host
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let the task read and change a path of this host, in place and unscanned
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Let the task read and run what is at a path
    #[arg(long, value_name = "PATH")]
    exec: Vec<PathBuf>,
    /// Let the task use the toolchain on your PATH: node, python or rust
    #[arg(long, value_name = "TOOL")]
    tool: Vec<Tool>,
    /// Let the task connect to a host, on ports 80 and 443 unless one is given
    #[arg(long, value_name = "HOST[:PORT]", value_parser = host_permit)]
    allow_host: Vec<Permit>,
    /// Let the task install any package of a registry: pypi, npm, cargo, go or apt
    #[arg(long, value_name = "NAME", value_parser = parse::<Registry>)]
    allow_registry: Vec<Registry>,
    /// Let the task send a secret to a host, on port 443 unless one is given, without seeing it;
    /// the value is your STOCKADE_SECRET_NAME, or else your NAME
    #[arg(long, value_name = "NAME@HOST[:PORT]", value_parser = secret_permits)]
    secret: Vec<[Permit; 2]>,
    /// Let a registry's files come from a second host that has a private address
    #[arg(long, value_name = "NAME=HOST[:PORT]", value_parser = registry_host)]
    registry_host: Vec<Permit>,
    #[arg(long, help = release_help(), value_name = "FINDING", value_delimiter = ',', value_parser = parse::<FindingKind>)]
    release: Vec<FindingKind>,
    /// Let an open sandbox's files be saved with `stockade sandbox snapshot`
    #[arg(long)]
    allow_snapshots: bool,
}

fn release_help() -> String {
    let [others @ .., last] = FindingKind::ALL.map(FindingKind::as_str);
    format!(
        "Deliver files with this finding: {} or {last}",
        others.join(", ")
    )
}

impl LimitFlags {
    pub(crate) fn overrides(&self) -> LimitOverrides {
        LimitOverrides {
            memory: self.memory,
            cpus: self.cpus,
            processes: self.processes,
            wall_time: self.wall_time,
            cpu_time: self.cpu_time,
            disk: self.disk,
            output: self.output,
            network: self.network,
        }
    }
}

impl PermitFlags {
    pub(crate) fn local(&self, policies: Option<PathBuf>, inputs: Vec<PathBuf>) -> LocalRun {
        let releases = self.release.iter().copied().map(Permit::Release);
        let releases = releases.chain(self.secret.concat());
        LocalRun {
            policies,
            trace: false,
            inputs,
            read: self.read.clone(),
            write: self.write.clone(),
            execute: self.exec.clone(),
            tools: self.tool.clone(),
            registries: self.allow_registry.clone(),
            permits: self
                .allow_host
                .iter()
                .chain(&self.registry_host)
                .cloned()
                .chain(releases)
                .chain(self.allow_snapshots.then_some(Permit::Snapshots))
                .collect(),
        }
    }

    pub(crate) fn first_given(&self) -> Option<&'static str> {
        [
            ("--read", !self.read.is_empty()),
            ("--write", !self.write.is_empty()),
            ("--exec", !self.exec.is_empty()),
            ("--release", !self.release.is_empty()),
            ("--tool", !self.tool.is_empty()),
            ("--allow-host", !self.allow_host.is_empty()),
            ("--secret", !self.secret.is_empty()),
            ("--allow-registry", !self.allow_registry.is_empty()),
            ("--allow-snapshots", self.allow_snapshots),
            ("--registry-host", !self.registry_host.is_empty()),
        ]
        .into_iter()
        .find_map(|(flag, given)| given.then_some(flag))
    }
}

/// Parses a flag's value. The error is the text that clap prints.
pub(crate) fn parse<T: FromStr<Err = Invalid>>(text: &str) -> Result<T, String> {
    text.parse().map_err(printed)
}

fn host_permit(text: &str) -> Result<Permit, String> {
    let (host, port) = HostName::parse_with_port(text).map_err(printed)?;
    Ok(Permit::Host { host, port })
}

/// The permit to use the secret, and the one to reach its host.
fn secret_permits(text: &str) -> Result<[Permit; 2], String> {
    let (name, host) = text.split_once('@').filter(|(name, _)| !name.contains('=')).ok_or(
        "write it as NAME@HOST, such as GITHUB_TOKEN@api.github.com, with the value in a variable",
    )?;
    let (host, port) = HostName::parse_with_port(host).map_err(printed)?;
    let (name, port) = (name.to_owned(), port.unwrap_or(443));
    let reach = Permit::Host {
        host: host.clone(),
        port: Some(port),
    };
    Ok([Permit::Secret { name, host, port }, reach])
}

fn registry_host(text: &str) -> Result<Permit, String> {
    let (registry, host) = text
        .split_once('=')
        .ok_or("write it as NAME=HOST[:PORT], such as pypi=files.example.com")?;
    let (host, port) = Upstream::parse_host(host).map_err(printed)?;
    Ok(Permit::RegistryHost(parse(registry)?, host, port))
}

fn printed(error: Invalid) -> String {
    Problem::from(error).printed()
}

pub(crate) fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Parses an argument of a task, which may hold any bytes.
pub(crate) fn any_bytes() -> impl TypedValueParser<Value = String> {
    OsStringValueParser::new().map(|value| escape_bytes(&value))
}

/// Parses `NAME=VALUE`, whose value may hold any bytes.
pub(crate) fn variable() -> impl TypedValueParser<Value = (String, String)> {
    any_bytes().try_map(|text| key_and_value(&text))
}

/// Parses a TCP port.
pub(crate) fn port(text: &str) -> Result<std::num::NonZeroU16, &'static str> {
    text.parse().or(Err("a port is a number from 1 to 65535"))
}

/// Parses a time such as `90s` or `30d`.
pub(crate) fn duration(text: &str) -> Result<std::time::Duration, String> {
    match parse(text)? {
        TimeSpan(0) => Err("it must be above zero".into()),
        TimeSpan(milliseconds) => Ok(std::time::Duration::from_millis(milliseconds)),
    }
}
