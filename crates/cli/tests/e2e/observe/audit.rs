//! What the log says of a run, and the `audit` commands.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{Observed, of_kind, record_of, small_fleet};
use crate::fleet::rig::Fleet;
use crate::harness::{Finish, stockade, wait_until};
use crate::network::world::TOKEN;

#[test]
fn a_run_is_on_record_with_its_grant_decisions_and_outputs() {
    let fleet = Observed::start(&[]);
    let (admin, world) = (&fleet.admin, &fleet.world);
    let no_admin = r#"@id("no-admin") forbid (principal, action == Action::"request", resource)
                      when { context.path == "/admin" };"#;
    fleet.push(&(world.permit_token() + no_admin), "");
    let script = format!(
        r#": {TOKEN}; curl -s -H "Authorization: $TOKEN" $API/hello; curl -s "$API/admin?a=1"
           curl -s $(yes https://other.test/ | head -25); echo '=cmd|calc!A0' > /output/a.csv; yes > /tmp/fill"#
    );
    let out = world.files.path("out");
    let result = admin.result(
        &[
            &fleet.api(),
            "--env=KEY=a-callers-value",
            "--disk=1MiB",
            "--out",
            &out,
        ],
        &script,
    );
    let records = record_of(admin, &result);

    let (started, ended) = (&records[0], records.last().unwrap());
    let revision = &admin.json(&["policy", "history"])[0];
    assert_eq!(
        (&started["kind"], &ended["kind"]),
        (&json!("run_started"), &json!("run_ended"))
    );
    assert!(
        records
            .iter()
            .all(|record| record["node"] == fleet.node.name
                && record["caller"] == "admin"
                && record["task"] == "shell")
    );
    assert_eq!(started["policy_hash"], revision["digest"]);
    assert_eq!(started["node_version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(started["suite"], "contained");
    assert_eq!(started["request"]["labels"], json!({"zone": "a"}));
    assert_eq!(started["request"]["env"], json!(["API", "KEY"]));
    assert!(
        started["request"]["argv"][2]
            .as_str()
            .unwrap()
            .contains("$API/hello")
    );
    assert_eq!(started["grant"]["limits"]["disk_bytes"], 1 << 20);
    let usr = started["grant"]["paths"]
        .as_array()
        .unwrap()
        .iter()
        .find(|path| path["path"] == "/usr");
    assert_eq!(usr.unwrap()["access"], "read, execute");

    let about = |kind, action: &str| -> Vec<&Value> {
        of_kind(&records, kind)
            .into_iter()
            .filter(|record| record["action"] == action)
            .collect()
    };
    for action in ["request", "useSecret", "reachPrivate"] {
        assert!(
            about("decision", action)[0]["policies"][0].is_string(),
            "{action}"
        );
    }
    let forbidden = about("denial", "request")[0];
    assert_eq!(
        (&forbidden["policies"], &forbidden["context"]),
        (&json!(["no-admin"]), &json!({"query": "a=1"}))
    );
    let flood: Vec<_> = about("denial", "connect")
        .iter()
        .map(|denial| denial["count"].as_u64().unwrap())
        .collect();
    // How the repeats are split depends on how long they took.
    assert_eq!((flood[0], flood.iter().sum::<u64>()), (1, 25));
    assert!(flood.len() < 25, "{flood:?}");
    assert_eq!(about("denial", "release")[0]["context"]["path"], "a.csv");
    let findings = of_kind(&records, "finding").into_iter();
    assert_eq!(
        Value::from_iter(findings.map(|it| json!([it["finding"], it["path"]]))),
        json!([["secret", "(command)"], ["formula", "a.csv"]])
    );
    assert_eq!(of_kind(&records, "limit")[0]["limit"], "disk");
    assert_eq!(ended["status"], result["status"]);
    assert_eq!(
        ended["outputs"][0]["sha256"],
        result["outputs"][0]["sha256"]
    );
    assert!(ended["start_us"].as_u64() > Some(0));

    let refused = record_of(
        admin,
        &admin.result(&["--task=absent"], &format!(": {TOKEN}")),
    );
    assert_eq!(refused[0]["status"], "invalid");
    assert_eq!(admin.audit(&["--kind=suite"])[0]["verdict"], "contained");
    let everything =
        admin.call(&["audit", "export"]).stdout + &fleet.server.log() + &fleet.node.log();
    for secret in [TOKEN, "a-callers-value", &admin.token] {
        assert!(
            everything.contains("run_ended") && !everything.contains(secret),
            "{secret}"
        );
    }
}

#[test]
fn each_command_in_an_open_sandbox_is_on_record() {
    let (fleet, _node) = small_fleet(&[], &[]);
    let sandbox = |args: &[&str]| {
        fleet
            .admin
            .call(&[&["sandbox"], args].concat())
            .ok()
            .to_owned()
    };
    let id = sandbox(&["create"]);
    for word in ["first", "second"] {
        assert_eq!(sandbox(&["exec", &id, "--", "echo", word]), word);
    }
    sandbox(&["close", &id]);
    let records = record_of(&fleet.admin, &json!({ "id": id }));
    let commands: Vec<_> = of_kind(&records, "operation")
        .iter()
        .map(|record| record["arguments"].clone())
        .collect();
    assert_eq!(
        commands,
        [json!(["echo", "first"]), json!(["echo", "second"])]
    );
}

#[test]
fn markup_and_terminal_sequences_stay_text() {
    const HOSTILE: &str = "<script>\x1b]0;title\x07\x1b[2J\u{9b}1m\u{202e}\nforged line";
    let (fleet, node) = small_fleet(&[], &[]);
    let (admin, task) = (&fleet.admin, "<b>\u{202e}task");
    let write = format!("echo '=1+cmd|a!A0' > '/output/{HOSTILE}.csv'");
    let records = record_of(
        admin,
        &admin.result(&["--out", &fleet.files.path("out")], &write),
    );
    assert_eq!(records[0]["request"]["argv"][2], write);
    assert_eq!(of_kind(&records, "finding").len(), 1);
    assert_eq!(
        record_of(admin, &admin.result(&["--task", task], "true"))[0]["task"],
        task
    );
    admin.call(&["fleet", "block", "--task", task]).ok();

    let print = |args: &[&str]| admin.call(&[&["audit"], args].concat()).ok().to_owned();
    let table = print(&["list"]);
    assert!(table.contains(r"<script>\u{1b}]0;title"), "{table}");
    assert!(fleet.server.log().contains(r"\u{202e}task"));
    for text in [
        table,
        print(&["list", "--json"]),
        print(&["export"]),
        fleet.server.log(),
        node.log(),
    ] {
        assert!(
            !text.contains(|c: char| c != '\n' && (c.is_control() || c == '\u{202e}')),
            "{text:?}"
        );
        assert!(!text.contains("\nforged"), "{text}");
    }
}

#[test]
fn follow_goes_on_across_a_restart_and_filters_apply() {
    let mut fleet = Fleet::start(&[]);
    let mut follow = fleet.admin.command(&[
        "audit",
        "follow",
        "--json",
        "--after=0",
        "--caller=admin",
        "--kind=admin",
    ]);
    let mut follower = follow
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut seen = Vec::new();
    for name in ["before", "after"] {
        assert!(
            fleet
                .admin
                .user(name, &["--role=run"])
                .call(&["audit", "list"])
                .stderr
                .contains("needs the role")
        );
        let record: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        assert!(
            record["detail"].as_str().unwrap().contains(name),
            "{record}"
        );
        seen.push(record);
        fleet.restart(Signal::SIGKILL);
    }
    follower.kill().unwrap();
    follower.wait().unwrap();

    let (admin, second) = (&fleet.admin, seen[1]["time"].as_str().unwrap());
    assert_eq!(admin.audit(&["--caller=admin", "--since=1h"]), seen);
    assert_eq!(
        admin.audit(&["--caller=admin", "--since", second]),
        seen[1..]
    );
    assert_eq!(
        admin.audit(&["--caller=admin", "--until", second]),
        seen[..1]
    );
    assert_eq!(
        admin.audit(&["--caller=after"])[0]["action"],
        "caller_refused"
    );
    admin
        .call(&["audit", "list", "--kind=denials"])
        .fails(125, &["`denial`"]);
    admin
        .call(&["audit", "list", "--since=yesterday"])
        .fails(125, &["90m or 7d"]);
}

#[test]
fn an_export_is_verified_with_no_server() {
    let mut fleet = Fleet::start(&[]);
    fleet.admin.user("mallory", &["--role=admin"]);
    let older = fleet.admin.call(&["audit", "export"]).stdout;
    fleet.admin.user("bob", &["--role=run"]);
    let saved = fleet
        .files
        .file("saved", fleet.admin.call(&["audit", "checkpoint"]).stdout);
    let export = fleet.admin.call(&["audit", "export"]).stdout;
    assert_eq!(
        fleet
            .admin
            .json(&["audit", "verify", "--checkpoint", &saved])["log"]["saved_checkpoints_met"],
        1
    );
    fleet.server.stop(Signal::SIGTERM);

    let verify = |text: &str, trust: &[&str]| {
        let file = fleet.files.file("export", text);
        stockade()
            .args(["audit", "verify", &file])
            .args(trust)
            .finish()
    };
    assert!(
        verify(&export, &["--checkpoint", &saved])
            .ok()
            .contains("records are intact")
    );
    verify(&export, &[]).fails(125, &["--checkpoint"]);
    assert!(
        verify(&export, &["--key", &"0".repeat(64)])
            .stdout
            .contains("not signed by the log's key")
    );
    let without = |text: &str| -> String {
        export
            .split_inclusive('\n')
            .filter(|line| !line.contains(text))
            .collect()
    };
    for (altered, flaw) in [
        (export.replace("mallory", "alice"), "has been edited"),
        (without("mallory"), "has been removed"),
        (without(r#""checkpoint":"end""#), "cut short"),
        (
            export[..export.find("mallory").unwrap()].to_owned(),
            "cut short",
        ),
        (older, "a saved checkpoint shows"),
    ] {
        let ran = verify(&altered, &["--checkpoint", &saved]);
        assert!(
            ran.code == 1 && ran.stdout.contains(flaw),
            "{flaw}: {ran:?}"
        );
    }
}

#[test]
fn records_expire_and_the_rest_verifies() {
    let fleet = Fleet::start(&["--audit-retention=500ms"]);
    wait_until("the server's first records expire", || {
        fleet.admin.audit(&[]).is_empty()
    });
    let log = &fleet.admin.json(&["audit", "verify"])["log"];
    assert!(
        log["records"] == 0 && log["expired"].as_u64() > Some(0),
        "{log}"
    );
}
