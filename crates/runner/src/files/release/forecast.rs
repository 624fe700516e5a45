//! Guesses whether a run will leave files, so that its scanner's sandbox can be set up beforehand.
//!
//! A wrong guess costs only time: an unused sandbox is removed, and a missing one is made late.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use stockade_policy::Grant;
use stockade_protocol::run::RunResult;

use super::scan;
use crate::isolation::Limits;
use crate::job::Job;

const MOST_TASKS: usize = 64;

#[derive(Clone, Debug)]
pub(crate) enum Forecast {
    /// For a single run: it will if its caller asks for its files.
    AsAsked,
    /// It will if its task is among these, whose last runs did. The oldest is first.
    AsLastTime(Arc<Mutex<VecDeque<String>>>),
}

impl Default for Forecast {
    fn default() -> Self {
        Self::AsLastTime(Arc::default())
    }
}

impl Forecast {
    /// The limits of the job's scanner, if it is likely to need one soon.
    pub(crate) fn scanner_for(&self, job: &Job, grant: &Grant) -> Option<Limits> {
        let files = &job.request.files;
        let is_likely = files.patch
            || match self {
                Self::AsAsked => files.outputs,
                Self::AsLastTime(tasks) => tasks.lock().contains(&grant.task),
            };
        (is_likely && job.request.open.is_none()).then(|| scan::limits(grant))
    }

    pub(crate) fn learn(&self, result: &RunResult) {
        let Self::AsLastTime(tasks) = self else {
            return;
        };
        let mut tasks = tasks.lock();
        tasks.retain(|task| *task != result.task);
        if !result.outputs.is_empty() {
            tasks.push_back(result.task.clone());
        }
        if tasks.len() > MOST_TASKS {
            tasks.pop_front();
        }
    }
}
