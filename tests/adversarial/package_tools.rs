//! The package probes ask the gateway directly. Here real pip and npm meet an install script.

use crate::network::packages::{assert_refused, install};
use crate::network::world::World;

fn runs_a_script_only_when_permitted(registry: (&str, &str), flags: &[&str], command: &str) {
    let world = World::start();
    let attempt = |condition| install(&world, registry, condition, flags, command);
    assert_refused(
        &attempt("context.binary"),
        &format!("{}/scripted", registry.0),
    );
    let control = attempt("true");
    assert!(control.stdout.contains("SCRIPT-RAN"), "{control:?}");
}

#[test]
fn pip() {
    runs_a_script_only_when_permitted(
        ("pypi", "simple"),
        &[],
        "/usr/bin/python3 -m pip install --target . scripted 2>&1",
    );
}

#[test]
fn npm() {
    runs_a_script_only_when_permitted(
        ("npm", "npm"),
        &["--tool", "node"],
        "npm install scripted 2>&1",
    );
}
