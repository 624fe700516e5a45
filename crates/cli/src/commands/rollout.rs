//! `stockade policy push`, `history`, `pull` and `rollback`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::ExitCode,
};

use indicatif::{ProgressBar, ProgressStyle};
use miette::miette;
use stockade_client::{
    Client,
    wire::{Page, Progress, Push, Revision, Stage},
};

use super::policy::folder::read_part;
use crate::{
    print,
    remote::{Format, Paging, explain, with_client},
};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Validate a folder and make it the fleet's next revision
    Push(PushArgs),
    /// Show the revisions, newest first
    History {
        #[command(flatten)]
        paging: Paging,
        #[command(flatten)]
        format: Format,
    },
    /// Write a revision's files into a new folder
    Pull {
        /// The folder to make
        folder: PathBuf,
        /// The revision [default: the newest that was released]
        #[arg(long, value_name = "N")]
        revision: Option<u64>,
        #[command(flatten)]
        format: Format,
    },
    /// Make earlier content the next revision, and stop any canary
    Rollback {
        /// The revision to return to [default: the content before the present]
        revision: Option<u64>,
        #[command(flatten)]
        reporting: Reporting,
    },
}

#[derive(clap::Args)]
pub(crate) struct PushArgs {
    /// The policy folder, or with --team that team's own
    folder: PathBuf,
    /// Replace only this team's files, teams/NAME/
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    /// Try it on this share of the nodes first, where the suite must pass with the changed grants
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(1..=100))]
    canary: Option<u8>,
    /// Say why, for the history
    #[arg(short, long, default_value = "")]
    message: String,
    /// Refuse the push unless this is still the newest revision
    #[arg(long, value_name = "N")]
    base: Option<u64>,
    #[command(flatten)]
    reporting: Reporting,
}

#[derive(clap::Args)]
pub(crate) struct Reporting {
    /// Wait until every connected node has it; exit 1 if it is rolled back or a node stays behind
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn main(command: Command) -> miette::Result<ExitCode> {
    with_client(async |client| match command {
        Command::Push(args) => push(&client, args).await,
        Command::History { paging, format } => {
            let headings = ["REVISION", "TIME", "AUTHOR", "STAGE", "COMMIT", "MESSAGE"];
            format.list(
                &client.history(&paging.into()).await?,
                headings,
                history_row,
            )
        }
        Command::Pull {
            folder,
            revision,
            format,
        } => {
            let revision = client.pull_into(revision, &folder).await?;
            let line = format!("wrote revision {revision} to {}", folder.display());
            format.value(&serde_json::json!({ "revision": revision }), line)
        }
        Command::Rollback {
            revision,
            reporting,
        } => {
            reporting
                .report(&client, client.roll_back(revision).await.map_err(explain)?)
                .await
        }
    })
}

async fn push(client: &Client, args: PushArgs) -> miette::Result<ExitCode> {
    let folder = read_part(&args.folder, args.team.as_deref())?;
    // The server cannot warn of an ignored file, because it is never sent one.
    for warning in folder.idle_files() {
        print::error(&warning);
    }
    let latest = Page {
        before: None,
        limit: Some(1),
    };
    let replaced = client
        .history(&latest)
        .await?
        .pop()
        .ok_or_else(|| miette!("the server has no revision"))?;
    let push = Push {
        folder,
        base: args.base.or(Some(replaced.revision)),
        canary: args.canary,
        message: args.message,
        commit: git_commit(&args.folder),
    };
    let revision = match &args.team {
        Some(team) => client.push_team(team, &push).await,
        None => client.push(&push).await,
    };
    let revision = revision.map_err(explain)?;
    if !revision.too_old.is_empty() {
        print::hinted(
            format_args!(
                "too old for this revision, so they take no runs: {}",
                revision.too_old.join(", ")
            ),
            ["upgrade them, or run `stockade policy rollback`"],
        );
    }
    match &args.team {
        Some(team) => print::message(format_args!("replaces teams/{team}/")),
        None => print::message(format_args!(
            "replaces revision {}, by {} at {:.0}",
            replaced.revision, replaced.author, replaced.time
        )),
    }
    args.reporting.report(client, revision).await
}

/// The commit that a folder is checked out at, with `-dirty` if it has changed since.
fn git_commit(folder: &Path) -> Option<String> {
    let git = |arguments: &[&str]| {
        let mut git = std::process::Command::new("git");
        git.args(["--no-optional-locks", "-c", "core.fsmonitor=false"])
            .args(arguments);
        let output = git
            .current_dir(folder)
            .output()
            .ok()
            .filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    let commit = git(&["rev-parse", "--verify", "HEAD"])?;
    let changes = git(&["status", "--porcelain", "--", "."])?;
    Some(if changes.is_empty() {
        commit
    } else {
        commit + "-dirty"
    })
}

impl Reporting {
    async fn report(&self, client: &Client, revision: Revision) -> miette::Result<ExitCode> {
        if !self.wait {
            return self.format.value(&revision, summary(&revision));
        }
        let style = ProgressStyle::with_template("{msg} {bar:30} {pos}/{len}");
        let bar =
            ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        let mut departures = Departures::default();
        let last = client
            .await_rollout(revision.revision, |progress| {
                departures.note(progress);
                show(&bar, progress, &departures);
            })
            .await;
        bar.finish_and_clear();
        let Progress {
            revision,
            done,
            waiting_for,
            ..
        } = last?;
        self.format.value(&revision, summary(&revision))?;
        if let Some(failure) = revision.failure {
            print::message(failure);
            return Ok(ExitCode::FAILURE);
        }
        let gone = Vec::from_iter(departures.gone);
        if !waiting_for.is_empty() {
            print::hinted(
                format_args!("still not on {}", waiting_for.join(", ")),
                ["see `stockade audit list --kind refusal`"],
            );
        }
        if !gone.is_empty() {
            print::hinted(
                format_args!(
                    "cannot tell whether it is on {}: contact was lost",
                    gone.join(", ")
                ),
                ["see `stockade fleet list`"],
            );
        }
        if !waiting_for.is_empty() || !gone.is_empty() {
            return Ok(ExitCode::FAILURE);
        }
        if done == 0 {
            print::message("no node is connected; each gets the revision when it connects");
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The nodes that went away while they were awaited. The server reports only connected ones.
#[derive(Default)]
struct Departures {
    done: usize,
    awaited: BTreeSet<String>,
    gone: BTreeSet<String>,
}

impl Departures {
    fn note(&mut self, progress: &Progress) {
        if progress.revision.stage != Stage::Released {
            return;
        }
        let awaited = BTreeSet::from_iter(progress.waiting_for.iter().cloned());
        let settled: Vec<_> = self.awaited.difference(&awaited).cloned().collect();
        // Each node that took the revision adds to the count.
        if progress.done.saturating_sub(self.done) < settled.len() {
            self.gone.extend(settled);
        }
        self.gone.retain(|node| !awaited.contains(node));
        (self.done, self.awaited) = (progress.done, awaited);
    }
}

/// A bar on a terminal, and otherwise a line when a stage starts and when its last node is done.
fn show(bar: &ProgressBar, progress: &Progress, departures: &Departures) {
    let stage = match progress.revision.stage {
        Stage::Canary => "canaries that have passed",
        Stage::Released => "nodes that have it",
        Stage::RolledBack => return,
    };
    let total = progress.done + progress.waiting_for.len() + departures.gone.len();
    let has_completed = progress.done == total && bar.position() != total as u64;
    if bar.is_hidden() && (bar.message() != stage || has_completed) {
        print::message(format_args!("{stage}: {} of {total}", progress.done));
    }
    bar.set_message(stage);
    bar.set_length(total as u64);
    bar.set_position(progress.done as u64);
}

fn summary(revision: &Revision) -> String {
    let stage = match revision.stage {
        Stage::Canary => "is on its canaries",
        Stage::Released => "is released",
        Stage::RolledBack => "was rolled back",
    };
    format!("revision {} {stage}", revision.revision)
}

fn history_row(revision: &Revision) -> [String; 6] {
    let commit = revision.commit.as_deref().unwrap_or_default();
    let dirty = if commit.ends_with("-dirty") {
        "-dirty"
    } else {
        ""
    };
    [
        revision.revision.to_string(),
        format!("{:.0}", revision.time),
        match &revision.team {
            Some(team) => format!("{} (teams/{team})", revision.author),
            None => revision.author.clone(),
        },
        match revision.in_force {
            true => format!("{} (in force)", revision.stage),
            false => revision.stage.to_string(),
        },
        format!("{commit:.12}{dirty}"),
        revision
            .message
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned(),
    ]
}
