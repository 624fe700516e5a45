//! Holds each team to its `max_runs` and `max_memory`, through all replicas.

use stockade_policy::{ByteSize, LimitRule, PolicySet, Team};
use stockade_protocol::run::RunRequest;

use super::{record::Record, service::Runs};
use crate::error::{Error, Result};

impl Runs {
    /// Stores the record of a run that is about to start, if its team has room for it.
    /// False if another run came first, and this one must try again.
    pub(super) async fn insert_within_quota(
        &self,
        record: &mut Record,
        request: &RunRequest,
    ) -> Result<bool> {
        let policies = self
            .state
            .snapshot()
            .target(&record.run.node)
            .policies
            .clone();
        let of_task = policies
            .as_deref()
            .and_then(|set| Some((set, set.team_of(&record.run.task)?)));
        let Some((set, team)) = of_task else {
            return self.records.insert(record).await;
        };
        record.memory_bytes = memory_of(set, request)?;
        if team.max_runs.is_none() && team.max_memory.is_none() {
            return self.records.insert(record).await;
        }
        let lock = self.admission.starts_of(&team.name);
        let _turn = lock.lock().await;
        let memory = record.memory_bytes;
        let admit = |held: &[u64]| check(team, held, memory);
        self.records.insert_if(record, &team.name, admit).await
    }
}

fn memory_of(set: &PolicySet, request: &RunRequest) -> Result<u64> {
    let asked = request.task_request(LimitRule::LowerOnly);
    let task = set.task(asked.task.as_deref());
    let limits = task.and_then(|task| task.limits.with(&asked.limits, asked.limit_rule));
    Ok(limits.map_err(Error::invalid)?.memory_bytes)
}

/// `held` has the memory of each run that the team has under way.
fn check(team: &Team, held: &[u64], memory: u64) -> Result<()> {
    let name = &team.name;
    let raise =
        |key: &str| format!("wait for one to end, or have `{key}` raised in [teams.{name}]");
    if let Some(most) = team.max_memory.filter(|most| memory > *most) {
        let (memory, most) = (ByteSize(memory), ByteSize(most));
        let message =
            format!("the run needs {memory}, and the team `{name}` may have {most} in all");
        return Err(Error::invalid(message).hint("ask for less with --memory"));
    }
    if team.max_runs.is_some_and(|most| held.len() as u64 >= most) {
        let message = format!(
            "the team `{name}` has {} runs under way, the most allowed",
            held.len()
        );
        return Err(Error::busy(message).hint(raise("max_runs")));
    }
    let used = held
        .iter()
        .fold(0, |sum: u64, one| sum.saturating_add(*one));
    if let Some(most) = team
        .max_memory
        .filter(|most| used.saturating_add(memory) > *most)
    {
        let [used, most, memory] = [used, most, memory].map(ByteSize);
        let message = format!(
            "the runs of the team `{name}` hold {used} of its {most}, and this one needs {memory}"
        );
        return Err(Error::busy(message).hint(raise("max_memory")));
    }
    Ok(())
}
