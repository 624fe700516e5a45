//! A random policy set with an invariant, as a Stockade folder and as plain Cedar.

use std::fmt;

use fastrand::Rng;
use stockade_policy::{Invalid, PolicyFolder, PolicySet};

use crate::vocabulary::{COMMON, COMMON_FACTS, SETTINGS, TOPICS, Topic};

const DATES: [&str; 3] = ["2001-01-01", "2090-01-01", "2095-01-01"];

pub struct Case {
    pub topic: &'static Topic,
    rules: Vec<Rule>,
    invariant: String,
}

struct Rule {
    action: &'static str,
    permits: bool,
    condition: String,
    expires: Option<&'static str>,
    is_shadow: bool,
}

impl Case {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let topic = &TOPICS[rng.usize(..TOPICS.len())];
        let bearing = TOPICS.iter().filter(|other| {
            let pair = (topic.action, other.action);
            pair.0 == pair.1 || matches!(pair, ("write", "read") | ("request", "connect"))
        });
        // Rules that share a few tests contradict one another far more often.
        let common = rng.choose_multiple(COMMON.lines(), 3);
        let mut rules = Vec::new();
        for topic in bearing {
            rules.extend((0..rng.usize(2..8)).map(|_| Rule::new(rng, topic, &common)));
        }
        // The invariant is like a forbid, which also may not be one that can never match.
        let mut drafts = std::iter::repeat_with(|| Rule::new(rng, topic, &common));
        let invariant = drafts.find(|rule| !rule.permits).map(|rule| rule.condition);
        Self {
            topic,
            rules,
            invariant: invariant.unwrap_or_default(),
        }
    }

    pub fn invariant(&self) -> String {
        policy("permit", self.topic.action, &self.invariant)
    }

    pub fn folder(&self) -> Result<PolicyFolder, Invalid> {
        let cedar: String = self.rules.iter().map(Rule::to_string).collect();
        let never = self.invariant();
        let tests = format!("[[never]]\nname = 'n'\nhost_only = true\ncedar = '''{never}'''");
        PolicyFolder::from_files([
            ("a.cedar", &*cedar),
            ("a.toml", SETTINGS),
            ("tests/a.toml", &tests),
        ])
    }

    /// Plain Cedar that allows what the folder does, as the manual describes that.
    pub fn allowed(&self) -> String {
        let action = self.topic.action;
        let enforced = || self.rules.iter().filter(|rule| !rule.is_shadow);
        let any = |action, permits| {
            let rules = enforced().filter(|rule| (rule.action, rule.permits) == (action, permits));
            let conditions = rules.map(|rule| format!("({})", rule.in_force()));
            conditions
                .chain(["false".into()])
                .collect::<Vec<_>>()
                .join(" || ")
        };
        let own = enforced().filter(|rule| rule.action != "read" || action == "read");
        let mut text: String = own
            .map(|rule| policy(rule.effect(), action, &rule.in_force()))
            .collect();
        if action == "write" {
            let unreadable = format!("!({}) || {}", any("read", true), any("read", false));
            text += &policy("forbid", action, &unreadable);
        }
        text
    }

    /// Plain Cedar that allows the real requests that the invariant describes.
    pub fn described(&self) -> String {
        let (topic, common) = (self.topic, with_variables(COMMON_FACTS, self.topic));
        let parts = [
            &*self.invariant,
            &common,
            topic.facts,
            &topic.resource_facts(),
        ];
        policy(
            "permit",
            topic.action,
            &format!("({})", parts.join(") && (")),
        )
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rules.iter().try_for_each(|rule| rule.fmt(f))?;
        write!(f, "never {}: {}", self.topic.action, self.invariant)
    }
}

impl Rule {
    /// One that Stockade accepts.
    fn new(rng: &mut Rng, topic: &Topic, common: &[&str]) -> Self {
        let tests: Vec<_> = topic.tests.lines().chain(common.iter().copied()).collect();
        loop {
            let permits = rng.bool();
            let rule = Self {
                action: topic.action,
                permits,
                condition: with_variables(&condition(rng, &tests, 3), topic),
                expires: rng.choice(DATES).filter(|_| rng.u8(..8) == 0),
                is_shadow: !permits && rng.u8(..8) == 0,
            };
            let folder =
                PolicyFolder::from_files([("a.cedar", &*rule.to_string()), ("a.toml", SETTINGS)]);
            if folder.is_ok_and(|folder| PolicySet::compile(&folder).is_ok()) {
                return rule;
            }
        }
    }

    fn effect(&self) -> &'static str {
        if self.permits { "permit" } else { "forbid" }
    }

    /// Its condition, with its expiry as a part of that.
    fn in_force(&self) -> String {
        match self.expires {
            Some(date) => format!(
                "context.now.time < datetime(\"{date}\") && {}",
                self.condition
            ),
            None => self.condition.clone(),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.expires
            .iter()
            .try_for_each(|date| write!(f, "@expires(\"{date}\") "))?;
        f.write_str(if self.is_shadow { "@shadow " } else { "" })?;
        f.write_str(&policy(self.effect(), self.action, &self.condition))
    }
}

fn policy(effect: &str, action: &str, condition: &str) -> String {
    format!(
        "{effect} (principal, action == Action::\"{action}\", resource) when {{ {condition} }};\n"
    )
}

fn condition(rng: &mut Rng, tests: &[&str], depth: u8) -> String {
    let form = if depth == 0 { 0 } else { rng.u8(..9) };
    let leaf = tests[rng.usize(..tests.len())].trim();
    let mut part = || condition(rng, tests, depth - 1);
    match form {
        0..3 => format!("({leaf})"),
        3..6 => format!("({} && {})", part(), part()),
        6 => format!("({} || {})", part(), part()),
        7 => format!("(!{})", part()),
        _ => format!("(if {leaf} then {} else {})", part(), part()),
    }
}

fn with_variables(text: &str, topic: &Topic) -> String {
    let (caller, task) = match topic.action {
        "run" => ("principal", "resource"),
        _ => ("context.caller", "principal"),
    };
    text.replace("CALLER", caller).replace("TASK", task)
}
