//! The flags of `stockade run`.

use std::path::PathBuf;
use std::str::FromStr;

use stockade_node_agent::local::{LocalRun, Tool};
use stockade_policy::{
    ByteSize, Count, Cpus, FindingKind, HostName, Invalid, LimitOverrides, Permit, Registry,
    TimeSpan,
};
use stockade_protocol::run::{Files, RunRequest};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The policy folder; without it, the built-in policy applies
    #[arg(long, value_name = "DIR")]
    policies: Option<PathBuf>,
    /// The task to run [default: shell]
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// A value for a parameter of a typed task
    #[arg(long = "param", value_name = "K=V", value_parser = key_and_value)]
    params: Vec<(String, String)>,
    /// A variable for the task's environment
    #[arg(long, value_name = "K=V", value_parser = key_and_value)]
    env: Vec<(String, String)>,
    /// A file, or a folder's contents, to put in /workspace; the original never changes
    #[arg(long = "in", value_name = "PATH")]
    pub(super) inputs: Vec<PathBuf>,
    /// The folder that receives what the task writes to /output, once it is scanned
    #[arg(long, value_name = "DIR")]
    pub(super) out: Option<PathBuf>,
    /// The file that receives the task's changes to /workspace, as a patch for `git apply`
    #[arg(long, value_name = "FILE")]
    pub(super) patch: Option<PathBuf>,
    /// The folder in which the command starts [default: /workspace]
    #[arg(long, value_name = "PATH")]
    cwd: Option<String>,
    /// Also report the files that the task tried and was not granted (local runs only)
    #[arg(long)]
    trace: bool,
    /// Give the task a terminal
    #[arg(short = 't', long)]
    pub(super) tty: bool,
    /// Print the result as JSON, with the task's output inside it
    #[arg(long)]
    pub(super) json: bool,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    command: Vec<String>,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    permits: PermitFlags,
    #[command(flatten)]
    pub(super) fleet: super::remote::FleetFlags,
}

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
    /// Let the task install any package of a registry: pypi, npm or cargo
    #[arg(long, value_name = "NAME", value_parser = parse::<Registry>)]
    allow_registry: Vec<Registry>,
    /// Deliver files with this finding: secret, formula, script, macro, executable, autorun, pickle or opaque
    #[arg(long, value_name = "FINDING", value_delimiter = ',', value_parser = parse::<FindingKind>)]
    release: Vec<FindingKind>,
}

impl Args {
    pub(super) fn request(&self) -> RunRequest {
        RunRequest {
            task: self.task.clone(),
            argv: self.command.clone(),
            params: self.params.iter().cloned().collect(),
            env: self.env.iter().cloned().collect(),
            limits: self.limits.overrides(),
            cwd: self.cwd.clone(),
            files: Files {
                upload: false,
                outputs: self.out.is_some(),
                patch: self.patch.is_some(),
            },
            on: self.fleet.on.iter().cloned().collect(),
            terminal: self.tty.then(super::terminal::size),
            ..RunRequest::default()
        }
    }

    pub(super) fn local(&self) -> LocalRun {
        LocalRun {
            trace: self.trace,
            ..self
                .permits
                .local(self.policies.clone(), self.inputs.clone())
        }
    }

    /// The first flag given that a control plane would not honour.
    pub(super) fn local_only_flag(&self) -> Option<&'static str> {
        let policies = self.policies.as_ref().map(|_| "--policies");
        policies
            .or(self.trace.then_some("--trace"))
            .or(self.permits.first_given())
    }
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
        LocalRun {
            policies,
            trace: false,
            inputs,
            read: self.read.clone(),
            write: self.write.clone(),
            execute: self.exec.clone(),
            tools: self.tool.clone(),
            registries: self.allow_registry.clone(),
            permits: self.allow_host.iter().cloned().chain(releases).collect(),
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
            ("--allow-registry", !self.allow_registry.is_empty()),
        ]
        .into_iter()
        .find_map(|(flag, given)| given.then_some(flag))
    }
}

fn parse<T: FromStr<Err = Invalid>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: Invalid| error.with_hint())
}

fn host_permit(text: &str) -> Result<Permit, String> {
    let (host, port) = HostName::parse_with_port(text).map_err(|error| error.with_hint())?;
    Ok(Permit::Host { host, port })
}

pub(crate) fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
