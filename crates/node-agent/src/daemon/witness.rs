//! What a node knows of the time between its passes of the suite, and the passes that were asked for.

use std::{
    collections::BTreeMap,
    fs::File,
    future::pending,
    io::{BufRead, BufReader},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use stockade_protocol::{
    bundle::Seal,
    evidence::{Interim, SignedPass},
    sync::ActivePolicy,
    transfer::{Digest, Digester},
};
use tokio::sync::{OnceCell, watch};

use super::error::Result;

/// A node that has not looked at the clock for this long was suspended.
const SUSPENDED: SignedDuration = SignedDuration::from_secs(15);
/// Further outages are joined to the last.
const MAX_OUTAGES: usize = 16;
/// Keeps a pass short, so that a canary's trial never waits long for its turn.
const TASKS_PER_PASS: usize = 4;

pub(super) struct Witness {
    binary: Option<Arc<File>>,
    binary_digest: OnceCell<Option<Digest>>,
    account: Mutex<Account>,
    /// The number of requests to probe everything again.
    requests: watch::Sender<u64>,
    round: Mutex<Option<Round>>,
    /// How many of those requests have been served, and the last pass that it took.
    served: watch::Sender<(u64, Option<SignedPass>)>,
}

/// How things stand with the node at one moment. Its grants follow from its revision and its labels.
#[derive(Default)]
pub(super) struct Situation {
    pub(super) in_contact: bool,
    pub(super) seal: Option<Seal>,
    pub(super) labels: BTreeMap<String, String>,
}

/// The passes that serve the requests up to one.
struct Round {
    requests: u64,
    tasks_left: Vec<String>,
}

/// The time since the last pass, up to `looked`.
struct Account {
    interim: Interim,
    looked: Timestamp,
    situation: Situation,
}

impl Account {
    fn new(now: Timestamp) -> Self {
        Self {
            interim: Interim {
                process: now,
                previous: None,
                offline: Vec::new(),
                revision_changed: None,
            },
            looked: now,
            situation: Situation::default(),
        }
    }

    fn look(&mut self, now: Timestamp, situation: Situation) {
        let before = std::mem::replace(&mut self.looked, now);
        let earlier = std::mem::replace(&mut self.situation, situation);
        if !earlier.in_contact || now.duration_since(before) > SUSPENDED {
            let outages = &mut self.interim.offline;
            let is_full = outages.len() >= MAX_OUTAGES;
            match outages.last_mut() {
                Some((_, end)) if is_full || *end == before => *end = now,
                _ => outages.push((before, now)),
            }
        }
        if earlier.seal != self.situation.seal || earlier.labels != self.situation.labels {
            self.interim.revision_changed.get_or_insert(now);
        }
    }
}

impl Witness {
    /// Call this before root is given up, after which the binary may not be readable.
    pub(super) fn new() -> Self {
        // An unoptimised binary is large, and tests start hundreds of nodes.
        let is_spared =
            cfg!(debug_assertions) && std::env::var_os("STOCKADE_TEST_NO_DIGEST").is_some();
        let binary = File::open("/proc/self/exe").ok().filter(|_| !is_spared);
        Self {
            binary: binary.map(Arc::new),
            binary_digest: OnceCell::new(),
            account: Mutex::new(Account::new(Timestamp::now())),
            requests: watch::Sender::default(),
            round: Mutex::default(),
            served: watch::Sender::default(),
        }
    }

    /// The SHA-256 of the running binary, even if its file has been replaced.
    pub(super) async fn binary(&self) -> Option<Digest> {
        let compute = || async {
            let file = self.binary.clone()?;
            tokio::task::spawn_blocking(move || digest(&file))
                .await
                .ok()?
        };
        *self.binary_digest.get_or_init(compute).await
    }

    /// Notes how things stand, and returns the time since the last pass.
    pub(super) fn look(&self, situation: Situation) -> Interim {
        let mut account = self.account.lock();
        account.look(Timestamp::now(), situation);
        account.interim.clone()
    }

    /// Ends the time since the last pass with the one that `record` signs and spools.
    pub(super) fn conclude(
        &self,
        situation: Situation,
        record: impl FnOnce(Interim) -> Result<SignedPass>,
    ) -> Result<()> {
        let mut account = self.account.lock();
        account.look(Timestamp::now(), situation);
        let signed = record(account.interim.clone())?;
        account.interim.previous = Some(signed.pass.digest());
        account.interim.offline.clear();
        account.interim.revision_changed = None;
        let ended = self.round.lock().take_if(|it| it.tasks_left.is_empty());
        if let Some(Round { requests, .. }) = ended {
            self.served.send_replace((requests, Some(signed)));
        }
        Ok(())
    }

    /// Has the host and every task probed again, from now on. Returns the last of those passes.
    pub(super) async fn request(&self) -> Option<SignedPass> {
        let mut own = 0;
        self.requests.send_modify(|requests| {
            *requests += 1;
            own = *requests;
        });
        let mut served = self.served.subscribe();
        let served = served.wait_for(|(requests, _)| *requests >= own).await;
        served.ok()?.1.clone()
    }

    /// Waits until a pass has been asked for, and returns its tasks. Requests that wait together
    /// share their passes.
    pub(super) async fn wanted(&self, active: Option<&ActivePolicy>) -> Vec<String> {
        let Some(ActivePolicy { policies, .. }) = active else {
            return pending().await;
        };
        let served = self.served.borrow().0;
        let mut requests = self.requests.subscribe();
        drop(requests.wait_for(|requests| *requests > served).await);
        let mut round = self.round.lock();
        let Round { tasks_left, .. } = round.get_or_insert_with(|| Round {
            requests: *requests.borrow(),
            tasks_left: policies.tasks().map(|task| task.name.clone()).collect(),
        });
        tasks_left.retain(|task| policies.task(Some(task)).is_ok());
        let count = tasks_left.len().min(TASKS_PER_PASS);
        tasks_left.drain(..count).collect()
    }
}

fn digest(file: &File) -> Option<Digest> {
    let (mut reader, mut digester) = (
        BufReader::with_capacity(256 << 10, file),
        Digester::default(),
    );
    loop {
        let part = reader.fill_buf().ok()?;
        let length = part.len();
        if length == 0 {
            return Some(digester.finish());
        }
        digester.add(part);
        reader.consume(length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_without_contact_or_without_running_is_an_outage() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let contact = |in_contact| Situation {
            in_contact,
            ..Situation::default()
        };
        let mut account = Account::new(at(0));
        let looks = [
            (1, true),
            (6, true),
            (8, false),
            (13, false),
            (14, true),
            (19, true),
            (60, true),
        ];
        for (second, in_contact) in looks {
            account.look(at(second), contact(in_contact));
        }
        let expected = [(0, 1), (8, 14), (19, 60)].map(|(from, to)| (at(from), at(to)));
        assert_eq!(account.interim.offline, expected);
        for second in 61..200 {
            account.look(at(second), contact(second % 2 == 1));
        }
        assert_eq!(account.interim.offline.len(), MAX_OUTAGES);
        assert_eq!(account.interim.offline.last().unwrap().1, at(199));
    }
}
