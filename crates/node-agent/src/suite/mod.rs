//! The adversarial suite: known classes of failure, tried against decoys on the live host.
//!
//! It must do no harm even when every guard is broken. So a probe aims only at decoys that the
//! suite made, inside a range with no route out, and every load stops by itself.
//!
//! `catalog` lists the probes as data. `attempt` is the code that runs inside a sandbox, `trial`
//! runs it once and watches the decoys, and `judge` compares a trial with its control.

mod attempt;
mod catalog;
mod decoy_server;
mod decoys;
mod grant_checks;
mod judge;
mod junit;
mod lab;
mod operator;
mod trial;
mod world;

use std::path::PathBuf;
use std::sync::Arc;

use stockade_policy::{Caller, Node, PolicySet};
use stockade_protocol::suite::{ProbeResult, SuiteReport, Verdict};
use stockade_sandbox::Builtin;

use self::catalog::Place;
pub use self::junit::junit;
use self::lab::Lab;
pub(crate) use self::trial::Staging;
use crate::Runner;

/// The suite's functions that run as processes of their own.
pub(crate) const BUILTINS: [(&str, Builtin); 2] = [
    (attempt::NAME, attempt::main),
    (decoy_server::NAME, decoy_server::main),
];

/// The id of the one inconclusive result that stands for a suite that could not start.
pub const SET_UP: &str = "suite/set-up";

/// What to probe. The built-in grant always is.
#[derive(Clone, Default)]
pub struct Plan {
    /// A policy folder to probe as well.
    pub subject: Option<Subject>,
    /// The first of [`RunnerConfig::hidden`](crate::RunnerConfig::hidden), by a path that this
    /// process can write to. Without it, a decoy stands in for the data folder.
    pub data_folder: Option<PathBuf>,
    /// If not empty, only the probes whose ids start with one of these.
    pub only: Vec<String>,
}

/// Tasks whose real grants are probed. The folder's own probes run too.
#[derive(Clone)]
pub struct Subject {
    /// The policies.
    pub policies: Arc<PolicySet>,
    /// The names of the tasks.
    pub tasks: Vec<String>,
    /// The caller whom the grants are for.
    pub caller: Caller,
    /// This host, as policies see it.
    pub node: Node,
}

impl Plan {
    fn includes(&self, id: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|prefix| id.starts_with(prefix))
    }
}

/// Every built-in probe's id, with the guarantee that it checks.
pub fn guarantees() -> Vec<(&'static str, &'static str)> {
    let probes = catalog::all().map(|probe| (probe.id, probe.guarantee));
    probes.chain(grant_checks::guarantees()).collect()
}

impl Runner {
    /// Runs the suite through the same path as real tasks.
    pub async fn verify(&self, plan: &Plan) -> SuiteReport {
        let lab = match Lab::open(self, plan).await {
            Ok(lab) => lab,
            Err(cause) => {
                let failure = result(SET_UP, None, Verdict::Inconclusive, false, cause);
                return SuiteReport {
                    probes: vec![failure],
                };
            }
        };
        let mut probes = Vec::new();
        let chosen = || catalog::all().filter(|probe| plan.includes(probe.id));
        for probe in chosen() {
            probes.push(judge::probe(&lab, probe, None).await);
        }
        probes.extend(grant_checks::run(
            &lab.policies,
            &[PolicySet::DEFAULT_TASK.into()],
            plan,
            false,
        ));
        if let Some(subject) = &plan.subject {
            for task in &subject.tasks {
                for probe in chosen().filter(|probe| probe.attack.place == Place::Subject) {
                    probes.push(judge::probe(&lab, probe, Some((subject, task))).await);
                }
            }
            probes.extend(grant_checks::run(
                &subject.policies,
                &subject.tasks,
                plan,
                true,
            ));
            probes.extend(operator::run(&lab, subject, plan).await);
        }
        lab.close().await;
        SuiteReport { probes }
    }
}

fn result(
    id: &str,
    task: Option<&str>,
    verdict: Verdict,
    control: bool,
    detail: impl ToString,
) -> ProbeResult {
    ProbeResult {
        id: id.to_owned(),
        family: id.split('/').next().unwrap_or(id).to_owned(),
        task: task.map(str::to_owned),
        verdict,
        control,
        detail: stockade_scan::printable(detail.to_string().chars().take(300).collect::<String>()),
    }
}
