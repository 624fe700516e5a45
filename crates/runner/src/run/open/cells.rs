//! The operation `code`: runs a cell in an interpreter, and lets its results out.
//!
//! Like all else in the sandbox an interpreter is hostile, so the runner only learns from it which
//! files to read. Those go through the scanner.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use stockade_protocol::Code;
use stockade_protocol::open::{Cell, CellError, Source, Start};
use stockade_protocol::run::{RunEvent, RunId, RunResult, Status};
use stockade_scan::Redactor;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::child::KILL;
use super::interpreter::{Context, INTERRUPT, Interpreter, PROGRAM, Report};
use super::record::{Cut, Record, Steering};
use super::registry::Caller;
use super::sandbox::OpenSandbox;
use crate::isolation::Exit;
use crate::run::outcome;

const DEFAULT_CONTEXT: &str = "default";
const MOST_CONTEXTS: usize = 16;
const MOST_RESULTS: usize = 32;
/// The results of one cell, as JSON. They travel in one frame, with the report's texts.
const MOST_RESULT_BYTES: usize = 2 << 20;

impl OpenSandbox {
    pub(super) async fn run_code(&self, code: Source, caller: Caller) {
        let id = code.id.unwrap_or_else(RunId::generate);
        let name = code.context.as_deref().unwrap_or(DEFAULT_CONTEXT);
        let line = ["code".to_owned(), code.source.clone()];
        let (record, signals) = Record::new(id, false, &line, self.output_share());
        let context = match self
            .context(name)
            .and_then(|context| Ok((context, self.enter(&record)?)))
        {
            Ok((context, true)) => context,
            Ok((_, false)) => {
                let result = self.wait(id, &caller.events).await;
                return caller.answer(result);
            }
            Err(refused) => return caller.answer(Some(*refused)),
        };
        record.begun.cancel();
        if let Some(latest) = context.latest.lock().filter(|_| code.restart) {
            self.signal(latest, KILL as u8);
        }
        let owner = code.id.is_none().then_some(&caller.events);
        let mut steering = Steering::new(&record, signals, code.timeout, owner);
        let result = tokio::select! {
            biased;
            mut slot = context.interpreter.lock() => {
                *context.latest.lock() = Some(id);
                slot.take_if(|_| code.restart);
                let cell = self.cell(&code, name, &mut slot, &record, &mut steering, &caller.events);
                cell.await.unwrap_or_else(|refused| Some(*refused))
            }
            _ = steering.next() => {
                let problem = Code::Cancelled.problem("the code did not run: an earlier cell was still running");
                Some(self.failure(Status::Cancelled, problem))
            }
        };
        result
            .iter()
            .for_each(|result| self.run.job.observer.operated(result));
        self.finish(&record, Some(caller), result);
    }

    pub(super) fn interrupt(&self, context: Option<&str>) -> RunResult {
        let name = context.unwrap_or(DEFAULT_CONTEXT);
        let Some(context) = self.contexts.0.lock().get(name).cloned() else {
            return self.refuse(
                Code::NotFound.problem(format!("the sandbox has no interpreter {name:?}")),
            );
        };
        if let Some(latest) = *context.latest.lock() {
            self.signal(latest, INTERRUPT);
        }
        self.success(self.run.job.id)
    }

    fn context(&self, name: &str) -> Result<Arc<Context>, Box<RunResult>> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let mut contexts = self.contexts.0.lock();
        let problem = if !(1..=64).contains(&name.len()) || !name.bytes().all(is_plain) {
            Code::Invalid.problem("an interpreter's name has 1 to 64 letters, digits, `-` and `_`")
        } else if contexts.len() >= MOST_CONTEXTS && !contexts.contains_key(name) {
            let problem = Code::Limit.problem(format!(
                "a sandbox has at most {MOST_CONTEXTS} interpreters"
            ));
            problem.hint("Restart one of them.")
        } else {
            return Ok(Arc::clone(contexts.entry(name.to_owned()).or_default()));
        };
        Err(self.refuse(problem).into())
    }

    /// Runs one cell. An interpreter that is still there afterwards goes back into `slot`.
    async fn cell(
        &self,
        code: &Source,
        context: &str,
        slot: &mut Option<Interpreter>,
        record: &Record,
        steering: &mut Steering<'_>,
        events: &mpsc::Sender<RunEvent>,
    ) -> Result<Option<RunResult>, Box<RunResult>> {
        let folder = format!("/tmp/stockade-results/{context}");
        let kinds = BTreeMap::from_iter(
            Cell::KINDS.map(|(kind, extension, is_binary)| (kind, (extension, is_binary))),
        );
        let settings = json!({ "folder": folder, "kinds": kinds, "plain": code.plain, "most_results": MOST_RESULTS });
        let start = Start {
            argv: ["python3", "-u", "-c", PROGRAM, &settings.to_string()]
                .map(Into::into)
                .into(),
            ..Start::default()
        };
        let decided = self.decide(record.id, &start)?;
        let not_started = |error| Box::new(outcome::not_started(&decided.job, &error));
        let before = self.circumstances().map_err(not_started)?;
        let mut interpreter = match slot.take() {
            Some(old) if old.is_alive().await => old,
            _ => Interpreter::start(&self.run.sandbox, decided.command.clone())
                .await
                .map_err(not_started)?,
        };
        interpreter.cells += 1;

        let over = CancellationToken::new();
        let converse = async {
            let ended = interpreter.converse(&code.source, steering).await;
            over.cancel();
            ended
        };
        let output = self.pass_both_on(&interpreter.child, &over, record, Some(events));
        let ((answer, cut), ()) = tokio::try_join!(converse, output).map_err(not_started)?;
        let cut = cut.or(record.flooded.is_cancelled().then_some(Cut::Flood));
        let process = &interpreter.child.process;
        let report = match answer {
            Ok(report) => report,
            Err(exit) => {
                let ended = before.after(exit, cut, code.timeout);
                let result = self.describe(ended, &decided, record, Some(process)).await;
                return Ok(result.map(with_variables_lost));
            }
        };
        let exit = Exit::Code(report.error.is_some().into());
        let ended = before.after(exit, cut, code.timeout);
        let Some(mut result) = self.describe(ended, &decided, record, None).await else {
            return Ok(None);
        };
        let count = slot.insert(interpreter).cells;
        self.add_cell(report, count, &folder, &mut result).await;
        Ok(Some(result))
    }

    /// Texts are redacted like any output, and every other kind of result is scanned as a file.
    async fn add_cell(&self, report: Report, count: u64, folder: &str, result: &mut RunResult) {
        let mut is_cut = report.truncated || report.results.len() > MOST_RESULTS;
        let mut text = |text: String| {
            let fits = self.allowance.take(text.len() as u64) == text.len() as u64;
            is_cut |= !fits;
            let redacted = Redactor::new(&self.secrets).redact(text.as_bytes());
            if fits {
                String::from_utf8_lossy(&redacted).into_owned()
            } else {
                String::new()
            }
        };
        let error = report.error.map(|error| CellError {
            name: text(error.name),
            value: text(error.value),
            traceback: text(error.traceback),
        });
        let displayed = report.results.into_iter().take(MOST_RESULTS);
        let displayed =
            Vec::from_iter(displayed.map(|shown| (shown.text.map(&mut text), shown.kinds)));
        let (mut results, mut room) = (Vec::new(), MOST_RESULT_BYTES);
        for (number, (plain, kinds)) in displayed.into_iter().enumerate() {
            let mut forms =
                BTreeMap::from_iter(plain.map(|plain| ("text/plain".to_owned(), plain)));
            let has_file = |(kind, ..): &(&str, _, _)| kinds.iter().any(|had| had == kind);
            for (kind, extension, is_binary) in Cell::KINDS.into_iter().filter(has_file) {
                let path = format!("{folder}/{count}-{number}.{extension}");
                let Some(bytes) = self.read_result(&path, room, result).await else {
                    continue;
                };
                let content = match is_binary {
                    true => BASE64_STANDARD.encode(bytes),
                    false => String::from_utf8_lossy(&bytes).into_owned(),
                };
                match room.checked_sub(json!(content).to_string().len()) {
                    Some(left) => {
                        room = left;
                        forms.insert(kind.to_owned(), content);
                    }
                    None => is_cut = true,
                }
            }
            results.push(forms);
        }
        result.truncated |= is_cut;
        let kernel = if report.is_jupyter {
            "jupyter"
        } else {
            "python"
        }
        .to_owned();
        result.cell = Some(Box::new(Cell {
            kernel,
            count,
            results,
            error,
        }));
    }

    /// A file's content, if policy releases it and it has at most `room` bytes.
    async fn read_result(&self, path: &str, room: usize, cell: &mut RunResult) -> Option<Vec<u8>> {
        let (events, mut received) = mpsc::channel(4);
        let read = async {
            let events = events;
            self.conclude(self.read(path, None, &events), &events).await
        };
        let gather = async {
            let mut content = Vec::new();
            while let Some(event) = received.recv().await {
                if let RunEvent::Stdout(bytes) = event
                    && content.len() <= room
                {
                    content.extend(bytes);
                }
            }
            content
        };
        let (read, content) = tokio::join!(read, gather);
        let read = read?;
        let is_whole = read.exit_code == Some(0) && content.len() <= room;
        let is_released = read.outputs.iter().all(|output| output.released);
        cell.truncated |= !is_whole;
        cell.outputs.extend(read.outputs);
        cell.denials.extend(read.denials);
        (is_whole && is_released).then_some(content)
    }
}

fn with_variables_lost(mut result: RunResult) -> RunResult {
    const LOST: &str = "the interpreter has ended, and its variables are lost";
    match result.problem.take() {
        Some(problem) if problem.code == Code::CannotExecute => result.set_problem(problem),
        Some(problem) => result.set_problem(outcome::in_context(LOST, problem)),
        None => result.set_problem(Code::Cancelled.problem(LOST)),
    }
    result
}
