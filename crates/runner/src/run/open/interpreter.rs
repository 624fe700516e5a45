//! Interpreters that keep their variables from one cell of code to the next.
//!
//! Each is a command that runs `interpreter.py`. It takes cells on standard input, and reports on a
//! pipe of its own. Like all else in the sandbox it is hostile, so the runner only learns from it
//! which files to read. Those go through the scanner.

use std::collections::{BTreeMap, HashMap};
use std::future::pending;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use stockade_protocol::Code;
use stockade_protocol::open::{Cell, CellError, Source, Start};
use stockade_protocol::run::{RunEvent, RunId, RunResult, Status};
use stockade_scan::Redactor;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::commands::{Child, Decided, KILL};
use super::record::{Cut, Record, Steering};
use super::registry::Caller;
use super::sandbox::OpenSandbox;
use crate::isolation::{Endpoint, Error, Exit, Program, failed};
use crate::run::outcome;

const PROGRAM: &str = include_str!("interpreter.py");
const DEFAULT_CONTEXT: &str = "default";
const MOST_CONTEXTS: usize = 16;
const INTERRUPT: u8 = 2;
/// A kernel ignores an interrupt between two cells, so it is sent again and again.
const INTERRUPT_PAUSE: Duration = Duration::from_millis(500);
/// The interrupts after which a cell that a limit stops is killed, with its interpreter.
const MOST_INTERRUPTS: u32 = 10;
const MOST_REPORT_BYTES: usize = 1 << 20;
const MOST_RESULTS: usize = 32;
/// The results of one cell, as JSON. They travel in one frame, with the report's texts.
const MOST_RESULT_BYTES: usize = 2 << 20;

/// A sandbox's interpreters, by name.
#[derive(Default)]
pub(super) struct Contexts(Mutex<HashMap<String, Arc<Context>>>);

#[derive(Default)]
struct Context {
    /// Cells wait here for their turn.
    interpreter: tokio::sync::Mutex<Option<Interpreter>>,
    /// The cell whose turn it is or last was.
    latest: Mutex<Option<RunId>>,
}

/// Dropping it kills it.
struct Interpreter {
    child: Child,
    reports: Endpoint,
    cells: u64,
}

/// The line that ends a cell. An empty line before it says that the cell can be interrupted.
#[derive(Deserialize)]
struct Report {
    is_jupyter: bool,
    results: Vec<Displayed>,
    error: Option<CellError>,
    truncated: bool,
}

#[derive(Deserialize)]
struct Displayed {
    text: Option<String>,
    /// The media types that it has a file for.
    kinds: Vec<String>,
}

impl OpenSandbox {
    pub(super) async fn run_code(&self, code: Source, caller: Caller) {
        let id = code.id.unwrap_or_else(RunId::generate);
        let name = code.context.as_deref().unwrap_or(DEFAULT_CONTEXT);
        let line = ["code".to_owned(), code.source.clone()];
        let (record, signals) = Record::new(id, false, &line, self.allowance.left());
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
            _ => self
                .start_interpreter(&decided)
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

    async fn start_interpreter(&self, decided: &Decided) -> Result<Interpreter, Error> {
        let (reports, far) = std::io::pipe().map_err(failed)?;
        let mut command = decided.command.clone();
        command.program = Program::Connected("python3".to_owned());
        Ok(Interpreter {
            child: Child::of(self.run.sandbox.spawn(command, &[far.as_fd()]).await?)?,
            reports: Endpoint::new(reports.into()).map_err(failed)?,
            cells: 0,
        })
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

impl Interpreter {
    /// It ignores an empty line, which fails to arrive once it has died.
    async fn is_alive(&self) -> bool {
        self.send(b"\n").await
    }

    async fn send(&self, line: &[u8]) -> bool {
        match &self.child.stdin {
            Some(stdin) => stdin.write_all(line).await.is_ok(),
            None => false,
        }
    }

    /// Gives the cell's report, or else the interpreter's end. Also returns what stopped the cell.
    async fn converse(
        &self,
        source: &str,
        steering: &mut Steering<'_>,
    ) -> Result<(Result<Report, Exit>, Option<Cut>), Error> {
        let (process, began, mut stopped_for) =
            (&self.child.process, CancellationToken::new(), None);
        let ask = async {
            let line =
                json!({ "source": source.trim_start_matches('\u{feff}'), "count": self.cells })
                    .to_string()
                    + "\n";
            self.send(line.as_bytes()).await;
            match self.report(&began).await {
                Some(report) => report,
                None => pending().await,
            }
        };
        let steer = async {
            let mut interrupts = 0;
            loop {
                let again = async {
                    began.cancelled().await;
                    tokio::time::sleep(INTERRUPT_PAUSE).await;
                };
                let cut = tokio::select! {
                    cut = steering.next() => Some(cut),
                    () = again, if stopped_for.is_some() => None,
                };
                let is_limit = |cut: &Cut| matches!(cut, Cut::Timeout | Cut::Flood);
                stopped_for = stopped_for.filter(is_limit).or(cut).or(stopped_for);
                interrupts += u32::from(stopped_for.as_ref().is_some_and(is_limit));
                if cut == Some(Cut::Signal(KILL as u8)) || interrupts > MOST_INTERRUPTS {
                    process.signal(KILL);
                } else if began.is_cancelled() {
                    process.signal(INTERRUPT.into());
                }
            }
        };
        let answer = tokio::select! {
            biased;
            report = ask => Ok(report),
            exit = process.exit() => Err(exit?),
            never = steer => never,
        };
        Ok((answer, stopped_for))
    }

    /// `None` if the interpreter has ended, or has been killed for a report that is none.
    async fn report(&self, began: &CancellationToken) -> Option<Report> {
        let (mut line, never) = (Vec::new(), CancellationToken::new());
        while line.len() <= MOST_REPORT_BYTES && (line.len() < 2 || !line.ends_with(b"\n")) {
            line.extend(self.reports.read(&never).await.ok()??);
            began.cancel();
        }
        let report = serde_json::from_slice(&line);
        report.inspect_err(|_| self.child.process.signal(KILL)).ok()
    }
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        self.child.process.signal(KILL);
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
