//! The adversarial suite: known classes of failure, tried against decoys on the live host.
//!
//! It must do no harm even when every guard is broken. So a probe aims only at decoys that the
//! suite made, inside a range with no route out, and every load stops by itself.
//!
//! `catalog` lists the probes as data. `attempt` is the code that runs inside a sandbox, `trial`
//! runs it once and watches the decoys, `judge` compares a trial with its control, and `pass` decides
//! which attempts share a sandbox. Probes that need more than that have modules of their own.
//! `edges` and `operator` probe a policy, as each class of caller that `survey` lists.

mod approver;
mod attempt;
mod catalog;
mod decoy_server;
mod decoys;
mod edges;
mod executed;
mod grant_checks;
mod judge;
mod junit;
mod lab;
mod layers;
mod operands;
mod operator;
mod pass;
mod plan;
mod ports;
mod program;
mod requests;
mod snapshots;
mod survey;
mod trial;
mod world;

use stockade_policy::{PolicySet, Task};
use stockade_protocol::suite::{SuiteReport, Verdict};
use stockade_runner::isolation::Builtin;
use stockade_runner::{Runner, RunnerConfig, SandboxError, StartOptions};

use self::catalog::Place;
pub use self::edges::FAMILY as FROM_POLICY;
pub use self::junit::junit;
use self::lab::Lab;
pub use self::plan::{Environment, Plan, Subject};
use self::survey::Survey;

/// The suite's functions that run as processes of their own. A runner needs them to [`verify`].
pub const BUILTINS: &[(&str, Builtin)] = &[
    (attempt::NAME, attempt::main),
    (decoy_server::NAME, decoy_server::main),
    (edges::steps::NAME, edges::steps::main),
];

/// The id of the one inconclusive result that stands for a suite that could not start.
pub const SET_UP: &str = "suite/set-up";

/// Every built-in probe's id, with the guarantee that it checks.
pub fn guarantees() -> Vec<(&'static str, &'static str)> {
    let probes = catalog::all().map(|probe| (probe.id, probe.guarantee));
    probes
        .chain(ports::guarantees())
        .chain(layers::guarantees())
        .chain(executed::guarantees())
        .chain(snapshots::guarantees())
        .chain(requests::guarantees())
        .chain(grant_checks::guarantees())
        .chain(edges::guarantees())
        .collect()
}

/// Like [`Runner::start`], for a runner that can also [`verify`].
pub fn start_runner(config: RunnerConfig) -> Result<Runner, SandboxError> {
    let options = StartOptions {
        builtins: BUILTINS,
        ..StartOptions::default()
    };
    Runner::start_with(config, options)
}

/// Runs the suite through the same path as real tasks. The runner must have the [`BUILTINS`].
pub async fn verify(runner: &Runner, plan: &Plan) -> SuiteReport {
    let opening = async {
        let lab = Lab::open(runner, plan).await?;
        trial::check_environment(&lab).await.map(|()| lab)
    };
    let lab = match opening.await {
        Ok(lab) => lab,
        Err(cause) => {
            let failure = judge::result(SET_UP, None, Verdict::Inconclusive, false, cause);
            return SuiteReport {
                probes: vec![failure],
                ..SuiteReport::default()
            };
        }
    };
    let mut probes = Vec::new();
    let chosen = |task: Option<&Task>| {
        let Environment { user, storage, .. } = plan.environment;
        let user = user.or(task.map(|task| task.user)).unwrap_or_default();
        let storage = storage
            .or(task.map(|task| task.storage))
            .unwrap_or_default();
        catalog::all().filter(move |probe| plan.includes(probe.id) && probe.applies(user, storage))
    };
    probes.extend(pass::run(&lab, chosen(None).collect(), None).await);
    probes.extend(ports::run(&lab, plan).await);
    probes.extend(layers::run(&lab, plan).await);
    probes.extend(executed::run(&lab, plan).await);
    probes.extend(snapshots::run(&lab, plan).await);
    probes.extend(requests::run(&lab, plan));
    probes.extend(grant_checks::run(
        &lab.policies,
        &[PolicySet::DEFAULT_TASK.into()],
        plan,
        false,
    ));
    let mut survey = Survey::new(&lab, plan);
    probes.extend(edges::run_built_in(&survey).await);
    if let Some(subject) = &plan.subject {
        for task in &subject.tasks {
            let chosen = chosen(subject.policies.task(Some(task)).ok().map(|task| &**task));
            let chosen = chosen.filter(|probe| probe.attack.place == Place::Subject);
            probes.extend(pass::run(&lab, chosen.collect(), Some((subject, task))).await);
            probes.extend(edges::run(&mut survey, subject, task).await);
        }
        probes.extend(grant_checks::run(
            &subject.policies,
            &subject.tasks,
            plan,
            true,
        ));
        probes.extend(operator::run(&mut survey, subject).await);
    }
    let report = SuiteReport {
        probes,
        coverage: survey.coverage,
        left_out: survey.left_out,
    };
    lab.close().await;
    report
}
