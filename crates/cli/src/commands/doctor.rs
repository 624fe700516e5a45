//! `stockade doctor`.

use std::process::ExitCode;

use stockade_node_agent::daemon;
use stockade_runner::doctor;

use crate::{print, remote::block_on};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also try QUIC to the servers of this join token, without using it up
    #[arg(long, value_name = "TOKEN")]
    join: Option<String>,
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: &Args) -> miette::Result<ExitCode> {
    let token = args
        .join
        .as_deref()
        .map(super::node::join_token)
        .transpose()?;
    let mut checks = doctor::examine();
    // A host that lacks one of these still runs every task that does not ask for it.
    let optional = [doctor::examine_root()];
    if let Some(token) = token {
        checks.extend(block_on(daemon::check_reach(&token))?);
    }
    let ok = checks.iter().all(|check| check.ok);
    let host = doctor::host();
    if args.json {
        print::json(
            &serde_json::json!({ "ok": ok, "host": host, "checks": checks, "optional": optional }),
        )?;
    } else {
        print::text(format_args!("{:5} {:<11} {host}", "", "host"))?;
        let required = checks.iter().map(|check| (check, "FAIL"));
        for (check, lack) in required.chain(optional.iter().map(|check| (check, "no"))) {
            let verdict = if check.ok { "ok" } else { lack };
            print::text(format_args!(
                "{verdict:<5} {:<11} {}",
                check.name, check.detail
            ))?;
            let unknown = (!check.ok).then_some("none is known");
            if let Some(fix) = check.fix.as_deref().or(unknown) {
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
