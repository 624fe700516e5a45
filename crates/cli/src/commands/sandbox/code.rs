//! `stockade sandbox code`.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use base64::{Engine, prelude::BASE64_STANDARD};
use miette::{Context, IntoDiagnostic, miette};
use stockade_policy::TimeSpan;
use stockade_protocol::open::{Cell, Operation, Source};
use stockade_protocol::run::{RunEvent, RunId};
use tokio::sync::mpsc;

use super::place::Sandbox;
use crate::commands::run;
use crate::flags::parse;
use crate::print;
use crate::remote::{Format, block_on};

const MOST_SOURCE_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The sandbox's id
    #[arg(value_parser = crate::ids::run)]
    sandbox: RunId,
    /// The interpreter's name; each has variables of its own [default: default]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Interrupt the code after this time
    #[arg(long, value_name = "TIME", value_parser = parse::<TimeSpan>)]
    timeout: Option<TimeSpan>,
    /// Start with a new interpreter
    #[arg(long)]
    restart: bool,
    /// Make a new interpreter plain Python, even where the task has Jupyter
    #[arg(long)]
    plain: bool,
    /// Write plots, tables and other rich results to this folder, once they are scanned
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub(super) fn main(args: Args, format: Format) -> miette::Result<ExitCode> {
    let sandbox = Sandbox::find(args.sandbox)?;
    let mut source = String::new();
    let read = io::stdin()
        .take(MOST_SOURCE_BYTES + 1)
        .read_to_string(&mut source);
    if read.into_diagnostic().wrap_err("cannot read the code")? as u64 > MOST_SOURCE_BYTES {
        return Err(miette!(
            help = "Put data in a file.",
            "the code is longer than 1MiB"
        ));
    }
    let code = Source {
        id: None,
        source,
        context: args.context,
        timeout: args.timeout,
        restart: args.restart,
        plain: args.plain,
    };
    let ended = block_on(run::show_events(format.json, async |events| {
        let result = sandbox.follow(Operation::Code(code), events.clone()).await;
        if let Some(cell) = result.cell.as_ref().filter(|_| !format.json) {
            show(cell, &events).await;
        }
        Ok(result)
    }))??;
    match (&ended.result.cell, args.out) {
        (Some(cell), Some(folder)) => {
            save(cell, &folder, format).wrap_err_with(|| format!("cannot write to {folder:?}"))?
        }
        (Some(cell), None) if !format.json && cell.results.iter().any(|forms| forms.len() > 1) => {
            print::message("hint: --out or --json also gives the plots and tables");
        }
        _ => {}
    }
    Ok(run::report(&ended, format.json))
}

/// The texts take the way of the code's own output, through the filter for terminals.
async fn show(cell: &Cell, events: &mpsc::Sender<RunEvent>) {
    let line = |text: &String| format!("{}\n", text.trim_end()).into();
    let values = cell
        .results
        .iter()
        .filter_map(|forms| forms.get("text/plain"));
    let error = cell
        .error
        .iter()
        .map(|error| RunEvent::Stderr(line(&error.traceback)));
    for event in values.map(|text| RunEvent::Stdout(line(text))).chain(error) {
        drop(events.send(event).await);
    }
}

fn save(cell: &Cell, folder: &Path, format: Format) -> miette::Result<()> {
    for (number, forms) in cell.results.iter().enumerate() {
        for (kind, extension, is_binary) in Cell::KINDS {
            let content = match forms.get(kind) {
                Some(content) if is_binary => BASE64_STANDARD.decode(content).into_diagnostic()?,
                Some(content) => content.clone().into_bytes(),
                None => continue,
            };
            let file = folder.join(format!("{}-{number}.{extension}", cell.count));
            std::fs::create_dir_all(folder)
                .and_then(|()| std::fs::write(&file, content))
                .into_diagnostic()?;
            if !format.json {
                print::message(format_args!("wrote {}", file.display()));
            }
        }
    }
    Ok(())
}
