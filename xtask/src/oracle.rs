//! `cargo xtask oracle`: compares the prover of invariants with Cedar's symbolic compiler.

use std::process::Command;

use crate::Result;
use crate::shell::{cache, repository, run};

/// The series that `cedar-policy-symcc` is made for.
const SOLVER: &str = "cvc5==1.3.*";

/// `arguments` are the number of policy sets, and the first seed.
pub fn main(arguments: &[&str]) -> Result {
    let venv = cache("oracle")?;
    let python = venv.join("bin/python");
    if !python.exists() {
        crate::apt::install(&["python3-venv"])?;
        run(Command::new("/usr/bin/python3")
            .args(["-m", "venv"])
            .arg(&venv))?;
    }
    run(Command::new(&python).args(["-m", "pip", "install", "--quiet", SOLVER]))?;
    // With the product's own versions of Cedar and the rest.
    let top = repository();
    std::fs::copy(top.join("Cargo.lock"), top.join("oracle/Cargo.lock"))?;
    run(Command::new("cargo")
        .current_dir(top.join("oracle"))
        .args(["run", "--quiet", "--"])
        .arg(python)
        .args(arguments))
}
