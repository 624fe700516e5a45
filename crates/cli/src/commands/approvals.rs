//! `stockade approvals`.

use std::{process::ExitCode, time::Duration};

use stockade_client::wire::{Agreement, Approval, ApprovalQuery, Objection};
use stockade_protocol::run::RunId;
use stockade_scan::printable;

use crate::{
    flags::duration,
    print,
    remote::{Format, Paging, with_client},
};

/// How much of a resource the list has room for. `show` has all of it.
const LISTED_CHARS: usize = 60;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List what waits for you or is yours; with the role `view` or `admin`, all that waits
    List {
        /// Also list the requests that no longer wait
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show exactly what one request asks
    Show {
        /// Its id
        #[arg(value_parser = crate::ids::approval)]
        id: RunId,
    },
    /// Agree to someone else's request; by default, once
    Approve {
        /// Its id
        #[arg(value_parser = crate::ids::approval)]
        id: RunId,
        /// Also agree to the same question for the rest of its run
        #[arg(long)]
        run: bool,
        /// Also agree to the same question from the same caller and task for this long, up to 7d
        #[arg(long = "for", value_name = "TIME", value_parser = duration, conflicts_with = "run")]
        time: Option<Duration>,
        /// Say why, for the audit log
        #[arg(short = 'm', long, default_value = "")]
        reason: String,
    },
    /// Refuse someone else's request, or take back an agreement that was for a time
    Deny {
        /// Its id
        #[arg(value_parser = crate::ids::approval)]
        id: RunId,
        /// Say why, for the audit log and the task
        #[arg(short = 'm', long, default_value = "")]
        reason: String,
    },
}

pub(crate) fn main(Args { command, format }: Args) -> miette::Result<ExitCode> {
    with_client(async |client| match command {
        Command::List { all, paging } => {
            let query = ApprovalQuery { all: Some(all) };
            let headings = [
                "ID", "STATE", "CALLER", "TASK", "NEEDS", "EXPIRES", "ACTION", "RESOURCE",
            ];
            format.list(
                &client.approvals(&query, &paging.into()).await?,
                headings,
                row,
            )
        }
        Command::Show { id } => show(&client.approval(id).await?, format),
        Command::Approve {
            id,
            run,
            time,
            reason,
        } => {
            let agreement = Agreement {
                for_run: run,
                for_seconds: time.map(|time| time.as_secs()),
                reason,
            };
            answered(&client.approve(id, &agreement).await?, format)
        }
        Command::Deny { id, reason } => {
            answered(&client.deny(id, &Objection { reason }).await?, format)
        }
    })
}

fn show(approval: &Approval, format: Format) -> miette::Result<ExitCode> {
    if format.json {
        return format.value(approval, "");
    }
    let answer = approval.answer.as_ref();
    let until = answer.and_then(|answer| answer.until);
    let facts = [
        ("caller", Some(approval.caller.name.clone())),
        ("task", approval.task.clone()),
        ("run", approval.run.map(|run| run.to_string())),
        ("needs", Some(groups(approval))),
        ("expires", Some(format!("{:.0}", approval.expires))),
        ("state", Some(approval.state.to_string())),
        ("by", answer.map(|answer| answer.by.clone())),
        ("until", until.map(|until| format!("{until:.0}"))),
        ("reason", answer.map(|answer| answer.reason.clone())),
    ];
    let facts = facts.into_iter().filter_map(|(name, value)| {
        let value = value.filter(|value| !value.is_empty())?;
        Some(printable(format!("{name}: {value}")))
    });
    let mut lines = approval.matter.lines().into_iter().chain(facts);
    lines.try_for_each(print::text)?;
    Ok(ExitCode::SUCCESS)
}

fn answered(approval: &Approval, format: Format) -> miette::Result<ExitCode> {
    let (Approval { state, caller, .. }, matter) = (approval, &approval.matter);
    let (action, resource) = (&matter.action, &matter.resource);
    let line = format!("{state} for {}: {action} {resource}", caller.name);
    format.value(approval, line)
}

fn row(approval: &Approval) -> [String; 8] {
    let resource = &approval.matter.resource;
    let is_cut = resource.chars().count() > LISTED_CHARS;
    [
        approval.id.to_string(),
        approval.state.to_string(),
        approval.caller.name.clone(),
        approval.task.clone().unwrap_or_default(),
        groups(approval),
        format!("{:.0}", approval.expires),
        approval.matter.action.clone(),
        format!("{resource:.LISTED_CHARS$}{}", if is_cut { "…" } else { "" }),
    ]
}

pub(crate) fn groups(approval: &Approval) -> String {
    Vec::from_iter(approval.matter.groups.iter().cloned()).join(" or ")
}
