//! The store in sled, for a single replica.

use std::{
    io,
    ops::ControlFlow,
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use stockade_durable::{Group, Map, Sizes};
use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_blocking,
};

use super::{Changes, Range};
use crate::error::{Context, Error, Result};

const SIZES: Sizes = Sizes {
    journal: 2 << 20,
    ahead: 256 << 10,
};
/// How long a lazy commit waits for a durable one to take it to the disk.
const LAZY_DELAY: Duration = Duration::from_millis(200);
const WRITE_PATIENCE: Duration = Duration::from_secs(60);
const WRITING: &str = "cannot write to the store";
const READING: &str = "cannot read the store";

pub(crate) struct Embedded {
    shared: Arc<Shared>,
    /// After a failed write memory and disk may differ, and only reopening the store mends that.
    failure: OnceLock<Error>,
}

struct Shared {
    map: Map,
    /// The commits that will go to the disk together, with one sync.
    waiting: Mutex<Vec<(Changes, oneshot::Sender<Result<bool>>)>>,
    sync_is_planned: AtomicBool,
}

impl Embedded {
    pub(super) async fn open(folder: &Path) -> Result<Self> {
        let path = folder.join("store");
        let open = move || {
            Map::open(&path, SIZES).map_err(|error| {
                let hint = match error.kind() {
                    io::ErrorKind::InvalidData => "restore a backup into a new data folder",
                    _ => {
                        "one process at a time can use a data folder, and its disk needs free space"
                    }
                };
                let message = format!("cannot open the store in {}: {error}", path.display());
                Error::unavailable(message).hint(hint)
            })
        };
        Ok(Self {
            shared: Arc::new(Shared {
                map: spawn_blocking(open).await??,
                waiting: Mutex::default(),
                sync_is_planned: AtomicBool::new(false),
            }),
            failure: OnceLock::new(),
        })
    }

    pub(super) fn failure(&self) -> Option<Error> {
        match self.shared.map.check().context(WRITING) {
            Ok(()) => self.failure.get().cloned(),
            Err(error) => Some(self.fail(error)),
        }
    }

    fn check(&self) -> Result<()> {
        self.failure().map_or(Ok(()), Err)
    }

    fn fail(&self, error: Error) -> Error {
        let hinted = || error.hint("free space on its disk, then start the server again");
        self.failure.get_or_init(hinted).clone()
    }

    pub(super) async fn get(&self, key: &str) -> Result<Option<String>> {
        // A loop of reads never waits, and must still let other tasks run.
        tokio::task::consume_budget().await;
        self.check()?;
        self.shared.map.get(key).context(READING)
    }

    pub(super) async fn scan(&self, range: &Range) -> Result<Vec<(String, String)>> {
        tokio::task::consume_budget().await;
        self.check()?;
        let keys = range.start.as_str()..range.end.as_str();
        let found = self.shared.map.scan(keys, range.descending, range.limit);
        found.context(READING)
    }

    /// Sends every document as of one moment. Commits go on meanwhile.
    pub(super) async fn dump(&self, sink: mpsc::Sender<(String, String)>) -> Result<()> {
        self.check()?;
        let shared = Arc::clone(&self.shared);
        let send = move |key, text| match sink.blocking_send((key, text)) {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        };
        spawn_blocking(move || shared.map.dump(send).context(READING)).await?
    }

    pub(super) async fn commit(&self, changes: Changes) -> Result<bool> {
        tokio::task::consume_budget().await;
        self.check()?;
        let durable = changes.durable;
        let outcome = match self.shared.commit_at_once(changes) {
            ControlFlow::Break(outcome) => outcome.context(WRITING),
            ControlFlow::Continue(changes) => self.commit_in_turn(changes).await,
        };
        if !durable {
            self.plan_sync();
        }
        outcome.map_err(|error| self.failure().unwrap_or(error))
    }

    async fn commit_in_turn(&self, changes: Changes) -> Result<bool> {
        let (done, outcome) = oneshot::channel();
        let is_first = {
            let mut waiting = self.shared.waiting.lock();
            waiting.push((changes, done));
            waiting.len() == 1
        };
        if is_first {
            let shared = Arc::clone(&self.shared);
            spawn_blocking(move || shared.commit_waiting());
        }
        let outcome = tokio::time::timeout(WRITE_PATIENCE, outcome).await;
        let outcome = outcome.context(WRITING).map_err(|stuck| self.fail(stuck))?;
        outcome.context("the server is stopping")?
    }

    fn plan_sync(&self) {
        if self.shared.sync_is_planned.swap(true, Ordering::SeqCst) {
            return;
        }
        let shared = Arc::downgrade(&self.shared);
        tokio::spawn(async move {
            tokio::time::sleep(LAZY_DELAY).await;
            if let Some(shared) = shared.upgrade() {
                shared.sync_is_planned.store(false, Ordering::SeqCst);
                // The map keeps a failure, and gives it to whoever uses it next.
                spawn_blocking(move || shared.map.sync().ok());
            }
        });
    }
}

impl Shared {
    /// Commits on this thread if nothing need be waited for, and otherwise hands the changes back.
    fn commit_at_once(&self, changes: Changes) -> ControlFlow<io::Result<bool>, Changes> {
        let group = (!changes.durable).then(|| self.map.try_begin()).flatten();
        let Some(mut group) = group else {
            return ControlFlow::Continue(changes);
        };
        let staged = stage(&mut group, changes);
        ControlFlow::Break(group.commit(false).and(staged))
    }

    fn commit_waiting(&self) {
        let mut group = self.map.begin();
        let waiting = std::mem::take(&mut *self.waiting.lock());
        let durable = waiting.iter().any(|(changes, _)| changes.durable);
        let staged = waiting
            .into_iter()
            .map(|(changes, done)| (stage(&mut group, changes).context(READING), done));
        let staged = Vec::from_iter(staged);
        let committed = group.commit(durable).context(WRITING);
        for (outcome, done) in staged {
            done.send(committed.clone().and(outcome)).ok();
        }
    }
}

/// Adds the writes to the group, unless something that they depend on has changed.
fn stage(group: &mut Group<'_>, changes: Changes) -> io::Result<bool> {
    for (key, expected) in &changes.expected {
        if group.get(key)? != *expected {
            return Ok(false);
        }
    }
    for (key, value) in changes.writes {
        group.set(key, value);
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn of_commits_that_share_a_sync_and_a_key_only_the_first_applies() {
        let folder = tempfile::tempdir().unwrap();
        let store = crate::store::Store::Embedded(Embedded::open(folder.path()).await.unwrap());
        let mut claims = Vec::new();
        for claimant in 0..20 {
            let mut claim = store.begin();
            assert_eq!(claim.get::<usize>("key").await.unwrap(), None);
            claim.put("key", &claimant).unwrap();
            claims.push(claim.commit());
        }
        let won = futures_util::future::try_join_all(claims).await.unwrap();
        assert_eq!(won.iter().filter(|won| **won).count(), 1);
        let winner = won.iter().position(|won| *won);
        assert_eq!(store.get("key").await.unwrap(), winner);
    }
}
