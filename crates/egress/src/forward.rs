//! One HTTP request: decided, given its secrets, sent on, and its response redacted.

use bytes::Bytes;
use http::header::{
    CONNECTION, COOKIE, EXPECT, HOST, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Version};
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use stockade_scan::Redactor;
use tokio::io::{self, AsyncWriteExt};

use crate::body::{Body, holding};
use crate::client::Client;
use crate::framing::ChunkedIsSound;
use crate::gate::Lease;
use crate::headers::{ask_for_plain_bytes, clean_trailers, remove_forwarding};
use crate::redact::redacted;
use crate::rejection::Rejection;
use crate::request::{Entrance, Wanted};
use crate::{gateway, websocket};

pub(crate) async fn answer(
    client: &Client,
    request: Request<Incoming>,
    entrance: &Entrance,
    chunked: &ChunkedIsSound,
) -> Result<Response<Body>, Rejection> {
    let proxy = &client.proxy;
    let slot = proxy.task.requests.take().map_err(Rejection::Busy)?;
    let (head, body) = request.into_parts();
    let wanted = Wanted::read(&head, entrance, chunked)?;
    proxy.task.gate.refuse_off_limits(&wanted.to)?;
    let response = match proxy.gateway.upstream_for(&wanted) {
        Some(upstream) => gateway::answer(upstream, &wanted, &head.headers, &client.closed).await?,
        None => match proxy
            .gateway
            .answer_elsewhere(&wanted, &head.headers, &client.closed)
            .await?
        {
            Some(response) => response,
            None => forward(client, wanted, head, body).await?,
        },
    };
    Ok(response.map(|body| holding(body, slot)))
}

async fn forward(
    client: &Client,
    wanted: Wanted,
    mut head: Parts,
    body: Incoming,
) -> Result<Response<Body>, Rejection> {
    let proxy = &client.proxy;
    let gate = &proxy.task.gate;
    let websocket = head
        .extensions
        .remove::<OnUpgrade>()
        .filter(|_| is_websocket(&head.headers));
    prepare(&mut head, &wanted, websocket.is_some())?;
    let (placeholders, closed) = (&proxy.placeholders, &client.closed);
    let (secrets, mut loans) = placeholders.find(&head.headers, closed)?;
    // A server can also give back a secret that it was sent earlier.
    let may_echo = !secrets.is_empty() || gate.preview().may_use_secret_at(&wanted.to);
    let lease = gate
        .admit_request(wanted, secrets.clone(), closed.clone())
        .await?;
    // Only now, since a value may have changed while the request waited for an approval.
    placeholders.fill(&secrets, &mut head.headers)?;
    let redactor = placeholders
        .redactor(&head.headers, closed, &mut loans)
        .filter(|_| may_echo);
    if redactor.is_some() {
        ask_for_plain_bytes(&mut head.headers);
    }

    let pool = if websocket.is_some() {
        &proxy.websockets
    } else {
        &proxy.requests
    };
    let mut body = body.map_frame(with_clean_trailers).boxed_unsync();
    if !loans.is_empty() {
        // A request's body can outlast its response.
        body = holding(body, loans.clone());
    }
    let mut response = pool.send(Request::from_parts(head, body)).await?;
    let switched = match (
        response.status() == StatusCode::SWITCHING_PROTOCOLS,
        websocket,
    ) {
        (false, _) => None,
        (true, Some(ours)) if is_websocket(response.headers()) => {
            Some((ours, hyper::upgrade::on(&mut response)))
        }
        (true, _) => {
            return Err(Rejection::Upstream(
                "the server switched protocols unasked".into(),
            ));
        }
    };
    if let Some(redactor) = &redactor {
        response = redacted(response, redactor.clone())?;
    }
    *response.version_mut() = Version::HTTP_11;
    remove_hop_headers(response.headers_mut());
    let Some((ours, theirs)) = switched else {
        return Ok(response.map(|body| holding(body, (lease, loans))));
    };
    add_websocket_headers(response.headers_mut());
    client.clone().spawn(async move {
        let _ = relay_websocket(ours, theirs, redactor, lease).await;
        drop(loans);
    });
    Ok(response)
}

/// Makes the request say what the policy is asked about, and nothing about the hop to the proxy.
fn prepare(head: &mut Parts, wanted: &Wanted, websocket: bool) -> Result<(), Rejection> {
    head.uri = wanted.uri()?;
    head.version = Version::HTTP_11;
    let headers = &mut head.headers;
    // gRPC servers insist on it.
    let wants_trailers = headers
        .get(TE)
        .filter(|value| *value == "trailers")
        .cloned();
    remove_hop_headers(headers);
    remove_forwarding(headers);
    // The pool writes Host from the URI, and hyper has answered Expect.
    headers.remove(HOST);
    headers.remove(EXPECT);
    headers.extend(wants_trailers.map(|value| (TE, value)));
    // HTTP/2 splits cookies over several headers, which HTTP/1 does not allow.
    let cookies: Vec<_> = headers
        .get_all(COOKIE)
        .iter()
        .map(HeaderValue::as_bytes)
        .collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(COOKIE, joined);
    }
    if websocket {
        add_websocket_headers(headers);
    }
    Ok(())
}

fn with_clean_trailers(mut frame: Frame<Bytes>) -> Frame<Bytes> {
    if let Some(trailers) = frame.trailers_mut() {
        clean_trailers(trailers);
    }
    frame
}

fn remove_hop_headers(headers: &mut HeaderMap) {
    let lists: Vec<_> = headers.get_all(CONNECTION).iter().cloned().collect();
    for name in lists
        .iter()
        .flat_map(|list| list.to_str().unwrap_or_default().split(','))
    {
        headers.remove(name.trim());
    }
    for name in [
        CONNECTION,
        PROXY_AUTHORIZATION,
        TE,
        TRANSFER_ENCODING,
        UPGRADE,
    ] {
        headers.remove(name);
    }
    headers.remove("keep-alive");
    headers.remove("proxy-connection");
}

fn is_websocket(headers: &HeaderMap) -> bool {
    headers
        .get(UPGRADE)
        .is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

fn add_websocket_headers(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

async fn relay_websocket(
    ours: OnUpgrade,
    theirs: OnUpgrade,
    redactor: Option<Redactor>,
    _lease: Lease,
) -> io::Result<()> {
    let (client, server) = tokio::try_join!(ours, theirs).map_err(io::Error::other)?;
    let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
    let Some(redactor) = redactor else {
        return io::copy_bidirectional(&mut client, &mut server)
            .await
            .map(drop);
    };
    let ((mut from_client, to_client), (from_server, mut to_server)) =
        (io::split(client), io::split(server));
    let outward = async {
        io::copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    tokio::try_join!(
        outward,
        websocket::copy_redacted(from_server, to_client, redactor)
    )
    .map(drop)
}
