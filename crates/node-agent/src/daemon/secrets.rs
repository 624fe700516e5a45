//! Keeps the secrets of running tasks up to date, as the replicas tell of changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use stockade_egress::Secrets;
use stockade_protocol::{
    audit::{Event, Operated, What},
    frame::FrameError,
    link::Assignment,
    quic::Channel,
    run::RunId,
    secrets::{FromHolder, Standing, ToHolder, Versioned},
    sync::ActivePolicy,
};
use tokio::sync::watch;

use crate::audit::Spool;

/// The secrets of all runs on this node.
#[derive(Default)]
pub(super) struct RunSecrets(watch::Sender<State>);

#[derive(Default)]
struct State {
    /// The latest that any replica has said of each secret.
    standings: BTreeMap<String, Standing>,
    runs: BTreeMap<RunId, Holder>,
}

/// A run that has secrets.
struct Holder {
    id: RunId,
    task: String,
    caller: String,
    spool: Arc<Spool>,
    secrets: Secrets,
    versions: BTreeMap<String, Versions>,
}

/// The values of one secret that a run has had.
struct Versions {
    newest: Timestamp,
    /// The first that an open connection may have sent. `None` once all have been ended.
    oldest: Option<Timestamp>,
}

/// A run that lacks this version of this secret.
type Lack = (RunId, String, Timestamp);

/// A run's secrets follow the fleet's until this is dropped.
pub(super) struct Following<'a>(&'a RunSecrets, RunId);

impl Drop for Following<'_> {
    fn drop(&mut self) {
        let Self(RunSecrets(state), id) = self;
        state.send_if_modified(|state| state.runs.remove(id).is_some());
    }
}

impl RunSecrets {
    /// Enters a run. A secret that was ended while the run was on its way is ended here.
    pub(super) fn follow(
        &self,
        assignment: &Assignment,
        secrets: &Secrets,
        spool: &Arc<Spool>,
    ) -> Option<Following<'_>> {
        if assignment.secrets.is_empty() {
            return None;
        }
        let versions = assignment.secrets.keys().map(|name| {
            let known = assignment.secret_versions.get(name);
            let newest = known.copied().unwrap_or(Timestamp::MIN);
            let oldest = Some(newest);
            (name.clone(), Versions { newest, oldest })
        });
        let mut holder = Holder {
            id: assignment.id,
            task: assignment.request.task_name().to_owned(),
            caller: assignment.requester.name.clone(),
            spool: Arc::clone(spool),
            secrets: secrets.clone(),
            versions: versions.collect(),
        };
        self.0.send_modify(|state| {
            holder.apply_endings(&state.standings);
            state.runs.insert(holder.id, holder);
        });
        Some(Following(self, assignment.id))
    }

    /// Completes when this secret's use is next ended.
    pub(super) async fn await_end(&self, name: &str) {
        let ended = |state: &State| state.standings.get(name).and_then(|it| it.ended);
        let mut states = self.0.subscribe();
        let before = ended(&states.borrow());
        drop(states.wait_for(|state| ended(state) != before).await);
    }

    /// Serves one replica's stream.
    pub(super) async fn answer(
        &self,
        mut channel: Channel,
        mut revisions: watch::Receiver<Option<ActivePolicy>>,
    ) -> Result<(), FrameError> {
        let mut states = self.0.subscribe();
        let (mut asked, mut awaited, mut unconfirmed) = (BTreeSet::new(), None, None);
        loop {
            let lacks = states.borrow_and_update().lacks();
            asked.retain(|lack| lacks.contains(lack));
            if awaited.is_none() {
                if let Some(lack) = lacks.into_iter().find(|lack| !asked.contains(lack)) {
                    let (run, name, _) = lack.clone();
                    awaited = Some((run, name.clone()));
                    asked.insert(lack);
                    channel.send(FromHolder::Want { run, name }).await?;
                } else if let Some(number) = unconfirmed.take() {
                    channel.send(FromHolder::Applied(number)).await?;
                }
            }
            tokio::select! {
                message = channel.reader.expect() => match message? {
                    ToHolder::Standings(standings) => self.learn(standings),
                    ToHolder::Confirm(number) => unconfirmed = Some(number),
                    ToHolder::Value(value) => {
                        if let Some(((run, name), value)) = awaited.take().zip(value) {
                            self.renew(run, &name, &value);
                        }
                    }
                },
                _ = states.changed() => {}
                // A value that the last revision denied may be permitted now.
                Ok(()) = revisions.changed() => asked.clear(),
            }
        }
    }

    fn learn(&self, standings: BTreeMap<String, Standing>) {
        self.0.send_modify(|state| {
            for (name, told) in standings {
                let known = state.standings.entry(name).or_default();
                known.set = known.set.max(told.set);
                known.ended = known.ended.max(told.ended);
            }
            for holder in state.runs.values_mut() {
                holder.apply_endings(&state.standings);
            }
        });
    }

    fn renew(&self, run: RunId, name: &str, value: &Versioned) {
        self.0.send_modify(|state| {
            let ended = state.standings.get(name).and_then(|it| it.ended);
            if let Some(holder) = state.runs.get_mut(&run)
                && Some(value.version) > ended
            {
                holder.renew(name, value);
            }
        });
    }
}

impl State {
    fn lacks(&self) -> BTreeSet<Lack> {
        let mut lacks = BTreeSet::new();
        for holder in self.runs.values() {
            for (name, held) in &holder.versions {
                let latest = self.standings.get(name).and_then(|it| it.set);
                let newer = latest.filter(|latest| *latest > held.newest);
                lacks.extend(newer.map(|version| (holder.id, name.clone(), version)));
            }
        }
        lacks
    }
}

impl Holder {
    fn apply_endings(&mut self, standings: &BTreeMap<String, Standing>) {
        let mut names = Vec::new();
        for (name, held) in &mut self.versions {
            if let Some(ended) = standings.get(name).and_then(|it| it.ended)
                && held.oldest.take_if(|oldest| *oldest <= ended).is_some()
            {
                // If the run had a later value already, it now lacks that and asks again.
                held.newest = ended;
                names.push(name.clone());
            }
        }
        names.iter().for_each(|name| self.end(name));
    }

    fn renew(&mut self, name: &str, Versioned { version, value }: &Versioned) {
        let held = self.versions.get_mut(name);
        let Some(held) = held.filter(|held| held.newest < *version) else {
            return;
        };
        held.newest = *version;
        held.oldest.get_or_insert(*version);
        match self.secrets.renew(name, &String::from_utf8_lossy(&value.0)) {
            Ok(true) => self.announce("secret_changed", name),
            Ok(false) => {}
            Err(error) => {
                tracing::warn!(run = %self.id, %error, "a run cannot take a secret's new value");
                self.end(name);
            }
        }
    }

    fn end(&self, name: &str) {
        self.secrets.end(name);
        self.announce("secret_ended", name);
    }

    /// As an `operation`, since an earlier version's client fails on a kind that it does not know.
    fn announce(&self, change: &str, name: &str) {
        tracing::info!(run = %self.id, secret = name, "{change}");
        let what = What::Operation(Operated::new(change, &[name.to_owned()]));
        self.spool
            .add(Event::of_run(self.id, &self.task, &self.caller, what));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use stockade_protocol::Blob;
    use tokio_util::sync::CancellationToken;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[tokio::test]
    async fn replicas_may_tell_of_changes_in_any_order() {
        let folder = tempfile::tempdir().unwrap();
        let spool = Arc::new(Spool::open(&folder.path().join("spool"), 1 << 20).unwrap());
        let (node, id, mut secrets) =
            (RunSecrets::default(), RunId::generate(), Secrets::default());
        secrets.insert("A", "value-1").unwrap();
        let assignment = serde_json::from_value(json!({
            "id": id, "request": {}, "requester": {"name": "ann", "groups": []}, "revision": 1,
            "secrets": {"A": ""}, "secret_versions": {"A": at(1)},
            "streams_input": false, "keep_output": false,
        }));
        let end = |second| {
            let (set, ended) = (None, Some(at(second)));
            node.learn([("A".into(), Standing { set, ended })].into());
        };
        let renew = |second| {
            let value = Blob(format!("value-{second}").into());
            let version = at(second);
            node.renew(id, "A", &Versioned { version, value });
            secrets.current("A").map(|it| it.expose().to_owned())
        };

        // The run was on its way when the secret was ended.
        end(2);
        let _following = node.follow(&assignment.unwrap(), &secrets, &spool);
        assert_eq!(renew(1), None);
        assert_eq!(renew(5).unwrap(), "value-5");
        assert_eq!(renew(4).unwrap(), "value-5");
        end(3);
        assert_eq!(renew(7).unwrap(), "value-7");

        // A connection may still have the fifth value, though the run has a later one.
        let connection = CancellationToken::new();
        let _loan = secrets.lend("A", &connection);
        end(6);
        assert!(connection.is_cancelled());
        assert_eq!(renew(7).unwrap(), "value-7");
    }
}
