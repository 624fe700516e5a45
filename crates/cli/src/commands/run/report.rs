//! What the caller is told when a run has ended.

use std::collections::BTreeSet;
use std::process::ExitCode;

use stockade_policy::Action;
use stockade_protocol::run::{Output, RunResult, Status};
use stockade_scan::printable;

use super::ended::Ended;
use crate::print;

/// The withheld files that are named. `--json` lists the rest.
const MOST_LISTED: usize = 20;

/// Its number on Linux, where the task runs.
const SIGABRT: i32 = 6;

/// Prints a result, and gives the exit code that goes with it.
pub(crate) fn report(ended: &Ended, json: bool) -> ExitCode {
    let result = &ended.result;
    if json {
        if let Err(error) = print::json(ended) {
            print::error(&*error);
            return print::FAILED.into();
        }
    } else {
        // The message of a run that was denied already says why.
        let denials = result
            .denials
            .iter()
            .filter(|denial| !denial.is(Action::Release));
        for denial in denials.filter(|_| result.status != Status::Denied) {
            print::hinted(denial, &denial.advice);
        }
        report_withheld(result);
        result.message.iter().for_each(print::message);
    }
    result.process_exit_code().into()
}

/// After a local command that failed, says how to find the files that it was denied.
pub(super) fn suggest_tracing(result: &RunResult) {
    // A shell gives 128 + N for a command that a signal ended, as Ctrl-C does.
    let has_failed = match result.status {
        Status::Exited => result
            .exit_code
            .is_some_and(|code| ![0, 130, 141, 143].contains(&code)),
        Status::Signaled => result.signal == Some(SIGABRT),
        _ => false,
    };
    if has_failed {
        print::message("hint: run it again with --trace to list any files that it was denied");
    }
}

/// Says which files were withheld, why, and how to get them.
fn report_withheld(result: &RunResult) {
    let withheld: Vec<_> = result
        .outputs
        .iter()
        .filter(|output| !output.released)
        .collect();
    let mut lines: Vec<_> = withheld
        .iter()
        .take(MOST_LISTED)
        .map(|output| describe(output))
        .collect();
    if withheld.len() > MOST_LISTED {
        lines.push(format!(
            "withheld {} more; --json lists them all",
            withheld.len() - MOST_LISTED
        ));
    }
    let findings = withheld.iter().flat_map(|output| &output.findings);
    let advice: BTreeSet<_> = findings
        .filter_map(|finding| finding.advice.as_deref())
        .collect();
    let mut hints: Vec<_> = advice.into_iter().map(String::from).collect();
    if withheld.iter().any(|output| output.quarantined) {
        hints.push(format!(
            "An administrator can get a copy: stockade quarantine fetch {} PATH FILE",
            result.id
        ));
    }
    if let Some((last, others)) = lines.split_last() {
        others.iter().for_each(print::message);
        print::hinted(last, hints);
    }
}

fn describe(output: &Output) -> String {
    let findings: Vec<_> = output
        .findings
        .iter()
        .map(|finding| format!("{}: {} ({})", finding.kind, finding.detail, finding.place))
        .collect();
    let part = if output.patch { "the change to " } else { "" };
    printable(format!(
        "withheld {part}{}: {}",
        output.path,
        findings.join("; ")
    ))
}
