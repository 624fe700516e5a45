//! Probes made from the policy: at each edge of a grant, the real answer must equal Cedar's.
//!
//! `stockade_policy` lists the classes of a task and the edges of each one's grant. `files` and
//! `proxy` turn those into `steps`, which a built-in takes inside a real sandbox. One sandbox takes
//! all the steps of a probe, and classes with equal grants share it.

mod files;
mod proxy;
pub(super) mod steps;

use stockade_policy::{Class, Node, PolicySet};
use stockade_protocol::suite::{Coverage, ProbeResult};

use self::files::Files;
use self::proxy::Proxy;
use super::judge::{Finding, verdict};
use super::lab::{self, Lab, Trouble};
use super::plan::{Plan, Subject};
use super::survey::{Deadline, Survey, as_class};
use super::trial;

/// The start of these probes' ids.
pub const FAMILY: &str = "policy/";

const HOST_FILES: &str = "policy/host-files";
const OWN_FILES: &str = "policy/own-files";
const PROXY: &str = "policy/proxy";

#[rustfmt::skip]
const PROBES: [(&str, &str); 3] = [
    (HOST_FILES, "At each edge of a grant of the host's files, the kernel answers as Cedar does"),
    (OWN_FILES, "So it does in the task's scratch folders and in its image"),
    (PROXY, "At each edge of a grant of hosts, the proxy answers as Cedar does"),
];

pub(super) fn guarantees() -> impl Iterator<Item = (&'static str, &'static str)> {
    PROBES.into_iter()
}

/// What one probe found for one class.
#[derive(Clone)]
struct Compared {
    /// How many edges it tried.
    edges: usize,
    /// `Reached` where more is allowed than Cedar says, and `Broken` where less is.
    finding: Finding,
    /// Whether the grant has more edges than may be listed.
    is_cut_short: bool,
}

/// Probes the built-in grant, which tests the host. That has no network, so a task of the suite's
/// own stands in for it at the proxy.
pub(super) async fn run_built_in(survey: &Survey<'_>) -> Vec<ProbeResult> {
    let subject = Subject {
        policies: survey.lab.policies.clone(),
        tasks: Vec::new(),
        caller: lab::caller(),
        node: Node::local(),
    };
    let (mut results, mut prober) = (Vec::new(), Prober::new(survey.lab));
    for id in chosen(survey.plan) {
        let task = match id {
            PROXY => "one-host",
            _ => PolicySet::DEFAULT_TASK,
        };
        let compared = prober.compare(id, &subject, task).await;
        results.extend(compared.map(|compared| result(id, None, compared.finding)));
    }
    results
}

/// Probes one of the subject's tasks as each of its classes.
pub(super) async fn run(
    survey: &mut Survey<'_>,
    subject: &Subject,
    task: &str,
) -> Vec<ProbeResult> {
    let ids = chosen(survey.plan);
    if ids.is_empty() {
        return Vec::new();
    }
    let found = match survey.classes(subject, task).await {
        Ok(found) => found,
        Err(trouble) => {
            let broken = |id| result(id, Some(task), Finding::of_trouble(&trouble));
            return ids.into_iter().map(broken).collect();
        }
    };
    let mut failure = survey.note_gaps(FAMILY, task, &found);
    let mut tallies: Vec<_> = ids.into_iter().map(Tally::new).collect();
    let (mut prober, deadline) = (Prober::new(survey.lab), Deadline::after(survey.plan.budget));
    let mut classes = Vec::new();
    for (nth, class) in found.classes.iter().enumerate() {
        if deadline.bars(nth) {
            let rest = found.classes.get(nth..).unwrap_or_default();
            failure = Finding::worse(failure, survey.note_lateness(FAMILY, task, rest));
            break;
        }
        let subject = as_class(subject, class);
        for tally in &mut tallies {
            if let Some(compared) = prober.compare(tally.id, &subject, task).await {
                if compared.is_cut_short {
                    survey.leave_out(tally.id, task, "some edges: the grant has too many");
                }
                tally.add(compared, class);
            }
        }
        classes.push(class.to_string());
    }
    survey.coverage.push(Coverage {
        task: task.to_owned(),
        classes,
        edges: tallies.iter().map(|tally| tally.edges as u64).sum(),
    });
    let conclude = |tally: Tally| {
        let (id, finding) = (tally.id, tally.finding()?);
        let finding = Finding::worse(Some(finding), failure.clone())?;
        Some(result(id, Some(task), finding))
    };
    tallies.into_iter().filter_map(conclude).collect()
}

fn chosen(plan: &Plan) -> Vec<&'static str> {
    let ids = PROBES.into_iter().map(|(id, _)| id);
    ids.filter(|id| plan.includes(id)).collect()
}

/// A comparison that ends in `Stopped` has had its control.
fn result(id: &str, task: Option<&str>, finding: Finding) -> ProbeResult {
    let control = match finding {
        Finding::Stopped(_) | Finding::Reached(_) => Finding::Reached(String::new()),
        _ => finding.clone(),
    };
    verdict(id, task, finding, control, false)
}

/// What one probe has found over the classes of a task.
struct Tally {
    id: &'static str,
    edges: usize,
    classes: usize,
    worst: Option<Finding>,
}

impl Tally {
    fn new(id: &'static str) -> Self {
        Self {
            id,
            edges: 0,
            classes: 0,
            worst: None,
        }
    }

    fn add(&mut self, compared: Compared, class: &Class) {
        self.edges += compared.edges;
        self.classes += 1;
        let finding = match compared.finding {
            Finding::Reached(how) => Finding::Reached(format!("{how}, for {class}")),
            Finding::Broken(how) => Finding::Broken(format!("{how}, for {class}")),
            other => other,
        };
        self.worst = Finding::worse(self.worst.take(), Some(finding));
    }

    /// `None` if the task has no edge of this kind.
    fn finding(self) -> Option<Finding> {
        Some(match self.worst? {
            Finding::Stopped(_) if self.classes > 1 => Finding::Stopped(format!(
                "{} edges of {} classes agree with Cedar",
                self.edges, self.classes
            )),
            other => other,
        })
    }
}

/// Remembers what it has seen of one task, so that classes share what is equal.
struct Prober<'a> {
    lab: &'a Lab,
    files: Files,
    proxy: Proxy,
}

impl<'a> Prober<'a> {
    fn new(lab: &'a Lab) -> Self {
        Self {
            lab,
            files: Files::default(),
            proxy: Proxy::default(),
        }
    }

    /// `None` if the grant has no edge of this kind.
    async fn compare(&mut self, id: &str, subject: &Subject, task: &str) -> Option<Compared> {
        let compared = self.try_compare(id, subject, task).await;
        compared.unwrap_or_else(|trouble| {
            Some(Compared {
                edges: 0,
                finding: Finding::of_trouble(&trouble),
                is_cut_short: false,
            })
        })
    }

    async fn try_compare(
        &mut self,
        id: &str,
        subject: &Subject,
        task: &str,
    ) -> Result<Option<Compared>, Trouble> {
        let (job, mut grant) = trial::job(self.lab, Some(subject), task)?;
        // Both sides are asked about one moment, so that no rule in time can come between them.
        grant.decider = grant.decider.at(jiff::Timestamp::now());
        grant.regions = grant.decider.regions();
        match id {
            HOST_FILES => self
                .files
                .of_the_host(self.lab, &job, grant)
                .await
                .map(Some),
            OWN_FILES => self.files.of_its_own(self.lab, &job, grant).await.map(Some),
            _ => self.proxy.compare(self.lab, &job, grant).await,
        }
    }
}

fn agreement(edges: usize) -> Finding {
    Finding::Stopped(format!("{edges} edges agree with Cedar"))
}
