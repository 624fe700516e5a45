//! The commands of `stockade runs` for a run that is under suspicion.

use std::process::ExitCode;

use stockade_client::Client;
use stockade_protocol::{run::RunId, suspect::LiveRun};

use super::kept;
use crate::{print, remote::Format};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show whether a run is frozen, and what it has been denied and has sent so far
    Live {
        /// The run
        #[arg(value_parser = crate::ids::run)]
        id: RunId,
    },
    /// Hold every process of a run still, and its time limits with them
    Freeze {
        /// The run
        #[arg(value_parser = crate::ids::run)]
        id: RunId,
    },
    /// Let a frozen run go on
    Thaw {
        /// The run
        #[arg(value_parser = crate::ids::run)]
        id: RunId,
    },
    /// List the frozen runs
    Frozen,
    /// Copy the files of a run that is under way into an archive on its node, and print its id
    Keep {
        /// The run
        #[arg(value_parser = crate::ids::run)]
        id: RunId,
    },
}

const HEADINGS: [&str; 5] = ["ID", "FROZEN", "BY", "DENIALS", "SENT"];

pub(super) async fn main(
    client: &Client,
    command: Command,
    format: Format,
) -> miette::Result<ExitCode> {
    match command {
        Command::Live { id } if format.json => format.value(&client.live_run(id).await?, ""),
        Command::Live { id } => show(&client.live_run(id).await?, format),
        Command::Freeze { id } => {
            format.value(&client.freeze(id).await?, format!("run {id} is frozen"))
        }
        Command::Thaw { id } => format.value(&client.thaw(id).await?, format!("run {id} goes on")),
        Command::Frozen => {
            let survey = client.frozen_runs().await?;
            format.list(&survey.runs, HEADINGS, row)?;
            Ok(print::unanswered(survey.unanswered))
        }
        Command::Keep { id } => {
            let archive = client.keep_files(id).await?;
            kept::warn_of_gaps(&archive);
            format.value(&archive, archive.id.to_string())
        }
    }
}

fn show(live: &LiveRun, format: Format) -> miette::Result<ExitCode> {
    let shown = format.list(std::slice::from_ref(live), HEADINGS, row)?;
    if live.traffic.is_empty() {
        return Ok(shown);
    }
    print::text("")?;
    format.list(&live.traffic, ["HOST", "SENT", "RECEIVED"], |traffic| {
        let (sent, received) = (traffic.sent_bytes, traffic.received_bytes);
        [traffic.host.clone(), sent.to_string(), received.to_string()]
    })
}

fn row(live: &LiveRun) -> [String; 5] {
    let frozen = live.frozen.as_ref();
    let sent = live.traffic.iter().map(|traffic| traffic.sent_bytes);
    [
        live.run.to_string(),
        frozen
            .map(|it| format!("{:.0}", it.since))
            .unwrap_or_default(),
        frozen.map(|it| it.by.clone()).unwrap_or_default(),
        live.denials.to_string(),
        sent.fold(0, u64::saturating_add).to_string(),
    ]
}
