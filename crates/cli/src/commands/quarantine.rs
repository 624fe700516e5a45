//! `stockade quarantine`: the files that runs withheld.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use miette::{IntoDiagnostic, WrapErr, miette};
use stockade_client::Client;
use stockade_protocol::quarantine::WithheldFile;
use stockade_protocol::run::RunId;
use stockade_protocol::transfer::PendingFile;

use crate::host::{self, Quarantine};
use crate::print;
use crate::remote::{Format, block_on};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// List the runs that have withheld files, or the files of one
    List {
        /// A run's id
        #[arg(value_parser = crate::ids::run)]
        run: Option<RunId>,
        #[command(flatten)]
        format: Format,
    },
    /// Copy a withheld file out. It may harm whatever opens it
    Fetch {
        /// The run's id
        #[arg(value_parser = crate::ids::run)]
        run: RunId,
        /// The path that the run's result lists
        path: String,
        /// The file to write
        file: PathBuf,
        /// Fetch that path's part of the patch, and not an output
        #[arg(long)]
        patch: bool,
    },
}

/// A fleet's quarantines, or else this user's.
enum Source {
    Fleet(Client),
    Local(Quarantine),
}

pub(crate) fn main(command: Command) -> miette::Result<ExitCode> {
    let source = match Client::from_env()? {
        Some(client) => Source::Fleet(client),
        None => Source::Local(host::quarantine()?),
    };
    match command {
        Command::List { run: None, format } => list_runs(&source, format),
        Command::List {
            run: Some(run),
            format,
        } => list_files(&source, run, format),
        Command::Fetch {
            run,
            path,
            file,
            patch,
        } => fetch(&source, run, &WithheldFile { path, patch }, &file),
    }
}

fn list_runs(source: &Source, format: Format) -> miette::Result<ExitCode> {
    let (runs, unanswered) = match source {
        Source::Fleet(client) => {
            let survey = block_on(client.survey_quarantine())??;
            (survey.runs, survey.unanswered)
        }
        Source::Local(quarantine) => (quarantine.runs().into_diagnostic()?, BTreeMap::new()),
    };
    format.list(&runs, ["RUN", "FILES", "BYTES"], |kept| {
        [
            kept.run.to_string(),
            kept.files.to_string(),
            kept.bytes.to_string(),
        ]
    })?;
    Ok(print::unanswered(unanswered))
}

fn list_files(source: &Source, run: RunId, format: Format) -> miette::Result<ExitCode> {
    let files = match source {
        Source::Fleet(client) => block_on(client.withheld_files(run))??,
        Source::Local(quarantine) => quarantine.files(run).into_diagnostic()?,
    };
    format.list(&files, ["FROM", "BYTES", "FINDINGS", "PATH"], |file| {
        let kinds: Vec<_> = file
            .findings
            .iter()
            .map(|finding| finding.kind.as_str())
            .collect();
        [
            if file.patch { "patch" } else { "output" }.into(),
            file.bytes.to_string(),
            kinds.join(","),
            file.path.clone(),
        ]
    })
}

fn fetch(
    source: &Source,
    run: RunId,
    file: &WithheldFile,
    target: &Path,
) -> miette::Result<ExitCode> {
    let writing = || format!("cannot write {target:?}");
    let pending = PendingFile::replacing(target)
        .into_diagnostic()
        .wrap_err_with(writing)?;
    match source {
        Source::Fleet(client) => block_on(client.fetch_withheld(run, file, pending.file()))??,
        Source::Local(quarantine) => {
            let absent = || {
                miette!(
                    help = format!("see `stockade quarantine list {run}`"),
                    "the quarantine does not hold {:?} of run {run}",
                    file.path
                )
            };
            let mut content = quarantine
                .open(run, &file.path, file.patch)
                .into_diagnostic()?
                .ok_or_else(absent)?;
            io::copy(&mut content, &mut pending.file())
                .into_diagnostic()
                .wrap_err_with(writing)?;
        }
    }
    pending.finish().into_diagnostic().wrap_err_with(writing)?;
    Ok(ExitCode::SUCCESS)
}
