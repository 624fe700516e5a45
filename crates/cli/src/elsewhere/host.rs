//! macOS and Windows have no sandboxes and no store, so all that needs those is refused.

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};

use stockade_client::{Backend, wire::Run};
use stockade_policy::{Caller, Permit, Registry};
use stockade_protocol::quarantine::QuarantinedRun;
use stockade_protocol::run::{Output, RunId};
use stockade_protocol::snapshot::Snapshot;
use stockade_protocol::{Code, Problem};

pub(crate) fn needs_linux(what: &str) -> Problem {
    Code::Invalid
        .problem(format_args!("{what} needs Linux"))
        .hint(
            "to use a fleet from here, set STOCKADE_SERVER and run `stockade login`; \
         `stockade up` starts one on a Linux host",
        )
}

fn no_sandboxes() -> Problem {
    needs_linux("a sandbox on this host")
}

pub(crate) type Tool = String;

/// The flags of a local run. They are parsed, so that the refusal can name the real cause.
#[expect(dead_code, reason = "no run starts with them")]
pub(crate) struct LocalRun {
    pub(crate) policies: Option<PathBuf>,
    pub(crate) inputs: Vec<PathBuf>,
    pub(crate) read: Vec<PathBuf>,
    pub(crate) write: Vec<PathBuf>,
    pub(crate) execute: Vec<PathBuf>,
    pub(crate) tools: Vec<Tool>,
    pub(crate) registries: Vec<Registry>,
    pub(crate) trace: bool,
    pub(crate) permits: Vec<Permit>,
}

impl LocalRun {
    pub(crate) fn warning(&self, _: bool) -> Option<(String, &'static str)> {
        None
    }
}

pub(crate) fn start(_: LocalRun, _: bool) -> Result<Backend, Problem> {
    Err(no_sandboxes())
}

pub(crate) use start as for_one_run;

pub(crate) async fn sandboxes() -> miette::Result<Vec<Run>> {
    Err(no_sandboxes().into())
}

pub(crate) mod holder {
    use stockade_client::{Backend, not_started};
    use stockade_protocol::run::{RunEvent, RunId, RunInput, RunRequest, RunResult, Status};
    use stockade_protocol::{Problem, open::Operation};
    use tokio::sync::mpsc::{Receiver, Sender};

    use super::no_sandboxes;

    pub(crate) async fn launch(_: RunRequest) -> Result<RunId, Box<RunResult>> {
        Err(not_started(Status::Error, no_sandboxes()).into())
    }

    pub(crate) async fn keep_open(_: Result<Backend, Problem>) -> Result<(), Problem> {
        Err(no_sandboxes())
    }

    pub(crate) async fn operate(
        _: RunId,
        _: Operation,
        _: Receiver<RunInput>,
        _: Sender<RunEvent>,
    ) -> RunResult {
        not_started(Status::Error, no_sandboxes())
    }
}

pub(crate) fn snapshots() -> Result<Vec<Snapshot>, Problem> {
    Err(needs_linux("a snapshot on this host"))
}

pub(crate) fn remove_snapshot(_: RunId) -> Result<(), Problem> {
    snapshots().map(drop)
}

pub(crate) fn quarantine() -> miette::Result<Quarantine> {
    Err(needs_linux("a quarantine on this host").into())
}

/// There is never one.
pub(crate) enum Quarantine {}

impl Quarantine {
    pub(crate) fn runs(&self) -> io::Result<Vec<QuarantinedRun>> {
        match *self {}
    }

    pub(crate) fn files(&self, _: RunId) -> io::Result<Vec<Output>> {
        match *self {}
    }

    pub(crate) fn open(&self, _: RunId, _: &str, _: bool) -> io::Result<Option<io::Empty>> {
        match *self {}
    }
}

/// The user's name. This system's groups mean nothing to a node, so they are left out.
pub(crate) fn caller() -> Caller {
    let name = std::env::var(if cfg!(windows) { "USERNAME" } else { "USER" });
    Caller {
        name: name.unwrap_or_else(|_| "unknown".into()),
        groups: Vec::new(),
    }
}

#[expect(dead_code, reason = "no store is opened")]
pub(crate) enum Location {
    Folder(PathBuf),
    Database(String),
}

pub(crate) async fn backup_for(_: &Location, _: &Path, _: &[Recipient]) -> Result<(), Problem> {
    Err(needs_linux("a backup with --data or --database-url"))
}

pub(crate) async fn restore_with(_: &Path, _: &Location, _: &[PathBuf]) -> Result<(), Problem> {
    Err(needs_linux("restoring a backup"))
}

/// What looks like a public key of age. The server checks the rest.
pub(crate) struct Recipient(String);

impl Recipient {
    /// An empty list must not mean a backup in the clear, and a private key must not be sent.
    pub(crate) fn parse_all<'a>(
        texts: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<Self>, Problem> {
        let all = Vec::from_iter(texts.map(|text| Self(text.into())));
        let is_public = |Self(text): &Self| {
            text.starts_with("age1") && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
        };
        if all.is_empty() || !all.iter().all(is_public) {
            return Err(Code::Invalid
                .problem("an encrypted backup needs recipients, each a public key of age")
                .hint("`age-keygen -y KEY_FILE` prints one, which starts with `age1`"));
        }
        Ok(all)
    }
}

impl Display for Recipient {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
