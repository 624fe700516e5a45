//! The tools that are no task, and work in the open sandbox of one.

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_policy::TimeSpan;
use stockade_protocol::open::Operation;
use stockade_protocol::run::Output;
use stockade_protocol::transfer::RelativePath;

use super::answer::{Answer, Received};
use super::arguments::{MOST_BINARY_BYTES, Outcome, decode, invalid, parse};
use super::code;
use super::sandbox::Sandbox;
use super::tool::{TaskTool, free_name, object};

/// The name under which a diff is returned and saved.
const PATCH_NAME: &str = "changes.patch";
/// The task that is meant when a call names none.
const USUAL_TASK: &str = "shell";

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Diff,
    Upload,
    Download,
    Code,
    Terminal,
    Forward,
    Time,
}

pub(super) struct SandboxTool {
    pub(super) name: String,
    pub(super) kind: Kind,
    /// The tool of each sandbox that it can work in.
    sandboxes: Vec<TaskTool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Diff {
    exclude: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Upload {
    path: String,
    content_base64: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Download {
    path: String,
    exclude: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Time {
    extend_seconds: Option<u32>,
}

impl SandboxTool {
    /// There are none unless some task has a free command. A task keeps its name from them.
    pub(super) fn list(tasks: &[TaskTool]) -> Vec<Self> {
        let free = tasks.iter().filter(|tool| tool.offer.params.is_none());
        let sandboxes = Vec::from_iter(free.cloned());
        let mut taken = tasks.iter().map(|tool| tool.name.clone()).collect();
        let tool = |kind: Kind| Self {
            name: free_name(kind.name(), &mut taken),
            kind,
            sandboxes: sandboxes.clone(),
        };
        Kind::ALL
            .into_iter()
            .filter(|_| !sandboxes.is_empty())
            .map(tool)
            .collect()
    }

    pub(super) fn describe(&self) -> Tool {
        let (purpose, properties, mut required) = self.kind.description();
        let mut properties = object(properties);
        let names = Vec::from_iter(self.sandboxes.iter().map(|tool| tool.name.as_str()));
        if names.len() > 1 {
            let mut choice = object(json!({
                "type": "string",
                "enum": names,
                "description": "The tool whose sandbox is meant",
            }));
            match self.usual() {
                Some(tool) => drop(choice.insert("default".into(), json!(tool.name))),
                None => required.push("sandbox"),
            }
            properties.insert("sandbox".into(), choice.into());
        }
        let schema = json!({
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": false,
        });
        let description = format!(
            "{purpose}\nIt works in the sandbox of the tool {}.",
            names.join(" or ")
        );
        let runs_code = matches!(self.kind, Kind::Code | Kind::Terminal);
        Tool::new(self.name.clone(), description, object(schema)).with_annotations(
            ToolAnnotations::new()
                .open_world(runs_code && self.sandboxes.iter().any(TaskTool::has_network)),
        )
    }

    /// Takes the argument that chooses a sandbox, and gives that sandbox's task.
    pub(super) fn task(&self, arguments: &mut JsonObject) -> Outcome<&TaskTool> {
        let chosen = match arguments.remove("sandbox") {
            None | Some(Value::Null) => self.usual(),
            Some(name) => self
                .sandboxes
                .iter()
                .find(|tool| name == tool.name.as_str()),
        };
        chosen.ok_or_else(|| {
            let names = Vec::from_iter(self.sandboxes.iter().map(|tool| &tool.name));
            invalid(format!("`sandbox` must be one of {names:?}"))
        })
    }

    fn usual(&self) -> Option<&TaskTool> {
        match self.sandboxes.as_slice() {
            [only] => Some(only),
            several => several.iter().find(|tool| tool.offer.name == USUAL_TASK),
        }
    }
}

impl Kind {
    const ALL: [Self; 7] = [
        Self::Diff,
        Self::Upload,
        Self::Download,
        Self::Code,
        Self::Terminal,
        Self::Forward,
        Self::Time,
    ];

    /// Whether the call is about what a sandbox holds, so that a new one would not do.
    pub(super) fn needs_the_same_sandbox(self, arguments: &JsonObject) -> bool {
        match self {
            Self::Upload | Self::Code => false,
            Self::Terminal => arguments.get("id").is_some_and(|id| !id.is_null()),
            Self::Diff | Self::Download | Self::Forward | Self::Time => true,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Diff => "diff",
            Self::Upload => "upload_file",
            Self::Download => "download_files",
            Self::Code => "run_code",
            Self::Terminal => "terminal",
            Self::Forward => "forward_port",
            Self::Time => "time_left",
        }
    }

    /// What it is for, its arguments, and those that are required.
    fn description(self) -> (String, Value, Vec<&'static str>) {
        let text = |description: &str| json!({ "type": "string", "description": description });
        let flag = |description: &str| json!({ "type": "boolean", "description": description });
        let number = |description: &str, most: u32| json!({ "type": "integer", "minimum": 1, "maximum": most, "description": description });
        let exclude = json!({
            "type": "array",
            "items": { "type": "string" },
            "description": "Paths to leave out, each as a line of a .gitignore",
        });
        match self {
            Self::Diff => (
                format!(
                    "Scans the changes to /workspace, and returns them as {PATCH_NAME}, for `git apply`."
                ),
                json!({ "exclude": exclude }),
                vec![],
            ),
            Self::Upload => (
                format!(
                    "Writes a file of any kind, of up to {} MiB, and makes the folders above it.",
                    MOST_BINARY_BYTES >> 20
                ),
                json!({
                    "path": text("The file, relative to the working directory"),
                    "content_base64": text("Its bytes, in base64"),
                }),
                vec!["path", "content_base64"],
            ),
            Self::Download => (
                "Scans a file or a folder, and returns it as files in /output are returned.".into(),
                json!({ "path": text("The file or folder"), "exclude": exclude }),
                vec!["path"],
            ),
            Self::Code => (
                "Runs Python as a notebook does. Variables last from call to call. It returns what the code \
                 printed, its last value, and its plots.".into(),
                json!({
                    "code": text("The Python source"),
                    "timeout_seconds": number("Interrupt the code after this time", 86_400),
                    "restart": flag("Start with a new interpreter"),
                }),
                vec!["code"],
            ),
            Self::Terminal => (
                "Starts a program in a terminal, or types into one, and returns what it has printed since \
                 the last call. For debuggers, prompts and servers.".into(),
                json!({
                    "command": text("The command to start, for `bash -c`"),
                    "id": text("In place of `command`: the terminal to go on with"),
                    "input": text("The keys to type. End a line with a newline; U+0003 is Ctrl-C"),
                    "wait_seconds": number("The longest wait for output. By default, 5", 255),
                    "kill": flag("Kill the program"),
                }),
                vec![],
            ),
            Self::Forward => (
                "Gives a local address at which the user, or their browser, reaches a server in the sandbox.".into(),
                json!({ "port": number("The port on which the server listens", 65_535) }),
                vec!["port"],
            ),
            Self::Time => (
                "Says how long the sandbox lasts, and asks for more time.".into(),
                json!({ "extend_seconds": number("The time to add", 86_400) }),
                vec![],
            ),
        }
    }

    pub(super) async fn call(
        self,
        sandbox: &Sandbox,
        arguments: JsonObject,
        mut received: Received,
        extend_up_to: Option<TimeSpan>,
    ) -> Outcome<Answer> {
        match self {
            Self::Code => code::run(sandbox, parse(arguments)?, received).await,
            Self::Terminal => {
                sandbox
                    .ongoing
                    .terminal(parse(arguments)?, |line| sandbox.shell(line))
                    .await
            }
            Self::Forward => sandbox.ongoing.forward(parse(arguments)?).await,
            Self::Time => {
                sandbox
                    .time(parse::<Time>(arguments)?.extend_seconds, extend_up_to)
                    .await
            }
            Self::Diff => diff(sandbox, parse(arguments)?, received).await,
            Self::Upload => {
                let Upload {
                    path,
                    content_base64,
                } = parse(arguments)?;
                let content = decode(&path, &content_base64)?;
                let notes = vec![format!("Wrote {} bytes to {path:?}.", content.len())];
                Ok(Answer {
                    notes,
                    ..sandbox.write(path, content).await?.into()
                })
            }
            Self::Download => {
                let Download { path, exclude } = parse(arguments)?;
                let download = Operation::Download {
                    path,
                    exclude: exclude.unwrap_or_default(),
                };
                let result = sandbox
                    .operate(download, |event| received.take(event))
                    .await;
                Ok(Answer {
                    received,
                    ..result.into()
                })
            }
        }
    }
}

/// The patch is the answer's one released file. Each change that it lacks is listed as withheld.
async fn diff(
    sandbox: &Sandbox,
    Diff { exclude }: Diff,
    mut received: Received,
) -> Outcome<Answer> {
    let operation = Operation::diff(exclude.unwrap_or_default());
    let (mut result, patch) = sandbox.require(operation).await.map_err(|mut failed| {
        failed.outputs.retain(|output| !output.released);
        failed
    })?;
    let changed = result.outputs.len();
    result.outputs.retain(|output| !output.released);
    let notes = vec![format!(
        "Changed files: {changed}. Withheld from the patch: {}.",
        result.outputs.len()
    )];
    let whole = Output {
        path: PATCH_NAME.into(),
        bytes: patch.len() as u64,
        released: true,
        ..Output::default()
    };
    result.outputs.insert(0, whole);
    let name = RelativePath::new(PATCH_NAME).map_err(invalid)?;
    received.arrivals.take_whole(name, patch.into());
    Ok(Answer {
        result,
        received,
        notes,
    })
}
