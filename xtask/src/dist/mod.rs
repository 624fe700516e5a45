//! `cargo xtask dist`: an archive, a .deb, an .rpm and a wheel for each architecture.

mod archive;
mod binary;
mod deb;
mod licences;
mod payload;
mod rpm;
pub mod toolchain;
mod wheel;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use self::binary::Binary;
use self::payload::{Payload, VERSION};
use self::toolchain::{ARCHITECTURES, Architecture, Toolchain};
use crate::cargo::{DIST, build};
use crate::shell::{output, repository};
use crate::{Result, apt};

pub const CHECKSUMS: &str = "SHA256SUMS";

pub fn main(args: &[&str]) -> Result {
    match args {
        ["binary", name] => {
            let binary = compile(Architecture::named(name)?)?;
            println!("{}", binary.path.display());
            Ok(())
        }
        ["pack", paths @ ..] if !paths.is_empty() => {
            install_tools()?;
            let binaries = paths.iter().map(|path| Binary::read(Path::new(path)));
            pack(&binaries.collect::<Result<Vec<_>>>()?)
        }
        names => {
            let named = names.iter().map(|name| Architecture::named(name));
            let mut chosen = named.collect::<Result<Vec<_>>>()?;
            if chosen.is_empty() {
                chosen.extend(ARCHITECTURES);
            }
            install_tools()?;
            pack(
                &chosen
                    .into_iter()
                    .map(compile)
                    .collect::<Result<Vec<_>>>()?,
            )
        }
    }
}

/// Makes the Debian package of a binary that runs on this host, and returns its path in `folder`.
/// `compression` is as for `dpkg-deb -Z`.
pub fn package(binary: &Path, folder: &Path, compression: &str) -> Result<PathBuf> {
    let payload = Payload::new(Binary::read(binary)?, binary)?;
    deb::build(&payload, folder, compression)
}

fn install_tools() -> Result {
    apt::install(&["binutils", "python3-pip", "rpm"])
}

/// Where the artefacts go.
pub fn folder() -> Result<PathBuf> {
    let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    let folder = repository().join(target).join("dist");
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

fn compile(architecture: Architecture) -> Result<Binary> {
    let args = ["build", DIST, "--package=stockade"];
    let built = Toolchain::install()?.build(architecture, &args)?;
    let binary = Binary::read(&built.program("stockade")?)?;
    binary.require_promised_glibc()?;
    Ok(binary)
}

fn pack(binaries: &[Binary]) -> Result {
    let folder = folder()?;
    // Only a binary that runs here can print the completions, which are the same for all.
    let is_native = |binary: &&Binary| binary.architecture.machine == std::env::consts::ARCH;
    let native = match binaries.iter().find(is_native) {
        Some(binary) => binary.path.clone(),
        None => build(&["build", "--package=stockade"])?.program("stockade")?,
    };
    for binary in binaries {
        let payload = Payload::new(binary.clone(), &native)?;
        let licences = folder.join(format!("{}-licences.txt", payload.name()));
        fs::write(&licences, &payload.licences)?;
        for artefact in [
            archive::build(&payload, &folder)?,
            deb::build(&payload, &folder, "xz")?,
            rpm::build(&payload, &folder)?,
            wheel::build(&payload, &folder)?,
            licences,
        ] {
            println!("{}", artefact.display());
        }
    }
    write_checksums(&folder)
}

/// Covers this version's artefacts from earlier runs too, such as the other architecture's.
fn write_checksums(folder: &Path) -> Result {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let prefixes = ["-", "_"].map(|mark| format!("stockade{mark}{VERSION}{mark}"));
        if prefixes.iter().any(|prefix| name.starts_with(prefix)) {
            names.push(name);
        }
    }
    names.sort();
    let sums = output(Command::new("sha256sum").args(names).current_dir(folder))?;
    let path = folder.join(CHECKSUMS);
    println!("{}", path.display());
    Ok(fs::write(path, sums)?)
}
