//! The archive, for any distribution.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::payload::{Payload, Tree};
use crate::Result;
use crate::shell::run;

pub fn build(payload: &Payload, folder: &Path) -> Result<PathBuf> {
    let (tree, top) = (Tree::new()?, payload.name());
    tree.copy(&payload.binary.path, &format!("{top}/stockade"), 0o755)?;
    tree.write(&format!("{top}/licences.txt"), &payload.licences, 0o644)?;
    for file in ["LICENSE", "README.md"] {
        tree.copy(file, &format!("{top}/{file}"), 0o644)?;
    }
    for files in ["docs", "deploy/systemd", "deploy/apparmor"] {
        tree.copy_files(files, &format!("{top}/{files}"))?;
    }
    for shell in ["bash", "fish", "zsh"] {
        let target = format!("{top}/completions/stockade.{shell}");
        tree.write(&target, payload.completions(shell)?, 0o644)?;
    }
    let archive = folder.join(format!("{top}.tar.gz"));
    run(Command::new("tar")
        .args(["--create", "--gzip", "--sort=name"])
        .args(["--owner=0", "--group=0", "--numeric-owner", "--file"])
        .arg(&archive)
        .arg("--directory")
        .arg(tree.finished()?)
        .arg(top))?;
    Ok(archive)
}
