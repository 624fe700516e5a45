//! How nodes join, stay and leave.

use nix::sys::signal::Signal;
use serde_json::json;

use super::rig::{Fleet, outcome};
use crate::harness::{Finish, wait_until};

#[test]
fn a_join_token_works_once_unless_it_is_reusable() {
    let fleet = Fleet::start(&[]);
    let admin = &fleet.admin;
    let refused = |token: &str, reason: &str| {
        fleet
            .node_command("refused", &["--join", token])
            .finish()
            .fails(125, &[reason]);
        admin.await_event("node_refused", reason);
    };
    let brief = admin.json(&["fleet", "invite", "--expires", "1s"]);
    let once = admin.invite(&["--label", "zone=eu"]);
    let first = fleet.start_node("first", &["--join", &once]);
    assert_eq!(admin.node(&first.name)["labels"], json!({"zone": "eu"}));
    refused(&once, "has been used already");

    let reusable = admin.json(&["fleet", "invite", "--reusable"]);
    let token = reusable["token"].as_str().unwrap();
    let [second, third] =
        ["second", "third"].map(|name| fleet.start_node(name, &["--join", token]));
    assert_ne!(second.name, third.name);
    admin
        .call(&["fleet", "revoke", reusable["id"].as_str().unwrap()])
        .ok();
    refused(token, "is unknown");

    let expires: jiff::Timestamp = brief["expires"].as_str().unwrap().parse().unwrap();
    wait_until("the token has expired", || jiff::Timestamp::now() > expires);
    refused(brief["token"].as_str().unwrap(), "has expired");
    fleet
        .node_command("refused", &["--join", &once[..100]])
        .finish()
        .fails(125, &["not a whole join token"]);
    fleet
        .node_command("refused", &[])
        .finish()
        .fails(125, &["not enrolled", "fleet invite"]);
}

#[test]
fn a_revoked_node_is_cut_off_at_once_and_for_good() {
    let fleet = Fleet::start(&[]);
    let (mut node, admin) = (fleet.add_node("a", &[]), &fleet.admin);
    let task = admin.hold(&[]);
    admin.call(&["fleet", "revoke", &node.name]).ok();
    outcome(task).fails(125, &["contact with"]);
    node.fails_with("has been revoked");
    fleet
        .node_command("a", &["--join", &admin.invite(&[])])
        .finish()
        .fails(125, &["has been revoked"]);
    admin.await_event("node_refused", "revoked");
    assert_eq!(admin.node(&node.name)["state"], "revoked");
}

#[test]
fn a_certificate_renews_itself_and_the_signing_key_rotates() {
    let mut fleet = Fleet::start(&["--certificate-lifetime", "2h"]);
    let (mut node, mut away) = (fleet.add_node("a", &[]), fleet.add_node("away", &[]));
    away.stop(Signal::SIGTERM);
    for _ in 0..2 {
        fleet.admin.call(&["fleet", "rotate-key"]).ok();
    }
    assert!(!node.log().contains("renewed"));

    // Two hours are less than half of the new lifetime.
    fleet.restart_with(&["--certificate-lifetime", "30d"]);
    wait_until("the certificate is renewed", || {
        node.log().contains("renewed")
    });
    node.stop(Signal::SIGKILL);
    let _nodes = [fleet.start_node("a", &[]), fleet.start_node("away", &[])];
    for name in ["name=a", "name=away"] {
        let result = fleet.admin.result(&["--on", name], "true");
        assert_eq!(
            (&result["exit_code"], &result["revision"]),
            (&json!(0), &json!(3))
        );
    }
    assert_eq!(
        node.log().matches("renewed").count(),
        1,
        "the new certificate was not kept"
    );
}
