//! Placeholders on the way out, and redaction on the way back.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::rig::{Rig, TOKEN, assert_has, read_until};
use super::server::{Server, describe, text};
use crate::Secrets;
use crate::body::Body;

const POLICIES: &str = r#"
    permit (principal, action == Action::"connect", resource == Host::"api.test");
    permit (principal, action == Action::"request", resource == Host::"other.test");
    permit (principal, action == Action::"useSecret", resource == Secret::"TOKEN")
    when { context.host == Host::"api.test" && context.method == "GET" };"#;

fn stars() -> String {
    "*".repeat(TOKEN.len())
}

#[tokio::test]
async fn the_value_goes_out_and_does_not_come_back() {
    let server = Server::http(|request| {
        let mut response = text(describe(request));
        response
            .headers_mut()
            .insert("x-echo", request.headers()["authorization"].clone());
        response
    });
    let (rig, server) = (Rig::new(POLICIES), server.await);
    let placeholder = &rig.setup.env["TOKEN"];
    assert!(!format!("{:?}", rig.setup.env).contains(TOKEN));
    let mut http = rig.https("api.test", server.port).await;

    let bearer = format!("Bearer {placeholder}");
    let headers = [
        ("authorization", &*bearer),
        ("accept-encoding", "gzip"),
        ("range", "bytes=0-9"),
    ];
    let answer = http
        .send("GET", &format!("/?key={placeholder}"), &headers)
        .await;
    let seen = |value: &str| {
        format!(
            "GET /?key={placeholder} HTTP/2.0\nauthorization: Bearer {value}\naccept-encoding: identity\n"
        )
    };
    assert_eq!(server.requests(), [seen(TOKEN)]);
    assert_eq!(answer.body, seen(&stars()));
    assert_eq!(answer.headers["x-echo"], format!("Bearer {}", stars()));

    let basic = |password: &str| format!("Basic {}", STANDARD.encode(format!("git:{password}")));
    let answer = http
        .send("GET", "/", &[("authorization", &basic(placeholder))])
        .await;
    assert_has(&server.requests()[1], &basic(TOKEN));
    assert!(
        !format!("{answer:?}").contains(&basic(TOKEN)[14..30]),
        "{answer:?}"
    );
}

#[tokio::test]
async fn the_value_goes_only_where_it_is_permitted_and_only_over_tls() {
    let (rig, server) = (Rig::new(POLICIES), Server::mirror().await);
    let (port, headers) = (server.port, [("x-key", &*rig.setup.env["TOKEN"])]);
    for answer in [
        rig.https("other.test", port)
            .await
            .send("GET", "/", &headers)
            .await,
        rig.https("api.test", port)
            .await
            .send("POST", "/", &headers)
            .await,
        rig.proxy()
            .await
            .send("GET", &format!("http://api.test:{port}/"), &headers)
            .await,
    ] {
        assert_eq!(answer.status, 403);
        assert_has(&answer.body, "useSecret");
    }
    assert_eq!(server.connections(), 0);
    assert_eq!(
        rig.https("api.test", port)
            .await
            .send("GET", "/", &headers)
            .await
            .status,
        200
    );
}

#[tokio::test]
async fn a_stored_value_is_redacted_across_chunks_and_in_trailers() {
    let server = Server::http(|_| {
        let bytes = TOKEN
            .bytes()
            .chain(*b" s3c")
            .map(|byte| Frame::data(Bytes::from(vec![byte])));
        let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), TOKEN.parse().unwrap())]);
        let frames = stream::iter(bytes.chain([Frame::trailers(trailers)]).map(Ok));
        Response::builder()
            .header("trailer", "x-sum")
            .body(StreamBody::new(frames).boxed_unsync())
            .unwrap()
    });
    let (rig, port) = (Rig::new(POLICIES), server.await.port);
    let mut stream = rig.https_stream("api.test", port).await;
    stream
        .write_all(b"GET / HTTP/1.1\r\nTE: trailers\r\nConnection: close\r\n\r\n")
        .await
        .unwrap();
    assert_has(
        &read_until(&mut stream, "never").await,
        &format!("x-sum: {}", stars()),
    );
    assert_eq!(
        rig.https("api.test", port).await.get("/").await.body,
        format!("{} s3c", stars())
    );
}

#[tokio::test]
async fn a_response_does_not_show_that_it_ends_like_a_secret() {
    let server = Server::http(|request| {
        let frame = Frame::data(Bytes::from(request.uri().path().to_owned()));
        Response::new(StreamBody::new(stream::iter([Ok(frame)])).boxed_unsync())
    });
    let (rig, port) = (Rig::new(POLICIES), server.await.port);
    let mut stream = rig.https_stream("api.test", port).await;
    stream
        .write_all(b"GET /s3cr3t HTTP/1.1\r\n\r\n")
        .await
        .unwrap();
    assert_has(
        &read_until(&mut stream, "\r\n0\r\n").await,
        "\r\n7\r\n/s3cr3t\r\n",
    );
}

#[tokio::test]
async fn events_are_not_held_back() {
    // Never silent, and too slow to fill the lag.
    let server = Server::http(|_| {
        let events = stream::unfold((), |()| async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            Some((Ok(Frame::data(Bytes::from("\n"))), ()))
        });
        let response = Response::builder().header("content-type", "text/event-stream");
        response
            .body(StreamBody::new(events).boxed_unsync())
            .unwrap()
    });
    let (rig, port) = (Rig::new(POLICIES), server.await.port);
    let mut stream = rig.https_stream("api.test", port).await;
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    assert_has(&read_until(&mut stream, "\r\n\r\n").await, "200 OK");
    let first = tokio::time::timeout(Duration::from_secs(60), read_until(&mut stream, "\r\n\n"));
    assert!(first.await.unwrap().ends_with("\r\n\n"));
}

#[tokio::test]
async fn a_compressed_response_is_refused_where_it_could_hide_a_secret() {
    for header in ["content-encoding", "grpc-encoding"] {
        let server = Server::http(move |_| {
            Response::builder()
                .header(header, "gzip")
                .body(text("x").into_body())
                .unwrap()
        });
        let (rig, port) = (Rig::new(POLICIES), server.await.port);
        assert_eq!(rig.https("api.test", port).await.get("/").await.status, 502);
        assert_eq!(
            rig.https("other.test", port).await.get("/").await.status,
            200
        );
    }
}

#[tokio::test]
async fn websocket_messages_pass_and_are_redacted() {
    // It answers a client's two bytes with the secret in two fragments, then with its first letter.
    let server = Server::http(|request| {
        let upgrade = hyper::upgrade::on(request);
        tokio::spawn(async move {
            let mut stream = TokioIo::new(upgrade.await.unwrap());
            stream.read_u16().await.unwrap();
            let (start, end) = TOKEN.as_bytes().split_at(9);
            let frames = [
                &[0x01, 9],
                start,
                &[0x80, end.len() as u8],
                end,
                b"\x81\x01s",
            ]
            .concat();
            stream.write_all(&frames).await.unwrap();
            stream.read_u8().await.ok();
        });
        let response = Response::builder()
            .status(101)
            .header("connection", "upgrade")
            .header("upgrade", "websocket");
        response.body(Body::default()).unwrap()
    });
    let (rig, port) = (Rig::new(POLICIES), server.await.port);
    for (host, expected) in [("api.test", stars()), ("other.test", TOKEN.into())] {
        let mut stream = rig.https_stream(host, port).await;
        stream
            .write_all(b"GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
            .await
            .unwrap();
        assert_has(&read_until(&mut stream, "\r\n\r\n").await, "101");
        stream.write_all(b"hi").await.unwrap();
        let mut messages = vec![String::new()];
        while messages.len() < 3 {
            let [first, length] = stream.read_u16().await.unwrap().to_be_bytes();
            (&mut stream)
                .take(length.into())
                .read_to_string(messages.last_mut().unwrap())
                .await
                .unwrap();
            messages.extend((first & 0x80 != 0).then(String::new));
        }
        assert_eq!(messages[..2], [expected, "s".into()]);
    }
}

#[test]
fn a_bad_value_is_refused_without_being_shown() {
    let mut secrets = Secrets::default();
    for (name, value) in [
        ("A", " "),
        ("A", "hidden\r\nHost: x"),
        ("A", &"hidden".repeat(2000)),
        ("1A", "hidden"),
        ("A=B", "hidden"),
    ] {
        assert!(
            !secrets
                .insert(name, value)
                .unwrap_err()
                .to_string()
                .contains("hidden")
        );
    }
    secrets.insert("A", "hidden\n").unwrap();
    assert_eq!(secrets.values().collect::<Vec<_>>(), [("A", "hidden")]);
    assert!(!format!("{secrets:?}").contains("hidden"));
}

#[tokio::test]
async fn an_open_websocket_hides_a_new_value_and_ends_with_the_secret() {
    // It sends each 13 bytes back as a message.
    let server = Server::http(|request| {
        let upgrade = hyper::upgrade::on(request);
        tokio::spawn(async move {
            let (mut stream, mut text) = (TokioIo::new(upgrade.await.unwrap()), [0; 13]);
            while stream.read_exact(&mut text).await.is_ok() {
                let frame = [&[0x81, 13], &text[..]].concat();
                stream.write_all(&frame).await.unwrap();
            }
        });
        let response = Response::builder().status(101);
        let response = response.header("connection", "upgrade");
        let response = response.header("upgrade", "websocket");
        response.body(Body::default()).unwrap()
    });
    let (rig, port) = (Rig::new(POLICIES), server.await.port);
    let mut stream = rig.https_stream("api.test", port).await;
    let request = format!(
        "GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nX-Key: {}\r\n\r\n",
        rig.setup.env["TOKEN"]
    );
    stream.write_all(request.as_bytes()).await.unwrap();
    assert_has(&read_until(&mut stream, "\r\n\r\n").await, "101");
    let mut frame = [0; 15];
    for expected in [b"a-later-value", b"*************"] {
        stream.write_all(b"a-later-value").await.unwrap();
        stream.read_exact(&mut frame).await.unwrap();
        assert_eq!(&frame[2..], expected);
        rig.secrets.renew("TOKEN", "a-later-value").unwrap();
    }
    rig.secrets.end("TOKEN");
    assert!(stream.read_u8().await.is_err());
}
