//! Five nodes, each in a network namespace of its own, behind a firewall that misbehaves.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::namespace::Namespace;
use super::rig::{Caller, Daemon, daemon, policy_folder};
use crate::harness::{Decoys, Finish, wait_until};

#[test]
fn five_nodes_converge_after_partitions_and_packet_loss() {
    let (files, hub) = (Decoys::new(), Namespace::new());
    hub.sh("ip address add 10.0.0.100 dev lo");
    let server = daemon(&[
        "server",
        "--data",
        &files.path("server"),
        "--listen",
        "10.0.0.100:7420",
    ]);
    let _server = Daemon::start(&mut hub.enter(&server), files.path("server.log"));
    let admin = Caller::from_env_file(&files.path("server/env"));
    assert_eq!(admin.server, "https://10.0.0.100:7420");
    let call = |args: &[&str]| hub.enter(&admin.command(args)).finish();
    let push = |name| {
        call(&[
            "policy",
            "push",
            &policy_folder(&files, name, &format!("// {name}")),
        ])
        .ok()
        .to_owned()
    };

    let hosts = [1, 2, 3, 4, 5].map(|number| connect(&hub, number));
    let start = |index: usize| {
        let token = call(&["fleet", "invite", "--label", &format!("index={index}")]);
        let node = daemon(&[
            "node",
            "--data",
            &files.path(&format!("node{index}")),
            "--join",
            token.ok(),
        ]);
        Daemon::start(
            &mut hosts[index].enter(&node),
            files.path(&format!("node{index}.log")),
        )
    };
    let mut nodes = [0, 1, 2, 3, 4].map(start);
    let ids = nodes.each_ref().map(|node| node.name.clone());
    let view = |field: fn(&Value) -> &Value| -> Value {
        let listed = call(&["fleet", "list", "--json"]).json();
        let of = |id: &String| {
            listed
                .as_array()
                .unwrap()
                .iter()
                .find(|node| node["id"] == *id)
                .map(field)
                .cloned()
        };
        ids.iter().map(of).collect()
    };
    let (revisions, states) = (
        || view(|node| &node["report"]["revision"]),
        || view(|node| &node["state"]),
    );
    wait_until("all are ready", || states() == json!(vec!["ready"; 5]));
    let mut task = hub.enter(&admin.bash(&["--json", "--on", "index=0"], "cat; echo finished"));
    let task = task
        .stdin(std::process::Stdio::piped())
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("the task runs", || view(|node| &node["running"])[0] == 1);

    firewall(&hub, "1, 2");
    push("second");
    wait_until("those in reach have revision 2", || {
        revisions() == json!([1, 1, 2, 2, 2])
    });
    nodes[1].stop(Signal::SIGKILL);
    nodes[1] = start(1);
    assert!(
        nodes[1]
            .log()
            .contains("resumed the stored revision revision=1")
    );
    let lost = super::rig::outcome(task).json();
    assert_eq!(lost["status"], "lost");

    firewall(&hub, "2, 5");
    push("third");
    wait_until("those in reach have revision 3", || {
        revisions() == json!([3, 1, 3, 3, 2])
    });

    hub.sh("nft flush ruleset");
    let caught_up = call(&["run", "--json", "--on", "index=4", "--", "true"]).json();
    assert_eq!(
        (&caught_up["exit_code"], &caught_up["revision"]),
        (&json!(0), &json!(3))
    );
    wait_until("all have converged", || {
        (revisions(), states()) == (json!(vec![3; 5]), json!(vec!["ready"; 5]))
    });
    wait_until("the cut-off task's real result is recorded", || {
        let result =
            &call(&["runs", "show", "--json", lost["id"].as_str().unwrap()]).json()["result"];
        (&result["exit_code"], &result["revision"]) == (&json!(0), &json!(1))
    });
}

/// A host whose only route leads to the hub.
fn connect(hub: &Namespace, number: u8) -> Namespace {
    let host = Namespace::new();
    hub.sh(&format!(
        "ip link add host{number} type veth peer name hub netns {}
         ip address add 10.0.0.100 peer 10.0.0.{number} dev host{number}
         ip link set host{number} up",
        host.id()
    ));
    host.sh(&format!(
        "ip address add 10.0.0.{number} peer 10.0.0.100 dev hub; ip link set hub up"
    ));
    host
}

/// Cuts some hosts off, and loses a fifth of the others' packets in each direction. None can
/// escape the loss by falling back to TCP.
fn firewall(hub: &Namespace, cut_off: &str) {
    let hosts: Vec<_> = cut_off
        .split(", ")
        .map(|number| format!("10.0.0.{number}"))
        .collect();
    let chain = |hook, side| {
        format!(
            "chain {hook} {{
               type filter hook {hook} priority 0
               ip {side} {{ {} }} drop
               ip {side} 10.0.0.1-10.0.0.5 meta l4proto tcp drop
               meta l4proto udp numgen random mod 5 0 drop
             }}",
            hosts.join(", ")
        )
    };
    let (input, output) = (chain("input", "saddr"), chain("output", "daddr"));
    hub.sh(&format!(
        "nft -f - <<END\nflush ruleset\ntable ip trouble {{\n{input}\n{output}\n}}\nEND"
    ));
}
