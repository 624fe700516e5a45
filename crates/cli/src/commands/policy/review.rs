//! The commands for judging a change: `diff` and `suggest`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use miette::{IntoDiagnostic, WrapErr, miette};
use serde::Deserialize;
use stockade_client::Client;
use stockade_policy::{
    Denial, Difference, Direction, PolicyFolder, PolicySet, Proposal, Removal, suggest,
};
use stockade_scan::printable;

use super::folder::compile_over;
use crate::print;
use crate::print::exit_code;
use crate::remote::block_on;

const MAX_RESULT_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub(crate) struct Diff {
    /// A policy folder, or the number of a revision on the control plane
    old: PathBuf,
    /// Another
    new: PathBuf,
    /// Compare the files' text instead, as a unified diff; exits 1 if they differ
    #[arg(long)]
    text: bool,
    /// Print the changes as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct Suggest {
    /// What `stockade run --json` printed; `-` reads it from stdin
    #[arg(value_name = "RESULT.json")]
    result: PathBuf,
    /// Print the suggestions as JSON
    #[arg(long)]
    json: bool,
}

impl Diff {
    pub(super) fn main(self) -> miette::Result<ExitCode> {
        let (old, new) = (Side::read(&self.old)?, Side::read(&self.new)?);
        if self.text {
            return self.compare_text(&old, &new);
        }
        let after = match (&old, &new) {
            (Side::Revision(live), Side::Folder(folder)) => compile_over(folder, live)?,
            _ => new.compile()?,
        };
        let difference = old.compile()?.diff(&after);
        match self.json {
            true => print::json(&difference)?,
            false => show_difference(&difference)?,
        }
        Ok(exit_code(is_looser(&difference)))
    }

    fn compare_text(&self, old: &Side, new: &Side) -> miette::Result<ExitCode> {
        let files = match (old, new) {
            (Side::Revision(live), Side::Folder(folder)) => {
                live.changed_files(Proposal::of_top(folder, live)?.folder())
            }
            _ => old.folder().changed_files(new.folder()),
        };
        if self.json {
            print::json(&files)?;
        } else {
            let text = String::from_iter(files.iter().map(ToString::to_string));
            let shown = |line: &str| Vec::from_iter(line.split('\t').map(printable)).join("\t");
            text.lines().map(shown).try_for_each(print::text)?;
        }
        Ok(exit_code(!files.is_empty()))
    }
}

/// Whether the new policy may grant more, or has lost an invariant.
pub(super) fn is_looser(difference: &Difference) -> bool {
    difference.grants_more || difference.removed.iter().any(Removal::is_invariant)
}

pub(super) fn show_difference(difference: &Difference) -> miette::Result<()> {
    for changes in difference.changes.chunk_by(|a, b| a.task == b.task) {
        let task = changes.first().and_then(|change| change.task.as_ref());
        print::text(task.map_or("all tasks".into(), |task| format!("task {task}")))?;
        changes
            .iter()
            .try_for_each(|change| print::text(format_args!("  {change}")))?;
    }
    difference.removed.iter().try_for_each(print::text)?;
    let any = |direction| {
        difference
            .changes
            .iter()
            .any(|change| change.direction == direction)
    };
    print::text(match (any(Direction::More), any(Direction::Unsettled)) {
        (true, _) => "The new policy grants more.",
        (_, true) => "The new policy may grant more: what is marked ? cannot be settled.",
        _ if is_looser(difference) => "The new policy grants no more, but has lost an invariant.",
        _ => "The new policy grants no more.",
    })
}

/// One side of a comparison.
enum Side {
    Folder(PolicyFolder),
    Revision(PolicyFolder),
}

impl Side {
    /// A number means a revision, unless a folder has that name.
    fn read(name: &Path) -> miette::Result<Self> {
        let number = name.to_str().and_then(|name| name.parse().ok());
        Ok(match number.filter(|_| !name.exists()) {
            Some(number) => {
                Self::Revision(block_on(async { Client::required()?.pull(number).await })??)
            }
            None => Self::Folder(PolicyFolder::read(name)?),
        })
    }

    fn folder(&self) -> &PolicyFolder {
        let (Self::Folder(folder) | Self::Revision(folder)) = self;
        folder
    }

    fn compile(&self) -> miette::Result<PolicySet> {
        Ok(match self {
            Self::Folder(folder) => PolicySet::compile(folder)?,
            Self::Revision(folder) => PolicySet::compile_stored(folder)?,
        })
    }
}

/// The parts of a run's result that matter here. The streams are skipped, not held.
#[derive(Deserialize)]
struct Denied {
    task: String,
    denials: Vec<Denial>,
    #[serde(default)]
    outputs: Vec<Output>,
}

#[derive(Deserialize)]
struct Output {
    path: String,
    released: bool,
    findings: Vec<Finding>,
}

#[derive(Deserialize)]
struct Finding {
    kind: String,
}

impl Suggest {
    pub(super) fn main(self) -> miette::Result<ExitCode> {
        let result = self.read()?;
        let withheld = result
            .outputs
            .iter()
            .filter(|output| !output.released)
            .flat_map(|output| {
                output
                    .findings
                    .iter()
                    .map(|finding| (finding.kind.clone(), output.path.clone()))
            });
        let suggestions = suggest(&result.task, &result.denials, &withheld.collect::<Vec<_>>());
        if self.json {
            print::json(&suggestions)?;
        } else if suggestions.is_empty() {
            print::hinted(
                "the result lists no denial",
                ["denied files are listed only by `stockade run --trace`"],
            );
        } else {
            suggestions.iter().try_for_each(print::text)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn read(&self) -> miette::Result<Denied> {
        let name = self.result.display();
        let source: Box<dyn Read> = match self.result == Path::new("-") {
            true => Box::new(io::stdin()),
            false => Box::new(
                File::open(&self.result)
                    .into_diagnostic()
                    .wrap_err_with(|| format!("cannot read {name}"))?,
            ),
        };
        serde_json::from_reader(io::BufReader::new(source.take(MAX_RESULT_BYTES))).map_err(
            |error| {
                let help =
                    "give what `stockade run --json` printed, in UTF-8 and of at most 256MiB";
                miette!(help = help, "{name} is not a run's result: {error}")
            },
        )
    }
}
