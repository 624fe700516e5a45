//! The package for Fedora, RHEL and Amazon Linux.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::payload::{Layout, Payload, VERSION};
use crate::Result;
use crate::shell::{Scratch, repository, run};

const LAYOUT: Layout = Layout {
    units: "usr/lib/systemd/system",
    zsh_completions: "usr/share/zsh/site-functions/_stockade",
    licence: "usr/share/licenses/stockade/LICENSE",
    other_licences: "usr/share/licenses/stockade/licences.txt",
};

pub fn build(payload: &Payload, folder: &Path) -> Result<PathBuf> {
    let (tree, work) = (payload.lay_out(&LAYOUT)?, Scratch::new("rpmbuild")?);
    let machine = payload.binary.architecture.machine;
    let name = format!("stockade-{VERSION}-1.{machine}.rpm");
    let macros = [
        format!("stockade_version {VERSION}"),
        format!("stockade_glibc {}", payload.binary.glibc),
        format!("stockade_tree {}", tree.finished()?.display()),
        format!("_topdir {}", work.0.display()),
        format!("_dbpath {}/database", work.0.display()),
        format!("_rpmdir {}", folder.display()),
        format!("_rpmfilename {name}"),
    ];
    run(Command::new("rpmbuild")
        .args(["-bb", "--quiet", "--target", &format!("{machine}-linux")])
        .args(macros.iter().flat_map(|each| ["--define", each]))
        .arg(repository().join("deploy/rpm/stockade.spec")))?;
    Ok(folder.join(name))
}
