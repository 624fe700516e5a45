//! The files that the artefacts hold, and their places on a host.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::binary::Binary;
use super::licences;
use crate::Result;
use crate::shell::{Scratch, output, repository, run};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Files of the repository, their places on a host, and their modes.
#[rustfmt::skip]
const SYSTEM_FILES: &[(&str, &str, u32)] = &[
    ("deploy/systemd/sysusers.conf", "usr/lib/sysusers.d/stockade.conf", 0o644),
    ("deploy/systemd/tmpfiles.conf", "usr/lib/tmpfiles.d/stockade.conf", 0o644),
    ("deploy/systemd/server.env", "etc/stockade/server.env", 0o600),
    ("deploy/systemd/node.env", "etc/stockade/node.env", 0o600),
    ("deploy/systemd/node-lists.env", "usr/share/stockade/node-lists.env", 0o644),
    ("deploy/apparmor/stockade-server", "usr/share/stockade/apparmor/stockade-server", 0o644),
];

/// The places that differ between distributions.
pub struct Layout {
    pub units: &'static str,
    pub zsh_completions: &'static str,
    pub licence: &'static str,
    pub other_licences: &'static str,
}

pub struct Payload {
    pub binary: Binary,
    /// Of everything in the binary that others wrote.
    pub licences: String,
    /// A binary of the same source that runs on this host.
    native: PathBuf,
}

impl Payload {
    pub fn new(binary: Binary, native: &Path) -> Result<Self> {
        Ok(Self {
            licences: licences::report(binary.architecture)?,
            native: native.into(),
            binary,
        })
    }

    /// Such as `stockade-0.2.0-linux-x86_64`.
    pub fn name(&self) -> String {
        let machine = self.binary.architecture.machine;
        format!("stockade-{VERSION}-linux-{machine}")
    }

    pub fn completions(&self, shell: &str) -> Result<String> {
        output(Command::new(&self.native).args(["completions", shell]))
    }

    /// Everything, where a distribution's package puts it.
    pub fn lay_out(&self, layout: &Layout) -> Result<Tree> {
        let tree = Tree::new()?;
        tree.copy(&self.binary.path, "usr/bin/stockade", 0o755)?;
        for (source, target, mode) in SYSTEM_FILES {
            tree.copy(source, target, *mode)?;
        }
        for unit in ["stockade-server.service", "stockade-node.service"] {
            let target = format!("{}/{unit}", layout.units);
            tree.copy(format!("deploy/systemd/{unit}"), &target, 0o644)?;
        }
        for (shell, target) in [
            ("bash", "usr/share/bash-completion/completions/stockade"),
            ("fish", "usr/share/fish/vendor_completions.d/stockade.fish"),
            ("zsh", layout.zsh_completions),
        ] {
            tree.write(target, self.completions(shell)?, 0o644)?;
        }
        tree.copy_files("docs", "usr/share/doc/stockade")?;
        tree.copy("LICENSE", layout.licence, 0o644)?;
        tree.write(layout.other_licences, &self.licences, 0o644)?;
        Ok(tree)
    }
}

/// A scratch folder whose modes do not depend on the umask.
pub struct Tree(Scratch);

impl Tree {
    pub fn new() -> Result<Self> {
        Scratch::new("dist").map(Self)
    }

    pub fn write(&self, target: &str, contents: impl AsRef<[u8]>, mode: u32) -> Result {
        let path = self.0.0.join(target);
        fs::create_dir_all(path.parent().unwrap_or(&self.0.0))?;
        fs::write(&path, contents)?;
        Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
    }

    /// A relative `source` is in the repository.
    pub fn copy(&self, source: impl AsRef<Path>, target: &str, mode: u32) -> Result {
        self.write(target, fs::read(repository().join(source))?, mode)
    }

    /// Copies the files of one of the repository's folders, and not its folders.
    pub fn copy_files(&self, source: &str, target: &str) -> Result {
        for entry in fs::read_dir(repository().join(source))? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                let target = format!("{target}/{}", entry.file_name().display());
                self.copy(entry.path(), &target, 0o644)?;
            }
        }
        Ok(())
    }

    /// Its path, once every folder in it has the mode that it will have on a host.
    pub fn finished(&self) -> Result<&Path> {
        run(Command::new("find")
            .arg(&self.0.0)
            .args(["-type", "d", "-exec", "chmod", "0755", "{}", "+"]))?;
        Ok(&self.0.0)
    }
}
