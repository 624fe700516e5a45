//! Sandboxes that a node prepares ahead.

use std::collections::BTreeSet;

use serde_json::json;

use crate::fleet::rig::{Fleet, permit_read};
use crate::harness::{Decoys, is_root, wait_until};

/// When a task's sandbox was set up and when its command started, by the clock that stamps files.
/// It fails in a sandbox that was used before.
fn times(fleet: &Fleet) -> (f64, f64) {
    let script = "mkdir /tmp/used && stat -c %.9Y /etc/passwd /tmp/used";
    let request = json!({"argv": ["sh", "-c", script]});
    let (_, result) = fleet.admin.post("/v1/runs", &[], &request);
    assert_eq!(result["exit_code"], 0, "{result}");
    let (made, started) = result["stdout"].as_str().unwrap().split_once('\n').unwrap();
    (made.parse().unwrap(), started.trim().parse().unwrap())
}

#[test]
fn a_prepared_sandbox_serves_one_run_under_its_own_revision() {
    let fleet = Fleet::start(&[]);
    let _node = fleet.add_node("a", &[]);
    let mut last_start = 0.0;
    wait_until("a run gets a sandbox from before the last run", || {
        let (made, started) = times(&fleet);
        made < std::mem::replace(&mut last_start, started)
    });

    // The same grant, under another revision.
    fleet.push("// A comment.");
    let pushed = std::fs::metadata(fleet.files.file("stamp", "")).unwrap();
    let pushed = pushed
        .modified()
        .unwrap()
        .duration_since(std::time::UNIX_EPOCH);
    assert!(times(&fleet).0 >= pushed.unwrap().as_secs_f64() - 1e-6);
}

#[test]
fn a_prepared_sandbox_has_its_own_ca_and_follows_a_forbidden_link_that_has_changed() {
    // Other tests keep changing /var/tmp, so nothing beneath it would be prepared.
    let files = Decoys::beneath(match is_root() {
        true => "/var/cache",
        false => env!("CARGO_TARGET_TMPDIR"),
    });
    let (one, two) = (files.file("one/key", "one"), files.file("two/key", "two"));
    let link = files.link("secret", "one");
    let fleet = Fleet::start(&[]);
    let _node = fleet.add_node("a", &[]);
    fleet.push(&format!(
        r#"{}
        forbid (principal, action == Action::"read", resource in Path::"{link}");
        permit (principal, action == Action::"connect", resource == Host::"decoy.test");"#,
        permit_read(&files.path(""))
    ));
    let script = format!(
        "mkdir /tmp/used && ! echo >>/etc/stockade/ca.pem && echo 42 >/output/answer.txt
         stat -c %.9Y /etc/passwd /tmp/used; head -n 8 /etc/stockade/ca.pem | cksum; cat {one} {two}"
    );
    let (mut authorities, mut last_start) = (BTreeSet::new(), 0.0);
    // Says whether its sandbox is from before the last run.
    let mut run_and_read = |readable: &str| {
        let request = json!({"argv": ["sh", "-c", script]});
        let (_, result) = fleet.admin.post("/v1/runs", &[], &request);
        assert_eq!(result["outputs"][0]["released"], true, "{result}");
        let lines = Vec::from_iter(result["stdout"].as_str().unwrap().lines());
        assert!(authorities.insert(lines[2].to_owned()), "{result}");
        assert_eq!(lines[3], readable, "{result}");
        let [made, started]: [f64; 2] = [0, 1].map(|line| lines[line].parse().unwrap());
        made < std::mem::replace(&mut last_start, started)
    };
    wait_until("a run gets a prepared sandbox", || run_and_read("two"));

    std::fs::remove_file(&link).unwrap();
    files.link("secret", "two");
    // By now the folder has settled, and the prepared sandboxes have not expired.
    std::thread::sleep(std::time::Duration::from_millis(3100));
    assert!(!run_and_read("one"));
}
