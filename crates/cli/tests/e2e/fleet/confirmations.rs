//! `runs cancel` and `fleet block` say that a run has ended only when its node has.

use quinn::Connection;
use serde_json::{Value, json};
use stockade_protocol::link::{
    Call, Enrolment, Greeting, NodeStatus, PROTOCOL, Preface, RunFrame, ToNode, ToReplica,
};
use stockade_protocol::pki::{Credential, JoinToken, NodeKey};
use stockade_protocol::quic::{self, Channel};
use stockade_protocol::run::RunInput;

use super::rig::{Fleet, outcome, release};
use crate::harness::{Finish, Ran, processes_marked, wait_until};

/// A node that obeys every order in word, and whose tasks never end.
pub async fn serve_as_stuck_node(token: JoinToken) {
    let key = enrol(&token).await;
    serve_as_old_node(connect_as_old_node(&token, &key, "2026-01-01T00:00:00Z").await).await;
}

async fn greet(
    token: &JoinToken,
    credential: Option<&Credential>,
    greeting: Greeting,
) -> (Connection, Channel) {
    let dial = quic::dial(&token.servers[0], &token.authority, credential);
    let connection = dial.await.unwrap();
    let preface = Preface { protocol: PROTOCOL };
    let mut link = Channel::open(&connection, preface).await.unwrap();
    link.send(greeting).await.unwrap();
    (connection, link)
}

pub(super) async fn enrol(token: &JoinToken) -> Credential {
    let key = NodeKey::generate_private().unwrap();
    let (secret, request) = (token.secret.clone(), NodeKey::request(&key).unwrap());
    let (_enrolling, mut link) = greet(token, None, Greeting::Enrol { secret, request }).await;
    let Enrolment { certificate, .. } = link.reader.expect().await.unwrap();
    Credential { certificate, key }
}

/// Greets as a node of the last version does, whose last pass of the suite ended at `pass`.
pub(super) async fn connect_as_old_node(
    token: &JoinToken,
    key: &Credential,
    pass: &str,
) -> (Connection, Channel, NodeStatus) {
    let facts = json!({
        "hostname": "stuck", "version": "0", "kernel": "0", "capacity": 8,
        "enforcement": {"landlock_abi": 0, "cgroups": "none", "seccomp": false},
    });
    let hello = Greeting::Hello(serde_json::from_value(facts).unwrap());
    let (connection, mut link) = greet(token, Some(key), hello).await;
    let status = json!({"health": {
        "time": pass, "quarantined": false,
        "verdict": "contained", "families": {}, "failures": [],
    }});
    let status: NodeStatus = serde_json::from_value(status).unwrap();
    link.send(ToReplica::Status(status.clone())).await.unwrap();
    (connection, link, status)
}

pub(super) async fn serve_as_old_node(
    (connection, mut link, mut status): (Connection, Channel, NodeStatus),
) {
    tokio::spawn(async move {
        while let Ok(channel) = Channel::accept(&connection).await {
            tokio::spawn(answer(channel));
        }
    });
    while link.send(ToReplica::Status(status.clone())).await.is_ok() {
        match link.reader.expect().await {
            Ok(ToNode::Directive(directive)) => status.edition = directive.edition,
            Ok(ToNode::Bundle(bundle)) => status.seal = Some(bundle.seal),
            Ok(_) => {}
            Err(_) => return,
        }
    }
}

async fn answer(mut channel: Channel) {
    match channel.reader.expect().await {
        Ok(Call::Start(run)) => drop(channel.send(RunFrame::Started(run.id)).await),
        Ok(Call::Ping) | Err(_) => return,
        Ok(_) => {}
    }
    while let Ok(Some(_)) = channel.reader.next::<RunInput>().await {}
}

#[test]
fn neither_command_confirms_while_the_node_reports_no_end() {
    let (fleet, runtime) = (Fleet::start(&[]), tokio::runtime::Runtime::new().unwrap());
    let admin = &fleet.admin;
    runtime.spawn(serve_as_stuck_node(admin.invite(&[]).parse().unwrap()));
    let node = || admin.json(&["fleet", "list"])[0].clone();
    wait_until("the node is ready", || node()["state"] == "ready");
    let started = admin.bash(&["--background"], "true").finish();
    let id = started.ok();

    let (cancel, block) = std::thread::scope(|scope| {
        let cancel = scope.spawn(|| admin.call(&["runs", "cancel", id]));
        let block = admin.call(&["fleet", "block", "--task", "shell", "--json"]);
        (cancel.join().unwrap(), block)
    });
    cancel.fails(125, &["cannot tell whether run", id]);
    block.fails(1, &["cannot tell whether these runs have ended", id]);
    let expected = json!({
        "confirmed": 0, "unreached": [node()["id"]],
        "ended": 0, "unconfirmed": [id], "never_seen": false,
    });
    assert_eq!(block.json(), expected);
    assert_eq!(admin.json(&["runs", "show", id])["result"], Value::Null);
}

#[test]
fn a_confirmed_cancel_has_left_no_process() {
    let fleet = Fleet::start(&[]);
    let (_node, admin) = (fleet.add_node("a", &[]), &fleet.admin);
    let marker = fleet.files.path("marker");
    let script = format!("sleep 300; echo {marker}");
    let started = admin.bash(&["--background"], &script).finish();
    wait_until("the task runs", || !processes_marked(&marker).is_empty());
    for _ in 0..2 {
        admin.call(&["runs", "cancel", started.ok()]).ok();
        assert_eq!(processes_marked(&marker), []);
        let run = admin.json(&["runs", "show", started.ok()]);
        assert_eq!(run["result"]["status"], "cancelled");
    }
}

#[test]
fn a_block_counts_the_runs_that_ended_and_warns_of_an_unknown_name() {
    let fleet = Fleet::start(&[]);
    fleet.push("");
    let (_node, admin) = (fleet.add_node("a", &[]), &fleet.admin);
    let (ann, _bob) = (admin.user("ann", &[]), admin.user("bob", &[]));
    let (hers, bystander) = ([ann.hold(&[]), ann.hold(&[])], admin.hold(&[]));
    let block = |target: &str| -> Ran { admin.call(&["fleet", "block", target]) };

    for misspelt in ["--caller=anne", "--task=shel"] {
        let ran = block(misspelt);
        assert!(ran.ok().ends_with("0 runs ended"), "{ran:?}");
        ran.fails(0, &["has never seen"]);
    }
    for (known, ended) in [
        ("--caller=bob", 0),
        ("--task=other", 0),
        ("--caller=ann", 2),
    ] {
        let ran = block(known);
        let summary = format!("1 of 1 nodes confirmed it; {ended} runs ended");
        assert!(ran.ok().ends_with(&summary), "{ran:?}");
        assert_eq!(ran.stderr, "");
    }
    for task in hers {
        outcome(task).fails(125, &["blocked the caller `ann`"]);
    }
    release(bystander);
}
