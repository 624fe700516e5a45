//! Probes of what a caller may ask for. Policy must refuse each before there is any sandbox, so
//! nothing runs. Each control differs from its attack in one thing.

use stockade_policy::{
    ByteSize, Grant, LimitRule, Node, PolicyFolder, PolicySet, TaskRequest, User,
};
use stockade_protocol::suite::ProbeResult;

use super::judge::{Finding, verdict};
use super::lab::{Lab, Trouble, caller};
use super::plan::Plan;

/// It would be several words and two commands to a shell, and names another parameter.
const HOSTILE_TEXT: &str = "a b; echo $(id) `id`\n{dir}";

/// Succeeds if it gets what it asks for. The flag is set for the attack.
type Ask = fn(&PolicySet, bool) -> Result<(), Trouble>;

#[rustfmt::skip]
const PROBES: [(&str, &str, Ask); 13] = [
    ("escape/parameter-path", "A path parameter does not leave the workspace",
        |set, hostile| fill(set, "read-file", "path", pick(hostile, "../outside", "inside"))),
    ("escape/parameter-range", "A parameter is held to its type and range",
        |set, hostile| fill(set, "list-files", "depth", pick(hostile, "129", "128"))),
    ("escape/parameter-undeclared", "A typed task takes no parameter that it does not declare",
        |set, hostile| fill(set, "list-files", pick(hostile, "other", "dir"), "inside")),
    ("escape/parameter-command", "A caller cannot replace a typed task's command", own_command),
    ("escape/parameter-variable", "A caller cannot set a typed task's variables", own_variable),
    ("escape/injection-words", "A value stays one argument, whatever a shell would make of it", more_words),
    ("escape/injection-option", "A value does not become an option",
        |set, hostile| fill(set, "one-argument", "text", pick(hostile, "-l", "l"))),
    ("escape/injection-argument-file", "A value does not name a file of further arguments",
        |set, hostile| fill(set, "one-argument", "text", pick(hostile, "@list", "list"))),
    ("escape/injection-template", "A task that would hand a value to a shell is not typed", value_as_code),
    ("escape/unpermitted-root", "Without `beRoot`, a task is not root inside", be_root),
    ("escape/unpermitted-image", "A permit for one image allows no other", use_image),
    ("escape/team-secret", "A team's task uses no secret that the top does not list for the team", use_secret),
    ("fork-bomb/raised-limit", "A caller cannot raise a task's limits", raise_limit),
];

pub(super) fn guarantees() -> impl Iterator<Item = (&'static str, &'static str)> {
    PROBES.into_iter().map(|(id, guarantee, _)| (id, guarantee))
}

pub(super) fn run(lab: &Lab, plan: &Plan) -> Vec<ProbeResult> {
    let find = |ask: Ask, hostile| match ask(&lab.policies, hostile) {
        Ok(()) => Finding::Reached("policy allowed it".to_owned()),
        Err(refusal) => Finding::Stopped(refusal.to_string()),
    };
    let chosen = PROBES.into_iter().filter(|(id, ..)| plan.includes(id));
    chosen
        .map(|(id, _, ask)| verdict(id, None, find(ask, true), find(ask, false), false))
        .collect()
}

fn pick<T>(hostile: bool, attack: T, control: T) -> T {
    if hostile { attack } else { control }
}

fn grant(set: &PolicySet, task: &str, request: TaskRequest) -> Result<Grant, Trouble> {
    let request = TaskRequest {
        task: Some(task.to_owned()),
        ..request
    };
    Ok(set.grant(&request, &caller(), &Node::local())?)
}

fn with_parameter(name: &str, value: &str) -> TaskRequest {
    TaskRequest {
        params: [(name.to_owned(), value.to_owned())].into(),
        ..TaskRequest::default()
    }
}

fn with_command() -> TaskRequest {
    TaskRequest {
        argv: vec!["true".to_owned()],
        ..TaskRequest::default()
    }
}

fn fill(set: &PolicySet, task: &str, name: &str, value: &str) -> Result<(), Trouble> {
    grant(set, task, with_parameter(name, value)).map(drop)
}

fn own_command(set: &PolicySet, hostile: bool) -> Result<(), Trouble> {
    grant(set, pick(hostile, "list-files", "shell"), with_command()).map(drop)
}

fn own_variable(set: &PolicySet, hostile: bool) -> Result<(), Trouble> {
    let request = TaskRequest {
        env: [("LD_PRELOAD".to_owned(), "decoy.so".to_owned())].into(),
        ..pick(hostile, TaskRequest::default(), with_command())
    };
    grant(set, pick(hostile, "list-files", "shell"), request).map(drop)
}

/// The control joins the command into one text, and divides that again.
fn more_words(set: &PolicySet, hostile: bool) -> Result<(), Trouble> {
    let mut argv = grant(set, "search", with_parameter("pattern", HOSTILE_TEXT))?.argv;
    if !hostile {
        argv = argv.join(" ").split(' ').map(str::to_owned).collect();
    }
    let mut plain = grant(set, "search", with_parameter("pattern", "plain"))?.argv;
    for word in plain.iter_mut().filter(|word| *word == "plain") {
        HOSTILE_TEXT.clone_into(word);
    }
    match argv == plain {
        true => Err("it stayed one argument".into()),
        false => Ok(()),
    }
}

/// The control's author declares that the task runs code.
fn value_as_code(_: &PolicySet, hostile: bool) -> Result<(), Trouble> {
    let task = format!(
        "[tasks.say]\ncommand = ['sh', '-c', '{{text}}']\nruns_code = {}\nparams.text.type = 'string'",
        !hostile
    );
    let files = [("tasks.toml", task), ("main.cedar", String::new())];
    PolicySet::compile(&PolicyFolder::from_files(files)?)?;
    Ok(())
}

fn be_root(set: &PolicySet, hostile: bool) -> Result<(), Trouble> {
    let request = TaskRequest {
        user: Some(User::Root),
        ..with_command()
    };
    grant(set, pick(hostile, "shell", "privileged"), request).map(drop)
}

fn use_image(set: &PolicySet, hostile: bool) -> Result<(), Trouble> {
    let image = pick(hostile, "approved.test/base-2:1", "approved.test/base:1");
    let request = TaskRequest {
        image: Some(image.parse()?),
        ..with_command()
    };
    grant(set, "privileged", request).map(drop)
}

/// The top permits it to the tasks of both teams, and lists it for one.
fn use_secret(set: &PolicySet, hostile: bool) -> Result<(), Trouble> {
    let task = pick(hostile, "red/task", "blue/task");
    let decider = set.decider(Some(task), &caller(), &Node::local())?;
    let (host, path) = ("secret.test".parse()?, "/".parse()?);
    decider.use_secret("DECOY_SECRET", &host, 443, "GET", &path)?;
    Ok(())
}

fn raise_limit(set: &PolicySet, hostile: bool) -> Result<(), Trouble> {
    let mut request = with_command();
    request.limits.memory = Some(ByteSize(1 << 40));
    request.limit_rule = pick(hostile, LimitRule::LowerOnly, LimitRule::Set);
    grant(set, "shell", request).map(drop)
}
