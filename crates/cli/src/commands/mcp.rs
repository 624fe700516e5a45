//! `stockade mcp`.

use std::path::PathBuf;
use std::process::ExitCode;

use miette::IntoDiagnostic;
use stockade_agents::mcp::{Options, serve_with};
use stockade_policy::TimeSpan;

use super::setup::Setup;
use crate::flags::parse;
use crate::remote::block_on;
use crate::service::termination;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also save the files that tools return in this folder, once they are scanned
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Send no structured content and no output schema. Claude Code, Codex and opencode show the
    /// model only that part of a result, so images would not reach it
    #[arg(long)]
    no_structured_content: bool,
    /// Let the model extend a sandbox's wall time up to this, as far as policy allows
    #[arg(long, value_name = "TIME", value_parser = parse::<TimeSpan>)]
    extend_up_to: Option<TimeSpan>,
    #[command(flatten)]
    setup: Setup,
}

pub(crate) fn main(args: &Args) -> miette::Result<ExitCode> {
    let setup = &args.setup;
    let options = Options {
        out: args.out.clone(),
        no_structured_content: args.no_structured_content,
        extend_up_to: args.extend_up_to,
    };
    let backend = match setup.fleet()? {
        Some(fleet) => fleet,
        None => setup.local()?,
    };
    let serve = async { serve_with(backend, setup.request(), options, termination()?).await };
    block_on(serve)?.into_diagnostic()?;
    Ok(ExitCode::SUCCESS)
}
