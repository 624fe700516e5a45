//! The webhook: signed, sent again after a failure, and kept over a restart.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use base64::{Engine, prelude::BASE64_STANDARD};
use nix::sys::signal::Signal;
use ring::hmac;
use serde_json::Value;

use super::rig::{answer, pending};
use crate::fleet::rig::{Fleet, daemon, permit_read, policy_folder};
use crate::harness::{Decoys, Finish, wait_until};

pub const KEY: &[u8] = b"a made-up key of thirty-two bytes";

/// Takes one post, checks its signature, and answers with `status`. Gives its id and its event.
pub fn receive(listener: &TcpListener, status: u16) -> (String, Value) {
    let mut accepted = None;
    wait_until("the webhook is called", || {
        accepted = listener.accept().ok();
        accepted.is_some()
    });
    let mut stream = BufReader::new(accepted.unwrap().0);
    let head = stream.by_ref().lines().map(Result::unwrap).skip(1);
    let headers: BTreeMap<_, _> = head
        .map_while(|line| {
            line.split_once(": ")
                .map(|(k, v)| (k.to_owned(), v.to_owned()))
        })
        .collect();
    let mut body = vec![0; headers["content-length"].parse().unwrap()];
    stream.read_exact(&mut body).unwrap();
    let reply = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
    stream.get_mut().write_all(reply.as_bytes()).unwrap();

    let (id, time) = (&headers["webhook-id"], &headers["webhook-timestamp"]);
    let signed = [format!("{id}.{time}.").as_bytes(), &body].concat();
    let tag = BASE64_STANDARD.decode(headers["webhook-signature"].strip_prefix("v1,").unwrap());
    hmac::verify(
        &hmac::Key::new(hmac::HMAC_SHA256, KEY),
        &signed,
        &tag.unwrap(),
    )
    .unwrap();
    (id.clone(), serde_json::from_slice(&body).unwrap())
}

#[test]
fn each_event_is_signed_and_sent_until_it_is_taken() {
    let (files, listener) = (Decoys::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    let secret = files.file("secret", format!("whsec_{}\n", BASE64_STANDARD.encode(KEY)));
    let hook = ["--webhook", &url, "--webhook-secret"];
    let mut fleet = Fleet::start(&[&hook[..], &[&secret, "--push-approvers", "sec"]].concat());
    let bob = fleet.admin.user("bob", &["--group", "sec"]);
    let folder = policy_folder(&files, "wide", &permit_read("/srv/a"));
    fleet.admin.call(&["policy", "push", &folder]);
    let request = &pending(&bob, 1)[0];

    let failed = receive(&listener, 500);
    wait_until("the server has seen it fail", || {
        fleet.server.log().contains("the webhook failed")
    });
    fleet.server.stop(Signal::SIGTERM);
    // It may have begun another attempt, which nobody is left to hear the answer to.
    while listener.accept().is_ok() {}
    fleet.restart(Signal::SIGTERM);
    let (id, event) = receive(&listener, 204);
    assert_eq!((&id, &event), (&failed.0, &failed.1));
    assert_eq!(event["type"], "approval.pending");
    assert_eq!(event["data"]["id"], request["id"]);
    assert_eq!(event["data"]["content"], Value::Null);

    answer(&bob, "approve", request, &[]).ok();
    let (next, event) = receive(&listener, 200);
    assert_ne!(next, id);
    assert_eq!(event["type"], "approval.approved");
    assert_eq!(event["data"]["answer"]["by"], "bob");

    let mut weak = daemon(&[
        "server",
        "--listen",
        "127.0.0.1:0",
        "--data",
        &files.path("b"),
    ]);
    weak.args(hook).arg(files.file("weak", "whsec_c2hvcnQ="));
    weak.finish()
        .fails(125, &["does not hold a webhook's secret"]);
}
