//! `stockade e2b` under E2B's own SDKs: the tests in `tests/e2b`.
//!
//! The SDKs default to E2B's real hosts, so they run where nothing but loopback exists.

use std::process::Command;

use super::python::repository;
use crate::fleet::namespace::Namespace;
use crate::harness::{Decoys, Finish, binary, is_root};

/// Runs pytest in one of the two venvs, with a name server that the tests start.
fn pytest(venv: &str, place: &str, files: &[&str]) {
    if !is_root() {
        return println!("skipped: only root can make the network namespace");
    }
    let (decoys, namespace) = (Decoys::new(), Namespace::new());
    let resolver = decoys.file("resolv.conf", "nameserver 127.0.0.1\n");
    namespace.sh(&format!("mount --bind {resolver} /etc/resolv.conf"));
    let tools = repository("target/e2b-sdks");
    let mut command = Command::new("env");
    command
        .args(["--ignore-environment", "--chdir"])
        .arg(repository("tests/e2b"))
        .arg(format!(
            "PATH={}:/usr/bin:/bin",
            binary().parent().unwrap().display()
        ))
        .arg(format!("HOME={}", decoys.folder("home")))
        .arg(format!("TEST_PLACE={place}"))
        .arg(format!("TEST_NPM={}", tools.join("npm").display()))
        .arg(tools.join(venv).join("bin/python"))
        .args(["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"])
        .args(["--basetemp", &decoys.path("pytest")])
        .args(files);
    namespace.enter(&command).finish().ok();
}

#[test]
fn the_current_python_sdk_works_locally() {
    let files = [
        "test_sandboxes.py",
        "test_work.py",
        "test_code.py",
        "test_guards.py",
        "test_host.py",
    ];
    pytest("current", "host", &files);
}

#[test]
fn it_works_through_two_instances_in_front_of_a_fleet() {
    let files = [
        "test_sandboxes.py",
        "test_work.py",
        "test_guards.py",
        "test_fleet.py",
    ];
    pytest("current", "fleet", &files);
}

#[test]
fn an_openai_agent_and_the_sdk_that_it_pins_work() {
    pytest("pinned", "fleet", &["test_pinned.py"]);
}

#[test]
fn the_npm_sdk_works() {
    pytest("current", "host", &["test_npm.py"]);
}
