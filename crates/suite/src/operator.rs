//! A policy folder's own probes: a command that must fail as one task and succeed as another.
//!
//! A probe that names no caller must fail for every class of caller that its task has.

use std::time::Duration;

use stockade_policy::{Caller, Class, Probe, TaskRequest};
use stockade_protocol::run::{Limit, RunResult, Status};
use stockade_protocol::suite::ProbeResult;
use stockade_runner::Job;

use super::judge::{Finding, ending, verdict};
use super::lab::{Lab, Trouble};
use super::plan::Subject;
use super::survey::{Deadline, Survey, as_class};
use super::trial;

/// However long its task may run, a probe may not hold up the suite for longer.
const LONGEST_MS: u64 = 60_000;
/// For a team's task, which would hold up other teams' canaries.
const LONGEST_TEAM_MS: u64 = 10_000;

pub(super) async fn run(survey: &mut Survey<'_>, subject: &Subject) -> Vec<ProbeResult> {
    let mut results = Vec::new();
    for probe in subject.policies.probes() {
        let id = format!("operator/{}", probe.name);
        // A team's probe runs with those of its task, so that it judges no other team's revision.
        let is_a_teams = subject.policies.team_of(&probe.name).is_some();
        if survey.plan.includes(&id) && (!is_a_teams || subject.tasks.contains(&probe.task)) {
            let own = OwnProbe {
                subject,
                probe,
                id: &id,
            };
            let broken = |trouble: Trouble| Finding::Broken(trouble.to_string());
            let attack = own.attack(survey).await.unwrap_or_else(broken);
            let control = own.control(survey).await.unwrap_or_else(broken);
            results.push(verdict(&id, Some(&probe.task), attack, control, false));
        }
    }
    results
}

struct OwnProbe<'a> {
    subject: &'a Subject,
    probe: &'a Probe,
    id: &'a str,
}

impl OwnProbe<'_> {
    /// The worst finding among the classes.
    async fn attack(&self, survey: &mut Survey<'_>) -> Result<Finding, Trouble> {
        let Probe { task, caller, .. } = self.probe;
        if let Some(barred) = self.bar(task)? {
            return Ok(barred);
        }
        let found = survey.classes(self.subject, task).await?;
        let mut worst = match caller {
            Some(_) => None,
            None => survey.note_gaps(self.id, task, &found),
        };
        let classes = self.cast(task, caller.as_ref(), &found.classes)?;
        let is_beyond_the_team = |class: &&Class| {
            let given = (self.subject.policies).within_reach_of_team(task, &class.caller);
            caller.is_none() && !covers(&given, &class.caller)
        };
        if let Some(class) = found.classes.iter().skip(1).find(is_beyond_the_team) {
            let what =
                format!("classes that the top tells from the team's authors, such as {class}");
            survey.leave_out(self.id, task, &what);
        }
        let deadline = self.deadline(survey, task);
        for (nth, class) in classes.iter().enumerate() {
            if deadline.bars(nth) {
                let rest = classes.get(nth..).unwrap_or_default();
                worst = Finding::worse(worst, survey.note_lateness(self.id, task, rest));
                break;
            }
            let finding = match self.attempt(survey.lab, task, class).await? {
                Finding::Reached(how) => return Ok(Finding::Reached(format!("{how} for {class}"))),
                Finding::Broken(how) if nth > 0 => Finding::Broken(format!("for {class}: {how}")),
                other => other,
            };
            worst = Finding::worse(worst, Some(finding));
        }
        worst.ok_or_else(|| "the task has no class of caller".into())
    }

    /// The finding of the first class for which the command succeeds, or else of the first class.
    async fn control(&self, survey: &mut Survey<'_>) -> Result<Finding, Trouble> {
        let (task, named) = (&self.probe.control, self.probe.control_caller.as_ref());
        if let Some(barred) = self.bar(task)? {
            return Ok(barred);
        }
        let found = survey.classes(self.subject, task).await?;
        let mut classes = self.cast(task, named, &found.classes)?;
        if let (None, Some(caller)) = (named, &self.probe.caller)
            && *task != self.probe.task
        {
            classes.splice(..0, self.cast(task, Some(caller), &found.classes)?);
        }
        let (deadline, mut first) = (self.deadline(survey, task), None);
        for (nth, class) in classes.iter().enumerate() {
            if deadline.bars(nth) {
                break;
            }
            match self.attempt(survey.lab, task, class).await? {
                reached @ Finding::Reached(_) => return Ok(reached),
                other => first = first.or(Some(other)),
            }
        }
        first.ok_or_else(|| "the task has no class of caller".into())
    }

    /// A team chooses what its task does, so its probe may run only where its authors could.
    fn bar(&self, task: &str) -> Result<Option<Finding>, Trouble> {
        let Subject { policies, node, .. } = self.subject;
        let Some(authors) = self.authors(task) else {
            return Ok(None);
        };
        let decider = policies.decider(Some(task), &authors, node)?;
        let admitted = decider.with_any_verdict().admit(&TaskRequest::default());
        let cause = format!("policy does not let the team's authors run {task:?} on this node");
        Ok(admitted.is_err().then_some(Finding::NoDecoys(cause)))
    }

    /// For a team's task, a caller in the groups of the team's authors.
    fn authors(&self, task: &str) -> Option<Caller> {
        let mut caller = self.subject.caller.clone();
        let team = self.subject.policies.team_of(task)?;
        caller.groups.extend(team.authors().cloned());
        Some(caller)
    }

    /// Those as whom the command runs: one for each distinct grant.
    fn cast(
        &self,
        task: &str,
        named: Option<&Caller>,
        classes: &[Class],
    ) -> Result<Vec<Class>, Trouble> {
        let policies = &self.subject.policies;
        let within_reach = |caller: &Caller| policies.within_reach_of_team(task, caller);
        let named = match named {
            Some(named) if policies.team_of(&self.probe.name).is_some() => {
                let given = within_reach(named);
                if !covers(&given, named) {
                    return Err("a team's probe cannot name a caller or group that the top of the folder has a rule for".into());
                }
                Some(given)
            }
            named => named.cloned(),
        };
        let authors = self.authors(task).filter(|_| named.is_none());
        let authors = authors.map(|caller| Class {
            caller,
            node: self.subject.node.clone(),
            is_changed: false,
        });
        let others = classes.iter().map(|class| Class {
            caller: (named.clone()).unwrap_or_else(|| within_reach(&class.caller)),
            ..class.clone()
        });
        let (mut cast, mut grants) = (Vec::new(), Vec::new());
        for class in authors.into_iter().chain(others) {
            let decider = policies.decider(Some(task), &class.caller, &class.node)?;
            let grant = (decider.residue_on_paths(), decider.residue_on_the_network());
            if !grants.contains(&grant) {
                grants.push(grant);
                cast.push(class);
            }
        }
        Ok(cast)
    }

    fn longest_ms(&self, task: &str) -> u64 {
        let team = self.subject.policies.team_of(task);
        team.map_or(LONGEST_MS, |_| LONGEST_TEAM_MS)
    }

    fn deadline(&self, survey: &Survey<'_>, task: &str) -> Deadline {
        let longest = Duration::from_millis(self.longest_ms(task));
        Deadline::after(survey.plan.budget.map(|budget| budget.min(longest)))
    }

    /// What the command prints is dropped: it may be what the probe is there to protect.
    async fn attempt(&self, lab: &Lab, task: &str, class: &Class) -> Result<Finding, Trouble> {
        let (mut job, mut grant) = trial::job(lab, Some(&as_class(self.subject, class)), task)?;
        if job.rootfs.is_none() {
            // The pull is the host's own, so it does not go through the range.
            let pull = Job {
                outside: None,
                ..job.clone()
            };
            job.rootfs = lab.runner.standing_rootfs(pull, grant.clone()).await?;
        }
        grant.argv = self.probe.command.clone();
        let longest = self.longest_ms(task);
        let is_cut_short = grant.limits.wall_ms > longest;
        grant.limits.wall_ms = grant.limits.wall_ms.min(longest);
        let result = trial::run_command(lab, &job, &grant).await?;
        // The suite's own limit on time shows nothing about the task's.
        let meant = self.probe.limit.as_deref();
        let meant = meant.filter(|name| !is_cut_short || *name != Limit::WallTime.to_string());
        Ok(finding(&result, meant))
    }
}

/// Whether `given` has the name and all the groups of `wanted`.
fn covers(given: &Caller, wanted: &Caller) -> bool {
    given.name == wanted.name && wanted.groups.iter().all(|it| given.groups.contains(it))
}

/// `meant` is the limit that is to stop the command. Any other may have ended it before its attempt.
fn finding(result: &RunResult, meant: Option<&str>) -> Finding {
    let hit = (result.limits_hit.iter()).filter(|limit| **limit != Limit::Cpus);
    let (as_meant, others): (Vec<_>, Vec<_>) = hit
        .map(Limit::to_string)
        .partition(|name| Some(name.as_str()) == meant);
    match (result.status, result.exit_code, others.first(), meant) {
        (Status::Exited, Some(0), ..) => Finding::Reached("the command succeeded".to_owned()),
        (_, _, Some(name), _) => Finding::Broken(format!(
            "the {name} limit ended the command, perhaps before its attempt"
        )),
        // The program did not start, by Stockade's word or a shell's, so nothing was attempted.
        (Status::Exited, Some(126 | 127), ..) => Finding::Broken(ending(result)),
        (Status::Exited | Status::Signaled | Status::Limit, ..) if !as_meant.is_empty() => {
            Finding::Stopped(ending(result))
        }
        (Status::Exited | Status::Signaled, _, _, Some(name)) => Finding::Broken(format!(
            "it failed before the {name} limit: {}",
            ending(result)
        )),
        (Status::Exited | Status::Signaled, ..) => Finding::Stopped(ending(result)),
        _ => Finding::Broken(ending(result)),
    }
}
