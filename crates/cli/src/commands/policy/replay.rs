//! `stockade policy replay`.

use std::{path::PathBuf, process::ExitCode};

use jiff::Timestamp;
use stockade_client::{Change, ReplayReport, Shadowed, Unknown, wire::AuditQuery};
use stockade_policy::{PolicyFolder, PolicySet};

use super::folder::compile_over;
use crate::{
    commands::audit::time,
    print,
    remote::{Format, with_client},
};

#[derive(clap::Args)]
pub(crate) struct Replay {
    /// The candidate policy folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// From this time: 2027-01-31T12:00:00Z, a date in UTC, or 2h for that long ago
    #[arg(long, value_name = "TIME", value_parser = time, default_value = "7d")]
    since: Timestamp,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Only this task's decisions
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// Only this caller's
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    #[command(flatten)]
    format: Format,
}

const HEADINGS: [&str; 7] = [
    "NOW", "TIMES", "TASK", "ACTION", "RESOURCE", "LAST RUN", "WHY",
];

impl Replay {
    pub(super) fn main(self) -> miette::Result<ExitCode> {
        let Self {
            folder,
            since,
            until,
            task,
            caller,
            format,
        } = self;
        let folder = PolicyFolder::read(&folder)?;
        // Teams' files may be kept elsewhere, so only a folder without teams can be judged alone.
        let alone = folder
            .defined_teams()
            .is_empty()
            .then(|| PolicySet::compile(&folder));
        let alone = alone.transpose()?;
        let filter = AuditQuery {
            since: Some(since),
            until,
            task,
            caller,
            ..AuditQuery::default()
        };
        with_client(async |client| {
            let candidate = match alone {
                Some(candidate) => candidate,
                None => compile_over(&folder, &client.pull(client.live_revision().await?).await?)?,
            };
            let report = client.replay_report(&candidate, filter).await?;
            if format.json {
                print::json(&report)?;
            } else {
                let changes = report.replay.changes.iter().map(row);
                let rows: Vec<_> = changes
                    .chain(report.unknown.iter().map(unknown_row))
                    .chain(report.shadowed.iter().map(shadow_row))
                    .collect();
                if !rows.is_empty() {
                    format.list(&rows, HEADINGS, Clone::clone)?;
                }
                let hint = report.expired_before.map(|oldest| {
                    format!("pass --since {oldest} to ask only about what the log holds")
                });
                print::hinted(summary(&report), hint);
            }
            Ok(print::exit_code(!report.is_all_clear()))
        })
    }
}

fn summary(report: &ReplayReport) -> String {
    let replay = &report.replay;
    let mut text = format!(
        "{} past decisions were asked again and {} skipped; {} changes",
        replay.decisions,
        replay.skipped,
        replay.changes.len() as u64 + replay.unlisted
    );
    if !report.unknown.is_empty() {
        text += &format!(
            " are certain, and the log cannot tell for {} more",
            report.unknown.len()
        );
    }
    for hits in report.shadowed.chunk_by(|a, b| a.policy == b.policy) {
        let sum = |is_certain| -> u64 {
            let hits = hits.iter().filter(|hit| hit.doubt.is_none() == is_certain);
            hits.map(|hit| hit.count).sum()
        };
        let policy = hits.first().map_or("", |hit| &hit.policy);
        text += &format!(
            "\nthe shadow forbid `{policy}` would have denied {}",
            sum(true)
        );
        if sum(false) > 0 {
            text += &format!(", and perhaps {} more", sum(false));
        }
    }
    if let Some(oldest) = report.expired_before {
        text += &format!("\ncannot tell for the time before {oldest}, whose records have expired");
    }
    text
}

fn shadow_row(hit: &Shadowed) -> [String; 7] {
    let doubt = hit.doubt.map(|doubt| format!("; {doubt}"));
    [
        "shadow".into(),
        hit.count.to_string(),
        hit.task.clone(),
        hit.action.clone(),
        hit.resource.clone(),
        hit.run.to_string(),
        format!(
            "`{}` would deny it{}",
            hit.policy,
            doubt.unwrap_or_default()
        ),
    ]
}

fn unknown_row(unknown: &Unknown) -> [String; 7] {
    [
        "cannot tell".into(),
        unknown.count.to_string(),
        unknown.task.clone(),
        unknown.action.clone(),
        unknown.resource.clone(),
        unknown.run.to_string(),
        unknown.reason.clone(),
    ]
}

fn row(change: &Change) -> [String; 7] {
    let difference = &change.difference;
    let context = difference
        .context
        .iter()
        .map(|(key, value)| format!(" {key}={value}"));
    [
        if difference.allowed {
            "allowed"
        } else if !difference.approval.is_empty() {
            "needs approval"
        } else {
            "denied"
        }
        .into(),
        change.count.to_string(),
        change.task.clone(),
        difference.action.clone(),
        context.fold(difference.resource.clone(), |resource, more| {
            resource + &more
        }),
        change.run.to_string(),
        difference.reason.clone(),
    ]
}
