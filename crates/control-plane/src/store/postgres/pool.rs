//! Lends out connections, limits how long their users wait, and tries again where that is safe.
//!
//! Nothing is set for a whole session, so a pooler may give each transaction to another one.

use std::{pin::pin, sync::Arc, time::Duration};

use deadpool::managed::{
    self, Manager, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult,
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_postgres::error::SqlState;
use tokio_util::task::AbortOnDropHandle;

use super::{
    connection::{Address, Connection, describe, prefixed},
    hosts::{CONNECTIONS, Hosts, Purpose},
};
use crate::error::{Error, Result};

pub(super) const QUERYING: &str = "the database failed";
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// After this long without an answer, a probe finds out whether another server has taken over.
const SUSPICION: Duration = Duration::from_secs(2);
/// The server ends a statement at its deadline. This is the time for that news to arrive.
const GRACE: Duration = Duration::from_secs(1);

/// Why one attempt failed.
pub(super) enum Failure {
    /// Another connection may do better.
    Transient(Error),
    Final(Error),
}

pub(super) type Attempt<T> = std::result::Result<T, Failure>;

impl From<Failure> for Error {
    fn from((Failure::Transient(error) | Failure::Final(error)): Failure) -> Self {
        error
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(cause: tokio_postgres::Error) -> Self {
        let passing = [
            SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
            SqlState::READ_ONLY_SQL_TRANSACTION,
            SqlState::TOO_MANY_CONNECTIONS,
            SqlState::T_R_DEADLOCK_DETECTED,
            SqlState::T_R_SERIALIZATION_FAILURE,
        ];
        // Class 08 is a broken connection, and 57P a server that ends the session.
        let is_passing = |state: &SqlState| {
            let code = state.code();
            passing.contains(state) || code.starts_with("08") || code.starts_with("57P")
        };
        let error = prefixed(QUERYING, describe(&cause));
        match cause.is_closed() || cause.code().is_some_and(is_passing) {
            true => Self::Transient(error),
            false => Self::Final(error),
        }
    }
}

struct Connector(Arc<Hosts>);

impl Manager for Connector {
    /// A [`Lease`] takes the connection out.
    type Type = Option<Connection>;
    type Error = Error;

    async fn create(&self) -> Result<Option<Connection>> {
        let connection = self.0.connect(Purpose::Work).await;
        if connection.is_err() {
            // Pausing here keeps the place in the pool, so many waiters do not mean many attempts.
            sleep(RETRY_PAUSE).await;
        }
        connection.map(Some)
    }

    async fn recycle(&self, idle: &mut Option<Connection>, _: &Metrics) -> RecycleResult<Error> {
        let current = self.0.current();
        match idle {
            Some(idle) if !idle.client.is_closed() && Some(&idle.address) == current.as_ref() => {
                Ok(())
            }
            _ => Err(RecycleError::message("the connection has ended")),
        }
    }
}

/// The use of a connection. Unless it is released, the connection is never used again.
pub(super) struct Lease {
    pub(super) connection: Connection,
    slot: Object<Connector>,
}

impl Lease {
    /// Only for a connection that is outside any transaction.
    pub(super) fn release(mut self) {
        *self.slot = Some(self.connection);
    }
}

pub(super) struct Pool {
    idle: managed::Pool<Connector>,
    hosts: Arc<Hosts>,
    suspicion: Arc<Notify>,
    _prober: AbortOnDropHandle<()>,
}

impl Pool {
    /// Tries each host once, so that a wrong URL is reported at once.
    pub(super) async fn open(hosts: Hosts) -> Result<Self> {
        let (hosts, suspicion) = (Arc::new(hosts), Arc::new(Notify::new()));
        let idle = managed::Pool::builder(Connector(Arc::clone(&hosts)))
            .max_size(CONNECTIONS)
            .queue_mode(QueueMode::Lifo)
            .build()
            .map_err(Error::internal)?;
        drop(idle.get().await.map_err(failure_of)?);
        let prober = tokio::spawn(probe(Arc::clone(&hosts), Arc::clone(&suspicion)));
        Ok(Self {
            idle,
            hosts,
            suspicion,
            _prober: AbortOnDropHandle::new(prober),
        })
    }

    pub(super) async fn lease(&self, deadline: Instant) -> Attempt<Lease> {
        let current = self.hosts.current();
        let getting = async { self.idle.get().await.map_err(failure_of) };
        let mut slot = self.wait(current.as_ref(), deadline, getting).await?;
        let connection = slot.take();
        let connection = connection.ok_or_else(|| Failure::Final(Error::internal(QUERYING)))?;
        Ok(Lease { connection, slot })
    }

    /// Waits for the answer to what was sent on a leased connection.
    pub(super) async fn answer<T>(
        &self,
        lease: &Lease,
        deadline: Instant,
        answer: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
    ) -> Attempt<T> {
        let answer = async { Ok(answer.await?) };
        self.wait(Some(&lease.connection.address), deadline + GRACE, answer)
            .await
    }

    /// Gives up at the deadline, or when another server has replaced the one at `address`.
    async fn wait<T>(
        &self,
        address: Option<&Address>,
        deadline: Instant,
        step: impl Future<Output = Attempt<T>>,
    ) -> Attempt<T> {
        let mut step = pin!(step);
        let watched = async {
            loop {
                match timeout(SUSPICION, &mut step).await {
                    Ok(outcome) => return outcome,
                    Err(_) => self.suspicion.notify_one(),
                }
            }
        };
        tokio::select! {
            biased;
            outcome = timeout_at(deadline, watched) => outcome.unwrap_or_else(|_| Err(silence())),
            () = self.hosts.left(address) => Err(silence()),
        }
    }
}

/// Repeats `attempt` after each transient failure, until the deadline.
pub(super) async fn retry<T, F: Future<Output = Attempt<T>>>(
    deadline: Instant,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let mut cause = None;
    loop {
        let error = match attempt().await {
            Ok(value) => return Ok(value),
            Err(Failure::Final(error)) => return Err(error),
            Err(Failure::Transient(error)) => error,
        };
        // The last attempt was cut short, so the one before it says more.
        if Instant::now() + RETRY_PAUSE >= deadline {
            return Err(cause.unwrap_or(error));
        }
        cause = Some(error);
        sleep(RETRY_PAUSE).await;
    }
}

/// Starts a transaction whose statements the server ends at the deadline. If this replica stalls
/// in the middle of it, the server ends that too, and so frees its locks.
pub(super) fn begin(access: &str, deadline: Instant) -> String {
    let left = deadline.saturating_duration_since(Instant::now());
    format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED {access}; SET LOCAL statement_timeout = {}; \
         SET LOCAL idle_in_transaction_session_timeout = '5s'",
        left.as_millis().max(1)
    )
}

async fn probe(hosts: Arc<Hosts>, suspicion: Arc<Notify>) {
    loop {
        suspicion.notified().await;
        drop(hosts.connect(Purpose::Probe).await);
        sleep(SUSPICION / 2).await;
    }
}

fn silence() -> Failure {
    Failure::Transient(Error::unavailable("the database does not answer"))
}

fn failure_of(error: PoolError<Error>) -> Failure {
    match error {
        PoolError::Backend(error) => Failure::Transient(error),
        other => Failure::Final(Error::internal(other)),
    }
}
