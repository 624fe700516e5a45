//! Turns the values that a search found into a whole request, and has Cedar confirm it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::invariant::Invariant;
use super::view::Cell;
use crate::action::Action;
use crate::cedar::Model;
use crate::decider::Decider;
use crate::invalid::{printable, quote};
use crate::name::{HostName, ImageName};
use crate::party::{Caller, Node};
use crate::quantity::TimeSpan;
use crate::question::Question;
use crate::regions::NOWHERE;
use crate::slice::Slice;
use crate::verdict::{NONE, VERDICT, VERDICT_AGE};

/// A request that an invariant describes and the policies allow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counterexample {
    /// The invariant's name.
    pub invariant: String,
    /// The task.
    pub task: String,
    /// Who asks.
    pub caller: Caller,
    /// Where.
    pub node: Node,
    /// Whether the caller chose an image for a task that names none.
    pub in_image: bool,
    /// The action.
    pub action: &'static str,
    /// The resource, as [`Question::parse`] takes it.
    pub resource: String,
    /// The rest of that question.
    pub context: BTreeMap<String, String>,
    /// The permits that allow it.
    pub policies: Vec<String>,
}

impl Counterexample {
    /// The arguments after `stockade policy explain DIR` that ask it again, quoted for a shell.
    pub(super) fn arguments(&self) -> String {
        let flag = |name: &str, value: &str| format!("--{name}={}", shell_word(value));
        let pairs = |name, pairs: &BTreeMap<String, String>| -> Vec<_> {
            let pairs = pairs.iter();
            pairs
                .map(|(key, value)| flag(name, &format!("{key}={value}")))
                .collect()
        };
        let mut words = vec![
            self.action.into(),
            shell_word(&self.resource),
            flag("task", &self.task),
            flag("caller", &self.caller.name),
        ];
        words.extend(self.caller.groups.iter().map(|group| flag("group", group)));
        words.extend((self.node.name != Node::local().name).then(|| flag("node", &self.node.name)));
        words.extend(pairs("label", &self.node.labels));
        words.extend(self.in_image.then(|| "--in-image".into()));
        words.extend(pairs("context", &self.context));
        words.join(" ")
    }
}

fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:@=,+".contains(c);
    match !text.is_empty() && text.chars().all(is_plain) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

/// One task, action and cell.
pub(super) struct Site<'a> {
    pub slice: &'a Slice,
    pub in_image: bool,
    pub action: Action,
    pub cell: &'a Cell,
    /// All the cells of the action.
    pub cells: &'a BTreeSet<Cell>,
}

impl fmt::Display for Site<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = printable(&format!("{} {}", self.action, self.cell.label()));
        write!(
            f,
            "the task {} and `{}`",
            quote(&self.slice.task.name),
            what.trim_end()
        )
    }
}

impl Site<'_> {
    /// The request with these values, if a run would be allowed it and the invariant, made a
    /// forbid, would deny it. Both answers are Cedar's, and owe nothing to the search.
    pub(super) fn confirm(&self, invariant: &Invariant, model: &Model) -> Option<Counterexample> {
        let caller = match self.action {
            Action::Run => model.caller("principal", "anyone"),
            _ => model.caller("caller", "anyone"),
        };
        let node = model.node();
        let (resource, context) = (self.resource(model)?, self.context(model));
        let question = Question::parse(self.action, &resource, &context).ok()?;
        let answer = |slice: Slice| {
            // What an approval could allow breaks an invariant too.
            let decider = Decider::new(slice, &caller, &node).assuming_approval();
            let decider = if self.in_image {
                decider.in_image()
            } else {
                decider
            };
            decider.answer(&question).ok()
        };
        let mut enforcing = self.slice.clone();
        let rules = enforcing.rules.entry(self.action).or_default();
        rules.push(Arc::clone(&invariant.rule));
        let allowed = answer(self.slice.clone())?.ok()?;
        answer(enforcing)?.is_err().then(|| Counterexample {
            invariant: invariant.name.clone(),
            task: self.slice.task.name.clone(),
            caller,
            node,
            in_image: self.in_image && self.slice.task.image.is_none(),
            action: self.action.as_str(),
            resource,
            context,
            policies: allowed.policies,
        })
    }

    fn resource(&self, model: &Model) -> Option<String> {
        let id = match self.cell {
            Cell::Task => return Some(self.slice.task.name.clone()),
            Cell::Path(path) => return Some(path.to_string()),
            Cell::Entity(id) => id,
        };
        let port = u16::try_from(model.number("port").unwrap_or(443)).ok()?;
        let at_port = |host: &str| Some(host.parse::<HostName>().ok()?.with_port(port));
        match self.action {
            Action::Connect | Action::Request | Action::ReachPrivate => at_port(&self.member(id)?),
            Action::UseSecret => {
                let host = at_port(model.text("host").unwrap_or("unnamed.invalid"))?;
                Some(format!("{id}@{host}"))
            }
            Action::UseImage if id != ImageName::upload().as_str() => {
                let [registry, repository] = ["registry", "repository"].map(|key| model.text(key));
                Some(format!("{}/{}", registry?, repository?))
            }
            Action::Expose => Some(format!("{port}@{}", self.member(id)?)),
            _ => self.member(id),
        }
    }

    /// A name that lies in the cell with this id.
    fn member(&self, id: &str) -> Option<String> {
        let named = |word: String| match id {
            NOWHERE if self.action.is_on_image() => format!("registry.{word}/unnamed"),
            NOWHERE => format!("host.{word}"),
            _ if id.starts_with('.') => format!("{word}{id}"),
            _ if id.ends_with('/') => format!("{id}{word}"),
            _ => id.into(),
        };
        let stem = if id == NOWHERE { "invalid" } else { "unnamed" };
        let is_taken = |word: &String| {
            let holds = |cell: &Cell| matches!(cell, Cell::Entity(id) if id.contains(&**word));
            self.cells.iter().any(holds)
        };
        let mut words = (0..=self.cells.len()).map(|nth| match nth {
            0 => stem.to_owned(),
            _ => format!("{stem}{nth}x"),
        });
        words.find(|word| !is_taken(word)).map(named)
    }

    fn context(&self, model: &Model) -> BTreeMap<String, String> {
        let mut context = BTreeMap::new();
        let mut add = |key: &str, value: Option<String>| {
            context.extend(value.map(|value| (key.to_owned(), value)))
        };
        let text = |key, usual: &str| Some(model.text(key).unwrap_or(usual).to_owned());
        add("now", model.time().map(|time| time.to_string()));
        match self.action {
            Action::Run => {
                self.limits(model)
                    .for_each(|(key, value)| add(key, Some(value)));
                let verdict = model.text(VERDICT);
                let age = model.number(VERDICT_AGE).filter(|_| verdict != Some(NONE));
                add(VERDICT, verdict.map(Into::into));
                let age = age.map(|ms| TimeSpan(ms.unsigned_abs()).to_string());
                add(VERDICT_AGE, age);
            }
            Action::Release => {
                add("path", model.text("path").map(Into::into));
                add("introduced", Some(model.is_true("introduced").to_string()));
            }
            Action::Request | Action::UseSecret => {
                for key in ["method", "path", "query"] {
                    add(
                        key,
                        model.text(key).filter(|it| !it.is_empty()).map(Into::into),
                    );
                }
            }
            Action::ReachPrivate => {
                let address = model.address().unwrap_or([10, 0, 0, 1].into());
                add("address", Some(address.to_string()));
            }
            Action::Install => {
                add("version", text("version", "1.0.0"));
                add("binary", Some(model.is_true("binary").to_string()));
                add(
                    "age",
                    model
                        .age()
                        .map(|ms| TimeSpan(ms.unsigned_abs()).to_string()),
                );
            }
            Action::UseImage => add("digest", text("digest", &format!("sha256:{:064}", 0))),
            Action::Restore => {
                add("origin", model.text("origin").map(Into::into));
                if let Some(Caller { name, groups }) = model.other_owner() {
                    add("owner", Some(name));
                    add(
                        "owner_groups",
                        Some(serde_json::Value::from(groups).to_string()),
                    );
                }
            }
            _ => {}
        }
        context
    }

    /// The limits that differ from the task's own, as a request writes them.
    fn limits(&self, model: &Model) -> impl Iterator<Item = (&'static str, String)> {
        let own = &self.slice.task.limits;
        let each = own.fields().into_iter().zip(own.described());
        each.filter_map(|((field, usual), (name, ..))| {
            let number = model.number(&format!("limits.{field}"))?;
            let unit = match field {
                "millicpus" => "m",
                _ if field.ends_with("_ms") => "ms",
                _ => "",
            };
            (number != usual).then(|| (name, format!("{number}{unit}")))
        })
    }
}
