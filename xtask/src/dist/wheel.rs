//! The Python SDK with the binary in it. `sdk/python/hatch_build.py` does the adding.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::binary::Glibc;
use super::payload::{Payload, Tree, VERSION};
use crate::Result;
use crate::shell::{repository, run};

pub fn build(payload: &Payload, folder: &Path) -> Result<PathBuf> {
    let tree = Tree::new()?;
    tree.copy(&payload.binary.path, "stockade", 0o755)?;
    tree.copy("LICENSE", "LICENSE", 0o644)?;
    tree.write("licences.txt", &payload.licences, 0o644)?;
    let Glibc(major, minor) = payload.binary.glibc;
    let machine = payload.binary.architecture.machine;
    let platform = format!("manylinux_{major}_{minor}_{machine}");
    remove_wheels(folder, machine)?;
    run(Command::new("/usr/bin/python3")
        .args(["-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir"])
        .args([folder, &repository().join("sdk/python")])
        .env(
            "PIP_CONSTRAINT",
            repository().join("xtask/python-tools.txt"),
        )
        .env("STOCKADE_WHEEL_FILES", tree.finished()?)
        .env("STOCKADE_WHEEL_PLATFORM", &platform))?;
    let wheel = folder.join(format!("stockade-{VERSION}-py3-none-{platform}.whl"));
    if !wheel.exists() {
        return Err(format!("sdk/python/pyproject.toml must have the version {VERSION}").into());
    }
    Ok(wheel)
}

/// A wheel's name holds its glibc, so a new one does not always overwrite the last.
fn remove_wheels(folder: &Path, machine: &str) -> Result {
    let (start, end) = (format!("stockade-{VERSION}-"), format!("_{machine}.whl"));
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.starts_with(&start) && name.ends_with(&end) {
            fs::remove_file(folder.join(name))?;
        }
    }
    Ok(())
}
