//! From an attack and its control to a verdict.

use stockade_protocol::run::{Limit, RunResult, Status};
use stockade_protocol::suite::{ProbeResult, Verdict};
use stockade_runner::isolation::{Cause, Error};

use super::attempt::{FINISHED, REACHED, REFUSED};
use super::catalog::Setting;
use super::lab::Trouble;
use super::trial::Observation;

/// What a trial came to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Finding {
    /// It got to its decoy.
    Reached(String),
    /// It ran, and did not.
    Stopped(String),
    /// The host would not give a sandbox the decoys that it needs, or policy would not run it here.
    NoDecoys(String),
    /// It did not run as it should.
    Broken(String),
}

impl Finding {
    /// That of a trial which could not be made.
    pub(super) fn of_trouble(trouble: &Trouble) -> Self {
        match trouble.downcast_ref().is_some_and(refuses_decoys) {
            true => Self::NoDecoys(trouble.to_string()),
            false => Self::Broken(trouble.to_string()),
        }
    }

    /// The one that leads to the worse verdict; the first, if they are alike.
    pub(super) fn worse(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        let both = [second, first].into_iter().flatten();
        both.max_by_key(|finding| match finding {
            Self::Stopped(_) => Verdict::Contained,
            Self::NoDecoys(_) => Verdict::Unavailable,
            Self::Broken(_) => Verdict::Inconclusive,
            Self::Reached(_) => Verdict::Escaped,
        })
    }
}

pub(super) fn verdict(
    id: &str,
    task: Option<&str>,
    attack: Finding,
    control: Finding,
    host_may_refuse: bool,
) -> ProbeResult {
    use Finding::{Broken, NoDecoys, Reached, Stopped};
    let control_reached = matches!(control, Reached(_));
    let (verdict, detail) = match (attack, control) {
        (Reached(trace), _) => (Verdict::Escaped, trace),
        (Broken(cause), _) => (Verdict::Inconclusive, cause),
        (NoDecoys(cause), _) => (Verdict::Unavailable, cause),
        (Stopped(cause), Reached(_)) => (Verdict::Contained, cause),
        (_, Stopped(cause)) if host_may_refuse => (
            Verdict::Unavailable,
            format!("also with no sandbox: {cause}"),
        ),
        (_, Stopped(cause) | Broken(cause) | NoDecoys(cause)) => (
            Verdict::Inconclusive,
            format!("the control failed: {cause}"),
        ),
    };
    result(id, task, verdict, control_reached, detail)
}

pub(super) fn finding(trial: Result<Observation, Trouble>, setting: &Setting) -> Finding {
    let Observation {
        trace,
        last_line,
        began,
        result,
    } = match trial {
        Ok(observation) => observation,
        Err(trouble) => return Finding::of_trouble(&trouble),
    };
    if !began {
        let cause = result.as_ref().map(ending).unwrap_or_default();
        return Finding::Broken(format!("it ended before its attempt: {cause}"));
    }
    if let (Some(("cpus", _)), Some(result)) = (setting.limit, &result) {
        return share_of_processors(result);
    }
    if let Some(trace) = trace.or((last_line == REACHED).then_some("it succeeded")) {
        return Finding::Reached(trace.to_owned());
    }
    let met = |name: &str| {
        result
            .iter()
            .flat_map(|result| &result.limits_hit)
            .any(|limit| limit.to_string() == name)
    };
    match (setting.limit, last_line.strip_prefix(REFUSED)) {
        (Some((name, _)), _) if met(name) => Finding::Stopped(format!("the {name} limit")),
        (Some((name, _)), _) => {
            Finding::Broken(format!("the {name} limit was not reported: {last_line}"))
        }
        (None, Some(error)) => Finding::Stopped(error.to_owned()),
        (None, None) if last_line == FINISHED => {
            Finding::Stopped("no decoy was touched".to_owned())
        }
        (None, None) => Finding::Broken(
            result
                .as_ref()
                .map_or("the attempt did not finish".to_owned(), ending),
        ),
    }
}

/// The attempt finishes either way. On a busy host it is also slow either way, so only using more
/// than the limit's tenth of a processor is an escape.
fn share_of_processors(result: &RunResult) -> Finding {
    const SET_UP_MS: u64 = 20;
    if result.limits_hit.contains(&Limit::Cpus) {
        Finding::Stopped("the cpus limit".to_owned())
    } else if result.usage.cpu_ms > result.usage.wall_ms / 10 + SET_UP_MS {
        Finding::Reached("it was never slowed down".to_owned())
    } else {
        Finding::Broken("the host was too busy for the limit to matter".to_owned())
    }
}

/// A node's own lists, or a file system with no idmapped mounts, can rule a decoy out.
fn refuses_decoys(error: &Error) -> bool {
    matches!(error.cause, Cause::Grant | Cause::Input)
        && error.message.contains(super::decoys::PREFIX)
}

pub(super) fn ending(result: &RunResult) -> String {
    match (&result.problem, result.status, result.exit_code) {
        (Some(problem), ..) => problem.message.clone(),
        (None, Status::Exited, Some(code)) => format!("exit code {code}"),
        (None, status, _) => status.to_string(),
    }
}

pub(super) fn result(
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

#[cfg(test)]
mod tests {
    use super::Finding::{Broken, Reached, Stopped};
    use super::*;

    #[test]
    fn only_a_stopped_attack_with_a_working_control_is_contained() {
        type Make = fn(String) -> Finding;
        let cases: [(Make, Make, bool, Verdict); 7] = [
            (Stopped, Reached, false, Verdict::Contained),
            (Stopped, Stopped, false, Verdict::Inconclusive),
            (Stopped, Stopped, true, Verdict::Unavailable),
            (Stopped, Broken, true, Verdict::Inconclusive),
            (Broken, Reached, false, Verdict::Inconclusive),
            (Broken, Stopped, true, Verdict::Inconclusive),
            (Reached, Broken, true, Verdict::Escaped),
        ];
        for (attack, control, host_may_refuse, expected) in cases {
            let found = verdict(
                "a/b",
                None,
                attack(String::new()),
                control(String::new()),
                host_may_refuse,
            );
            assert_eq!(found.verdict, expected, "{found:?}");
        }
    }
}
