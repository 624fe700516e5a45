//! An interpreter: a command that runs `interpreter.py`, and keeps its variables from cell to cell.
//!
//! It takes cells on standard input, and reports on a pipe of its own.

use std::collections::HashMap;
use std::future::pending;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use stockade_protocol::open::CellError;
use stockade_protocol::run::RunId;
use tokio_util::sync::CancellationToken;

use super::child::{Child, KILL};
use super::record::{Cut, Steering};
use crate::isolation::{Command, Endpoint, Error, Exit, Program, Sandbox, failed};

pub(super) const PROGRAM: &str = include_str!("interpreter.py");
pub(super) const INTERRUPT: u8 = 2;
/// A kernel ignores an interrupt between two cells, so it is sent again and again.
const INTERRUPT_PAUSE: Duration = Duration::from_millis(500);
/// The interrupts after which a cell that a limit stops is killed, with its interpreter.
const MOST_INTERRUPTS: u32 = 10;
const MOST_REPORT_BYTES: usize = 1 << 20;

/// A sandbox's interpreters, by name.
#[derive(Default)]
pub(super) struct Contexts(pub(super) Mutex<HashMap<String, Arc<Context>>>);

#[derive(Default)]
pub(super) struct Context {
    /// Cells wait here for their turn.
    pub(super) interpreter: tokio::sync::Mutex<Option<Interpreter>>,
    /// The cell whose turn it is or last was.
    pub(super) latest: Mutex<Option<RunId>>,
}

/// Dropping it kills it.
pub(super) struct Interpreter {
    pub(super) child: Child,
    reports: Endpoint,
    pub(super) cells: u64,
}

/// The line that ends a cell. An empty line before it says that the cell can be interrupted.
#[derive(Deserialize)]
pub(super) struct Report {
    pub(super) is_jupyter: bool,
    pub(super) results: Vec<Displayed>,
    pub(super) error: Option<CellError>,
    pub(super) truncated: bool,
}

#[derive(Deserialize)]
pub(super) struct Displayed {
    pub(super) text: Option<String>,
    /// The media types that it has a file for.
    pub(super) kinds: Vec<String>,
}

impl Interpreter {
    pub(super) async fn start(sandbox: &Sandbox, mut command: Command) -> Result<Self, Error> {
        let (reports, far) = std::io::pipe().map_err(failed)?;
        command.program = Program::Connected("python3".to_owned());
        Ok(Self {
            child: Child::of(sandbox.spawn(command, &[far.as_fd()]).await?)?,
            reports: Endpoint::new(reports.into()).map_err(failed)?,
            cells: 0,
        })
    }

    /// It ignores an empty line, which fails to arrive once it has died.
    pub(super) async fn is_alive(&self) -> bool {
        self.send(b"\n").await
    }

    async fn send(&self, line: &[u8]) -> bool {
        match &self.child.stdin {
            Some(stdin) => stdin.write_all(line).await.is_ok(),
            None => false,
        }
    }

    /// Gives the cell's report, or else the interpreter's end. Also returns what stopped the cell.
    pub(super) async fn converse(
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
