//! The Python tools, and `cargo xtask lint-python`.

use std::fs;
use std::process::Command;

use crate::Result;
use crate::shell::{cache, link_in_target, repository, run};

const INTERPRETER: &str = "crates/runner/src/run/open/interpreter.py";
const REQUIREMENTS: &str = "xtask/python-tools.txt";

/// Runs ruff on all Python, and mypy on the SDK, its examples and the interpreter.
pub fn lint() -> Result {
    install()?;
    run(tool("ruff").args(["format", "--check", "--diff"]))?;
    run(tool("ruff").arg("check"))?;
    run(tool("mypy")
        .args(["--strict", "--cache-dir", "target/mypy"])
        .args(["sdk/python/src", "sdk/python/examples", INTERPRETER]))
}

/// Makes the venv, unless it was made from the same requirements.
pub fn install() -> Result {
    let wanted = fs::read(repository().join(REQUIREMENTS))?;
    let venv = cache("test-tools")?;
    link_in_target("test-tools", &venv)?;
    let record = venv.join("installed.txt");
    if fs::read(&record).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    crate::apt::install(&["python3-venv"])?;
    run(Command::new("/usr/bin/python3")
        .args(["-m", "venv"])
        .arg(venv))?;
    run(tool("pip").args([
        "install",
        "--quiet",
        "--no-compile",
        "--requirement",
        REQUIREMENTS,
    ]))?;
    Ok(fs::write(record, wanted)?)
}

pub fn tool(name: &str) -> Command {
    let mut command = Command::new(repository().join("target/test-tools/bin").join(name));
    command.current_dir(repository());
    command
}
