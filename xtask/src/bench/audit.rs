//! Intake and queries of an audit log with ten million records, on PostgreSQL with two replicas.

use std::process::Command;

use super::Bench;
use crate::cargo::{DIST, build};
use crate::shell::{repository, run};
use crate::{Result, needs};

const EXAMPLE: &str = "audit_benchmark";

pub fn on_postgresql(bench: &Bench) -> Result {
    needs::install()?;
    let example = build(&["build", DIST, "--workspace", "--example", EXAMPLE])?.program(EXAMPLE)?;
    println!("\nThe audit log on PostgreSQL, with two replicas");
    run(Command::new(repository().join("xtask/src/bench/audit.sh"))
        .args([&bench.stockade, &example])
        .args(["300000", "1000", "10000000"]))
}
