//! `stockade doctor`.

use std::process::ExitCode;

use stockade_node_agent::doctor;

use crate::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: &Args) -> miette::Result<ExitCode> {
    let checks = doctor::examine();
    let ok = checks.iter().all(|check| check.ok);
    if args.json {
        print::json(&serde_json::json!({ "ok": ok, "checks": checks }))?;
    } else {
        for check in &checks {
            let verdict = if check.ok { "ok" } else { "FAIL" };
            print::text(format_args!(
                "{verdict:<5} {:<11} {}",
                check.name, check.detail
            ))?;
            if let Some(fix) = &check.fix {
                print::text(format_args!("{:17} fix: {fix}", ""))?;
            }
        }
    }
    Ok(if ok {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
