//! A node's audit events, on its disk until a replica has them.
//!
//! Every command waits for its event to reach the disk, so that path is one write and one sync on
//! the command's own thread. All else happens once per [`LINGER`], and only if there are events.

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stockade_durable::Position;
use stockade_protocol::audit::{Act, Event, Stored, Suite, What, clipped};
use stockade_protocol::frame::FrameError;
use stockade_protocol::quic::Channel;
use stockade_protocol::suite::Verdict;
use stockade_runner::Disk;
use stockade_telemetry::{Gauge, meter};
use tokio::sync::{Notify, SetOnce, watch};

use super::backlog::{Backlog, Step};

/// Lets the events of a short run travel, and reach the replica's disk, together. It is also the
/// longest that an event which nobody waits for stays off the node's own disk.
const LINGER: Duration = Duration::from_millis(100);
/// While syncs take less than this, they block a thread of the runtime instead of waking another.
const QUICK_SYNC: Duration = Duration::from_millis(2);

static SPOOLED_BYTES: LazyLock<Gauge<u64>> = LazyLock::new(|| {
    meter()
        .u64_gauge("stockade.host.spool")
        .with_description("Audit events that no replica has yet")
        .with_unit("By")
        .build()
});

pub(crate) struct Spool {
    backlog: Backlog,
    folder: PathBuf,
    capacity: u64,
    /// What its disk had free when [`Spool::keep_flushing`] last looked.
    free_bytes: AtomicU64,
    /// Held by the one task that syncs for all who wait. It says whether the last sync was quick.
    syncing: Mutex<bool>,
    sync_ended: Notify,
    /// Whether [`Spool::keep_flushing`] has work that it has not yet begun.
    changed: AtomicBool,
    first_change: Notify,
    /// The events before this are on the disk, and have lingered. Only those are sent: a run's end
    /// that was sent and then forgotten would be made up anew.
    ready: watch::Sender<Position>,
    forgotten: Notify,
    full: watch::Sender<bool>,
    /// After a failed write memory and disk may differ, and only reopening the spool mends that.
    failure: SetOnce<String>,
    latest_verdict: Mutex<Option<Verdict>>,
    /// Held by the one replica that is being sent events. The others wait for it to fail.
    turn: tokio::sync::Mutex<()>,
}

impl Spool {
    /// Opens the spool, and ends the runs that the last process left open.
    pub(crate) fn open(path: &Path, capacity: u64) -> io::Result<Self> {
        let spool = Self {
            backlog: Backlog::open(path)?,
            folder: path.to_owned(),
            capacity,
            free_bytes: Disk::of(path)?.free.bytes.into(),
            syncing: Mutex::default(),
            sync_ended: Notify::new(),
            changed: AtomicBool::new(false),
            first_change: Notify::new(),
            ready: watch::Sender::default(),
            forgotten: Notify::new(),
            full: watch::Sender::default(),
            failure: SetOnce::new(),
            latest_verdict: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        };
        spool.note_change();
        Ok(spool)
    }

    /// Whether the node must take no new task. Those that run can still add their events.
    pub(crate) fn full(&self) -> watch::Receiver<bool> {
        self.full.subscribe()
    }

    /// Records that the node turned something away. Any replica may be the one that hears of it.
    pub(crate) fn add_refusal(&self, action: &str, detail: &str) {
        let (action, detail) = (action.to_owned(), clipped(detail));
        self.add(Event::now(What::Refusal(Act {
            action,
            detail,
            count: 1,
        })));
    }

    /// Records a pass of the suite, whose verdict later runs then carry.
    pub(crate) fn add_suite(&self, suite: Suite) {
        *self.latest_verdict.lock() = Some(suite.verdict);
        self.add(Event::now(What::Suite(suite)));
    }

    pub(super) fn latest_verdict(&self) -> Option<Verdict> {
        *self.latest_verdict.lock()
    }

    pub(crate) fn add(&self, event: Event) {
        self.write(event, Step::Other);
    }

    /// Adds a run's first event. Unless [`Spool::end`] follows, the next start adds `otherwise`.
    pub(super) fn begin(&self, event: Event, otherwise: &Event) {
        self.write(event, Step::Begin(otherwise));
    }

    /// Adds a run's last event.
    pub(super) fn end(&self, event: Event) {
        self.write(event, Step::End);
    }

    fn write(&self, event: Event, step: Step<'_>) {
        if self.attempt(|| self.backlog.add(event, step)).is_ok() {
            self.note_change();
        }
    }

    fn check(&self) -> Result<(), String> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Takes a step unless the spool has failed, and fails the spool if the step fails.
    fn attempt<T>(&self, step: impl FnOnce() -> io::Result<T>) -> Result<T, String> {
        self.check()?;
        step().map_err(|error| {
            let failure = format!("the audit spool has failed: {error}");
            self.failure.set(failure.clone()).ok();
            failure
        })
    }

    fn note_change(&self) {
        self.judge_fullness();
        if !self.changed.swap(true, Ordering::SeqCst) {
            self.first_change.notify_one();
        }
    }

    /// On a disk that is too small for the capacity, the backlog stops while there is still room
    /// for the events of the tasks that run.
    fn judge_fullness(&self) {
        self.full.send_if_modified(|was| {
            let bytes = self.backlog.bytes();
            let full = bytes >= self.capacity || bytes > self.free_bytes.load(Ordering::Relaxed);
            SPOOLED_BYTES.record(bytes, &[]);
            std::mem::replace(was, full) != full
        });
    }

    /// Waits until every event added so far would survive a power cut.
    pub(super) async fn on_disk(&self) -> Result<(), String> {
        let wanted = self.backlog.after_last_event();
        loop {
            let sync_ended = self.sync_ended.notified();
            self.check()?;
            if self.backlog.log().synced() >= wanted {
                return Ok(());
            }
            if !self.sync_unless_busy(wanted) {
                sync_ended.await;
            }
        }
    }

    /// False if another task is syncing.
    fn sync_unless_busy(&self, wanted: Position) -> bool {
        let Some(mut was_quick) = self.syncing.try_lock() else {
            return false;
        };
        let (started, sync) = (Instant::now(), || self.backlog.log().sync(wanted));
        let synced = self.attempt(|| match *was_quick {
            true => sync(),
            false => tokio::task::block_in_place(sync),
        });
        *was_quick = synced.is_ok() && started.elapsed() < QUICK_SYNC;
        drop(was_quick);
        self.sync_ended.notify_waiters();
        true
    }

    /// Waits until a replica has the events that have been added so far.
    pub(crate) async fn delivered(&self) {
        let wanted = self.backlog.after_last_event();
        loop {
            let forgotten = self.forgotten.notified();
            if self.backlog.delivered() >= wanted {
                return;
            }
            forgotten.await;
        }
    }

    /// Waits until a replica has every event, or the spool fails.
    pub(crate) async fn emptied(&self) {
        loop {
            let forgotten = self.forgotten.notified();
            if self.backlog.bytes() == 0 {
                return;
            }
            tokio::select! {
                () = forgotten => {}
                _ = self.failure.wait() => return,
            }
        }
    }

    /// Syncs the events that nobody waited for, offers all for delivery, and frees the space of
    /// those that were delivered. Returns once the spool has failed.
    pub(crate) async fn keep_flushing(self: Arc<Self>) {
        while self.check().is_ok() {
            self.first_change.notified().await;
            tokio::time::sleep(LINGER).await;
            self.changed.store(false, Ordering::SeqCst);
            let spool = Arc::clone(&self);
            let flush = move || spool.attempt(|| spool.flush());
            if let Err(error) = tokio::task::spawn_blocking(flush).await {
                self.attempt::<()>(|| Err(error.into())).ok();
            }
        }
    }

    fn flush(&self) -> io::Result<()> {
        let end = self.backlog.after_last_event();
        self.backlog.log().sync(end)?;
        self.ready
            .send_if_modified(|was| std::mem::replace(was, end) != end);
        self.backlog.tidy()?;
        let free = Disk::of(&self.folder)?.free.bytes;
        self.free_bytes.store(free, Ordering::Relaxed);
        self.judge_fullness();
        Ok(())
    }

    /// Waits until the spool fails, and says why.
    pub(crate) async fn failed(&self) -> String {
        self.failure.wait().await.clone()
    }

    /// Sends events to a replica for as long as it takes them.
    pub(crate) async fn deliver(&self, mut channel: Channel) -> Result<Infallible, FrameError> {
        let _turn = unless_closed(&mut channel, self.turn.lock()).await?;
        let mut ready = self.ready.subscribe();
        loop {
            let end = *ready.borrow_and_update();
            if end <= self.backlog.delivered() {
                unless_closed(&mut channel, ready.changed()).await?.ok();
                continue;
            }
            let oldest = self.attempt(|| self.backlog.oldest(end));
            let (batch, parcel) = oldest.map_err(io::Error::other)?;
            if !batch.0.is_empty() {
                channel.send(batch).await?;
                let Stored = channel.reader.expect().await?;
            }
            self.attempt(|| self.backlog.forget(parcel))
                .map_err(io::Error::other)?;
            self.note_change();
            self.forgotten.notify_waiters();
        }
    }
}

/// Waits for something while the replica, which has nothing to say meanwhile, keeps the stream open.
async fn unless_closed<T>(
    channel: &mut Channel,
    wait: impl Future<Output = T>,
) -> Result<T, FrameError> {
    tokio::select! {
        biased;
        _ = channel.reader.next::<Stored>() => Err(FrameError::Truncated),
        value = wait => Ok(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn each_of_many_waiters_returns_only_once_its_event_is_synced() {
        let folder = tempfile::tempdir().unwrap();
        let spool = Arc::new(Spool::open(folder.path(), 1 << 20).unwrap());
        let waiter = async |spool: Arc<Spool>| {
            for _ in 0..10 {
                spool.add_refusal("run", "no");
                let written = spool.backlog.after_last_event();
                spool.on_disk().await.unwrap();
                assert!(spool.backlog.log().synced() >= written);
            }
        };
        let waiters = (0..20).map(|_| tokio::spawn(waiter(Arc::clone(&spool))));
        futures_util::future::try_join_all(waiters).await.unwrap();
    }

    #[tokio::test]
    async fn an_event_that_nobody_waits_for_is_synced_before_it_is_offered() {
        let folder = tempfile::tempdir().unwrap();
        let spool = Arc::new(Spool::open(folder.path(), 1 << 20).unwrap());
        tokio::spawn(Arc::clone(&spool).keep_flushing());
        for _ in 0..2 {
            spool.add_refusal("run", "no");
            let written = spool.backlog.after_last_event();
            assert!(spool.backlog.log().synced() < written);
            let mut ready = spool.ready.subscribe();
            drop(ready.wait_for(|end| *end >= written).await.unwrap());
            assert!(spool.backlog.log().synced() >= written);
        }
    }
}
