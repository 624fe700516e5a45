//! Programs from conda-forge.

use std::path::Path;
use std::process::Command;

use crate::Result;
use crate::shell::run;

pub fn install(prefix: &Path, packages: &[&str]) -> Result {
    run(Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--override-channels"])
        .args(["--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(packages))
}
