//! Notices that a node has stalled, long before its connection times out.
//!
//! A run that has been sent cannot go to another node, so one that has been quiet is asked for a
//! sign of life first.

use std::{convert::Infallible, pin::pin, time::Duration};

use parking_lot::Mutex;
use quinn::Connection;
use stockade_protocol::{
    frame::FrameError,
    link::{Call, RunFrame},
    quic::{Channel, IDLE_TIMEOUT},
};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

/// A node that takes longer to answer has stalled.
const ANSWER_TIME: Duration = Duration::from_secs(1);
/// A node whose key has turned up again has this long to show that it is still there.
const CHALLENGE_TIME: Duration = Duration::from_secs(2);
/// An answer stands as a sign of life for this long, which spares a busy node the round trip.
const FRESH: Duration = Duration::from_millis(250);

/// Whether one connection's node answers.
#[derive(Default)]
pub(crate) struct Liveness {
    answered: Mutex<Option<Instant>>,
    stalled: watch::Sender<bool>,
}

impl Liveness {
    pub(super) fn is_stalled(&self) -> bool {
        *self.stalled.borrow()
    }

    /// Whether the node has just answered, or does so now. If not, it has stalled.
    pub(crate) async fn confirm(&self, connection: &Connection) -> bool {
        let answered = *self.answered.lock();
        if answered.is_some_and(|time| time.elapsed() < FRESH) {
            return true;
        }
        let alive = matches!(timeout(ANSWER_TIME, ping(connection)).await, Ok(Ok(())));
        self.note(alive);
        alive
    }

    /// Whether the node answers a question that is asked now. It gets no run until it has.
    pub(super) async fn challenge(&self, connection: &Connection) -> bool {
        self.note(false);
        matches!(timeout(CHALLENGE_TIME, ping(connection)).await, Ok(Ok(())))
    }

    /// Waits for an answer that is due at once, for as long as a silent connection would last.
    /// The node has stalled from the moment that it is late.
    pub(crate) async fn await_answer<T>(
        &self,
        answer: impl Future<Output = Result<T, FrameError>>,
    ) -> Option<T> {
        let mut answer = pin!(answer);
        if let Ok(prompt) = timeout(ANSWER_TIME, &mut answer).await {
            return prompt.ok().inspect(|_| self.note(true));
        }
        self.note(false);
        timeout(IDLE_TIMEOUT, answer).await.ok()?.ok()
    }

    /// Ends each stall when the node answers again, and then calls `recovered`.
    pub(crate) async fn watch(
        &self,
        connection: &Connection,
        recovered: impl Fn(),
    ) -> Result<Infallible, FrameError> {
        let mut stalled = self.stalled.subscribe();
        loop {
            drop(stalled.wait_for(|stalled| *stalled).await);
            ping(connection).await?;
            self.note(true);
            self.stalled.send_replace(false);
            recovered();
        }
    }

    fn note(&self, answered: bool) {
        *self.answered.lock() = answered.then(Instant::now);
        if !answered {
            self.stalled.send_replace(true);
        }
    }
}

async fn ping(connection: &Connection) -> Result<(), FrameError> {
    let mut channel = Channel::open(connection, Call::Ping).await?;
    channel.reader.next::<RunFrame>().await.map(drop)
}
