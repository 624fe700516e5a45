//! Passes a request on to a server in a sandbox, over a forward of its own.

use std::io;
use std::num::NonZeroU16;

use axum::body::Body;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::http::{HeaderValue, Request, StatusCode, Uri, Version};
use axum::response::Response;
use bytes::BytesMut;
use futures_util::stream;
use hyper::upgrade;
use hyper_util::rt::TokioIo;
use stockade_protocol::open::Operation;
use stockade_protocol::run::RunInput;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;

use super::refusal::{Outcome, Refusal};
use super::sandbox::{Running, Sandbox};

const CHUNK_BYTES: usize = 64 << 10;
/// The sandbox's server must not learn these.
const OWN_HEADERS: [&str; 4] = [
    "e2b-traffic-access-token",
    "e2b-sandbox-id",
    "e2b-sandbox-port",
    "proxy-authorization",
];

pub(super) async fn pass_on(
    sandbox: &Sandbox,
    port: NonZeroU16,
    mut request: Request<Body>,
) -> Outcome<Response> {
    let failed = |error| {
        Refusal::new(
            StatusCode::BAD_GATEWAY,
            format_args!("port {port} gave no answer: {error}"),
        )
    };
    let connection = TokioIo::new(connect(sandbox, port).await?);
    let (mut server, connection) = hyper::client::conn::http1::handshake(connection)
        .await
        .map_err(failed)?;
    tokio::spawn(connection.with_upgrades());

    let outside = request
        .headers()
        .contains_key(UPGRADE)
        .then(|| upgrade::on(&mut request));
    for name in OWN_HEADERS {
        request.headers_mut().remove(name);
    }
    if outside.is_none() {
        request
            .headers_mut()
            .insert(CONNECTION, HeaderValue::from_static("close"));
    }
    *request.uri_mut() = request
        .uri()
        .path_and_query()
        .cloned()
        .map(Uri::from)
        .unwrap_or_default();
    let mut response = server.send_request(request).await.map_err(failed)?;
    match (
        response.status() == StatusCode::SWITCHING_PROTOCOLS,
        outside,
    ) {
        (false, _) => drop(response.headers_mut().remove(CONNECTION)),
        (true, None) => {
            return Err(Refusal::new(
                StatusCode::BAD_GATEWAY,
                "the server switched protocols unasked",
            ));
        }
        (true, Some(outside)) => {
            let inside = upgrade::on(&mut response);
            tokio::spawn(async move {
                if let Ok((outside, inside)) = tokio::try_join!(outside, inside) {
                    let (mut outside, mut inside) = (TokioIo::new(outside), TokioIo::new(inside));
                    let _ = tokio::io::copy_bidirectional(&mut outside, &mut inside).await;
                }
            });
        }
    }
    // In HTTP/1.0, an answer that is cut off would look complete.
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Body::new))
}

/// A connection to the port. Dropping it ends the forward.
async fn connect(
    sandbox: &Sandbox,
    port: NonZeroU16,
) -> Outcome<impl AsyncRead + AsyncWrite + Unpin + Send + use<>> {
    let (input, unsent) = mpsc::channel(2);
    let mut running = sandbox.begin_with(Operation::Forward(port.into()), unsent);
    if running.next().await.is_none() {
        let refusal = Refusal::from(running.result().await);
        return Err(match refusal.status {
            StatusCode::UNAUTHORIZED
            | StatusCode::FORBIDDEN
            | StatusCode::GONE
            | StatusCode::TOO_MANY_REQUESTS => refusal,
            _ => Refusal::new(StatusCode::BAD_GATEWAY, refusal.message),
        });
    }
    let (writer, mut written) = tokio::io::duplex(CHUNK_BYTES);
    tokio::spawn(async move {
        let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
        while let Ok(1..) = written.read_buf(&mut chunk).await
            && input
                .send(RunInput::Stdin(chunk.split().freeze()))
                .await
                .is_ok()
        {
            chunk.reserve(CHUNK_BYTES);
        }
        let _ = input.send(RunInput::StdinClosed).await;
        input.closed().await;
    });
    // Part of an answer must not look complete.
    let received = stream::unfold(running, |mut running: Running| async move {
        match running.output().await {
            Some(bytes) if bytes.is_empty() => None,
            bytes => Some((
                bytes.ok_or(io::Error::from(io::ErrorKind::ConnectionReset)),
                running,
            )),
        }
    });
    let reader = StreamReader::new(Box::pin(futures_util::StreamExt::fuse(received)));
    Ok(tokio::io::join(reader, writer))
}
