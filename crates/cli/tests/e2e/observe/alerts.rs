//! Findings and escapes reach the webhook.

use std::net::TcpListener;

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::approvals::webhook::{KEY, receive};
use crate::fleet::rig::{Daemon, Fleet};
use crate::harness::Decoys;

#[test]
fn a_finding_and_an_escape_are_posted_until_they_are_taken() {
    let (files, listener) = (Decoys::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    let secret = files.file("secret", format!("whsec_{}", BASE64_STANDARD.encode(KEY)));
    let fleet = Fleet::start(&["--webhook", &url, "--webhook-secret", &secret]);
    let (admin, guards_off) = (&fleet.admin, files.file("guards-off", ""));
    let mut node = fleet.node_command("a", &["--join", &admin.invite(&[]), "--suite-interval=1s"]);
    node.env("STOCKADE_TEST_GUARDS_OFF", &guards_off)
        .env("STOCKADE_TEST_PROBES", "escape/clone3");
    let node = Daemon::start(&mut node, files.path("a.log"));
    admin.await_state(&node.name, "ready");

    // Neither this run nor the passes that contain the probe are posted.
    admin.result(&[], "true");
    let out = files.path("out");
    let result = admin.result(&["--out", &out], "echo '=cmd|calc!A0' > /output/a.csv");
    let (failed, taken) = (receive(&listener, 503), receive(&listener, 204));
    assert_eq!(failed, taken);
    let (kind, data) = (&taken.1["type"], &taken.1["data"]);
    assert_eq!(kind, "finding.reported");
    assert_eq!(data["run"], result["id"]);
    assert_eq!(
        data["findings"][0]["seq"],
        admin.audit(&["--kind=finding"])[0]["seq"]
    );
    assert_eq!(data["findings"][0]["path"], "a.csv");

    std::fs::write(&guards_off, "Seccomp").unwrap();
    let (_, event) = receive(&listener, 204);
    assert_eq!(event["type"], "suite.escaped");
    assert_eq!(event["data"]["node"], node.name);
    assert_eq!(event["data"]["failures"][0]["id"], "escape/clone3");
}
