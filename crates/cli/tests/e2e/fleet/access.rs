//! Who may call what.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use reqwest::blocking::Client;
use serde_json::{Value, json};

use super::rig::{Caller, Daemon, Fleet, daemon, http_client};
use crate::harness::{Decoys, Finish, Ran, wait_until};

const ROLES: [&str; 6] = ["admin", "author", "run", "view", "delegate", "monitor"];

/// Each operation of the OpenAPI document, as `METHOD /path`, with the roles that may call it.
fn operations(http: &Client, server: &str) -> BTreeMap<String, Vec<String>> {
    let document: Value = http
        .get(format!("{server}/openapi.json"))
        .send()
        .unwrap()
        .json()
        .unwrap();
    let mut operations = BTreeMap::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let requirements = operation["security"].as_array().unwrap().iter();
            let roles = requirements
                .map(|requirement| requirement["token"][0].as_str().unwrap().to_owned());
            operations.insert(format!("{} {path}", method.to_uppercase()), roles.collect());
        }
    }
    operations
}

#[test]
fn every_route_refuses_no_token_and_each_wrong_role() {
    let (fleet, http) = (Fleet::start(&[]), http_client());
    let holders = ROLES.map(|role| fleet.admin.user(role, &["--role", role]).token);
    let (open, guarded): (BTreeMap<_, _>, BTreeMap<_, _>) = operations(&http, &fleet.admin.server)
        .into_iter()
        .partition(|(_, roles)| roles.is_empty());
    assert_eq!(
        Vec::from_iter(open.keys()),
        ["GET /healthz", "GET /openapi.json", "GET /readyz"]
    );
    for (operation, roles) in [
        ("POST /v1/runs", "run delegate"),
        ("POST /v1/revisions", "author"),
        ("POST /v1/tokens", "admin"),
        ("GET /v1/backup", "admin"),
        ("GET /v1/nodes", "admin view"),
    ] {
        assert_eq!(guarded[operation].join(" "), roles);
    }

    let status = |operation: &str, token: Option<&str>| {
        let (method, path) = operation.split_once(' ').unwrap();
        let path: Vec<_> = path
            .split('/')
            .map(|part| if part.starts_with('{') { "1" } else { part })
            .collect();
        let request = http.request(
            method.parse().unwrap(),
            fleet.admin.server.clone() + &path.join("/"),
        );
        token
            .into_iter()
            .fold(request, |request, token| request.bearer_auth(token))
            .send()
            .unwrap()
            .status()
            .as_u16()
    };
    for operation in open.keys() {
        assert!(status(operation, None) < 300, "{operation}");
    }
    for (operation, roles) in &guarded {
        assert_eq!(status(operation, None), 401, "{operation}");
        assert_eq!(
            status(operation, Some("stockade_guess")),
            401,
            "{operation}"
        );
        for (role, token) in ROLES.iter().zip(&holders) {
            match (
                roles.iter().any(|listed| listed == role),
                status(operation, Some(token)),
            ) {
                (true, status) => assert!(
                    ![401, 403, 405, 500].contains(&status),
                    "{operation} as {role}: {status}"
                ),
                (false, status) => assert_eq!(status, 403, "{operation} as {role}"),
            }
        }
    }
    fleet.admin.await_event("caller_refused", "no token");
    fleet.admin.await_event("caller_refused", "needs the role");
}

#[test]
fn a_token_stops_working_when_it_is_revoked_or_expires() {
    let fleet = Fleet::start(&[]);
    let admin = &fleet.admin;
    let list = |caller: &Caller| caller.call(&["runs", "list"]);
    let (brief, ann) = (
        admin.user("brief", &["--expires", "1s"]),
        admin.user("ann", &[]),
    );
    list(&ann).ok();
    assert!(
        !admin
            .call(&["token", "list", "--json"])
            .ok()
            .contains(&ann.token)
    );
    admin.call(&["token", "revoke", "ann"]).ok();
    list(&ann).fails(125, &["revoked"]);
    wait_until("the token expires", || {
        list(&brief).stderr.contains("has expired")
    });
    admin
        .call(&["token", "create", "okta:ann"])
        .fails(125, &["letters, digits"]);
}

#[test]
fn a_revoked_token_can_send_a_running_task_no_more_input() {
    let fleet = Fleet::start(&[]);
    let _node = fleet.add_node("a", &[]);
    let ann = fleet.admin.user("ann", &[]);
    let (mut task, _) = ann
        .bash(&[], "echo started; cat")
        .stdin(Stdio::piped())
        .start();
    let mut input = task.stdin.take().unwrap();
    let mut echo = BufReader::new(task.stdout.take().unwrap()).lines();
    // Credentials are checked again after a second.
    let mut send = |line| {
        std::thread::sleep(std::time::Duration::from_millis(1100));
        writeln!(input, "{line}").unwrap();
    };
    send("before");
    assert_eq!(echo.next().unwrap().unwrap(), "before");
    fleet.admin.call(&["token", "revoke", "ann"]).ok();
    send("after");
    drop(input);
    assert!(echo.next().is_none());
    Ran::from(task.wait_with_output().unwrap()).fails(125, &["revoked"]);
}

#[test]
fn a_change_is_recorded_even_if_its_caller_leaves() {
    let fleet = Fleet::start(&[]);
    let node = fleet.add_node("a", &[]);
    // A block waits for every node to confirm it.
    kill(node.pid(), Signal::SIGSTOP).unwrap();
    let block = ["fleet", "block", "--caller", "ann"];
    let mut caller = fleet.admin.command(&block).spawn().unwrap();
    wait_until("the block holds", || {
        let blocks = http_client().get(format!("{}/v1/blocks", fleet.admin.server));
        let blocks = blocks.bearer_auth(&fleet.admin.token).send().unwrap();
        blocks.text().unwrap().contains("ann")
    });
    caller.kill().unwrap();
    caller.wait().unwrap();
    kill(node.pid(), Signal::SIGCONT).unwrap();
    fleet.admin.await_event("blocked", "ann");
}

#[test]
fn a_flood_of_refused_runs_is_counted_and_hides_no_other_callers() {
    let fleet = Fleet::start(&[]);
    let _node = fleet.add_node("a", &[]);
    let (ann, bob) = (fleet.admin.user("ann", &[]), fleet.admin.user("bob", &[]));
    let refuse = |caller: &Caller| {
        let (_, result) = caller.post("/v1/runs", &[], &json!({"task": "absent"}));
        assert_eq!(result["status"], "invalid");
    };
    let listed = |caller| {
        fleet
            .admin
            .audit(&["--kind", "run_refused", "--caller", caller])
            .len()
    };
    let mut sent = 0;
    wait_until("some are only counted", || {
        (0..60).for_each(|_| refuse(&ann));
        sent += 60;
        listed("ann") < sent
    });
    refuse(&bob);
    assert_eq!(listed("bob"), 1);
    wait_until("none is lost", || {
        let counts = fleet.admin.audit(&["--kind", "refusal", "--caller", "ann"]);
        let counted: u64 = counts
            .iter()
            .map(|record| record["count"].as_u64().unwrap())
            .sum();
        listed("ann") + counted as usize == sent
    });
}

#[test]
fn one_caller_cannot_take_all_of_a_nodes_streams() {
    let (fleet, http) = (Fleet::start(&[]), http_client());
    let _node = fleet.add_node("a", &[]);
    let ann = fleet.admin.user("ann", &[]);
    let run = ann.call(&["run", "--background", "--", "sleep", "300"]);
    let follow = || {
        let request = http.get(format!("{}/v1/runs/{}/stream", ann.server, run.ok()));
        request.bearer_auth(&ann.token).send().unwrap()
    };
    let mut held: Vec<_> = (0..257).map(|_| follow()).collect();
    assert!(held.iter().all(|response| response.status() == 200));
    assert_eq!(follow().status(), 429);
    assert_eq!(fleet.admin.result(&[], "true")["exit_code"], 0);
    held.pop();
    wait_until("there is room again", || follow().status() == 200);
}

#[test]
fn the_servers_keys_are_private_even_in_a_folder_that_is_not() {
    let files = Decoys::new();
    let mut server = daemon(&[
        "server",
        "--listen",
        "127.0.0.1:0",
        "--data",
        &files.path(""),
    ]);
    let _server = Daemon::start(&mut server, files.path("log"));
    for name in ["store", "env"] {
        assert_eq!(
            std::fs::metadata(files.path(name)).unwrap().mode() & 0o077,
            0,
            "{name}"
        );
    }
}

#[test]
fn bodies_and_rates_are_limited() {
    let (fleet, http) = (Fleet::start(&["--requests-per-second", "2"]), http_client());
    let ann = fleet.admin.user("ann", &[]);
    let post = |caller: &Caller, body: &Value| {
        let request = http
            .post(format!("{}/v1/runs", caller.server))
            .bearer_auth(&caller.token);
        request.json(body).send().unwrap()
    };
    let long = post(&ann, &json!({"stdin": "a".repeat(2 << 20)}));
    assert_eq!(long.status(), 413);
    assert!(long.json::<Value>().unwrap()["message"].is_string());
    wait_until("the caller is slowed down", || {
        let response = post(&ann, &json!({}));
        response.status() == 429 && response.headers().contains_key("retry-after")
    });
    assert_ne!(post(&fleet.admin, &json!({})).status(), 429);
}

#[test]
fn a_token_is_never_sent_in_the_clear_off_loopback() {
    let mut command = crate::harness::stockade();
    command
        .args(["fleet", "list"])
        .env("STOCKADE_TOKEN", "decoy");
    command
        .env("STOCKADE_SERVER", "http://server.invalid")
        .finish()
        .fails(125, &["https://"]);
}
