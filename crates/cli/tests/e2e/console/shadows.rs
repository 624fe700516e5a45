//! The page that sums up shadow forbids.

use super::browser::Browser;
use crate::fleet::rig::{Fleet, policy_folder};
use crate::harness::{Finish, wait_until};

#[test]
fn shadow_forbids_are_summed_up() {
    let fleet = Fleet::start(&[]);
    let _node = fleet.add_node("a", &[]);
    let browser = Browser::signed_in(&fleet.admin);
    browser.visit("audit/shadows");
    browser.sees("main", "No shadow forbid has matched");

    fleet.files.file("pushed/edition.toml", "edition = 2");
    let cedar = r#"@id("<b>sbin") @shadow forbid (principal, action == Action::"execute", resource in Path::"/usr/sbin");"#;
    let folder = policy_folder(&fleet.files, "pushed", cedar);
    fleet
        .admin
        .call(&["policy", "push", "--wait", &folder])
        .ok();
    for _ in 0..3 {
        fleet.admin.bash(&[], "true").finish().ok();
    }
    wait_until("the log has all three", || {
        let decisions = fleet.admin.audit(&["--kind", "decision"]);
        decisions.len() == 3
    });
    browser.visit("audit?kind=decision");
    browser.sees("tbody", "would be denied by <b>sbin");
    browser.press("Shadow forbids");
    browser.sees("h2", "<b>sbin: 3 in 3 runs");
    browser.sees("tbody", "Only the grant is known");
    assert_eq!(browser.errors(), [""; 0]);
}
