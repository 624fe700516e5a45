//! An administrator's hold on one run: the way from a node's link to the task.

use std::sync::Arc;

use parking_lot::Mutex;
use stockade_protocol::suspect::{Frozen, Kept, LiveRun, Measure};
use stockade_protocol::{Code, Problem};
use tokio::sync::{mpsc, oneshot};

const MOST_WAITING: usize = 4;

/// Freezes one run, thaws it and keeps its files, for as long as its task is under way.
#[derive(Clone, Default)]
pub struct Custody(Arc<Shared>);

#[derive(Default)]
struct Shared {
    frozen: Mutex<Option<Frozen>>,
    line: Mutex<Option<Line>>,
}

type Request = (Measure, oneshot::Sender<Result<Option<Kept>, Problem>>);

/// A look has a way of its own, so that it does not wait until files have been kept.
#[derive(Clone)]
struct Line {
    measures: mpsc::Sender<Request>,
    looks: mpsc::Sender<oneshot::Sender<LiveRun>>,
}

/// The run's end of a [`Custody`]. Dropping it says that the task is over.
pub(crate) struct Attendance {
    custody: Custody,
    pub(crate) measures: mpsc::Receiver<Request>,
    pub(crate) looks: mpsc::Receiver<oneshot::Sender<LiveRun>>,
}

impl Custody {
    /// Takes a measure, after those that came before. [`Measure::Keep`] gives an archive.
    pub async fn take(&self, measure: Measure) -> Result<Option<Kept>, Problem> {
        let (answer, answered) = oneshot::channel();
        drop(self.line()?.measures.send((measure, answer)).await);
        answered
            .await
            .unwrap_or_else(|_| Err(Self::not_under_way()))
    }

    /// How the run stands.
    pub async fn look(&self) -> Result<LiveRun, Problem> {
        let (answer, answered) = oneshot::channel();
        drop(self.line()?.looks.send(answer).await);
        answered.await.map_err(|_| Self::not_under_way())
    }

    /// Who has frozen the run, if it is frozen.
    pub fn frozen(&self) -> Option<Frozen> {
        self.0.frozen.lock().clone()
    }

    /// Why nothing can be done about a run.
    pub fn not_under_way() -> Problem {
        Code::Conflict.problem("its task has ended, or has not started yet")
    }

    pub(crate) fn attend(&self) -> Attendance {
        let (measures, looks) = (mpsc::channel(MOST_WAITING), mpsc::channel(MOST_WAITING));
        *self.0.line.lock() = Some(Line {
            measures: measures.0,
            looks: looks.0,
        });
        Attendance {
            custody: self.clone(),
            measures: measures.1,
            looks: looks.1,
        }
    }

    pub(crate) fn set_frozen(&self, frozen: Option<Frozen>) {
        *self.0.frozen.lock() = frozen;
    }

    fn line(&self) -> Result<Line, Problem> {
        self.0.line.lock().clone().ok_or_else(Self::not_under_way)
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        self.custody.0.line.lock().take();
        self.custody.set_frozen(None);
    }
}
