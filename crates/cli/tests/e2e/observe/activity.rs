//! What the log says of a run's inputs, traffic and credentials.

use std::process::Command;

use serde_json::{Value, json};

use super::{Observed, of_kind, record_of};
use crate::harness::Finish;

#[test]
fn inputs_traffic_and_credentials_are_on_record_and_no_credential_is_stored() {
    let fleet = Observed::start(&[]);
    let (admin, world) = (&fleet.admin, &fleet.world);
    let requests = world.permit("request", r#"context.path == "/hello""#);
    let tunnel = r#"permit (principal, action in [Action::"connect", Action::"reachPrivate"], resource == Host::"other.test");"#;
    fleet.push(
        &(requests + tunnel),
        "[tasks.agent]\nrecord_programs = true\n",
    );

    let token = format!("ghp_{}", "a1B2".repeat(9));
    let script = format!(
        r#"curl -s "$API/hello?api_key=query-decoy-1" >/dev/null; curl -s $API/{token} >/dev/null
           head -c 300000 /dev/zero | curl -s --data-binary @- http://other.test:{}/hello >/dev/null
           true --password option-decoy; env true --password option-decoy; echo {token}; exit 7"#,
        world.http
    );
    world.files.file("in/agent.sh", script);
    world.files.file("in/data/b", "");
    let input = world.files.path("in");
    let result = admin.result(
        &["--task=agent", &fleet.api(), "--in", &input],
        "PGPASSWORD=first-decoy sh agent.sh",
    );
    assert_eq!(
        (&result["stdout"], &result["exit_code"]),
        (&json!(format!("{token}\n")), &json!(7))
    );
    let records = record_of(admin, &result);

    let inputs = &of_kind(&records, "operation")[0]["inputs"];
    let sums =
        "sha256sum agent.sh | cut -c-64; sha256sum --zero agent.sh data/b | sha256sum | cut -c-64";
    let sums = Command::new("sh")
        .args(["-c", sums])
        .current_dir(&input)
        .finish();
    assert_eq!(
        Value::from_iter(sums.ok().lines()),
        json!([inputs["files"][0]["sha256"], inputs["sha256"]])
    );

    let traffic = &records.last().unwrap()["traffic"];
    for (nth, host, sent) in [
        (0, format!("other.test:{}", world.http), 300_000..301_000),
        (1, format!("api.test:{}", world.https), 100..5_000),
    ] {
        assert_eq!(traffic[nth]["host"], host, "{traffic}");
        assert!(
            sent.contains(&traffic[nth]["sent_bytes"].as_u64().unwrap()),
            "{traffic}"
        );
        assert!(
            traffic[nth]["received_bytes"].as_u64() > Some(0),
            "{traffic}"
        );
    }

    let findings = of_kind(&records, "finding");
    for (place, what, released) in [
        ("(command)", "a password", true),
        ("(command)", "a GitHub token", true),
        ("(request)", "a key", true),
        ("(request)", "a GitHub token", false),
        ("(stdout)", "a GitHub token", true),
    ] {
        let is_it = |it: &&&Value| {
            it["path"] == place && it["detail"] == what && it["released"] == released
        };
        assert_eq!(
            findings.iter().filter(is_it).count(),
            1,
            "{place} {what}: {findings:#?}"
        );
    }

    let id = result["id"].as_str().unwrap();
    let stored =
        admin.call(&["audit", "export"]).stdout + &admin.json(&["runs", "show", id]).to_string();
    assert!(stored.contains("api_key=[redacted:credential]"));
    let decoys = [token.as_str(), "query-decoy", "option-decoy", "first-decoy"];
    assert!(
        !decoys.iter().any(|decoy| stored.contains(decoy)),
        "{stored}"
    );
    let mut grep = Command::new("grep");
    // The node's cache of uploads has the script itself.
    grep.args(["-rlF", "--exclude-dir=uploaded", &decoys.join("\n")]);
    let places = ["server", "node", "server.log", "node.log"];
    let found = grep
        .args(places.map(|name| world.files.path(name)))
        .finish();
    assert_eq!((found.code, found.stdout.as_str()), (1, ""));
}
