//! The files in `deploy/monitoring`, with a real Prometheus.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::Value;

use super::record_of;
use crate::fleet::rig::{Daemon, Fleet, own_address};
use crate::harness::{Finish, wait_until};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/monitoring");

fn shipped(name: &str) -> String {
    fs::read_to_string(format!("{FOLDER}/{name}")).unwrap()
}

fn curl(args: &[&str]) -> String {
    Command::new("curl")
        .args(["-s", "--noproxy", "*"])
        .args(args)
        .finish()
        .stdout
}

#[test]
fn promtool_accepts_the_rules_and_their_tests_pass() {
    for args in [
        ["check", "rules", "alerts.yml"],
        ["test", "rules", "alerts.test.yml"],
    ] {
        Command::new("promtool")
            .current_dir(FOLDER)
            .args(args)
            .finish()
            .ok();
    }
}

#[test]
fn prometheus_scrapes_the_fleet_and_an_escaped_probe_alerts() {
    let fleet = Fleet::start(&[]);
    let (admin, files, address) = (&fleet.admin, &fleet.files, own_address());
    let monitor = admin.user("prometheus", &["--role=monitor"]);
    files.file("stockade.token", &monitor.token);
    files.file("alerts.yml", shipped("alerts.yml"));
    let config = shipped("prometheus.yml")
        .replace("127.0.0.1:7420", &fleet.address)
        .replace("15s", "1s");
    let config = files.file(
        "prometheus.yml",
        config + "global: { evaluation_interval: 500ms }\n",
    );
    let mut command = Command::new("prometheus");
    command.args([
        "--config.file",
        &config,
        "--storage.tsdb.path",
        &files.path("tsdb"),
        "--web.listen-address",
        &address,
    ]);
    let _prometheus = Daemon::spawn(&mut command, files.path("prometheus.log"));
    let ask = |query: &str| -> Value {
        let answer = curl(&[
            "--data-urlencode",
            &format!("query={query}"),
            &format!("http://{address}/api/v1/query"),
        ]);
        serde_json::from_str(&answer).unwrap_or_default()
    };
    let holds = |query: &str| ask(query)["data"]["result"][0].is_object();

    let guards_off = files.file("guards-off", "");
    let mut node = fleet.node_command("a", &["--join", &admin.invite(&[]), "--suite-interval=1s"]);
    node.env("STOCKADE_TEST_GUARDS_OFF", &guards_off)
        .env("STOCKADE_TEST_PROBES", "escape/clone3");
    let node = Daemon::start(&mut node, files.path("a.log"));
    admin.await_state(&node.name, "ready");
    admin.result(&["--task=made-up"], "true");
    let script = "curl -s https://other.test; yes > /tmp/fill; true";
    record_of(admin, &admin.result(&["--disk=1MiB"], script));
    wait_until("Prometheus has the run", || {
        holds("stockade_run_start_seconds_count == 1")
    });
    for fact in [
        r#"stockade_nodes{state="ready"} == 1"#,
        "stockade_denials_total > 0",
        r#"stockade_task_runs_total{task="shell", team="", status="exited"} == 1"#,
        r#"stockade_task_runs_total{task="(other)", status="invalid"} == 1"#,
        r#"stockade_task_denials_total{task="shell"} > 0"#,
        "stockade_store_bytes > 4096",
        r#"stockade_suite_nodes{verdict="contained"} == 1"#,
    ] {
        assert!(holds(fact), "{fact}");
    }
    assert!(!holds(r#"ALERTS{alertstate="firing"}"#));
    fs::write(&guards_off, "Seccomp").unwrap();
    wait_until("the alert fires", || {
        holds(r#"ALERTS{alertname="StockadeProbeEscaped", alertstate="firing", family="escape"}"#)
    });

    let (dashboard, rules) = (shipped("dashboard.json"), shipped("alerts.yml"));
    let panels = serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].take();
    for target in panels
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let query = target["expr"]
            .as_str()
            .unwrap()
            .replace("$__rate_interval", "1m")
            .replace("$__range", "1h");
        assert_eq!(ask(&query)["status"], "success", "{query}");
    }
    let words = [&dashboard, &rules]
        .into_iter()
        .flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    for metric in BTreeSet::from_iter(words.filter(|word| word.starts_with("stockade_"))) {
        assert!(holds(metric), "{metric} is not exported");
    }

    let scraped = files.file(
        "scraped",
        curl(&[
            "--oauth2-bearer",
            &monitor.token,
            &format!("{}/metrics", admin.server),
        ]),
    );
    Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(fs::File::open(scraped).unwrap())
        .finish()
        .ok();
    monitor
        .call(&["audit", "list"])
        .fails(125, &["needs the role"]);
}
