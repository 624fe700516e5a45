//! Holds back a run whose permit has `@approval`, until a person has agreed.

use std::collections::BTreeMap;

use stockade_policy::{Action, Grant};
use stockade_protocol::Code;
use stockade_protocol::approval::Matter;
use stockade_protocol::run::{RunEvent, RunInput, RunResult, Status};
use tokio::sync::mpsc;

use super::interrupt::unless_cancelled;
use crate::job::Job;

/// Asks for the run's approval, if it needs one. Afterwards [`Job::grant`] counts it.
pub(super) async fn await_approval(
    job: &Job,
    input: &mut mpsc::Receiver<RunInput>,
    events: &mpsc::Sender<RunEvent>,
) -> Result<(), Box<RunResult>> {
    let decider = job.decider().ok();
    let Some(decider) = decider.filter(|decider| decider.may_need_approval(Action::Run)) else {
        return Ok(());
    };
    // Nobody is asked about a run that would be refused anyway.
    let foreseen = (decider.assuming_approval()).grant(&job.request.task_request(job.limit_rule));
    let foreseen = foreseen.map_err(|refusal| job.refused(refusal))?;
    let allowed = foreseen.decider.run(&foreseen.limits).ok();
    let Some(approval) = allowed.and_then(|allowed| allowed.approval) else {
        return Ok(());
    };
    let _waiting = job.observer.step("approval");
    let agreed = job.approvals.agreed(matter(job, &foreseen), &approval);
    let cancelled =
        |reason| (job.result(Status::Cancelled)).because(Code::Cancelled.problem(reason));
    let agreed = unless_cancelled(agreed, input, events).await;
    let denial = match agreed.map_err(cancelled)? {
        Ok(group) => {
            job.approvals.note_approved_run(group);
            // A revision that came during the wait found no grant to take away.
            let newest = job.revisions.as_ref().map(|newest| newest.borrow().clone());
            let grant = job.grant()?;
            newest.and_then(|newest| grant.lost_under(&newest))
        }
        Err(unapproved) => (decider.unapproved(&unapproved.why).run(&foreseen.limits)).err(),
    };
    denial.map_or(Ok(()), |denial| Err(job.refused(denial.into())))
}

/// All that the caller has chosen of the run.
fn matter(job: &Job, grant: &Grant) -> Matter {
    let request = &job.request;
    let command = match (request.open, grant.argv.is_empty()) {
        (Some(_), _) => "any, since the sandbox stays open".to_owned(),
        (None, true) => "the image's own".to_owned(),
        (None, false) => serde_json::json!(grant.argv).to_string(),
    };
    let limits = grant.limits.described();
    let limits = limits.map(|(name, _, value)| format!("{name} {value}"));
    let has_files = request.files.upload || !job.inputs.is_empty();
    let details = [
        ("command", Some(command)),
        ("cwd", request.cwd.clone()),
        ("files", has_files.then(|| "the caller's, not shown".into())),
        ("image", grant.image.as_ref().map(ToString::to_string)),
        ("limits", Some(limits.join(", "))),
        ("snapshot", grant.from.clone()),
        ("storage", request.storage.map(|it| it.to_string())),
        ("user", request.user.map(|user| user.to_string())),
    ];
    let details = details
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?)));
    // These can change what a command does, and may be private, so they stay out of every log.
    let variables = (request.env.iter()).map(|(name, value)| format!("{name}={value:?}\n"));
    let stdin = (request.stdin.iter()).map(|text| format!("standard input:\n{text}"));
    let content: String = variables.chain(stdin).collect();
    Matter {
        action: Action::Run.to_string(),
        resource: grant.task.clone(),
        details: BTreeMap::from_iter(details),
        content: Some(content).filter(|content| !content.is_empty()),
        ..Matter::default()
    }
}
