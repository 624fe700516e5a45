//! A node's safe lists, and the mark on a node that lacks them.

use serde_json::json;

use super::rig::{Daemon, Fleet};

#[test]
fn safe_lists_run_the_built_in_policy_grant_nothing_else_and_their_lack_is_marked() {
    let fleet = Fleet::start(&[]);
    let (admin, work) = (&fleet.admin, fleet.files.folder("work"));
    let token = admin.invite(&["--label", "name=safe"]);
    let mut command = fleet.node_command("safe", &["--join", &token]);
    command.env("STOCKADE_SAFE_LISTS", "true");
    let safe = Daemon::start(&mut command, fleet.files.path("safe.log"));
    admin.await_state(&safe.name, "ready");
    let result = admin.result(&[], "test -e /var/lib/dpkg/status");
    assert_eq!(result["exit_code"], 0, "{result}");
    let listed = admin.call(&["fleet", "list"]);
    assert!(!listed.ok().contains("-list") && !listed.stderr.contains("safe lists"));

    let listing = fleet.add_node("listing", &["--safe-lists", "--writable", &work]);
    let open = fleet.add_node("open", &[]);
    let lacks = |node: &Daemon| admin.node(&node.name)["report"]["facts"]["unrestricted"].clone();
    assert_eq!(
        [&safe, &listing, &open].map(lacks),
        [json!([]), json!([]), json!(["grantable", "writable"])]
    );
    let listed = admin.call(&["fleet", "list"]);
    let mark = ",no-grantable-list,no-writable-list";
    assert_eq!(listed.ok().matches(mark).count(), 1, "{listed:?}");
    listed.fails(0, &["--safe-lists"]);

    for (actions, flag) in [
        (r#"Action::"read""#, "--grantable"),
        (r#"Action::"read", Action::"write""#, "--writable"),
    ] {
        fleet.push(&format!(
            r#"permit (principal, action in [{actions}], resource in Path::"{work}");"#
        ));
        let on = |node| admin.result(&["--on", node], &format!("ls {work}"));
        assert_eq!(on("name=listing")["exit_code"], 0);
        let refused = on("name=safe");
        assert!(
            refused["status"] == "error" && refused.to_string().contains(flag),
            "{refused}"
        );
    }
}
