//! Two holders of one node's key, and the many things that only look like that.

use std::net::{TcpListener, UdpSocket};
use std::process::Command;
use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use stockade_protocol::pki::JoinToken;
use stockade_protocol::quic::Dismissal;
use tokio::sync::Notify;

use super::confirmations::{connect_as_old_node, enrol, serve_as_old_node};
use super::database::TestDatabase;
use super::rig::{Caller, Daemon, Fleet, http_client, own_address, release, udp_only};
use crate::approvals::webhook::{KEY, receive};
use crate::harness::{Decoys, Finish, wait_until};

/// Copies the data folder `a` to `copy`.
fn copy_folder(fleet: &Fleet) {
    let (from, to) = (fleet.files.path("a"), fleet.files.path("copy"));
    Command::new("cp").args(["-a", &from, &to]).finish().ok();
}

fn start_copy(fleet: &Fleet, flags: &[&str]) -> Daemon {
    let log = fleet.files.path("copy.log");
    Daemon::start(&mut fleet.node_command("copy", flags), log)
}

fn alerts(admin: &Caller) -> Vec<Value> {
    let mut events = admin.audit(&["--kind", "admin"]);
    events.retain(|event| event["action"] == "node_cloned");
    events
}

/// Waits for the alert, and gives its two addresses.
fn await_alert(admin: &Caller, id: &str) -> Vec<String> {
    admin.await_event("node_cloned", id);
    let node = admin.node(id);
    assert_eq!(node["state"], "quarantined");
    let addresses: Vec<String> =
        serde_json::from_value(node["cloned"]["addresses"].clone()).unwrap();
    assert!(addresses.len() == 2 && addresses[0] != addresses[1]);
    let detail = format!("{id} at {}", addresses.join(" and "));
    assert_eq!(alerts(admin).last().unwrap()["detail"], detail);
    addresses
}

#[test]
fn two_holders_get_no_runs_and_raise_one_alert_until_an_administrator_acts() {
    let (files, hook) = (Decoys::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    hook.set_nonblocking(true).unwrap();
    let url = format!("http://{}/", hook.local_addr().unwrap());
    let secret = files.file("secret", format!("whsec_{}", BASE64_STANDARD.encode(KEY)));
    let mut fleet = Fleet::start(&["--webhook", &url, "--webhook-secret", &secret]);
    fleet.add_node("a", &[]).stop(Signal::SIGTERM);
    copy_folder(&fleet);
    let node = fleet.start_node("a", &[]);
    let (id, mut copy) = (&node.name, start_copy(&fleet, &[]));

    let addresses = await_alert(&fleet.admin, id);
    let event = receive(&hook, 204).1;
    assert_eq!(event["type"], "node.cloned");
    assert_eq!(event["data"], json!({"node": id, "addresses": addresses}));
    let listed = fleet.admin.call(&["fleet", "list"]);
    assert!(listed.ok().contains(" cloned "), "{listed:?}");
    listed.fails(0, &[&addresses[0], &addresses[1], "fleet revoke"]);
    let monitor = fleet.admin.user("monitor", &["--role", "monitor"]);
    let metrics = http_client().get(format!("{}/metrics", monitor.server));
    let metrics = metrics.bearer_auth(&monitor.token).send().unwrap();
    let is_it = |line: &str| {
        line.starts_with("stockade_nodes_cloned{")
            && line.contains(&addresses.join(" "))
            && line.ends_with(" 1")
    };
    assert!(metrics.text().unwrap().lines().any(is_it));
    for holder in [&node, &copy] {
        wait_until("it is told", || holder.log().contains("two processes"));
    }

    // Neither the copy's end nor the server's restart lifts it.
    copy.stop(Signal::SIGTERM);
    fleet.restart_with(&["--queue-time", "1s"]);
    let admin = &fleet.admin;
    let refused = admin.bash(&[], "true").finish();
    refused.fails(125, &["no node became free"]);
    let resumed = admin.call(&["fleet", "resume", id]);
    resumed.fails(125, &["fleet readmit"]);
    assert_eq!(alerts(admin).len(), 1);

    admin.call(&["fleet", "drain", id]).ok();
    admin.call(&["fleet", "readmit", id]).ok();
    admin.await_state(id, "drained");
    admin.call(&["fleet", "resume", id]).ok();
    admin.await_state(id, "ready");
    assert_eq!(admin.result(&[], "true")["exit_code"], 0);
    let again = admin.call(&["fleet", "readmit", id]);
    again.fails(125, &["no node with this id is cloned"]);

    let mut copy = start_copy(&fleet, &[]);
    wait_until("it is found again", || alerts(admin).len() == 2);
    admin.call(&["fleet", "revoke", id]).ok();
    copy.fails_with("revoked");
    assert_eq!(admin.node(id)["cloned"], Value::Null);
}

/// Passes one node's packets to `server`, from a new port after each `moves`, as a NAT might.
async fn relay(front: UdpSocket, server: String, moves: Arc<Notify>) {
    front.set_nonblocking(true).unwrap();
    let front = tokio::net::UdpSocket::from_std(front).unwrap();
    let (mut out, mut back, mut node) = ([0; 2048], [0; 2048], None);
    loop {
        let behind = tokio::net::UdpSocket::bind("127.0.0.1:0").await.unwrap();
        loop {
            tokio::select! {
                () = moves.notified() => break,
                Ok((length, from)) = front.recv_from(&mut out) => {
                    node = Some(from);
                    behind.send_to(&out[..length], &server).await.ok();
                }
                Ok(length) = behind.recv(&mut back) => {
                    front.send_to(&back[..length], node.unwrap()).await.ok();
                }
            }
        }
    }
}

#[test]
fn a_restart_a_crash_a_new_address_and_a_replica_named_twice_raise_nothing() {
    let (fleet, runtime) = (Fleet::start(&[]), tokio::runtime::Runtime::new().unwrap());
    let admin = &fleet.admin;
    let mut node = fleet.add_node("a", &[]);
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        node.stop(signal);
        node = fleet.start_node("a", &[]);
        assert_eq!(admin.result(&[], "true")["exit_code"], 0);
    }

    let (front, moves) = (udp_only(), Arc::default());
    let through = front.local_addr().unwrap().to_string();
    runtime.spawn(relay(front, fleet.address.clone(), Arc::clone(&moves)));
    node.stop(Signal::SIGTERM);
    node = fleet.start_node("a", &["--server", &through]);
    let task = admin.hold(&[]);
    moves.notify_one();
    release(task);

    node.stop(Signal::SIGTERM);
    let _node = fleet.start_node("a", &["--server", &through, "--server", &fleet.address]);
    admin.await_event("node_refused", "give it each replica only once");
    assert_eq!(admin.result(&[], "true")["exit_code"], 0);
    assert!(alerts(admin).is_empty());
}

#[test]
fn holders_at_different_replicas_are_found_and_one_node_at_both_is_not() {
    let database = TestDatabase::start();
    let (url, addresses) = (database.create("clones"), [own_address(), own_address()]);
    let flags = ["--database-url", &url, "--advertise", &addresses.join(",")];
    let [first, second] = addresses.map(|address| Fleet::start_at(address, &flags));
    let mut node = first.add_node("a", &[]);
    second.admin.await_state(&node.name, "ready");
    node.stop(Signal::SIGKILL);
    copy_folder(&first);

    // The second replica still has the dead process's connection.
    let node = first.start_node("a", &["--server", &first.address]);
    assert_eq!(first.admin.result(&[], "true")["exit_code"], 0);
    assert!(alerts(&first.admin).is_empty());

    let copy = start_copy(&first, &["--server", &second.address]);
    let found = await_alert(&first.admin, &node.name);
    assert_eq!(await_alert(&second.admin, &node.name), found);
    for holder in [&node, &copy] {
        wait_until("it is told", || holder.log().contains("two processes"));
    }
    assert_eq!(alerts(&first.admin).len(), 1);
    // The copy was never admitted.
    assert_eq!(second.server.log().matches("node connected").count(), 1);
}

#[test]
fn a_copy_of_an_older_node_gains_nothing_by_what_it_says_or_leaves_unsaid() {
    let (fleet, runtime) = (Fleet::start(&[]), tokio::runtime::Runtime::new().unwrap());
    let admin = &fleet.admin;
    let token: JoinToken = admin.invite(&[]).parse().unwrap();
    let key = runtime.block_on(enrol(&token));
    let connect = |pass| runtime.block_on(connect_as_old_node(&token, &key, pass));
    let real = connect("2026-01-01T00:00:00Z");
    let connection = real.0.clone();
    runtime.spawn(serve_as_old_node(real));
    let node = || admin.json(&["fleet", "list"])[0].clone();
    wait_until("the node is ready", || node()["state"] == "ready");

    // One answers no call. The other claims to be the very same process.
    for (pass, why) in [
        ("2026-02-02T00:00:00Z", "no sign of life"),
        ("2026-01-01T00:00:00Z", "connected already"),
    ] {
        let thief = connect(pass);
        runtime.block_on(thief.0.closed());
        let said = Dismissal::of(&thief.0).unwrap().to_string();
        assert!(said.contains(why), "{said}");
    }
    assert!(connection.close_reason().is_none() && alerts(admin).is_empty());

    runtime.spawn(serve_as_old_node(connect("2026-02-02T00:00:00Z")));
    await_alert(admin, node()["id"].as_str().unwrap());
    runtime.block_on(connection.closed());
}
