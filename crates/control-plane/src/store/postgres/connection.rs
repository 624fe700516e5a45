//! One connection to one address.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use nix::unistd::User;
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
    sync::OwnedSemaphorePermit,
};
use tokio_postgres::{
    Client, Config, NoTls,
    config::{SslMode, SslNegotiation},
    error::SqlState,
    tls::{MakeTlsConnect, TlsConnect},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    settings::{Host, Settings},
    tls::Mode,
    trust,
};
use crate::error::{Context, Error, Result};

/// How long a dropped connection waits for its last answer. Statements time out sooner.
const LAST_ANSWER: Duration = Duration::from_secs(20);

/// The right to have a connection open, if it needs one.
pub(super) type Place = Option<Arc<OwnedSemaphorePermit>>;

#[derive(Clone, Eq, Hash, PartialEq)]
pub(super) enum Address {
    Tcp(SocketAddr),
    /// A path, or a zero byte and an abstract name.
    Unix(String),
}

/// A server does not notice that its client has gone while a statement waits. So a connection
/// that is dropped stays open, and keeps its [`Place`], until the server has answered.
pub(super) struct Connection {
    pub(super) client: Client,
    pub(super) address: Address,
    /// The key of this connection's receipt.
    pub(super) id: [u8; 16],
    /// How many commits it has begun.
    pub(super) commits: i64,
    committing: Arc<AtomicBool>,
    _dropped: DropGuard,
}

impl Connection {
    pub(super) async fn open(
        settings: &Settings,
        host: &Host,
        address: &Address,
        place: Place,
    ) -> Result<Self> {
        let mut login = settings.login(host)?;
        let socket = match address {
            Address::Tcp(socket) => *socket,
            Address::Unix(path) => {
                let stream = connect_unix(settings, path).await?;
                login.ssl_mode(SslMode::Disable);
                login.ssl_negotiation(SslNegotiation::Postgres);
                let started = Self::start(&login, stream, NoTls, address, place).await;
                return started.map_err(|error| refusal(&error));
            }
        };
        let modes: &[_] = match settings.tls.mode {
            Mode::Disable => &[SslMode::Disable],
            Mode::Allow => &[SslMode::Disable, SslMode::Require],
            Mode::Prefer => &[SslMode::Prefer, SslMode::Disable],
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => &[SslMode::Require],
        };
        let mut refusals = Vec::new();
        for mode in modes {
            login.ssl_mode(*mode);
            let (stream, place) = (connect_tcp(settings, socket).await?, place.clone());
            let started = if *mode == SslMode::Disable {
                Self::start(&login, stream, NoTls, address, place).await
            } else {
                let mut maker = settings.tls.connector()?;
                let tls = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut maker, &host.name);
                Self::start(&login, stream, tls.context("TLS")?, address, place).await
            };
            let error = match started {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            };
            refusals.push(refusal(&error));
            // Only the server's own rules lead to the other mode. A bad certificate never does.
            if error.code() != Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) {
                break;
            }
        }
        Err(together(refusals))
    }

    async fn start<S, T>(
        login: &Config,
        stream: S,
        tls: T,
        address: &Address,
        place: Place,
    ) -> std::result::Result<Self, tokio_postgres::Error>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        T: TlsConnect<S>,
        T::Stream: Send + 'static,
    {
        let (client, traffic) = login.connect_raw(stream, tls).await?;
        let (dropped, committing) = (CancellationToken::new(), Arc::<AtomicBool>::default());
        let connection = Self {
            client,
            address: address.clone(),
            id: rand::random(),
            commits: 0,
            committing: Arc::clone(&committing),
            _dropped: dropped.clone().drop_guard(),
        };
        tokio::spawn(async move {
            let _place = place;
            let overdue = async {
                dropped.cancelled().await;
                tokio::time::sleep(LAST_ANSWER).await;
                // No timeout ends a COMMIT that waits for a standby.
                if committing.load(Ordering::Relaxed) {
                    std::future::pending::<()>().await;
                }
            };
            tokio::select! {
                _ = traffic => {}
                () = overdue => {}
            }
        });
        Ok(connection)
    }

    /// Commits a transaction that has written.
    pub(super) async fn commit(&self) -> std::result::Result<(), tokio_postgres::Error> {
        self.committing.store(true, Ordering::Relaxed);
        let outcome = self.client.batch_execute("COMMIT").await;
        self.committing.store(false, Ordering::Relaxed);
        outcome
    }
}

async fn connect_tcp(settings: &Settings, socket: SocketAddr) -> Result<TcpStream> {
    let connected = TcpStream::connect(socket).await;
    let stream = connected.map_err(Error::unavailable)?;
    let options = SockRef::from(&stream);
    stream.set_nodelay(true).map_err(Error::unavailable)?;
    if let Some(keepalive) = &settings.keepalive {
        let set = options.set_tcp_keepalive(keepalive);
        set.context("cannot apply `keepalives`")?;
    }
    let set = options.set_tcp_user_timeout(settings.tcp_user_timeout);
    set.context("cannot apply `tcp_user_timeout`")?;
    Ok(stream)
}

async fn connect_unix(settings: &Settings, path: &str) -> Result<UnixStream> {
    let connected = UnixStream::connect(path).await;
    let stream = connected.map_err(Error::unavailable)?;
    if let Some(wanted) = &settings.peer {
        let peer = stream.peer_cred().context("cannot check `requirepeer`")?;
        let user = User::from_uid(peer.uid().into()).ok().flatten();
        if user.is_none_or(|user| user.name != *wanted) {
            return Err(Error::unavailable(
                "it does not run as the user that `requirepeer` names",
            ));
        }
    }
    Ok(stream)
}

fn refusal(error: &tokio_postgres::Error) -> Error {
    let mut refusal = describe(error);
    refusal.hint = trust::advice(error).map(String::from);
    refusal
}

/// The server's message without its details, which can quote stored values.
pub(super) fn describe(error: &tokio_postgres::Error) -> Error {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(error), _) => Error::unavailable(error.message()),
        (None, Some(cause)) => Error::unavailable(format_args!("{error}: {cause}")),
        (None, None) => Error::unavailable(error),
    }
}

/// One error with each distinct message, and the first hint.
pub(super) fn together(errors: Vec<Error>) -> Error {
    let mut messages: Vec<_> = errors.iter().map(|error| error.message.as_str()).collect();
    messages.dedup();
    let mut all = Error::unavailable(messages.join("; "));
    all.hint = errors.into_iter().find_map(|error| error.hint);
    all
}

pub(super) fn prefixed(prefix: impl std::fmt::Display, mut error: Error) -> Error {
    error.message = format!("{prefix}: {}", error.message);
    error
}
