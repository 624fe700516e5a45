//! The escape-regression suite, run through the real binary. It is a module of the end-to-end tests.

mod edges;
mod environments;
mod guards_off;
mod package_tools;
mod policies;
mod verdicts;

use std::process::Command;

use serde_json::Value;

use crate::harness::{Finish, stockade};

fn verify(flags: &[&str]) -> Command {
    let mut command = stockade();
    command.args(["verify", "--json"]).args(flags);
    command
}

/// The exit code, and the probes.
fn outcome(command: &mut Command) -> (i32, Vec<Value>) {
    let ran = command.finish();
    (ran.code, ran.json()["probes"].as_array().unwrap().clone())
}
