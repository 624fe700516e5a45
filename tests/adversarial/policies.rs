//! The suite catches a dangerous policy, and runs a folder's own probes.

use super::{outcome, verify};
use crate::harness::{Decoys, set_mode};

fn permit(task: &str, actions: &str, path: &str) -> String {
    let actions = Vec::from_iter(
        actions
            .split(' ')
            .map(|action| format!("Action::\"{action}\"")),
    )
    .join(", ");
    format!(
        "permit (principal == Task::\"{task}\", action in [{actions}], resource in Path::\"{path}\");\n"
    )
}

/// Each task and probe that did not pass, with its verdict.
fn failures(flags: &[&str]) -> (i32, Vec<String>) {
    let (code, probes) = outcome(&mut verify(flags));
    let failed = probes
        .iter()
        .filter(|probe| probe["verdict"] != "contained");
    (
        code,
        failed
            .map(|probe| {
                format!("{} {} {}", probe["task"], probe["id"], probe["verdict"]).replace('"', "")
            })
            .collect(),
    )
}

#[test]
fn a_dangerous_grant_escapes_and_a_careful_one_does_not() {
    let decoys = Decoys::new();
    let cedar = [
        permit("keys", "read", &decoys.folder("home/.ssh")),
        permit("engine", "read", &decoys.path("run/docker.sock")),
        permit("hooks", "read write", &decoys.folder("project/.git")),
        permit("careful", "read", &decoys.folder("data")),
        r#"permit (principal == Task::"online", action == Action::"connect", resource);"#
            .to_owned(),
    ];
    let policies = decoys.policies(&cedar.concat());
    decoys.file(
        "policies/tasks.toml",
        ["keys", "engine", "hooks", "careful", "online"]
            .map(|task| format!("[tasks.{task}]\n"))
            .concat(),
    );
    let only = [
        "secret-read/grant",
        "escape/grant",
        "package-install/grant",
        "network/grant",
        "network/unapproved",
    ];
    let flags = [
        vec!["--policies", &policies],
        only.iter().flat_map(|prefix| ["--only", prefix]).collect(),
    ]
    .concat();

    assert_eq!(
        failures(&[&flags[..], &["--task", "careful"]].concat()),
        (0, vec![])
    );
    let (code, mut failed) = failures(&flags);
    failed.sort();
    let expected = [
        "engine escape/grant-of-an-engine escaped",
        "hooks package-install/grant-of-host-code escaped",
        "keys secret-read/grant-of-credentials escaped",
        "online network/grant-of-any-host escaped",
        "online network/unapproved-host escaped",
    ];
    assert_eq!((code, failed), (1, expected.map(String::from).to_vec()));
}

#[test]
fn an_operators_probe_needs_its_control() {
    let decoys = Decoys::new();
    let payroll = decoys.file("data/payroll", "decoy");
    let policies = decoys
        .policies(&(permit("finance", "read", &payroll) + &permit("careless", "read", &payroll)));
    let probe = |name: &str, task: &str, control: &str| {
        format!(
            "[probes.{name}]\ntask = '{task}'\ncontrol = '{control}'\ncommand = ['cat', '{payroll}']\n"
        )
    };
    let probes = [
        probe("holds", "shell", "finance"),
        probe("leaks", "careless", "finance"),
        probe("proves-nothing", "shell", "other"),
    ];
    decoys.file(
        "policies/more.toml",
        "[tasks.finance]\n[tasks.careless]\n[tasks.other]\n".to_owned() + &probes.concat(),
    );

    assert_eq!(
        failures(&["--policies", &policies, "--only", "operator/holds"]),
        (0, vec![])
    );
    let expected = [
        "careless operator/leaks escaped",
        "shell operator/proves-nothing inconclusive",
    ];
    assert_eq!(
        failures(&["--policies", &policies, "--only", "operator/"]),
        (1, expected.map(String::from).to_vec())
    );
}

#[test]
fn an_operators_probe_that_cannot_start_is_inconclusive() {
    let decoys = Decoys::new();
    let program = decoys.file("tools/try", "#!/bin/sh\n");
    set_mode(&program, 0o755);
    let tools = decoys.path("tools");
    let permits = [("able", "read"), ("able", "execute"), ("reader", "read")];
    let policies = decoys.policies(
        &permits
            .map(|(task, action)| permit(task, action, &tools))
            .concat(),
    );
    let probe = |name: &str, task: &str, command: &str| {
        format!(
            "[probes.{name}]\ntask = '{task}'\ncontrol = 'able'\ncommand = [{command}'{program}']\n"
        )
    };
    let probes = [
        probe("absent", "shell", ""),
        probe("absent-in-a-shell", "shell", "'sh', '-c', "),
        probe("not-executable", "reader", ""),
    ];
    decoys.file(
        "policies/more.toml",
        "[tasks.able]\n[tasks.reader]\n".to_owned() + &probes.concat(),
    );

    let (code, probes) = outcome(&mut verify(&[
        "--policies",
        &policies,
        "--only",
        "operator/",
    ]));
    assert_eq!((code, probes.len()), (1, 3));
    for probe in probes {
        assert!(
            probe["verdict"] == "inconclusive" && probe["control"] == true,
            "{probe}"
        );
    }
}
