//! What a call gives back to the model: text, the same as structured content, and files.

use std::collections::VecDeque;

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Value, json};
use stockade_policy::Action;
use stockade_protocol::run::{Output, RunEvent, RunResult, Status};
use stockade_protocol::{Code, Problem};

use super::arrivals::{Arrivals, MOST_FILES};
use super::resources::{KeptFile, LARGEST_BYTES, Resources};

/// Of each stream and each text file, this much of the start is shown, and as much of the end.
const HALF_SHOWN_BYTES: usize = 6000;
/// Larger files come as links. In base64 this is just below what model APIs take as one image.
const LARGEST_SHOWN_BYTES: usize = 3 << 20;
const MOST_FILES_SHOWN: usize = 8;

pub(super) struct Answer {
    pub(super) result: RunResult,
    pub(super) received: Received,
    pub(super) notes: Vec<String>,
}

/// As much of a call's events as its answer needs.
#[derive(Default)]
pub(super) struct Received {
    stdout: Excerpt,
    stderr: Excerpt,
    /// One file for each of the result's released outputs, in their order.
    pub(super) arrivals: Arrivals,
}

/// An answer whose files have become resources.
struct Published {
    result: RunResult,
    stdout: String,
    stderr: String,
    files: Vec<File>,
    notes: Vec<String>,
}

struct File {
    output: Output,
    kept: Option<KeptFile>,
    /// Whether its content is part of the answer.
    is_shown: bool,
}

/// The start and the end of a text of any length.
#[derive(Default)]
struct Excerpt {
    start: Vec<u8>,
    end: VecDeque<u8>,
    left_out: usize,
}

impl From<RunResult> for Answer {
    fn from(result: RunResult) -> Self {
        Self {
            result,
            received: Received::default(),
            notes: Vec::new(),
        }
    }
}

impl Answer {
    /// The schema of the structured content.
    pub(super) fn schema() -> Value {
        let list = |items: &str| json!({ "type": "array", "items": { "type": items } });
        json!({
            "type": "object",
            "properties": {
                "status": { "type": "string", "description": "exited, signaled, limit, denied, invalid, cancelled, lost or error" },
                "exit_code": { "type": ["integer", "null"] },
                "signal": { "type": ["integer", "null"] },
                "message": { "type": ["string", "null"] },
                "stdout": { "type": "string" },
                "stderr": { "type": "string" },
                "limits_hit": list("string"),
                "denials": list("object"),
                "files": list("object"),
                "notes": list("string"),
            },
            "required": ["status", "stdout", "stderr", "denials", "files"],
        })
    }

    pub(super) fn into_result(self, resources: &Resources, is_structured: bool) -> CallToolResult {
        let published = self.publish(resources);
        let mut content = vec![ContentBlock::text(published.summary())];
        content.extend(published.files.iter().filter_map(File::block));
        let mut answer = match (published.result.status, published.result.exit_code) {
            (Status::Exited, Some(0)) => CallToolResult::success(content),
            _ => CallToolResult::error(content),
        };
        answer.structured_content = is_structured.then(|| published.structured());
        answer
    }

    fn publish(self, resources: &Resources) -> Published {
        let Self {
            mut result,
            received,
            mut notes,
        } = self;
        let has_folder = received.arrivals.has_folder();
        let (arrivals, note) = received.arrivals.finish();
        let (mut arrivals, mut files, mut shown) = (arrivals.into_iter(), Vec::new(), 0);
        for mut output in std::mem::take(&mut result.outputs) {
            let arrival = output.released.then(|| arrivals.next()).flatten();
            let kept = arrival.and_then(|arrival| {
                output.path = arrival.path;
                Some(resources.add(&output.path, arrival.content?.into()))
            });
            let fits = |kept: &KeptFile| {
                kept.content.len() <= LARGEST_SHOWN_BYTES || kept.text().is_some()
            };
            let is_shown = shown < MOST_FILES_SHOWN && kept.as_ref().is_some_and(fits);
            shown += usize::from(is_shown);
            files.push(File {
                output,
                kept,
                is_shown,
            });
        }
        notes.extend(note);
        let is_lost = |file: &&File| file.output.released && file.kept.is_none() && !has_folder;
        let lost = Vec::from_iter(files.iter().filter(is_lost).map(|file| &*file.output.path));
        notes.extend(not_delivered(&lost));
        let unnamed = files.len().saturating_sub(MOST_FILES);
        notes.extend((unnamed > 0).then(|| format!("{unnamed} more files are not listed.")));
        files.truncate(MOST_FILES);
        Published {
            result,
            stdout: received.stdout.text(),
            stderr: received.stderr.text(),
            files,
            notes,
        }
    }
}

impl Received {
    pub(super) fn new(arrivals: Arrivals) -> Self {
        Self {
            arrivals,
            ..Self::default()
        }
    }

    pub(super) fn take(&mut self, event: RunEvent) {
        match event {
            RunEvent::Stdout(bytes) => self.stdout.push(&bytes),
            RunEvent::Stderr(bytes) => self.stderr.push(&bytes),
            RunEvent::Output(piece) => self.arrivals.take(piece),
            _ => {}
        }
    }
}

impl File {
    /// What follows the answer's text for it. A short text file is whole in that text.
    fn block(&self) -> Option<ContentBlock> {
        let kept = self.kept.as_ref()?;
        let link = || ContentBlock::resource_link(kept.link());
        match (kept.text(), kept.image_type()) {
            _ if !self.is_shown => Some(link()),
            (Some(text), _) => (text.len() > 2 * HALF_SHOWN_BYTES).then(link),
            (None, Some(kind)) => Some(ContentBlock::image(kept.base64(), kind)),
            (None, None) => Some(ContentBlock::resource(kept.contents())),
        }
    }

    fn text(&self) -> Option<String> {
        let text = self.kept.as_ref().filter(|_| self.is_shown)?.text()?;
        let mut excerpt = Excerpt::default();
        excerpt.push(text.as_bytes());
        Some(excerpt.text())
    }
}

impl Published {
    fn structured(&self) -> Value {
        let file = |file: &File| {
            json!({
                "path": file.output.path,
                "bytes": file.output.bytes,
                "released": file.output.released,
                "findings": file.output.findings,
                "text": file.text(),
                "uri": file.kept.as_ref().map(|kept| &kept.uri),
            })
        };
        json!({
            "status": self.result.status,
            "exit_code": self.result.exit_code,
            "signal": self.result.signal,
            "message": self.result.message,
            "stdout": self.stdout,
            "stderr": self.stderr,
            "limits_hit": self.result.limits_hit,
            "denials": self.result.denials,
            "files": Vec::from_iter(self.files.iter().map(file)),
            "notes": self.notes,
        })
    }

    /// What Stockade has to say comes first, before anything that the task wrote.
    fn summary(&self) -> String {
        let RunResult {
            status,
            exit_code,
            signal,
            message,
            denials,
            ..
        } = &self.result;
        let mut parts = vec![match (exit_code, signal) {
            (Some(code), _) => format!("exit code {code}"),
            (_, Some(signal)) => format!("ended by signal {signal}"),
            _ => format!("status: {status}"),
        }];
        parts.extend(message.clone());
        parts.extend(self.notes.iter().cloned());
        // The message of a call that was denied, and each withheld file, already say why.
        for denial in denials
            .iter()
            .filter(|denial| !denial.is(Action::Release) && *status != Status::Denied)
        {
            parts.push(with_advice(denial, denial.advice.clone()));
        }
        parts.extend(self.files.iter().map(|file| describe(&file.output)));
        let streams = [("stdout", &self.stdout), ("stderr", &self.stderr)]
            .map(|(name, text)| (name.to_owned(), text.clone()));
        let files = self.files.iter();
        let files =
            files.filter_map(|file| Some((format!("{:?}", file.output.path), file.text()?)));
        let texts = streams
            .into_iter()
            .chain(files)
            .filter(|(_, text)| !text.is_empty());
        parts.extend(texts.map(|(name, text)| format!("--- {name}\n{}", text.trim_end())));
        parts.join("\n")
    }
}

impl Excerpt {
    fn push(&mut self, bytes: &[u8]) {
        let (start, rest) = bytes.split_at(bytes.len().min(HALF_SHOWN_BYTES - self.start.len()));
        self.start.extend(start);
        self.end.extend(rest);
        let excess = self.end.len().saturating_sub(HALF_SHOWN_BYTES);
        self.end.drain(..excess);
        self.left_out += excess;
    }

    fn text(&self) -> String {
        let mut bytes = self.start.clone();
        if self.left_out > 0 {
            let note = format!(
                "\n[{} bytes are left out here. Narrow the output to see them.]\n",
                self.left_out
            );
            bytes.extend(note.as_bytes());
        }
        bytes.extend(&self.end);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// The note for files that are not withheld, and still reach neither the model nor the user.
pub(super) fn not_delivered(paths: &[&str]) -> Option<String> {
    let first = paths.first()?;
    Some(format!(
        "{} files, such as {first:?}, were not delivered: a call returns {MOST_FILES} files of up to {} MiB \
         each. To get more, the user can start this server with --out.",
        paths.len(),
        LARGEST_BYTES >> 20
    ))
}

fn describe(output: &Output) -> String {
    let Output {
        path,
        bytes,
        released,
        findings,
        ..
    } = output;
    if *released {
        return format!("file {path:?}: {bytes} bytes");
    }
    let reasons = findings.iter().map(|finding| {
        let message = format!("{}: {}", finding.kind, finding.detail);
        with_advice(message, finding.advice.clone())
    });
    let what = if output.patch {
        "the change to"
    } else {
        "file"
    };
    format!(
        "{what} {path:?} was withheld: {}",
        Vec::from_iter(reasons).join("\n")
    )
}

/// A refusal and its advice, as the model reads them.
fn with_advice(refusal: impl std::fmt::Display, hint: Option<String>) -> String {
    Problem {
        hint,
        ..Code::Denied.problem(refusal)
    }
    .printed()
}
