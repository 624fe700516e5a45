//! Runs the commands of docs/runbook.md as they are written, and checks what they achieve.

use std::fs;
use std::process::{Command, Stdio};

use super::{age_key, plain_keys, set_secret, stolen};
use crate::fleet::rig::{Fleet, outcome, release};
use crate::harness::{Finish, binary, wait_until};

const PAGE: &str = include_str!("../../../../../docs/runbook.md");

/// Runs every block of one section, in the fleet's folder and with these variables.
fn follow(fleet: &Fleet, heading: &str, variables: &[(&str, &str)]) -> String {
    let mut sections = PAGE.split("\n## ");
    let section = sections.find(|section| section.starts_with(heading));
    let blocks = section.unwrap().split("```").skip(1).step_by(2);
    let script = String::from_iter(blocks.map(|block| block.strip_prefix("sh\n").unwrap()));
    let path = format!("{}:/usr/bin:/bin", fleet.files.path("bin"));
    let mut shell = Command::new("bash");
    shell.args(["-euc", &format!(". server/env\n{script}")]);
    shell.env_clear().env("PATH", path);
    shell.envs(variables.iter().copied()).stdin(Stdio::null());
    let ran = shell.current_dir(fleet.files.path("")).finish();
    ran.ok().to_owned()
}

#[test]
fn the_runbook_works_as_written() {
    let fleet = Fleet::start(&[]);
    let (admin, files) = (&fleet.admin, &fleet.files);
    let read = |name| fs::read_to_string(files.path(name)).unwrap();
    files.folder("bin");
    files.link("bin/stockade", binary());
    assert_eq!(PAGE.matches("\n## ").count(), 3, "a section is not tested");
    let mut robbed = fleet.add_node("robbed", &[]);
    set_secret(&fleet, "DECOY");

    let mut ann = admin.user("ann", &["--role", "run,admin"]);
    let (task, planted) = (ann.hold(&[]), ann.user("planted", &[]));
    wait_until("the run is in the log", || {
        !admin.audit(&["--kind", "run_started"]).is_empty()
    });
    follow(&fleet, "A stolen token", &[("caller", "ann")]);
    outcome(task).fails(125, &[]);
    for thief in [&ann, &planted] {
        thief.call(&["runs", "list"]).fails(125, &["revoked"]);
    }
    ann.token = read("new.token").trim().into();
    assert_eq!(ann.result(&[], "true")["exit_code"], 0);

    let set_at = || admin.json(&["secret", "list"])[0]["set_at"].clone();
    let (earlier, id) = (set_at(), robbed.name.clone());
    files.file("new-value", "another decoy value");
    let variables = [("node", id.as_str()), ("secret", "DECOY")];
    let shown = follow(&fleet, "A stolen node key", &variables);
    assert!(
        shown.contains("run_started") && set_at() != earlier,
        "{shown}"
    );
    robbed.fails_with("has been revoked");
    let copy = fleet.node_command("robbed", &[]).finish();
    copy.fails(125, &["has been revoked"]);
    let _node = fleet.start_node("rebuilt", &["--join", read("join.token").trim()]);

    let (key, public) = age_key(files, "backup.key");
    let (loot, old_secrets_key) = (plain_keys(&stolen(&fleet)), read("server/secrets.key"));
    let task = ann.hold(&[]);
    follow(&fleet, "A stolen backup", &[("recipient", &public)]);
    release(task);
    let decrypt = ["-d", "-i", &key, &files.path("fleet.backup.age")];
    let now = Command::new("age").args(decrypt).finish();
    assert!(loot.len() == 3 && loot.iter().all(|key| !now.ok().contains(key)));
    assert_ne!(read("server/secrets.key"), old_secrets_key);
    let ca = admin.json(&["fleet", "ca"]);
    assert!(ca["finished"] == true && ca["certificate"] == read("ca.pem"));
    assert_eq!(ann.result(&[], "true")["exit_code"], 0);
}
