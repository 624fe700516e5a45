//! The tables of expected decisions in a folder's `tests/*.toml`.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::invariant::{Invariant, limit_teams};
use crate::action::Action;
use crate::decision::Decision;
use crate::invalid::{Invalid, quote};
use crate::mistake::{Mistake, Mistakes, Severity};
use crate::name::{ImageName, qualified, team_in_name, team_of_file};
use crate::party::{Caller, Node};
use crate::question::Question;
use crate::report::Report;
use crate::set::PolicySet;
use crate::settings::check_own_task;
use crate::source::Place;
use crate::table::{Entry, Table};

const MAX_INVARIANTS: usize = 1000;

/// The outcome of a folder's tests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestReport {
    /// How many got the decision that they expect, or were proved.
    pub passed: usize,
    /// Each one that did not.
    pub failures: Vec<Mistake>,
    /// The ids of the policies that decided no test.
    pub unreached: Vec<String>,
}

impl TestReport {
    /// The failures as an error, if there are any.
    pub fn into_result(self) -> Result<Self, Mistakes> {
        if self.failures.is_empty() {
            Ok(self)
        } else {
            Err(self.failures.into())
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Expect {
    Allow,
    /// Allowed, but only once a person has agreed.
    Approval,
    Deny,
}

/// One `[[test]]`.
pub(super) struct Case {
    place: Place,
    pub title: String,
    task: Option<String>,
    pub caller: Caller,
    pub node: Node,
    question: Question,
    /// Whether a path means an image's, even if the task names none.
    in_image: bool,
    expect: Expect,
    /// A policy that must be among those that decide.
    policy: Option<String>,
}

/// What a folder's files of tests hold.
#[derive(Default)]
pub(super) struct Tests {
    pub cases: Vec<Case>,
    pub invariants: Vec<Invariant>,
}

impl PolicySet {
    /// Runs tests against this set. One that lacks something goes to `report`.
    pub(super) fn run_cases(&self, cases: &[Case], report: &Report) -> TestReport {
        let mut outcome = TestReport::default();
        let mut reached = HashSet::new();
        for case in cases {
            let decider = self.decider(case.task.as_deref(), &case.caller, &case.node);
            let decider = decider.map(|decider| decider.assuming_approval());
            let answer = decider.and_then(|decider| match case.in_image {
                true => decider.in_image().answer(&case.question),
                false => decider.answer(&case.question),
            });
            let Some(decision) = report.accept(&case.place, answer) else {
                continue;
            };
            reached.extend(deciding(&decision).to_vec());
            reached.extend(decision.iter().flat_map(|it| it.shadowed.clone()));
            match case.judge(&decision) {
                Ok(()) => outcome.passed += 1,
                Err(problem) => outcome
                    .failures
                    .push(case.place.mistake(Severity::Error, problem)),
            }
        }
        let unreached = self
            .rules
            .iter()
            .filter(|rule| rule.place.is_some() && !reached.contains(&rule.id));
        outcome.unreached = unreached.map(|rule| rule.id.clone()).collect();
        outcome
    }
}

fn deciding(decision: &Decision) -> &[String] {
    decision
        .as_ref()
        .map_or_else(|denial| &denial.policies, |allowed| &allowed.policies)
}

/// The tests and invariants that can be read. With a `set`, their tasks are looked up too.
pub(super) fn read(files: &[Place], set: Option<&PolicySet>, report: &Report) -> Tests {
    let mut tests = Tests::default();
    for mut top in files.iter().filter_map(|file| Table::parse(file, report)) {
        let mut tables = |key| {
            let items = top.entry(key).map(Entry::items).unwrap_or_default();
            items.into_iter().filter_map(Entry::table)
        };
        tests.cases.extend(tables("test").filter_map(Case::read));
        let read = |table| Invariant::read(table, set.map(|set| &*set.whole));
        let room = (MAX_INVARIANTS + 1).saturating_sub(tests.invariants.len());
        tests
            .invariants
            .extend(tables("never").filter_map(read).take(room));
        top.finish();
    }
    if let Some(excess) = tests.invariants.get(MAX_INVARIANTS) {
        let message = format!("the folder has more than {MAX_INVARIANTS} invariants");
        let problem = Invalid::new(message, "merge them, with sets of resources");
        report.error(&excess.place, problem);
    }
    limit_teams(&tests.invariants, report);
    tests
        .cases
        .retain(|case| set.is_none_or(|set| case.concerns(set)));
    tests.cases.retain(|case| {
        set.is_none_or(|set| {
            report
                .accept(&case.place, set.task(case.task.as_deref()))
                .is_some()
        })
    });
    tests
}

impl Case {
    fn read(mut table: Table<'_>) -> Option<Self> {
        let (report, place) = (table.report, table.place.clone());
        let mut texts = |key| -> BTreeMap<_, _> {
            let entries = table.named(key).into_iter();
            entries
                .filter_map(|entry| Some((entry.key.clone(), entry.text()?)))
                .collect()
        };
        let (labels, context) = (texts("labels"), texts("context"));
        let (name, task, policy): (Option<String>, Option<String>, _) =
            (table.take("name"), table.take("task"), table.take("policy"));
        let caller = Caller {
            name: table.take("caller").unwrap_or_else(|| "anyone".into()),
            groups: table.take("groups").unwrap_or_default(),
        };
        let node = Node {
            name: table.take("node").unwrap_or(Node::local().name),
            labels,
        };
        let in_image = table.take("in_image").unwrap_or(false);
        let expect = table
            .require("expect", "add expect = \"allow\", \"approval\" or \"deny\"")
            .and_then(|entry| entry.value());
        let action = table.require("action", "add one, such as action = \"read\"");
        let action = action.and_then(|entry| {
            report.accept(&entry.place, entry.value::<String>()?.parse::<Action>())
        });
        let resource = match action {
            None | Some(Action::Run) => table.take::<String>("resource"),
            Some(Action::BeRoot | Action::Snapshot | Action::Restore) => table
                .take("resource")
                .or(Some(ImageName::host().to_string())),
            Some(_) => table
                .require("resource", "add one, such as resource = \"/srv/data\"")
                .and_then(|entry| entry.value()),
        };
        table.finish();
        let (action, task, resource) = match action? {
            Action::Run => (
                Action::Run,
                resource.clone().or(task.clone()),
                resource.or(task).unwrap_or_default(),
            ),
            action => (action, task, resource?),
        };
        let team = team_of_file(place.file_name());
        if let Some(team) = team {
            let task = task.as_deref().unwrap_or(PolicySet::DEFAULT_TASK);
            for task in context
                .get("origin")
                .map(String::as_str)
                .into_iter()
                .chain([task])
            {
                report.accept(&place, check_own_task(team, task))?;
            }
        }
        Some(Self {
            question: report.accept(&place, Question::parse(action, &resource, &context))?,
            title: name.unwrap_or_else(|| format!("{action} {resource}")),
            expect: expect?,
            in_image,
            place,
            task,
            caller,
            node,
            policy,
        })
    }

    /// False if `set` is cut down to teams that the test's task does not belong to.
    fn concerns(&self, set: &PolicySet) -> bool {
        let team = self.task.as_deref().and_then(team_in_name);
        let teams = set.only_teams.as_ref();
        teams.is_none_or(|teams| teams.iter().any(|kept| team == Some(kept)))
    }

    /// Whether `written` names the policy `id`. A team may leave its own name out.
    fn means(&self, written: &str, id: &str) -> bool {
        let team = team_of_file(self.place.file_name());
        written == id || team.is_some_and(|team| qualified(team, written) == id)
    }

    /// All that it checks, to compare it with another.
    pub(super) fn content(&self) -> String {
        let task = self.task.as_deref().unwrap_or(PolicySet::DEFAULT_TASK);
        let asked = (
            task,
            &self.caller,
            &self.node,
            &self.question,
            self.in_image,
        );
        format!("{asked:?} {:?} {:?}", self.expect, self.policy)
    }

    /// Whether its answer may depend on when it is run.
    pub(super) fn follows_the_clock(&self, set: &PolicySet) -> bool {
        let decider = set.decider(self.task.as_deref(), &self.caller, &self.node);
        !self.question.has_time() && decider.is_ok_and(|decider| decider.is_timed(&Action::ALL))
    }

    fn judge(&self, decision: &Decision) -> Result<(), Invalid> {
        let policies = deciding(decision);
        let approval = decision.as_ref().ok().and_then(|it| it.approval.as_ref());
        let expected = match (self.expect, decision, &self.policy) {
            (Expect::Allow, ..) if decision.is_err() || approval.is_some() => "allow".into(),
            (Expect::Approval, ..) if approval.is_none() => "approval".into(),
            (Expect::Deny, Ok(_), _) => "deny".into(),
            (_, _, Some(policy)) if !policies.iter().any(|id| self.means(policy, id)) => {
                format!("the policy {} to decide", quote(policy))
            }
            _ => return Ok(()),
        };
        let happened = match (decision, approval) {
            (Ok(_), Some(approval)) => format!("it needs {approval}"),
            (Ok(_), None) => format!("it is allowed by `{}`", policies.join("`, `")),
            (Err(denial), _) => denial.reason.clone(),
        };
        Err(Invalid::new(
            format!(
                "the test {} expected {expected}, but {happened}",
                quote(&self.title)
            ),
            "change the policy, or the test if the new decision is the intended one",
        ))
    }
}
