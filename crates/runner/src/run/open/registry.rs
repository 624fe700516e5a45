//! Finds an open sandbox by its id, and carries a caller's operation to it.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use stockade_protocol::Code;
use stockade_protocol::open::{self, Operation};
use stockade_protocol::run::{RunEvent, RunId, RunInput, RunResult, Status};
use stockade_protocol::snapshot::Terms;
use tokio::sync::{mpsc, oneshot, watch};

use crate::isolation::Motion;

/// The open sandboxes of a runner.
#[derive(Clone, Debug, Default)]
pub(crate) struct OpenSandboxes(Arc<Mutex<Known>>);

#[derive(Debug, Default)]
struct Known {
    open: HashMap<RunId, Handle>,
    /// What to say of those that ended last. A server may ask before it has stored their results.
    ended: VecDeque<RunResult>,
}

const MOST_ENDINGS: usize = 1024;

/// The callers' end of an [`Inbox`].
#[derive(Clone, Debug)]
struct Handle {
    requests: mpsc::Sender<Request>,
    /// How many callers wait for an operation.
    callers: watch::Sender<usize>,
    ended: watch::Receiver<Option<RunResult>>,
}

/// The operations that wait for one sandbox. Dropping it takes that out of [`OpenSandboxes`].
pub(crate) struct Inbox {
    id: RunId,
    sandboxes: OpenSandboxes,
    requests: mpsc::Receiver<Request>,
    callers: watch::Receiver<usize>,
    ended: watch::Sender<Option<RunResult>>,
}

pub(super) struct Request {
    pub(super) operation: Operation,
    /// What a snapshot gets. No caller can give these.
    pub(super) terms: Option<Terms>,
    pub(super) input: mpsc::Receiver<RunInput>,
    pub(super) caller: Caller,
}

/// Whoever waits for an operation.
pub(super) struct Caller {
    pub(super) events: mpsc::Sender<RunEvent>,
    result: oneshot::Sender<RunResult>,
}

/// Counts a caller as waiting, for as long as it lives.
struct Waiting(watch::Sender<usize>);

impl OpenSandboxes {
    /// Has `sandbox` do the operation, or returns `None` if there is no such sandbox.
    pub(crate) async fn operate(
        &self,
        sandbox: RunId,
        operation: Operation,
        terms: Option<Terms>,
        input: mpsc::Receiver<RunInput>,
        events: mpsc::Sender<RunEvent>,
    ) -> Option<RunResult> {
        let Handle {
            requests,
            callers,
            mut ended,
        } = self.lock().open.get(&sandbox)?.clone();
        let _waiting = Waiting::begin(callers);
        let is_close = matches!(operation, Operation::Close);
        let (result, answered) = oneshot::channel();
        let caller = Caller { events, result };
        let request = Request {
            operation,
            terms,
            input,
            caller,
        };
        let is_taken = requests.send(request).await.is_ok();
        if let Ok(result) = answered.await {
            return Some(result);
        }
        let whole = ended.wait_for(Option::is_some).await.ok()?.clone()?;
        Some(match (is_close, is_taken) {
            (true, _) => whole,
            (false, true) => cut_short(whole),
            (false, false) => open::not_open_after(&whole),
        })
    }

    /// Operations for `id` wait in the inbox from now on, even while its sandbox is being prepared.
    pub(crate) fn register(&self, id: RunId) -> Inbox {
        let (requests, unread) = mpsc::channel(16);
        let (callers, counted) = watch::channel(0);
        let (end, ended) = watch::channel(None);
        self.lock().open.insert(
            id,
            Handle {
                requests,
                callers,
                ended,
            },
        );
        Inbox {
            id,
            sandboxes: self.clone(),
            requests: unread,
            callers: counted,
            ended: end,
        }
    }

    /// Says that `sandbox` is not open, and why if it ended lately.
    pub(crate) fn not_open(&self, sandbox: RunId, node: &str) -> RunResult {
        let known = self.lock();
        let ending = known.ended.iter().rfind(|ending| ending.id == sandbox);
        ending.map_or_else(|| open::not_open(sandbox, node, None), Clone::clone)
    }

    fn lock(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Inbox {
    pub(super) async fn next(&mut self) -> Option<Request> {
        self.requests.recv().await
    }

    /// Takes no more operations.
    pub(super) fn close(&mut self) {
        self.requests.close();
    }

    /// Ends when no caller has waited for anything for `time`.
    /// That time starts again when the sandbox is thawed.
    pub(super) fn idleness(
        &self,
        time: Duration,
        mut motion: watch::Receiver<Motion>,
    ) -> impl Future<Output = ()> + use<> {
        let mut callers = self.callers.clone();
        async move {
            while callers.wait_for(|count| *count == 0).await.is_ok() {
                let is_running = *motion.borrow_and_update() == Motion::Running;
                tokio::select! {
                    biased;
                    _ = callers.changed() => {}
                    Ok(()) = motion.changed() => {}
                    () = tokio::time::sleep(time), if is_running => return,
                }
            }
        }
    }

    /// Tells all who still wait how the run ended.
    pub(crate) fn finish(self, result: &RunResult) {
        let mut known = self.sandboxes.lock();
        if known.ended.len() == MOST_ENDINGS {
            known.ended.pop_front();
        }
        known.ended.push_back(open::not_open_after(result));
        drop(known);
        self.ended.send_replace(Some(result.clone()));
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.sandboxes.lock().open.remove(&self.id);
    }
}

impl Caller {
    /// With no result, the caller hears how the sandbox ended.
    pub(super) fn answer(self, result: Option<RunResult>) {
        if let Some(result) = result {
            drop(self.result.send(result));
        }
    }
}

impl Waiting {
    fn begin(callers: watch::Sender<usize>) -> Self {
        callers.send_modify(|count| *count += 1);
        Self(callers)
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

/// The result of an operation during which the sandbox ended.
fn cut_short(mut whole: RunResult) -> RunResult {
    if whole.status == Status::Exited {
        whole.status = Status::Cancelled;
        whole.set_problem(Code::SandboxClosed.problem("the sandbox was closed"));
    }
    RunResult {
        exit_code: None,
        outputs: Vec::new(),
        ..whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sandbox_that_has_just_ended_says_why() {
        let (sandboxes, id) = (OpenSandboxes::default(), RunId::generate());
        let message = || sandboxes.not_open(id, "node").message.unwrap();
        assert!(!message().contains("it was closed"));
        let closed = RunResult::new(id, "shell", "node", 0, Status::Exited);
        sandboxes.register(id).finish(&closed);
        assert!(message().contains("it was closed"));
    }
}
