//! `cargo xtask dist`: a Debian package of the binary, its units and its manual.

pub mod toolchain;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::cargo::{DIST, build};
use crate::shell::{Scratch, output, repository, run};

/// Files of the repository, their places in the package, and their modes.
#[rustfmt::skip]
const FILES: &[(&str, &str, u32)] = &[
    ("deploy/systemd/stockade-server.service", "lib/systemd/system/stockade-server.service", 0o644),
    ("deploy/systemd/stockade-node.service", "lib/systemd/system/stockade-node.service", 0o644),
    ("deploy/systemd/sysusers.conf", "usr/lib/sysusers.d/stockade.conf", 0o644),
    ("deploy/systemd/tmpfiles.conf", "usr/lib/tmpfiles.d/stockade.conf", 0o644),
    ("deploy/systemd/server.env", "etc/stockade/server.env", 0o600),
    ("deploy/systemd/node.env", "etc/stockade/node.env", 0o600),
    ("deploy/systemd/node-lists.env", "usr/share/stockade/node-lists.env", 0o644),
    ("deploy/apparmor/stockade-server", "usr/share/stockade/apparmor/stockade-server", 0o644),
    ("deploy/debian/conffiles", "DEBIAN/conffiles", 0o644),
    ("deploy/debian/postinst", "DEBIAN/postinst", 0o755),
    ("deploy/debian/prerm", "DEBIAN/prerm", 0o755),
    ("deploy/debian/postrm", "DEBIAN/postrm", 0o755),
    ("LICENSE", "usr/share/doc/stockade/copyright", 0o644),
    ("crates/control-plane/src/console/vendor/licences.txt", "usr/share/doc/stockade/codemirror-licences.txt", 0o644),
];

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/stockade"),
    ("fish", "usr/share/fish/vendor_completions.d/stockade.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_stockade"),
];

pub fn main(args: &[&str]) -> Result {
    if let ["binary", name] = args {
        let architecture = toolchain::Architecture::named(name)?;
        let args = ["build", DIST, "--package=stockade"];
        let built = toolchain::Toolchain::install()?.build(architecture, &args)?;
        println!("{}", built.program("stockade")?.display());
        return Ok(());
    }
    let binary = build(&["build", DIST, "--package=stockade"])?.program("stockade")?;
    let folder = repository().join("target/dist");
    fs::create_dir_all(&folder)?;
    println!("{}", package(&binary, &folder, "xz")?.display());
    Ok(())
}

/// Packages a binary that was built on this host, and returns the package's path in `folder`.
/// `compression` is as for `dpkg-deb -Z`.
pub fn package(binary: &Path, folder: &Path, compression: &str) -> Result<PathBuf> {
    let root = Scratch::new("dist")?;
    lay_out(&root.0, binary)?;
    let architecture = first_word(Command::new("dpkg").arg("--print-architecture"))?;
    let control = control(&root.0, &architecture)?;
    place(&root.0, "DEBIAN/control", control, 0o644)?;
    // Whatever the umask: dpkg gives the package's folders these modes on the host.
    run(Command::new("find")
        .arg(&root.0)
        .args(["-type", "d", "-exec", "chmod", "0755", "{}", "+"]))?;
    let version = env!("CARGO_PKG_VERSION");
    let package = folder.join(format!("stockade_{version}_{architecture}.deb"));
    output(
        Command::new("dpkg-deb")
            .args(["--root-owner-group", "-Z", compression, "--build"])
            .args([&root.0, &package]),
    )?;
    Ok(package)
}

fn lay_out(root: &Path, binary: &Path) -> Result {
    place(root, "usr/bin/stockade", fs::read(binary)?, 0o755)?;
    for (source, target, mode) in FILES {
        place(root, target, fs::read(repository().join(source))?, *mode)?;
    }
    for (shell, target) in COMPLETIONS {
        let script = output(Command::new(binary).args(["completions", shell]))?;
        place(root, target, script, 0o644)?;
    }
    for page in fs::read_dir(repository().join("docs"))? {
        let page = page?;
        if page.file_type()?.is_file() {
            let target = format!("usr/share/doc/stockade/{}", page.file_name().display());
            place(root, &target, fs::read(page.path())?, 0o644)?;
        }
    }
    Ok(())
}

fn control(root: &Path, architecture: &str) -> Result<String> {
    // The binary may use any symbol of the C library that it was linked with.
    let glibc = output(Command::new("getconf").arg("GNU_LIBC_VERSION"))?;
    let size = first_word(Command::new("du").arg("-sk").arg(root))?;
    Ok(
        fs::read_to_string(repository().join("deploy/debian/control"))?
            .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
            .replace("@ARCHITECTURE@", architecture)
            .replace("@KIBIBYTES@", &size)
            .replace("@GLIBC@", glibc.trim_start_matches("glibc").trim()),
    )
}

fn place(root: &Path, target: &str, contents: impl AsRef<[u8]>, mode: u32) -> Result {
    let path = root.join(target);
    fs::create_dir_all(path.parent().unwrap_or(root))?;
    fs::write(&path, contents)?;
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}

fn first_word(command: &mut Command) -> Result<String> {
    let text = output(command)?;
    Ok(text.split_whitespace().take(1).collect())
}
