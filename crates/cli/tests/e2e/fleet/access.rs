//! Who may call what.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use reqwest::blocking::Client;
use serde_json::{Value, json};

use super::rig::{Caller, Daemon, Fleet, daemon, http_client};
use crate::harness::{Decoys, Finish, wait_until};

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
