//! The commands that ask a folder about one task: `grant` and `explain`.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;
use stockade_policy::{
    Action, Caller, Decider, ImageName, Invalid, Node, Question, Source, Summary,
};
use stockade_scan::printable;

use super::folder::compile;
use crate::flags::key_and_value;
use crate::print;
use crate::print::exit_code;

#[derive(clap::Args)]
pub(crate) struct Grant {
    /// The policy folder
    dir: PathBuf,
    /// The task [default: shell]
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// The caller [default: you, with your Unix groups]
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// A group of the caller
    #[arg(long = "group", value_name = "G")]
    groups: Vec<String>,
    /// The node [default: local]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// A label of the node
    #[arg(long = "label", value_name = "K=V", value_parser = key_and_value)]
    labels: Vec<(String, String)>,
    /// Answer for a run in an image, even if the task names none
    #[arg(long)]
    in_image: bool,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct Explain {
    #[command(flatten)]
    whom: Grant,
    /// run, read, write, execute, connect, request, reachPrivate, useSecret, install, release,
    /// useImage, beRoot, snapshot, restore or expose
    #[arg(value_parser = crate::flags::parse::<Action>)]
    action: Action,
    /// Such as /srv/data/a.csv, example.com:443, 'GET example.com/path', NAME@example.com,
    /// pypi/six@1.16.0, formula, registry.example/app or 3000; for `run`, the task
    resource: Option<String>,
    /// A value of the action's context, such as method=POST; for `run`, a limit
    #[arg(long, value_name = "K=V", value_parser = key_and_value)]
    context: Vec<(String, String)>,
}

impl Grant {
    pub(super) fn main(self) -> miette::Result<ExitCode> {
        let summary = self.decider(self.task.as_deref())?.summary();
        if self.json {
            print::json(&summary)?;
        } else {
            let rows = rows(&summary);
            let width = rows.iter().map(|(what, ..)| what.len()).max().unwrap_or(0);
            for (what, detail, policies) in rows {
                let policies = if policies.is_empty() {
                    policies
                } else {
                    format!("  [{policies}]")
                };
                print::text(printable(format!("{what:width$}  {detail}{policies}")))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn decider(&self, task: Option<&str>) -> miette::Result<Decider> {
        // A comma may be part of a name, as in a directory's groups, so it splits nothing.
        let values = self.labels.iter().map(|(_, value)| value);
        for list in self
            .groups
            .iter()
            .chain(values)
            .filter(|it| it.contains(','))
        {
            print::hinted(
                format_args!("`{list}` is taken as one value"),
                ["for several, give --group or --label once for each"],
            );
        }
        let you = crate::host::caller();
        let caller = match (&self.caller, self.groups.is_empty()) {
            (None, true) => you,
            (name, _) => Caller {
                name: name.clone().unwrap_or(you.name),
                groups: self.groups.clone(),
            },
        };
        let node = Node {
            name: self.node.clone().unwrap_or(Node::local().name),
            labels: self.labels.iter().cloned().collect(),
        };
        let decider = compile(&self.dir)?.decider(task, &caller, &node)?;
        Ok(if self.in_image {
            decider.in_image()
        } else {
            decider
        })
    }
}

/// Each line of a grant: what it is, its detail, and its policies.
fn rows(summary: &Summary) -> Vec<(String, String, String)> {
    let mut rows = Vec::new();
    let mut row = |what: &str, detail: String, policies: &[String]| {
        rows.push((what.into(), detail, policies.join(", ")))
    };
    match &summary.run_denial {
        None => {
            let with = summary.run_approval.iter().map(|it| format!(" with {it}"));
            let detail = summary.task.clone() + &with.collect::<String>();
            row("run", detail, &summary.run_policies)
        }
        Some(denial) => row(
            "no run",
            format!("{}: {}", summary.task, denial.reason),
            &denial.policies,
        ),
    }
    row(
        "command",
        summary
            .command
            .as_ref()
            .map_or("any".into(), |command| format!("{command:?}")),
        &[],
    );
    let environment = [
        ("image", summary.image.as_ref().map(ToString::to_string)),
        ("user", summary.user.map(|user| user.to_string())),
        (
            "storage",
            summary.storage.map(|storage| storage.to_string()),
        ),
        (
            "programs",
            summary.record_programs.then(|| "recorded".to_owned()),
        ),
    ];
    let mounts = summary
        .mounts
        .iter()
        .map(|path| ("mount", Some(path.to_string())));
    for (key, value) in environment.into_iter().chain(mounts) {
        value.into_iter().for_each(|value| row(key, value, &[]));
    }
    summary
        .env
        .iter()
        .for_each(|(name, value)| row("variable", format!("{name}={value}"), &[]));
    for (name, _, value) in summary.limits.described() {
        row("limit", format!("{name} {value}"), &[]);
    }
    for region in &summary.paths {
        let own = match region.source {
            Source::Scratch => " (the task's own)",
            Source::Image => " (the image's)",
            Source::Host => "",
        };
        row(
            &region.allowed.to_string(),
            format!("{}{own}", region.path),
            &region.policies,
        );
    }
    for line in &summary.entitlements {
        let what = format!("{}{}", if line.permits { "" } else { "no " }, line.action);
        let when = line
            .when
            .as_ref()
            .map(|when| format!(" when {when}"))
            .unwrap_or_default();
        let with = (line.approval.iter()).map(|group| format!(" with the approval of `{group}`"));
        row(
            &what,
            format!("{}{}{when}", line.resource, with.collect::<String>()),
            std::slice::from_ref(&line.policy),
        );
    }
    summary
        .pinned_hosts
        .iter()
        .for_each(|(host, address)| row("pinned host", format!("{host} = {address}"), &[]));
    summary
        .registries
        .iter()
        .for_each(|(name, url)| row("registry", format!("{name} from {url}"), &[]));
    for danger in &summary.dangers {
        row(
            "DANGER",
            danger.message.clone(),
            std::slice::from_ref(&danger.policy),
        );
    }
    rows
}

impl Explain {
    pub(super) fn main(self) -> miette::Result<ExitCode> {
        let (action, task) = (self.action, self.whom.task.as_deref());
        let decider = self.whom.decider(
            self.resource
                .as_deref()
                .filter(|_| action == Action::Run)
                .or(task),
        )?;
        let is_on_image = action.is_on_image() && action != Action::Expose;
        let image = decider.task().image.as_ref().filter(|_| is_on_image);
        let resource = match (self.resource.or(image.map(ToString::to_string)), action) {
            (_, Action::Run) => decider.task().name.clone(),
            (Some(resource), _) => resource,
            (None, Action::BeRoot | Action::Snapshot | Action::Restore) => {
                ImageName::host().to_string()
            }
            (None, _) => Err(Invalid {
                message: format!("`{action}` needs a resource"),
                hint: Some("give it after the action, as in `read /srv/data/a.csv`".into()),
            })?,
        };
        let decision = decider.assuming_approval().answer(&Question::parse(
            action,
            &resource,
            &self.context.into_iter().collect(),
        )?)?;
        let approval = decision.as_ref().ok().and_then(|it| it.approval.as_ref());
        let is_allowed = decision.is_ok() && approval.is_none();
        let with = approval.map(|it| format!(" only with {it}, for which it waits {}", it.wait));
        let (policies, reason, advice) = match &decision {
            Ok(allowed) => (
                &allowed.policies,
                format!(
                    "it is permitted by `{}`{}",
                    allowed.policies.join("`, `"),
                    with.unwrap_or_default()
                ),
                None,
            ),
            Err(denial) => (
                &denial.policies,
                denial.reason.clone(),
                denial.advice.as_ref(),
            ),
        };
        let verdict = match approval {
            Some(_) => "needs approval",
            None if is_allowed => "allowed",
            None => "denied",
        };
        let shadowed = decision.as_ref().map_or(&[][..], |it| &it.shadowed);
        if self.whom.json {
            print::json(&json!({
                "allowed": is_allowed, "action": action.as_str(), "resource": resource,
                "policies": policies, "reason": reason, "advice": advice, "approval": approval,
                "shadowed": shadowed,
            }))?;
        } else {
            print::text(printable(format!(
                "{verdict}: {action} {resource}: {reason}"
            )))?;
            advice
                .into_iter()
                .try_for_each(|advice| print::text(format_args!("advice: {advice}")))?;
            for forbid in shadowed {
                print::text(format_args!("shadow: `{forbid}` would deny it"))?;
            }
        }
        Ok(exit_code(!is_allowed))
    }
}
