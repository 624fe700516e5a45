//! The open sandbox of a task with a free command, and the files that come out of it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use stockade_client::Backend;
use stockade_policy::TimeSpan;
use stockade_protocol::open::{Entry, EntryKind, Operation, SandboxStatus};
use stockade_protocol::run::{RunEvent, RunId, RunInput, RunResult, Status};
use stockade_protocol::transfer::{CHUNK_BYTES, RelativePath};
use tokio::sync::{Mutex, mpsc};

use super::answer::{Answer, not_delivered};
use super::arguments::{Outcome, invalid};
use super::arrivals::{Arrivals, MOST_FILES};
use super::ongoing::Ongoing;
use super::operate::{follow, operate, succeeded};
use super::resources::LARGEST_BYTES;

/// The folders beneath `/output` that are searched for new files.
const MOST_FOLDERS: usize = 64;
/// The new files that one call saves in the `--out` folder.
const MOST_SAVED: usize = 1000;
/// Many images have no bash.
const BASH_OR_SH: [&str; 3] = [
    "sh",
    "-c",
    r#"command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0""#,
];

pub(super) struct Sandbox {
    backend: Backend,
    id: RunId,
    is_in_image: bool,
    has_told_of_end: AtomicBool,
    pub(super) ongoing: Ongoing,
    /// The files of `/output` that the model has been told of, with their times of change.
    reported: Mutex<HashMap<String, i64>>,
}

impl Sandbox {
    pub(super) fn new(backend: Backend, id: RunId, is_in_image: bool) -> Self {
        Self {
            is_in_image,
            has_told_of_end: false.into(),
            ongoing: Ongoing::new(backend.clone(), id),
            backend,
            id,
            reported: Mutex::default(),
        }
    }

    /// Does one thing that has no content, and gives each of its events to `take`.
    pub(super) async fn operate(
        &self,
        operation: Operation,
        take: impl FnMut(RunEvent),
    ) -> RunResult {
        operate(&self.backend, self.id, operation, take).await
    }

    /// The result and the standard output of an operation that must succeed.
    pub(super) async fn require(&self, operation: Operation) -> Outcome<(RunResult, Vec<u8>)> {
        let mut stdout = Vec::new();
        let take = |event| {
            if let RunEvent::Stdout(bytes) = event {
                stdout.extend(bytes);
            }
        };
        let result = succeeded(self.operate(operation, take).await)?;
        Ok((result, stdout))
    }

    /// One that has reached its time counts as ended only once the model has been told so, and has
    /// had a chance to collect its files.
    pub(super) async fn has_ended(&self) -> bool {
        match self.status().await {
            Ok(status) => status.ended.is_some() && self.has_told_of_end.load(Ordering::Relaxed),
            Err(result) => result.status == Status::Lost,
        }
    }

    async fn status(&self) -> Outcome<SandboxStatus> {
        serde_json::from_slice(&self.require(Operation::Status).await?.1).map_err(invalid)
    }

    /// Says how much time is left, after adding `seconds` if its whole time is then at most `longest`.
    pub(super) async fn time(
        &self,
        seconds: Option<u32>,
        longest: Option<TimeSpan>,
    ) -> Outcome<Answer> {
        if let Some(by) = seconds.map(|seconds| u64::from(seconds) * 1000) {
            let _turn = self.reported.lock().await;
            if Some(TimeSpan(self.status().await?.wall_ms + by)) > longest {
                let most = longest.map_or("no more time".to_owned(), |time| {
                    format!("at most {time} in all")
                });
                return Err(invalid(format!(
                    "the user allows {most}; the server's flag --extend-up-to sets that"
                )));
            }
            self.require(Operation::Extend { by: TimeSpan(by) }).await?;
        }
        let (result, json) = self.require(Operation::Status).await?;
        let status: SandboxStatus = serde_json::from_slice(&json).map_err(invalid)?;
        let left = format!("{} seconds are left.", status.left_ms / 1000);
        Ok(Answer {
            notes: status.ended.into_iter().chain([left]).collect(),
            ..result.into()
        })
    }

    /// The arguments that run a command line.
    pub(super) fn shell(&self, line: String) -> Vec<String> {
        let shell = if self.is_in_image {
            &BASH_OR_SH[..]
        } else {
            &["bash", "-c"]
        };
        shell
            .iter()
            .map(ToString::to_string)
            .chain([line])
            .collect()
    }

    /// Adds a note if the call has failed because the sandbox has reached its time.
    pub(super) async fn note_its_end(&self, answer: &mut Answer) {
        if matches!(answer.result.status, Status::Lost | Status::Limit)
            && self
                .status()
                .await
                .is_ok_and(|status| status.ended.is_some())
        {
            self.has_told_of_end.store(true, Ordering::Relaxed);
            let note = "The sandbox runs nothing more. Get its diff and its files now: the next command gets a new one.";
            answer.notes.push(note.into());
        }
    }

    pub(super) async fn write(&self, path: String, content: Bytes) -> Outcome<RunResult> {
        let chunks = content.chunks(CHUNK_BYTES);
        let (sender, input) = mpsc::channel(chunks.len() + 1);
        let chunks = chunks.map(|chunk| RunInput::Stdin(content.slice_ref(chunk)));
        for message in chunks.chain([RunInput::StdinClosed]) {
            sender.send(message).await.ok();
        }
        let write = Operation::Write { path, text: None };
        succeeded(
            follow(
                |events| self.backend.operate(self.id, write, input, events),
                drop,
            )
            .await,
        )
    }

    /// Scans and adds the files of `/output` that have changed since the last call.
    pub(super) async fn add_new_files(&self, answer: &mut Answer) {
        if let Err(result) = self.fetch_new_files(answer).await {
            answer.notes.push(match result.status {
                Status::Lost => {
                    "The sandbox has ended, and its files are gone. The next call gets a new one."
                        .into()
                }
                _ => format!(
                    "Not all of /output could be read: {}",
                    result.message.unwrap_or_default()
                ),
            });
        }
    }

    async fn fetch_new_files(&self, answer: &mut Answer) -> Outcome<()> {
        let mut reported = self.reported.lock().await;
        let (largest, most) = match answer.received.arrivals.has_folder() {
            true => (u64::MAX, MOST_SAVED),
            false => (LARGEST_BYTES, MOST_FILES),
        };
        let (mut unread, mut failure) = (Vec::new(), Ok(()));
        for (path, entry) in self.output_files(&mut answer.notes).await? {
            if reported.insert(path.clone(), entry.changed_ns) == Some(entry.changed_ns) {
                continue;
            }
            if entry.bytes > largest || answer.result.outputs.len() >= most {
                unread.push(path);
                continue;
            }
            match self
                .fetch(&path, entry.bytes, &mut answer.received.arrivals)
                .await
            {
                Ok(result) => answer.result.outputs.extend(result.outputs),
                Err(result) if result.status == Status::Exited => failure = Err(result),
                Err(result) => return Err(result),
            }
        }
        answer.notes.extend(not_delivered(&Vec::from_iter(
            unread.iter().map(String::as_str),
        )));
        failure
    }

    /// Every node knows `read`. A download does not hold the file in memory.
    async fn fetch(&self, name: &str, bytes: u64, arrivals: &mut Arrivals) -> Outcome<RunResult> {
        let (path, name) = (
            format!("/output/{name}"),
            RelativePath::new(name).map_err(invalid)?,
        );
        if bytes <= LARGEST_BYTES {
            let (result, content) = self.require(Operation::Read { path }).await?;
            if result.outputs.iter().any(|output| output.released) {
                arrivals.take_whole(name, content.into());
            }
            return Ok(result);
        }
        let take = |event| {
            if let RunEvent::Output(piece) = event
                && let Some(piece) = piece.moved(|_| Some(name.clone()))
            {
                arrivals.take(piece);
            }
        };
        let download = Operation::Download {
            path,
            exclude: Vec::new(),
        };
        succeeded(self.operate(download, take).await)
    }

    async fn output_files(&self, notes: &mut Vec<String>) -> Outcome<Vec<(String, Entry)>> {
        let (mut files, mut folders) = (Vec::new(), vec![String::new()]);
        for visited in 0..MOST_FOLDERS {
            let Some(folder) = folders.get(visited).cloned() else {
                break;
            };
            let path = format!("/output/{folder}");
            let (_, listing) = self.require(Operation::List { path }).await?;
            for entry in serde_json::from_slice::<Vec<Entry>>(&listing).map_err(invalid)? {
                match entry.kind {
                    EntryKind::File => files.push((format!("{folder}{}", entry.name), entry)),
                    EntryKind::Folder => folders.push(format!("{folder}{}/", entry.name)),
                    EntryKind::Link | EntryKind::Other => {}
                }
            }
        }
        if folders.len() > MOST_FOLDERS {
            notes.push(format!(
                "Only {MOST_FOLDERS} folders of /output are searched for new files."
            ));
        }
        Ok(files)
    }
}
