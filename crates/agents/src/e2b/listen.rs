//! Connections: HTTP/1.1, in TLS unless they are on loopback.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures_util::FutureExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::net::sockopt;
use rustls::ServerConfig;
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use stockade_client::{Context, Error};
use stockade_protocol::quic::crypto_provider;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::gateway::{Gateway, Settings};
use super::intake::PAUSE;
use super::route;

const MOST_CONNECTIONS: usize = 10_000;
/// For a handshake, and from the end of one request to the headers of the next.
const GREETING_TIME: Duration = Duration::from_secs(30);
const BUFFER_BYTES: usize = 128 << 10;

pub(super) fn tls(settings: &Settings) -> Result<Option<TlsAcceptor>, Error> {
    let Some((chain, key)) = &settings.tls else {
        return match settings.listen.ip().is_loopback() {
            true => Ok(None),
            false => Err(Error::invalid("keys must not cross a network in plain HTTP")
                .hint("pass --tls-cert and --tls-key, or listen on loopback behind a proxy that has TLS")),
        };
    };
    let chain = stockade_client::tls::read_certificates(chain)?;
    let key =
        PrivateKeyDer::from_pem_file(key).context(format_args!("cannot read {}", key.display()))?;
    let mut config = ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .context("cannot use the certificate and its key")?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Some(Arc::new(config).into()))
}

pub(super) async fn accept(
    gateway: &Arc<Gateway>,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
) {
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, peer)) = listener.accept().await else {
            // It is out of descriptors until a connection ends.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let conversation = converse(gateway.clone(), stream, peer.ip(), tls.clone());
        tokio::spawn(conversation.map(|_| drop(place)));
    }
}

async fn converse(
    gateway: Arc<Gateway>,
    stream: TcpStream,
    peer: IpAddr,
    tls: Option<TlsAcceptor>,
) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    sockopt::set_socket_keepalive(&stream, true).ok()?;
    sockopt::set_tcp_keepidle(&stream, GREETING_TIME).ok()?;
    let mut stream = Box::pin(TimeoutWriter::new(stream));
    stream.as_mut().set_timeout_pinned(Some(PAUSE));
    let stream = match tls {
        Some(tls) => Either::Left(
            tokio::time::timeout(GREETING_TIME, tls.accept(stream))
                .await
                .ok()?
                .ok()?,
        ),
        None => Either::Right(stream),
    };
    let service = service_fn(move |request: Request<Incoming>| {
        route::answer(gateway.clone(), peer, request.map(Body::new)).map(Ok::<_, Infallible>)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(GREETING_TIME)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    connection.with_upgrades().await.ok()
}
