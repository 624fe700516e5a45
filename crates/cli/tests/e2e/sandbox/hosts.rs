//! Hosts that lack a guard, or claim one that they do not have.

use std::process::Command;

use serde_json::Value;

use crate::harness::{Decoys, Finish, Ran, bash, is_root, run, stockade};

/// `command`, started by the program and arguments in `wrapper`.
fn through(wrapper: &[&str], command: &Command) -> Command {
    let mut wrapped = Command::new(wrapper[0]);
    wrapped.args(&wrapper[1..]).arg(command.get_program());
    wrapped.args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => wrapped.env(name, value),
            None => wrapped.env_remove(name),
        };
    }
    wrapped
}

/// Under a Landlock that claims `abi`, and rejects `files`, `sockets` or `signals`.
fn on_kernel(abi: u64, rejected: &str, command: &Command) -> Command {
    let (script, abi) = (include_str!("hosts.py"), abi.to_string());
    through(&["python3", "-c", script, &abi, rejected], command)
}

fn real_abi() -> u64 {
    let result = run(&["--json"], "true").json();
    result["enforcement"]["landlock_abi"].as_u64().unwrap()
}

fn doctor() -> Command {
    let mut doctor = stockade();
    doctor.args(["doctor", "--json"]);
    doctor
}

fn check(report: &Ran, name: &str) -> Value {
    let checks = report.json()["checks"].as_array().unwrap().clone();
    let found = checks.into_iter().find(|check| check["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {report:?}"))
}

#[test]
fn a_rejected_scope_is_left_out_only_while_its_namespace_covers_it() {
    // An older kernel has no scopes to reject.
    if real_abi() < 6 {
        return;
    }
    let files = Decoys::new();
    let start = |rejected: &str, guards_off: &str| {
        on_kernel(6, rejected, &bash(&[], "echo started"))
            .env("STOCKADE_TEST_GUARDS_OFF", files.file("off", guards_off))
            .finish()
    };
    for (rejected, rulesets) in [("", 1), ("signals", 2), ("signals sockets", 4)] {
        let ran = start(rejected, "");
        assert_eq!(ran.ok(), "started");
        assert_eq!(ran.stderr.trim(), format!("rulesets: {rulesets}"));
    }
    assert_eq!(start("signals", "NetworkNamespace").ok(), "started");
    start("sockets", "NetworkNamespace").fails(125, &["abstract sockets", "nothing else"]);
    // An ordinary user cannot build a sandbox at all without this one.
    if is_root() {
        assert_eq!(start("", "PidNamespace").ok(), "started");
        start("signals", "PidNamespace").fails(125, &["signals", "nothing else"]);
    }
}

#[test]
fn without_the_signal_scope_the_rest_of_landlock_holds_and_the_doctor_says_so() {
    if real_abi() < 6 {
        return;
    }
    let files = Decoys::new();
    let mut verify = stockade();
    verify.arg("verify");
    for probe in [
        "escape/signal",
        "network/abstract-socket",
        "traversal/leaked-descriptor",
    ] {
        verify.args(["--only", probe]);
    }
    // So that only Landlock's other scope can stop the connection.
    let off = files.file("off", "NetworkNamespace");
    verify.env("STOCKADE_TEST_GUARDS_OFF", off);
    let ran = on_kernel(6, "signals", &verify).finish();
    let totals = "3 contained, 0 unavailable, 0 inconclusive, 0 escaped";
    assert!(ran.ok().ends_with(totals), "{ran:?}");

    for (rejected, is_named) in [("", false), ("signals", true)] {
        let report = on_kernel(6, rejected, &doctor()).finish();
        report.ok();
        let detail = check(&report, "landlock")["detail"].to_string();
        assert_eq!(detail.contains("signals"), is_named, "{detail}");
    }
}

#[test]
fn a_kernel_that_rejects_the_rights_to_files_is_refused() {
    let task = bash(&[], "echo started");
    assert_eq!(on_kernel(2, "", &task).finish().ok(), "started");
    let ran = on_kernel(2, "files", &task).finish();
    ran.fails(125, &["claims ABI 2", "no fix on this kernel"]);
    assert_eq!(ran.stdout, "");
    let report = on_kernel(2, "files", &doctor()).finish();
    assert_eq!(report.code, 1);
    assert_eq!(check(&report, "landlock")["ok"], false);
}

#[test]
fn the_hosts_name_chooses_the_fix_but_never_the_verdict() {
    if !is_root() {
        return;
    }
    let files = Decoys::new();
    let named = |release: &str, command: &Command| {
        let script = r#"mount --bind "$0" /proc/sys/kernel/osrelease && exec "$@""#;
        let file = files.file("release", release);
        through(&["unshare", "--mount", "sh", "-c", script, &file], command).finish()
    };
    for (release, abi, fix) in [
        ("5.15.90.1-microsoft-standard-WSL2", 1, "--update"),
        ("6.1.61-85.141.amzn2023.x86_64", 0, "2023.8.20250804"),
    ] {
        let report = named(release, &on_kernel(abi, "", &doctor()));
        assert_eq!(report.code, 1);
        assert!(report.json()["host"].to_string().contains(release));
        assert!(check(&report, "landlock")["fix"].to_string().contains(fix));
        named(release, &on_kernel(abi, "", &bash(&[], "true"))).fails(125, &[fix]);
    }
    named("4.4.0-19041-Microsoft", &doctor()).ok();
}
