//! Operations that steer a command or an interpreter in an open sandbox, and what they return.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use stockade_policy::TimeSpan;
use utoipa::ToSchema;

use super::id::RunId;
use super::request::TerminalSize;
use crate::problem::{Code, Problem};

/// A command with every choice. Its first fields are those of `exec`.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Start {
    /// A ULID that the caller made. The command then outlives its caller's connection, and a
    /// repeated request follows it and does not run it again.
    pub id: Option<RunId>,
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// Variables to add to the sandbox's.
    pub env: BTreeMap<String, String>,
    /// The folder in which it starts.
    pub cwd: Option<String>,
    /// The start of standard input.
    pub stdin: String,
    /// Kills the command, and all that it started, after this time.
    #[schema(value_type = Option<String>, example = "30s")]
    pub timeout: Option<TimeSpan>,
    /// Answers as soon as the command has started.
    pub background: bool,
    /// Keeps standard input open for the operation `input`.
    pub keep_stdin: bool,
    /// Gives it a terminal of this size, whose input stays open.
    pub terminal: Option<TerminalSize>,
    /// Gives it one pipe for both of its streams.
    pub join_streams: bool,
    /// In a sandbox with root inside, the name or number of the user that it runs as.
    pub user: Option<String>,
}

/// More standard input for a command.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// The command's id.
    pub command: RunId,
    /// A ULID that the caller made. If the latest input had it too, no byte is written twice.
    #[serde(default)]
    pub id: Option<RunId>,
    /// Text to write.
    #[serde(default)]
    pub text: String,
    /// Bytes to write after the text.
    #[serde(default)]
    pub base64: String,
    /// Ends the input afterwards. On a terminal, that types the end-of-file key.
    #[serde(default)]
    pub close: bool,
}

impl Input {
    /// An input of any bytes.
    pub fn new(command: RunId, bytes: &[u8], close: bool) -> Self {
        Self {
            command,
            id: None,
            text: String::new(),
            base64: BASE64_STANDARD.encode(bytes),
            close,
        }
    }

    /// All that it writes.
    pub fn bytes(&self) -> Result<Vec<u8>, Problem> {
        let mut bytes = self.text.clone().into_bytes();
        match BASE64_STANDARD.decode_vec(&self.base64, &mut bytes) {
            Ok(()) => Ok(bytes),
            Err(error) => Err(Code::Invalid.problem(format!("`base64` is not base64: {error}"))),
        }
    }
}

/// Python source for an interpreter that keeps its variables.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    /// As for a command. The operation `signal` with this id interrupts the code.
    pub id: Option<RunId>,
    /// The code.
    pub source: String,
    /// The interpreter's name. By default, `default`.
    pub context: Option<String>,
    /// Interrupts the code after this time.
    #[schema(value_type = Option<String>, example = "30s")]
    pub timeout: Option<TimeSpan>,
    /// Ends the interpreter first, with whatever it is running.
    pub restart: bool,
    /// If an interpreter has to be started, makes it plain Python even where there is Jupyter.
    pub plain: bool,
}

/// What an interpreter made of some code.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
pub struct Cell {
    /// `jupyter` or `python`.
    pub kernel: String,
    /// The cell's number in its interpreter. With 1, no earlier variables existed.
    pub count: u64,
    /// What it displayed, and its last value. Each maps media types to the content, which is in
    /// base64 if the type is binary. Whatever policy withheld is absent.
    pub results: Vec<BTreeMap<String, String>>,
    /// The exception that ended it.
    pub error: Option<CellError>,
}

impl Cell {
    /// The media types that a result can have besides `text/plain`. Each has its files' extension,
    /// and says whether it is binary.
    pub const KINDS: [(&str, &str, bool); 10] = [
        ("image/png", "png", true),
        ("image/jpeg", "jpg", true),
        ("image/gif", "gif", true),
        ("application/pdf", "pdf", true),
        ("image/svg+xml", "svg", false),
        ("text/html", "html", false),
        ("text/markdown", "md", false),
        ("text/latex", "tex", false),
        ("text/csv", "csv", false),
        ("application/json", "json", false),
    ];

    /// The size of its texts.
    pub fn bytes(&self) -> usize {
        let results = self.results.iter().flat_map(BTreeMap::values);
        let error = self
            .error
            .iter()
            .flat_map(|error| [&error.value, &error.traceback]);
        results.chain(error).map(String::len).sum()
    }
}

/// An exception.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
pub struct CellError {
    /// Its class.
    pub name: String,
    /// Its message.
    pub value: String,
    /// The whole of it, as Python prints it.
    pub traceback: String,
}

/// How an open sandbox stands. The operations `status` and `extend` give it as standard output.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct SandboxStatus {
    /// Why it runs no more commands, if so. Its files can still be collected.
    pub ended: Option<String>,
    /// `task`, or `root` if it has root inside.
    pub user: String,
    /// Its wall time, with every extension.
    pub wall_ms: u64,
    /// The time until it reaches that. Once it has ended, the time left to collect its files.
    pub left_ms: u64,
    /// How long it may go unused.
    pub idle_ms: u64,
    /// What is left of its `output` limit.
    pub output_left_bytes: u64,
    /// What its creator probably did not intend.
    pub warning: Option<String>,
    /// The commands that are running, oldest first.
    pub commands: Vec<RunningCommand>,
}

/// A command that has not ended.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RunningCommand {
    /// Its id.
    pub id: RunId,
    /// The start of its command line.
    pub command: String,
    /// Whether it has a terminal.
    pub terminal: bool,
    /// How long it has run.
    pub wall_ms: u64,
}
