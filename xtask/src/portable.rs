//! `cargo xtask portable`: checks that the command compiles for macOS and Windows. Nothing is linked or run.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::shell::{cache, repository, run};
use crate::{Result, conda};

/// A standard library works only with the compiler that built it, so both come from conda-forge.
const RUST: &str = concat!(env!("CARGO_PKG_RUST_VERSION"), ".0");

/// Compiles the C and assembly in `ring`, `psm` and `stacker`.
const ZIG: &str = "zig=0.13";

struct Target {
    name: &'static str,
    rust: &'static str,
    zig: &'static str,
    archiver: &'static str,
}

const TARGETS: [Target; 2] = [
    Target {
        name: "windows",
        rust: "x86_64-pc-windows-msvc",
        zig: "x86_64-windows-gnu",
        archiver: "zig lib",
    },
    Target {
        name: "macos",
        rust: "aarch64-apple-darwin",
        zig: "aarch64-macos",
        archiver: "zig ar",
    },
];

/// Checks the named systems, or all.
pub fn main(names: &[&str]) -> Result {
    let is_known = |name: &str| TARGETS.iter().any(|target| target.name == name);
    if let Some(name) = names.iter().find(|name| !is_known(name)) {
        return Err(format!("there is no system `{name}`; name macos or windows").into());
    }
    let tools = toolchain()?;
    for target in &TARGETS {
        if names.is_empty() || names.contains(&target.name) {
            run(&mut clippy(&tools, target)?)?;
            println!("{}: compiles; not linked and not run", target.rust);
        }
    }
    Ok(())
}

/// Installs the compilers and the targets' libraries once, and gives the folder of the programs.
fn toolchain() -> Result<PathBuf> {
    let libraries = TARGETS.map(|target| format!("rust-std-{}={RUST}", target.rust));
    let mut packages = vec![format!("rust={RUST}"), ZIG.into()];
    packages.extend(libraries);
    let (prefix, wanted) = (cache("portable")?.join("prefix"), packages.join(" "));
    let record = prefix.join("installed");
    if std::fs::read_to_string(&record).ok().as_ref() != Some(&wanted) {
        conda::install(&prefix, &Vec::from_iter(wanted.split(' '))).map_err(|error| {
            format!("nothing was checked: micromamba cannot install {wanted}: {error}")
        })?;
        std::fs::write(record, wanted)?;
    }
    Ok(prefix.join("bin"))
}

fn clippy(tools: &Path, target: &Target) -> Result<Command> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    let search = std::iter::once(tools.to_owned()).chain(std::env::split_paths(&search));
    let built = std::env::var_os("CARGO_TARGET_DIR").map(PathBuf::from);
    let built = built.unwrap_or_else(|| repository().join("target"));
    let mut command = Command::new(tools.join("cargo-clippy"));
    command
        .args(["clippy", "--locked", "--keep-going", "--package=stockade"])
        .args(["--target", target.rust, "--", "--deny=warnings"])
        .current_dir(repository())
        .env("PATH", std::env::join_paths(search)?)
        .env("CARGO", tools.join("cargo"))
        .env("CARGO_TARGET_DIR", built.join("portable"))
        .env("TARGET_CC", repository().join("xtask/portable/cc"))
        .env("TARGET_AR", target.archiver)
        .env("ZIG_TARGET", target.zig);
    Ok(command)
}
