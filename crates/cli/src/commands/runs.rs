//! `stockade runs`.

use std::process::ExitCode;

use stockade_client::wire::{Run, RunQuery};
use stockade_protocol::run::RunId;

use crate::{
    print,
    remote::{Format, Paging, with_client},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show your runs, newest first; with the role view or admin, everyone's
    List {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show one run, without its output
    Show {
        /// The run
        #[arg(value_parser = crate::ids::run)]
        id: RunId,
    },
    /// Print a run's output until it ends, and exit as `run` would
    Follow {
        /// The run
        #[arg(value_parser = crate::ids::run)]
        id: RunId,
    },
    /// End a run, and wait until its node reports the end
    Cancel {
        /// The run
        #[arg(value_parser = crate::ids::run)]
        id: RunId,
    },
    #[command(flatten)]
    Suspect(super::suspects::Command),
}

#[derive(clap::Args)]
struct Filter {
    /// Only these states: running, exited, signaled, limit, denied, invalid, cancelled, lost or error
    #[arg(long = "state", value_name = "STATE")]
    states: Vec<String>,
    /// Only this caller's
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only this node's
    #[arg(long, value_name = "ID")]
    node: Option<String>,
    /// Only this task's
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// Only this team's
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    /// Only those whose id starts or ends with this
    #[arg(long, value_name = "PART")]
    id: Option<String>,
}

impl From<Filter> for RunQuery {
    fn from(filter: Filter) -> Self {
        Self {
            state: (!filter.states.is_empty()).then(|| filter.states.join(",")),
            caller: filter.caller,
            node: filter.node,
            task: filter.task,
            team: filter.team,
            id: filter.id,
        }
    }
}

const HEADINGS: [&str; 7] = ["ID", "STARTED", "CALLER", "TASK", "NODE", "STATUS", "CODE"];

pub(crate) fn main(Args { command, format }: Args) -> miette::Result<ExitCode> {
    with_client(async |client| match command {
        Command::List { filter, paging } => {
            let runs = client.search_runs(&filter.into(), &paging.into()).await?;
            format.list(&runs, HEADINGS, row)
        }
        Command::Show { id } if format.json => format.value(&client.show(id).await?, ""),
        Command::Show { id } => {
            let run = client.show(id).await?;
            let shown = format.list(std::slice::from_ref(&run), HEADINGS, row);
            run.result
                .and_then(|result| result.message)
                .inspect(|message| print::message(message));
            shown
        }
        Command::Follow { id } => super::run::follow(&client, id, format.json).await,
        Command::Suspect(command) => super::suspects::main(&client, command, format).await,
        Command::Cancel { id } => {
            client.cancel(id).await?;
            format.done(format!("run {id} is cancelled, unless it had ended"))
        }
    })
}

fn row(run: &Run) -> [String; 7] {
    let result = run.result.as_ref();
    [
        run.id.to_string(),
        format!("{:.0}", run.started),
        run.caller.name.clone(),
        run.task.clone(),
        run.node.clone(),
        result.map_or("running".into(), |result| result.status.to_string()),
        result
            .map(|result| result.process_exit_code().to_string())
            .unwrap_or_default(),
    ]
}
