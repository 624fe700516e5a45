//! The flags of `stockade run`.

use std::path::PathBuf;

use stockade_protocol::run::{Files, RunRequest};

use crate::flags::{EnvironmentFlags, LimitFlags, PermitFlags, any_bytes, key_and_value, variable};
use crate::host::LocalRun;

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
    #[arg(long, value_name = "K=V", value_parser = variable())]
    env: Vec<(String, String)>,
    /// A file, or a folder's contents, to put in /workspace; the original never changes
    #[arg(long = "in", value_name = "PATH")]
    pub(super) inputs: Vec<PathBuf>,
    /// Also show the --in folder at its path on this host, with its git repository, and start there
    #[arg(long)]
    pub(super) keep_path: bool,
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
    pub(super) trace: bool,
    /// Give the task a terminal
    #[arg(short = 't', long)]
    pub(super) tty: bool,
    /// Print the result as JSON, with the task's output inside it
    #[arg(long)]
    pub(super) json: bool,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, value_parser = any_bytes())]
    command: Vec<String>,
    #[command(flatten)]
    environment: EnvironmentFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    permits: PermitFlags,
    #[command(flatten)]
    pub(super) fleet: FleetFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Fleet (with STOCKADE_SERVER only)")]
pub(super) struct FleetFlags {
    /// Run only on a node that has this label
    #[arg(long, value_name = "LABEL=VALUE", value_parser = key_and_value)]
    pub(super) on: Vec<(String, String)>,
    /// Print the run's id and leave it running, for `stockade runs follow`. No files go in or out
    #[arg(long, conflicts_with_all = ["tty", "inputs", "out", "patch"])]
    pub(super) background: bool,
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
            join_streams: !self.json && !self.fleet.background && super::streams::are_one(),
            ..self.environment.request()
        }
    }

    pub(super) fn local(&self) -> LocalRun {
        self.environment.add_permits(LocalRun {
            trace: self.trace,
            ..self
                .permits
                .local(self.policies.clone(), self.inputs.clone())
        })
    }

    /// The first flag given that a control plane would not honour.
    pub(super) fn local_only_flag(&self) -> Option<&'static str> {
        let policies = self.policies.as_ref().map(|_| "--policies");
        policies
            .or(self.trace.then_some("--trace"))
            .or(self.keep_path.then_some("--keep-path"))
            .or(self.permits.first_given())
    }
}
