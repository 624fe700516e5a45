//! The package for Debian and Ubuntu.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::payload::{Layout, Payload, VERSION};
use crate::Result;
use crate::shell::{output, repository};

const LAYOUT: Layout = Layout {
    units: "lib/systemd/system",
    zsh_completions: "usr/share/zsh/vendor-completions/_stockade",
    licence: "usr/share/doc/stockade/copyright",
    other_licences: "usr/share/doc/stockade/licences.txt",
};

/// `compression` is as for `dpkg-deb -Z`.
pub fn build(payload: &Payload, folder: &Path, compression: &str) -> Result<PathBuf> {
    let tree = payload.lay_out(&LAYOUT)?;
    let size = output(Command::new("du").arg("-sk").arg(tree.finished()?))?;
    let architecture = payload.binary.architecture.debian;
    let control = fs::read_to_string(repository().join("deploy/debian/control"))?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", architecture)
        .replace("@KIBIBYTES@", size.split('\t').next().unwrap_or_default())
        .replace("@GLIBC@", &payload.binary.glibc.to_string());
    tree.write("DEBIAN/control", control, 0o644)?;
    tree.copy("deploy/debian/conffiles", "DEBIAN/conffiles", 0o644)?;
    for script in ["postinst", "prerm", "postrm"] {
        let target = format!("DEBIAN/{script}");
        tree.copy(format!("deploy/debian/{script}"), &target, 0o755)?;
    }
    let package = folder.join(format!("stockade_{VERSION}_{architecture}.deb"));
    output(
        Command::new("dpkg-deb")
            .args(["--root-owner-group", "-Z", compression, "--build"])
            .args([tree.finished()?, &package]),
    )?;
    Ok(package)
}
