//! The classes of caller and node as which one pass probes each task, and what it leaves out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use stockade_policy::{Class, Classes};
use stockade_protocol::suite::{Coverage, LeftOut};

use super::judge::Finding;
use super::lab::{Lab, Trouble};
use super::plan::{Plan, Subject};

/// How many of the classes that were left out are named.
const NAMED: usize = 3;

pub(super) struct Survey<'a> {
    pub(super) lab: &'a Lab,
    pub(super) plan: &'a Plan,
    pub(super) coverage: Vec<Coverage>,
    pub(super) left_out: Vec<LeftOut>,
    known: HashMap<String, Arc<Classes>>,
}

impl<'a> Survey<'a> {
    pub(super) fn new(lab: &'a Lab, plan: &'a Plan) -> Self {
        Self {
            lab,
            plan,
            coverage: Vec::new(),
            left_out: Vec::new(),
            known: HashMap::new(),
        }
    }

    /// The classes of one of the subject's tasks, in the order in which to probe them.
    pub(super) async fn classes(
        &mut self,
        subject: &Subject,
        task: &str,
    ) -> Result<Arc<Classes>, Trouble> {
        if let Some(known) = self.known.get(task) {
            return Ok(Arc::clone(known));
        }
        let (subject, name, earlier) =
            (subject.clone(), task.to_owned(), self.plan.earlier.clone());
        let find = move || {
            let parties = (&subject.caller, &subject.node);
            subject.policies.classes(&name, parties, earlier.as_deref())
        };
        let mut found = tokio::task::spawn_blocking(find).await??;
        if self.plan.budget.is_some() {
            start_anywhere(&mut found.classes);
        }
        let found = Arc::new(found);
        self.known.insert(task.to_owned(), Arc::clone(&found));
        Ok(found)
    }

    /// Notes something that a limit other than time keeps from being probed.
    pub(super) fn leave_out(&mut self, id: &str, task: &str, what: &str) {
        self.note(id, task, what, false);
    }

    /// Notes what the search for classes may have missed. That is a failure if the revision changed it.
    pub(super) fn note_gaps(&mut self, id: &str, task: &str, found: &Classes) -> Option<Finding> {
        for gap in &found.gaps {
            self.leave_out(id, task, gap);
        }
        let cause = "the revision changes more classes than can be found";
        (found.lacks_a_changed_one).then(|| Finding::Broken(cause.into()))
    }

    /// Notes that time ran out before `rest`. That is a failure if the revision changed one of them.
    pub(super) fn note_lateness(
        &mut self,
        id: &str,
        task: &str,
        rest: &[Class],
    ) -> Option<Finding> {
        let named: Vec<_> = rest.iter().take(NAMED).map(Class::to_string).collect();
        let more = if rest.len() > NAMED { "; …" } else { "" };
        let plural = if rest.len() == 1 { "" } else { "es" };
        let what = format!("{} class{plural}: {}{more}", rest.len(), named.join("; "));
        self.note(id, task, &what, true);
        let changed = rest.iter().find(|class| class.is_changed)?;
        Some(Finding::Broken(format!(
            "time ran out before a class that the revision changed: {changed}"
        )))
    }

    fn note(&mut self, id: &str, task: &str, what: &str, for_lack_of_time: bool) {
        let left_out = LeftOut {
            id: id.to_owned(),
            task: Some(task.to_owned()),
            what: stockade_scan::printable(what.chars().take(300).collect::<String>()),
            for_lack_of_time,
        };
        if !self.left_out.contains(&left_out) {
            self.left_out.push(left_out);
        }
    }
}

/// The time after which no further class is begun.
pub(super) struct Deadline(Option<Instant>);

impl Deadline {
    pub(super) fn after(budget: Option<Duration>) -> Self {
        Self(budget.and_then(|budget| Instant::now().checked_add(budget)))
    }

    /// Whether the class at this place in the order is too late. The first never is.
    pub(super) fn bars(&self, nth: usize) -> bool {
        nth > 0 && self.0.is_some_and(|end| Instant::now() >= end)
    }
}

/// The subject, with the caller and node of a class.
pub(super) fn as_class(subject: &Subject, class: &Class) -> Subject {
    Subject {
        policies: Arc::clone(&subject.policies),
        tasks: Vec::new(),
        caller: class.caller.clone(),
        node: class.node.clone(),
    }
}

/// Rotates the classes that may be left out, so that passes do not all leave out the same ones.
fn start_anywhere(classes: &mut [Class]) {
    let changed = classes.iter().rposition(|class| class.is_changed);
    let rest = classes.get_mut(changed.unwrap_or(0) + 1..);
    if let Some(rest) = rest.filter(|rest| !rest.is_empty()) {
        let nanoseconds = jiff::Timestamp::now().subsec_nanosecond().unsigned_abs();
        rest.rotate_left(nanoseconds as usize / 1000 % rest.len());
    }
}
