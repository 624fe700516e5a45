//! Rotations under real nodes and replicas.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{plain_keys, set_secret, stolen};
use crate::fleet::database::TestDatabase;
use crate::fleet::rig::{Daemon, Fleet, own_address, release};
use crate::harness::{Finish, stockade, wait_until};

/// The id and the reason of each node that still trusts an earlier CA.
pub(super) fn behind(fleet: &Fleet) -> Value {
    let ca = fleet.admin.json(&["fleet", "ca"]);
    let nodes = ca["behind"].as_array().unwrap().iter();
    Value::Object(Iterator::collect(nodes.map(|node| {
        (node["id"].as_str().unwrap().into(), node["reason"].clone())
    })))
}

#[test]
fn connected_nodes_follow_the_ca_with_their_tasks_and_absent_ones_later() {
    let mut fleet = Fleet::start(&[]);
    let token = fleet.admin.invite(&["--reusable", "--label", "name=a"]);
    let mut node = fleet.start_node("a", &["--join", &token]);
    let [mut late, mut lost] = ["late", "lost"].map(|name| fleet.add_node(name, &[]));
    late.stop(Signal::SIGTERM);
    lost.stop(Signal::SIGTERM);
    let task = fleet.admin.hold(&["--on", "name=a"]);

    let rotated = fleet.admin.call(&["fleet", "rotate-ca"]);
    rotated.fails(0, &[&late.name, &lost.name, "offline"]);
    assert!(rotated.stdout.contains("2 nodes have not moved"));
    fleet.admin.await_event("ca_rotated", "the new CA is");
    let joined = fleet.node_command("new", &["--join", &token]).finish();
    joined.fails(125, &["before the fleet's CA was rotated"]);
    let skipped = fleet.admin.invite(&[]);
    fleet.admin.call(&["fleet", "rotate-ca"]).ok();
    fleet.admin.call(&["fleet", "rotate-key"]).ok();
    release(task);

    fleet.restart(Signal::SIGKILL);
    // Its token is for a CA that it never had. Once it has followed, it does not even try that CA.
    let tries = |node: &Daemon| node.log().matches("the join token is not used").count();
    let mut late = fleet.start_node("late", &["--join", &skipped]);
    wait_until("the node has followed", || {
        behind(&fleet) == json!({&lost.name: "offline"})
    });
    assert_eq!(tries(&late), 1);
    late.stop(Signal::SIGTERM);
    let late = fleet.start_node("late", &["--join", &skipped]);
    assert_eq!(tries(&late), 1, "{}", late.log());
    let finish = ["fleet", "rotate-ca", "--finish", "--force"];
    fleet.admin.call(&finish[..3]).fails(125, &[&lost.name]);
    fleet.admin.call(&finish).ok();
    fleet.admin.await_event("ca_rotation_finished", &lost.name);
    assert_eq!(behind(&fleet), json!({&lost.name: "locked_out"}));

    // A service passes its first join token for ever.
    node.stop(Signal::SIGKILL);
    let _node = fleet.start_node("a", &["--join", &token]);
    let rejoined = fleet.add_node("lost", &[]);
    assert_eq!((&rejoined.name, behind(&fleet)), (&lost.name, json!({})));
    for name in ["name=a", "name=late", "name=lost"] {
        assert_eq!(fleet.admin.result(&["--on", name], "true")["exit_code"], 0);
    }
    let events = fleet.admin.audit(&["--kind", "admin"]);
    let is_enrolment = |event: &&Value| event["action"] == "node_enrolled";
    assert_eq!(events.iter().filter(is_enrolment).count(), 4);
}

#[test]
fn a_backup_and_checkpoints_from_before_every_rotation_still_work() {
    let mut fleet = Fleet::start(&[]);
    let (mut node, data) = (fleet.add_node("a", &[]), fleet.files.path("server"));
    set_secret(&fleet, "DECOY");
    let (backup, admin) = (fleet.files.path("backup"), fleet.admin.clone());
    admin.call(&["backup", &backup]).ok();
    let save = |name, args: &[&str]| fleet.files.file(name, admin.call(args).stdout);
    let old_checkpoint = save("old.checkpoint", &["audit", "checkpoint"]);
    let old_export = save("old.export", &["audit", "export"]);
    let old_key = admin.json(&["fleet", "keys"])["secrets_key"].clone();

    admin.call(&["fleet", "rotate-ca"]).ok();
    for owner in ["fleet", "audit", "secret"] {
        admin.call(&[owner, "rotate-key"]).ok();
    }
    admin.await_event("audit_key_rotated", "replaces");
    admin.await_event("secrets_key_rotated", "1 secrets");
    admin.await_state(&node.name, "ready");
    let verify = |args: &[&str]| admin.call(&[&["audit", "verify"], args].concat());
    let by_old = verify(&["--checkpoint", &old_checkpoint]);
    by_old.fails(0, &["only an earlier key vouches"]);
    assert!(by_old.stdout.contains("1 saved checkpoints were met"));
    verify(&[&old_export, "--checkpoint", &old_checkpoint]).ok();
    let new_checkpoint = save("new.checkpoint", &["audit", "checkpoint"]);
    assert_eq!(verify(&["--checkpoint", &new_checkpoint]).stderr, "");
    verify(&[&old_export, "--checkpoint", &new_checkpoint]).fails(1, &[]);

    let retired = fs::read(format!("{data}/secrets.key.{}", old_key.as_str().unwrap())).unwrap();
    fleet.server.stop(Signal::SIGTERM);
    node.stop(Signal::SIGTERM);
    fs::remove_dir_all(&data).unwrap();
    let restore = ["restore", &backup, "--data", &data];
    stockade().args(restore).finish().ok();
    fleet.files.file("server/secrets.key", retired);
    fleet.restart(Signal::SIGTERM);
    fleet.admin.call(&["secret", "rotate-key"]).ok();
    fleet.admin.call(&["audit", "verify"]).ok();
    fleet.admin.call(&["fleet", "rotate-ca"]).ok();
    assert_eq!(fleet.add_node("a", &[]).name, node.name);
}

#[test]
fn replicas_rotate_together_and_wait_for_one_that_lacks_a_key() {
    let database = TestDatabase::start();
    let (url, addresses) = (database.create("keys"), [own_address(), own_address()]);
    let flags = ["--database-url", &url, "--advertise", &addresses.join(",")];
    let [mut first, mut second] = addresses.map(|address| Fleet::start_at(address, &flags));
    let place = |fleet: &Fleet, name, letter: &str| fleet.files.file(name, letter.repeat(32));
    let wrapping = place(&first, "wrapping.key", "w");
    let wrapped = [&flags[..], &["--wrapping-key", &wrapping]].concat();
    first.restart_with(&wrapped);
    assert_eq!(plain_keys(&stolen(&first)).len(), 3);
    second.push("// while only the first has the key");
    second.restart_with(&wrapped);
    first.admin.await_event("keys_wrapped", "by the key");
    assert!(plain_keys(&stolen(&first)).is_empty());

    let mut node = first.add_node("a", &[]);
    second.admin.await_state(&node.name, "ready");
    let task = second.admin.hold(&[]);
    let saved = first.admin.call(&["audit", "checkpoint"]).stdout;
    first.admin.call(&["fleet", "rotate-ca"]).ok();
    first.admin.call(&["fleet", "rotate-ca", "--finish"]).ok();
    first.admin.call(&["audit", "rotate-key"]).ok();
    second.admin.call(&["fleet", "rotate-key"]).ok();
    second.admin.await_event("signing_key_rotated", "revision");
    let saved = first.files.file("saved", saved);
    let verify = ["audit", "verify", "--checkpoint", &saved];
    second.admin.call(&verify).ok();

    for fleet in [&first, &second] {
        place(fleet, "server/secrets.key", "a");
    }
    set_secret(&second, "DECOY");
    let rotate = |fleet: &Fleet| fleet.admin.call(&["secret", "rotate-key"]);
    rotate(&first).fails(125, &["has no secrets.key.new"]);
    place(&first, "server/secrets.key.new", "b");
    rotate(&first).fails(125, &["lack", &second.address]);
    place(&second, "server/secrets.key.new", "b");
    wait_until("the replica has seen the file", || rotate(&first).code == 0);
    set_secret(&second, "OTHER");
    wait_until("the other replica has renamed its files", || {
        let present = fs::read_to_string(second.files.path("server/secrets.key"));
        present.is_ok_and(|text| text.starts_with('b'))
    });
    release(task);

    first.server.stop(Signal::SIGKILL);
    node.stop(Signal::SIGTERM);
    let node = Daemon::start(&mut first.node_command("a", &[]), first.files.path("a.log"));
    second.admin.await_state(&node.name, "ready");
    assert_eq!(second.admin.result(&[], "true")["exit_code"], 0);
}
