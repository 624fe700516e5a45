//! The compilers of the distributed binaries. They come from conda-forge, which has cross-compilers
//! and an old C library to link with. A binary runs with that C library and every later one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cargo::{Built, build_with, cargo_at};
use crate::shell::cache;
use crate::{Result, conda};

/// The oldest glibc that a distributed binary runs with: that of RHEL 8 and Debian 10.
pub const GLIBC: &str = "2.28";
const RUST: &str = "1.94.0";
const GCC: &str = "15.2.0";

/// A processor, by the names that different tools have for it.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Architecture {
    /// In this project's commands and manual.
    pub name: &'static str,
    /// In Rust, rpm, wheels and `uname`.
    pub machine: &'static str,
    pub debian: &'static str,
    conda: &'static str,
}

pub const X86_64: Architecture = Architecture {
    name: "x86-64",
    machine: "x86_64",
    debian: "amd64",
    conda: "linux-64",
};
pub const ARM64: Architecture = Architecture {
    name: "arm64",
    machine: "aarch64",
    debian: "arm64",
    conda: "linux-aarch64",
};
pub const ARCHITECTURES: [Architecture; 2] = [X86_64, ARM64];

impl Architecture {
    /// By any of its names.
    pub fn named(name: &str) -> Result<Self> {
        let mut all = ARCHITECTURES.into_iter();
        let found = all.find(|each| [each.name, each.machine, each.debian].contains(&name));
        Ok(found.ok_or(format!("`{name}` is neither x86-64 nor arm64"))?)
    }

    /// Rust's name for the target.
    pub fn triple(self) -> String {
        format!("{}-unknown-linux-gnu", self.machine)
    }

    fn gnu_triple(self) -> String {
        format!("{}-conda-linux-gnu", self.machine)
    }
}

pub struct Toolchain(PathBuf);

impl Toolchain {
    /// Installs it in the cache, unless the same versions are there.
    pub fn install() -> Result<Self> {
        let mut packages = vec![format!("rust={RUST}")];
        for each in ARCHITECTURES {
            packages.push(format!("rust-std-{}={RUST}", each.triple()));
            packages.push(format!("gcc_impl_{}={GCC}", each.conda));
            packages.push(format!("sysroot_{}={GLIBC}", each.conda));
        }
        let prefix = cache("toolchain")?.join("prefix");
        let (wanted, record) = (packages.join("\n"), prefix.join("installed.txt"));
        if !fs::read_to_string(&record).is_ok_and(|installed| installed == wanted) {
            let packages: Vec<&str> = packages.iter().map(String::as_str).collect();
            conda::install(&prefix, &packages)?;
            for each in ARCHITECTURES {
                forget_library_path(&prefix, each)?;
            }
            fs::write(record, wanted)?;
        }
        Ok(Self(prefix))
    }

    /// Runs `cargo ARGS` in the repository, for one architecture.
    pub fn build(&self, architecture: Architecture, args: &[&str]) -> Result<Built> {
        let target = format!("--target={}", architecture.triple());
        build_with(self.cargo(), &[args, &[&target]].concat())
    }

    /// A program such as `gcc` or `strip`.
    pub fn tool(&self, architecture: Architecture, name: &str) -> PathBuf {
        let triple = architecture.gnu_triple();
        self.0.join(format!("bin/{triple}-{name}"))
    }

    /// A root that holds the C library.
    pub fn sysroot(&self, architecture: Architecture) -> PathBuf {
        self.0.join(architecture.gnu_triple()).join("sysroot")
    }

    /// A `libgcc_s` for this host's architecture that works with that C library.
    pub fn unwinder(&self) -> PathBuf {
        self.0.join("lib/libgcc_s.so.1")
    }

    fn cargo(&self) -> Command {
        let mut command = cargo_at(self.0.join("bin/cargo"));
        command.env("RUSTC", self.0.join("bin/rustc"));
        for each in ARCHITECTURES {
            let target = each.triple().replace('-', "_");
            let linker = format!("CARGO_TARGET_{}_LINKER", target.to_uppercase());
            command.env(linker, self.tool(each, "gcc"));
            command.env(format!("CC_{target}"), self.tool(each, "gcc"));
            command.env(format!("AR_{target}"), self.tool(each, "ar"));
        }
        command
    }
}

/// conda-forge's settings for gcc make every program look for its libraries in the compiler's own
/// folder first, on whichever host it runs. Without that file, gcc uses its built-in settings.
fn forget_library_path(prefix: &Path, architecture: Architecture) -> Result {
    let triple = architecture.gnu_triple();
    Ok(fs::remove_file(
        prefix.join(format!("lib/gcc/{triple}/{GCC}/specs")),
    )?)
}
