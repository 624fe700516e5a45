//! `stockade policy suggest`: the narrowest permits for a run's denials.

use std::collections::BTreeMap;

use serde::Serialize;

use super::view::View;
use crate::action::Action;
use crate::cedar::Kind;
use crate::decider::RUNS_CODE;
use crate::decision::Denial;
use crate::folder::PolicyFolder;
use crate::invalid::printable;
use crate::name::{ImageName, Registry};
use crate::question::{Asked, Question, Target};
use crate::set::PolicySet;

/// Distinct denials looked at in one call.
const MAX_DENIALS: usize = 500;

/// What to do about one denial. Exactly one of `permit` and `declined` is set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Suggestion {
    /// What was denied, as its action and resource.
    pub denied: String,
    /// A Cedar permit that allows it, and as little else as can be.
    pub permit: Option<String>,
    /// Why none is proposed.
    pub declined: Option<String>,
}

/// Valid Cedar: a comment, and the permit if there is one.
impl std::fmt::Display for Suggestion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "// Denied: {}", self.denied)?;
        self.declined
            .iter()
            .try_for_each(|why| writeln!(f, "// No permit is proposed: {why}"))?;
        self.permit
            .iter()
            .try_for_each(|permit| f.write_str(permit))
    }
}

/// Suggestions for the denials of `task`, and for its withheld outputs, each given as the kind of
/// finding and the file's path. All of this may come from a hostile task.
pub fn suggest(task: &str, denials: &[Denial], withheld: &[(String, String)]) -> Vec<Suggestion> {
    let question = |denial: &Denial| {
        if denial.is_forbid() {
            return Err(format!(
                "a permit cannot override `{}`",
                denial.policies.join("`, `")
            ));
        }
        // Stockade's own refusals come with advice, which the lack of a permit never has.
        if denial.advice.is_some() {
            return Err(denial.reason.clone());
        }
        // A stored denial has no context, so only its reason says that the artifact runs code.
        let source = denial
            .reason
            .contains(RUNS_CODE)
            .then(|| ("binary".into(), "false".into()));
        let action = denial
            .action
            .parse::<Action>()
            .map_err(|unknown| unknown.message)?;
        ask(action, &denial.resource, source)
    };
    // A withheld file's own entry has its path, which the denial lacks.
    let denials = denials
        .iter()
        .filter(|denial| !denial.is(Action::Release) || denial.is_forbid() || withheld.is_empty());
    let forbidden = |kind: &str| {
        denials
            .clone()
            .any(|denial| denial.is(Action::Release) && denial.resource == kind)
    };
    let outputs = withheld
        .iter()
        .filter(|(kind, _)| !forbidden(kind))
        .map(|(kind, path)| {
            (
                format!("release {kind} in {path}"),
                ask(Action::Release, kind, Some(("path".into(), path.clone()))),
            )
        });
    let mut questions = Vec::new();
    for asked in denials
        .clone()
        .map(|denial| {
            (
                format!("{} {}", denial.action, denial.resource),
                question(denial),
            )
        })
        .chain(outputs)
    {
        if questions.len() == MAX_DENIALS {
            questions.push((
                "more".into(),
                Err(format!(
                    "only the first {MAX_DENIALS} denials are looked at"
                )),
            ));
            break;
        } else if !questions.contains(&asked) {
            questions.push(asked);
        }
    }
    let suggestion = |(denied, question): (String, Result<Question, String>)| {
        let permit = question.and_then(|question| vetted(task, &permit(task, &question)?));
        Suggestion {
            denied: printable(&denied),
            declined: permit.as_ref().err().map(|why| printable(why)),
            permit: permit.ok(),
        }
    };
    questions.into_iter().map(suggestion).collect()
}

fn ask(
    action: Action,
    resource: &str,
    context: Option<(String, String)>,
) -> Result<Question, String> {
    let context: BTreeMap<_, _> = context.into_iter().collect();
    let question = Question::parse(action, resource, &context);
    question.map_err(|problem| problem.message)
}

fn permit(task: &str, question: &Question) -> Result<String, String> {
    if let Some((.., reason)) = question.impossibility() {
        return Err(reason.into());
    }
    let exactly = |kind: Kind, id: &str| format!("resource == {}", kind.uid(id));
    let within = |path: &str| format!("resource in {}", Kind::Path.uid(path));
    let host = |to: &Target| exactly(Kind::Host, to.host.as_str());
    let image = |name: &ImageName| exactly(Kind::Image, name.as_str());
    let port = |to: &Target| format!("context.port == {}", to.port);
    let is = |key: &str, text: &str| format!("context.{key} == \"{}\"", text.escape_debug());
    let (actions, resource, conditions) = match &question.0 {
        Asked::Run(_) => return Err("who may run a task is for its owner to say".into()),
        // A permit strictly beneath /tmp would put the host's file in place of the task's own.
        Asked::Access(Action::Execute, path) if path.is_within("/tmp") => {
            (vec![Action::Execute], within("/tmp"), vec![])
        }
        Asked::Access(Action::Read, path) => (vec![Action::Read], within(path.as_str()), vec![]),
        Asked::Access(action, path) => (vec![Action::Read, *action], within(path.as_str()), vec![]),
        Asked::Connect(to) => (vec![Action::Connect], host(to), vec![port(to)]),
        Asked::ReachPrivate(to, _) => (vec![Action::ReachPrivate], host(to), vec![port(to)]),
        Asked::Request(to) if to.path.is_ambiguous() => {
            return Err("servers disagree on what this path means".into());
        }
        Asked::Request(to) => (
            vec![Action::Request],
            host(to),
            vec![
                port(to),
                is("method", &to.method),
                is("path", to.path.decoded()),
            ],
        ),
        Asked::UseSecret(name, to) => {
            let host = format!("context.host == {}", Kind::Host.uid(to.host.as_str()));
            (
                vec![Action::UseSecret],
                exactly(Kind::Secret, name),
                vec![host, port(to)],
            )
        }
        Asked::Install {
            package,
            version,
            binary,
        } => {
            let conditions = version
                .iter()
                .map(|version| is("version", version))
                .chain(binary.then(|| "context.binary".into()));
            (
                vec![Action::Install],
                exactly(Kind::Package, &package.to_string()),
                conditions.collect(),
            )
        }
        Asked::Release(kind, path, _) => {
            let conditions = (!path.is_empty()).then(|| is("path", path));
            (
                vec![Action::Release],
                exactly(Kind::Finding, kind.as_str()),
                conditions.into_iter().collect(),
            )
        }
        Asked::UseImage(name, digest) => {
            let conditions = digest.iter().map(|digest| is("digest", digest.as_str()));
            (vec![Action::UseImage], image(name), conditions.collect())
        }
        Asked::BeRoot(name) => (vec![Action::BeRoot], image(name), vec![]),
        Asked::Snapshot(name) => (vec![Action::Snapshot], image(name), vec![]),
        Asked::Expose(port, name) => (
            vec![Action::Expose],
            image(&name.clone().unwrap_or_else(ImageName::host)),
            vec![format!("context.port == {port}")],
        ),
        Asked::Restore { image: name, .. } => (vec![Action::Restore], image(name), vec![]),
    };
    Ok(permit_text(task, &actions, &resource, &conditions))
}

fn permit_text(task: &str, actions: &[Action], resource: &str, conditions: &[String]) -> String {
    let actions: Vec<_> = actions
        .iter()
        .map(|action| Kind::Action.uid(action.as_str()).to_string())
        .collect();
    let action = match actions.as_slice() {
        [only] => format!("action == {only}"),
        several => format!("action in [{}]", several.join(", ")),
    };
    let when = if conditions.is_empty() {
        String::new()
    } else {
        format!(" when {{ {} }}", conditions.join(" && "))
    };
    format!(
        "permit (principal == {}, {action}, {resource}){when};",
        Kind::Task.uid(task)
    )
}

/// The permit, formatted, if `check` would accept it and not call it dangerous.
fn vetted(task: &str, permit: &str) -> Result<String, String> {
    let registries = Registry::ALL
        .map(|registry| format!("registries.{registry}.url = 'https://registry.invalid'\n"));
    let settings = format!(
        "tasks.{} = {{}}\n{}",
        serde_json::Value::from(task),
        registries.concat()
    );
    let folder = PolicyFolder::from_files([("a.cedar", permit), ("a.toml", &settings)])
        .map_err(|problem| problem.message)?;
    let first = |mistakes: crate::mistake::Mistakes| {
        mistakes
            .list()
            .first()
            .map(|first| first.message.clone())
            .unwrap_or_default()
    };
    let set = PolicySet::compile(&folder).map_err(first)?;
    let slice = set.slice(set.task(Some(task)).map_err(|problem| problem.message)?);
    if let Some((danger, _)) = View::new(&slice, None).dangers(&[]).first() {
        return Err(format!("it would be dangerous, as it {}", danger.message));
    }
    Ok(folder
        .reformatted()
        .map_err(first)?
        .remove("a.cedar")
        .unwrap_or_else(|| permit.into()))
}
