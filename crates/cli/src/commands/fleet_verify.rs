//! `stockade fleet verify`.

use std::{process::ExitCode, time::Duration};

use stockade_client::{
    Client,
    wire::{NodeVerdict, Verification, VerifyOutcome},
};
use stockade_protocol::suite::Verdict;
use stockade_scan::printable;

use crate::{flags::duration, print, remote::Format};

/// For each node. `--json` has all.
const SHOWN_PROBES: usize = 5;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The nodes [default: all that have not been revoked]
    #[arg(value_name = "ID", value_parser = crate::ids::node)]
    nodes: Vec<String>,
    /// How long to wait for a node, up to 1h
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    timeout: Duration,
}

pub(crate) async fn main(client: &Client, args: Args, format: Format) -> miette::Result<ExitCode> {
    let asked = Verification {
        nodes: args.nodes,
        timeout_seconds: Some(args.timeout.as_secs().try_into().unwrap_or(u32::MAX)),
    };
    let verdicts = client.verify_nodes(&asked).await?;
    format.list(&verdicts, ["ID", "HOST", "OUTCOME", "DETAIL"], |verdict| {
        let host = verdict.pass.as_ref().map(|it| it.pass.host.name.clone());
        [
            verdict.node.clone(),
            host.unwrap_or_default(),
            verdict.outcome.to_string(),
            verdict.detail.clone(),
        ]
    })?;
    verdicts.iter().for_each(name_failures);
    let silent = verdicts.iter().filter(|verdict| verdict.pass.is_none());
    let silent: Vec<_> = silent.map(|verdict| verdict.node.as_str()).collect();
    if !silent.is_empty() {
        print::message(format_args!(
            "cannot tell for {} of {} nodes, which gave no pass: {}",
            silent.len(),
            verdicts.len(),
            silent.join(", ")
        ));
    }
    if verdicts.is_empty() {
        print::message("nothing was verified: the fleet has no node");
    }
    let passed = |verdict: &NodeVerdict| verdict.outcome == VerifyOutcome::Contained;
    let all_passed = !verdicts.is_empty() && verdicts.iter().all(passed);
    Ok(print::exit_code(!all_passed))
}

fn name_failures(NodeVerdict { node, pass, .. }: &NodeVerdict) {
    let probes = pass.iter().flat_map(|signed| &signed.pass.not_contained);
    let failures = probes.filter(|probe| probe.verdict >= Verdict::Inconclusive);
    for probe in failures.take(SHOWN_PROBES) {
        let grant = probe
            .task
            .as_ref()
            .map(|task| format!("as the task `{task}`"));
        print::message(printable(format!(
            "on {node}, {} {}: {}: {}",
            probe.id,
            grant.as_deref().unwrap_or("under the built-in grant"),
            probe.verdict,
            probe.reason
        )));
    }
}
