//! Sandboxes that a node prepares ahead.

use serde_json::json;

use crate::fleet::rig::Fleet;
use crate::harness::wait_until;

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
