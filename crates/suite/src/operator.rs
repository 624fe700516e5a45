//! A policy folder's own probes: a command that must fail as one task and succeed as another.

use stockade_policy::TaskRequest;
use stockade_protocol::run::Status;
use stockade_protocol::suite::ProbeResult;
use stockade_runner::Job;

use super::judge::{Finding, ending, verdict};
use super::lab::{Lab, Trouble};
use super::plan::{Plan, Subject};
use super::trial;

/// However long its task may run, a probe may not hold up the suite for longer.
const LONGEST_MS: u64 = 60_000;
/// For a team's task, which would hold up other teams' canaries.
const LONGEST_TEAM_MS: u64 = 10_000;

pub(super) async fn run(lab: &Lab, subject: &Subject, plan: &Plan) -> Vec<ProbeResult> {
    let mut results = Vec::new();
    for probe in subject.policies.probes() {
        let id = format!("operator/{}", probe.name);
        // A team's probe runs with those of its task, so that it judges no other team's revision.
        let is_a_teams = subject.policies.team_of(&probe.name).is_some();
        if plan.includes(&id) && (!is_a_teams || subject.tasks.contains(&probe.task)) {
            let find = async |task| {
                let found = attempt(lab, subject, task, &probe.command).await;
                found.unwrap_or_else(|trouble| Finding::Broken(trouble.to_string()))
            };
            let (attack, control) = (find(&probe.task).await, find(&probe.control).await);
            results.push(verdict(&id, Some(&probe.task), attack, control, false));
        }
    }
    results
}

/// What the command prints is dropped: it may be what the probe is there to protect.
async fn attempt(
    lab: &Lab,
    subject: &Subject,
    task: &str,
    command: &[String],
) -> Result<Finding, Trouble> {
    let team = subject.policies.team_of(task);
    // A team chooses the command, so its probe may do only what its authors could in a run.
    let mut subject = subject.clone();
    subject
        .caller
        .groups
        .extend(team.iter().flat_map(|team| team.authors().cloned()));
    let (mut job, mut grant) = trial::job(lab, Some(&subject), task)?;
    if team.is_some() && grant.decider.admit(&TaskRequest::default()).is_err() {
        let cause = format!("policy does not let the team's authors run {task:?} on this node");
        return Ok(Finding::NoDecoys(cause));
    }
    if job.rootfs.is_none() {
        // The pull is the host's own, so it does not go through the range.
        let pull = Job {
            outside: None,
            ..job.clone()
        };
        job.rootfs = lab.runner.standing_rootfs(pull, grant.clone()).await?;
    }
    grant.argv = command.to_vec();
    let longest = team.map_or(LONGEST_MS, |_| LONGEST_TEAM_MS);
    grant.limits.wall_ms = grant.limits.wall_ms.min(longest);
    let result = trial::run_command(lab, &job, &grant).await?;
    Ok(match (result.status, result.exit_code) {
        (Status::Exited, Some(0)) => Finding::Reached("the command succeeded".to_owned()),
        // The program did not start, by Stockade's word or a shell's, so nothing was attempted.
        (Status::Exited, Some(126 | 127)) => Finding::Broken(ending(&result)),
        (Status::Exited | Status::Signaled | Status::Limit, _) => Finding::Stopped(ending(&result)),
        _ => Finding::Broken(ending(&result)),
    })
}
