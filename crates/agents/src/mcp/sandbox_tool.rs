//! The tools that are no task, and work in the open sandbox of one: diff, upload and download.

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_protocol::open::Operation;
use stockade_protocol::run::Output;
use stockade_protocol::transfer::RelativePath;

use super::answer::{Answer, Received};
use super::arguments::{MOST_BINARY_BYTES, Outcome, decode, invalid, parse};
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
}

pub(super) struct SandboxTool {
    pub(super) name: String,
    pub(super) kind: Kind,
    /// The tool and the task of each sandbox that it can work in.
    sandboxes: Vec<(String, String)>,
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

impl SandboxTool {
    /// There are none unless some task has a free command. A task keeps its name from them.
    pub(super) fn list(tasks: &[TaskTool]) -> Vec<Self> {
        let free = tasks.iter().filter(|tool| tool.offer.params.is_none());
        let sandboxes =
            Vec::from_iter(free.map(|tool| (tool.name.clone(), tool.offer.name.clone())));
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
        let names = Vec::from_iter(self.sandboxes.iter().map(|(tool, _)| tool.as_str()));
        if names.len() > 1 {
            let mut choice = object(json!({
                "type": "string",
                "enum": names,
                "description": "The tool whose sandbox is meant",
            }));
            match self.usual() {
                Some((tool, _)) => drop(choice.insert("default".into(), json!(tool))),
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
        Tool::new(self.name.clone(), description, object(schema))
            .with_annotations(ToolAnnotations::new().open_world(false))
    }

    /// Takes the argument that chooses a sandbox, and gives that sandbox's task.
    pub(super) fn task(&self, arguments: &mut JsonObject) -> Outcome<String> {
        let chosen = match arguments.remove("sandbox") {
            None | Some(Value::Null) => self.usual(),
            Some(name) => self
                .sandboxes
                .iter()
                .find(|(tool, _)| name == tool.as_str()),
        };
        chosen.map(|(_, task)| task.clone()).ok_or_else(|| {
            let names = Vec::from_iter(self.sandboxes.iter().map(|(tool, _)| tool));
            invalid(format!("`sandbox` must be one of {names:?}"))
        })
    }

    fn usual(&self) -> Option<&(String, String)> {
        match self.sandboxes.as_slice() {
            [only] => Some(only),
            several => several.iter().find(|(_, task)| task == USUAL_TASK),
        }
    }
}

impl Kind {
    const ALL: [Self; 3] = [Self::Diff, Self::Upload, Self::Download];

    fn name(self) -> &'static str {
        match self {
            Self::Diff => "diff",
            Self::Upload => "upload_file",
            Self::Download => "download_files",
        }
    }

    /// What it is for, its arguments, and those that are required.
    fn description(self) -> (String, Value, Vec<&'static str>) {
        let text = |description: &str| json!({ "type": "string", "description": description });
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
        }
    }

    pub(super) async fn call(
        self,
        sandbox: &Sandbox,
        arguments: JsonObject,
        mut received: Received,
    ) -> Outcome<Answer> {
        match self {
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
