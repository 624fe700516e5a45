//! `fleet label`, `fleet remove` and `fleet invitations`.

use nix::sys::signal::Signal;
use serde_json::json;

use super::rig::{Fleet, release};
use crate::harness::Finish;

#[test]
fn a_node_is_relabelled_while_it_works_and_removed_when_it_is_gone() {
    let fleet = Fleet::start(&[]);
    let (mut node, admin) = (fleet.add_node("a", &[]), &fleet.admin);
    let (id, file) = (node.name.clone(), fleet.files.file("eu/data", "european"));
    // Only the node decides what a task may read.
    fleet.push(&format!(
        r#"permit (principal, action == Action::"read", resource in Path::"{}")
           when {{ context.node.hasTag("zone") && context.node.getTag("zone") == "eu" }};"#,
        fleet.files.path("eu")
    ));
    let read = |flags: &[&str]| admin.bash(flags, &format!("cat {file}")).finish();
    let label = |args: &[&str]| admin.call(&[&["fleet", "label", &id], args].concat());
    read(&[]).fails(1, &[]);

    let task = admin.hold(&[]);
    label(&["zone=eu"]).ok();
    assert_eq!(read(&["--on", "zone=eu"]).ok(), "european");
    assert_eq!(
        admin.node(&id)["labels"],
        json!({"name": "a", "zone": "eu"})
    );
    let changed = label(&["gpu=yes", "--remove", "zone", "--json"]).json();
    assert_eq!(changed, json!({"name": "a", "gpu": "yes"}));
    read(&[]).fails(1, &[]);
    read(&["--on", "zone=eu"]).fails(125, &["labels"]);
    release(task);
    admin.await_event("node_labelled", "gpu=yes -zone");
    label(&["--remove", "zone"]).fails(125, &["no label `zone`"]);
    label(&["gpu="]).fails(125, &["a label's value"]);
    label(&["gpu=no", "--remove", "gpu"]).fails(125, &["both"]);

    let spare = admin.json(&["fleet", "invite", "--reusable", "--expires", "2h"]);
    let listed = admin.json(&["fleet", "invitations"]);
    assert!(listed[0]["id"] == spare["id"] && listed[0]["state"] == "open");
    assert!(listed[1]["state"] == "used" && listed[1]["used_by"] == id);
    assert!(listed[1]["made_by"] == "admin" && listed[1]["labels"] == json!({"name": "a"}));
    let spare = spare["id"].as_str().unwrap();
    admin.call(&["fleet", "revoke", spare]).ok();
    assert!(!admin.call(&["fleet", "invitations"]).ok().contains(spare));

    let remove = || admin.call(&["fleet", "remove", &id]);
    remove().fails(125, &["is connected"]);
    node.stop(Signal::SIGTERM);
    admin.await_state(&id, "offline");
    let block = || admin.call(&["fleet", "block", "--task", "other"]);
    block().fails(1, &[&id]);
    remove().ok();
    block().ok();
    assert_eq!(admin.json(&["fleet", "list"]), json!([]));
    admin.await_event("node_removed", &id);
    remove().fails(125, &["no node"]);
    let returned = fleet.node_command("a", &[]).finish();
    returned.fails(125, &["has been revoked"]);
}
