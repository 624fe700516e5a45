//! The API's connections.

use std::{
    net::SocketAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{Router, http::Request};
use futures_util::future::Either;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use socket2::{SockRef, TcpKeepalive};
use stockade_protocol::quic;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::{mpsc, watch},
    task::JoinSet,
    time::timeout,
};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;

use super::pace::READ_PAUSE;
use crate::plane::Plane;

const MAX_CONNECTIONS: usize = 10_000;
/// For a TLS handshake, and for a request's headers.
const PATIENCE: Duration = Duration::from_secs(30);

/// Serves callers until the future is dropped. The connections of nodes go to `tunnels`.
pub(crate) async fn serve(
    plane: Arc<Plane>,
    listener: TcpListener,
    tls: watch::Receiver<Option<TlsAcceptor>>,
    tunnels: mpsc::Sender<(TcpStream, SocketAddr)>,
) {
    let router = super::router(&plane);
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((stream, peer)) => {
                let tls = tls.borrow().clone();
                connections.spawn(connect(stream, peer, router.clone(), tls, tunnels.clone()));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn connect(
    stream: TcpStream,
    peer: SocketAddr,
    router: Router,
    tls: Option<TlsAcceptor>,
    tunnels: mpsc::Sender<(TcpStream, SocketAddr)>,
) -> Option<()> {
    let mut first = [0];
    let peeked = timeout(PATIENCE, stream.peek(&mut first))
        .await
        .ok()?
        .ok()?;
    if peeked == 1 && quic::starts_tunnel(first[0]) {
        return tunnels.send((stream, peer)).await.ok();
    }
    stream.set_nodelay(true).ok()?;
    // Finds a caller that has vanished while its task is silent.
    let keepalive = TcpKeepalive::new()
        .with_time(PATIENCE)
        .with_interval(PATIENCE / 6);
    SockRef::from(&stream).set_tcp_keepalive(&keepalive).ok()?;
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(READ_PAUSE));
    let stream = Box::pin(stream);
    match tls {
        Some(tls) => {
            let stream = timeout(PATIENCE, tls.accept(stream)).await.ok()?.ok()?;
            let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            converse(stream, peer, router, http2).await
        }
        None => converse(stream, peer, router, false).await,
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    peer: SocketAddr,
    router: Router,
    http2: bool,
) -> Option<()> {
    let router = TowerToHyperService::new(router);
    let asked = AtomicBool::new(false);
    let service = service_fn(|mut request: Request<Incoming>| {
        asked.store(true, Ordering::Relaxed);
        request.extensions_mut().insert(peer);
        router.call(request)
    });
    let stream = TokioIo::new(stream);
    let mut conversation = pin!(if http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(PATIENCE);
        Either::Left(builder.serve_connection(stream, service))
    } else {
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(PATIENCE);
        Either::Right(builder.serve_connection(stream, service).with_upgrades())
    });
    // HTTP/2 has no limit of its own on the wait for a first request.
    match timeout(PATIENCE, &mut conversation).await {
        Err(_) if asked.load(Ordering::Relaxed) => conversation.await.ok(),
        ended => ended.ok()?.ok(),
    }
}
