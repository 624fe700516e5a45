//! What the runner needs of an audit log. A node supplies one for each run.

use std::fmt::Debug;
use std::time::Duration;

use futures_util::future::BoxFuture;
use stockade_policy::{Answer, Caller, Denial, Grant, Node};
use stockade_protocol::audit::{HashedInputs, Traffic};
use stockade_protocol::open::Operation;
use stockade_protocol::run::{RunId, RunRequest, RunResult};
use stockade_protocol::suspect::Kept;

use crate::isolation::ProgramStart;

/// Who asked for what, and where.
#[derive(Clone, Copy)]
pub struct RunFacts<'a> {
    /// The run's id.
    pub id: RunId,
    /// What the caller asks for.
    pub request: &'a RunRequest,
    /// Who asks.
    pub caller: &'a Caller,
    /// This host, as policies see it.
    pub node: &'a Node,
    /// Its verdict, likewise.
    pub verdict: &'a stockade_policy::NodeVerdict,
    /// The revision that decides.
    pub revision: u64,
}

/// What a run does besides asking policy.
pub enum Activity<'a> {
    /// Its task has started a program.
    Program(ProgramStart),
    /// Its caller has given it files.
    Inputs(HashedInputs),
    /// Its task has printed a credential.
    Printed {
        /// `stdout` or `stderr`.
        stream: &'static str,
        /// What it was.
        what: &'a str,
        /// Whether the caller got it, which is so unless it is a stored secret.
        released: bool,
    },
    /// Its network has closed, after these bytes.
    Traffic(Vec<Traffic>),
    /// Its files have been kept.
    Kept(&'a Kept),
}

/// Records one run.
pub trait AuditLog: Debug + Send + Sync {
    /// Waits until all that was recorded so far would survive a crash, or says why it cannot.
    fn on_disk(&self) -> BoxFuture<'_, Result<(), String>>;
    /// Whether the log is too far behind for anything new to start.
    fn is_full(&self) -> bool;
    /// The run has its grant.
    fn started(&self, job: RunFacts<'_>, grant: &Grant, trace_id: Option<String>);
    /// Policy has answered a question about the running task.
    fn answered(&self, answer: Answer<'_>);
    /// The task was denied something.
    fn denied(&self, denial: &Denial);
    /// Something has changed around the run.
    fn progressed(&self, progress: Progress);
    /// The run is over, granted or not. `start_time` is how long its command took to start.
    fn ended(&self, job: RunFacts<'_>, result: &RunResult, start_time: Option<Duration>);
    /// An operation in an open sandbox is about to be carried out.
    fn operating(&self, operation: &Operation);
    /// The run has done something else.
    fn noted(&self, activity: Activity<'_>);
    /// The files of `result` have been scanned.
    fn scanned(&self, result: &RunResult);
}

/// What changes around a running task, without its doing.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Progress {
    /// The run follows this revision from now on.
    Revised(u64),
    /// Its proxy has taken the newest revision.
    NetworkRevised,
    /// Some time has passed.
    Waited,
}
