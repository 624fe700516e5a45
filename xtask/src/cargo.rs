//! Building with Cargo, and finding what it built.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use cargo_metadata::{Artifact, Message};

use crate::Result;
use crate::shell::{output, repository};

/// The profile of packages and benchmarks.
pub const DIST: &str = "--profile=dist";

/// Cargo, at the top of the repository, without the variables that it set for this program:
/// build scripts watch some of them, and would run again.
pub fn cargo() -> Command {
    cargo_at(std::env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// The same for another toolchain's Cargo.
pub fn cargo_at(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command.current_dir(repository());
    command
}

/// Cargo in any checkout. Another one gets a `target` of its own: Cargo goes by files' times, so in
/// a shared folder it could take one checkout's build for the other's.
pub fn cargo_in(checkout: &Path) -> Command {
    let mut command = cargo();
    if checkout != repository() {
        command.env("CARGO_TARGET_DIR", checkout.join("target"));
    }
    command.current_dir(checkout);
    command
}

/// What one call of Cargo built.
pub struct Built(Vec<Artifact>);

/// Runs `cargo ARGS` in the repository.
pub fn build(args: &[&str]) -> Result<Built> {
    build_in(&repository(), args)
}

pub fn build_in(checkout: &Path, args: &[&str]) -> Result<Built> {
    build_with(cargo_in(checkout), args)
}

pub fn build_with(mut command: Command, args: &[&str]) -> Result<Built> {
    command.args(args);
    command.args(["--locked", "--message-format=json-render-diagnostics"]);
    let mut artifacts = Vec::new();
    for message in Message::parse_stream(output(&mut command)?.as_bytes()) {
        if let Message::CompilerArtifact(artifact) = message? {
            artifacts.push(artifact);
        }
    }
    Ok(Built(artifacts))
}

impl Built {
    /// The path of a binary, an example or a test program, by its target's name.
    pub fn program(&self, name: &str) -> Result<PathBuf> {
        let mut named = self.0.iter().filter(|built| built.target.name == name);
        let path = named.find_map(|built| built.executable.clone());
        Ok(path.ok_or(format!("cargo built no `{name}`"))?.into())
    }

    /// The folder that holds a target's source.
    pub fn sources(&self, name: &str) -> Result<String> {
        let named = self.0.iter().find(|built| built.target.name == name);
        let folder = named.and_then(|built| built.target.src_path.parent());
        Ok(folder
            .ok_or(format!("cargo built no `{name}`"))?
            .to_string())
    }
}
