//! What a binary needs of a host, read from the binary itself.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::toolchain::{ARM64, Architecture, GLIBC, X86_64};
use crate::Result;
use crate::shell::output;

/// The parts of glibc, and gcc's unwinder. Every common distribution has them.
const LIBRARIES: [&str; 9] = [
    "ld-linux-aarch64.so.1",
    "ld-linux-x86-64.so.2",
    "libc.so.6",
    "libdl.so.2",
    "libgcc_s.so.1",
    "libm.so.6",
    "libpthread.so.0",
    "librt.so.1",
    "libutil.so.1",
];

/// A version of glibc: major and minor.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub struct Glibc(pub u32, pub u32);

impl Glibc {
    fn parse(text: &str) -> Result<Self> {
        let mut numbers = text.split('.').map(str::parse);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) => Ok(Self(major, minor)),
            _ => Err(format!("needs GLIBC_{text}, which is no version of glibc").into()),
        }
    }
}

impl fmt::Display for Glibc {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.0, self.1)
    }
}

#[derive(Clone, Debug)]
pub struct Binary {
    pub path: PathBuf,
    pub architecture: Architecture,
    /// The oldest that it runs with. It is never older than the promised one, as none is tested.
    pub glibc: Glibc,
}

impl Binary {
    /// Fails if it needs anything that a package of it could not declare.
    pub fn read(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let report = output(
            Command::new("readelf")
                .args(["--wide", "--file-header", "--dynamic", "--version-info"])
                .arg(&path)
                .env("LC_ALL", "C"),
        )?;
        Self::parse(&path, &report).map_err(|error| format!("{} {error}", path.display()).into())
    }

    fn parse(path: &Path, report: &str) -> Result<Self> {
        let (mut architecture, mut glibc) = (None, Glibc::parse(GLIBC)?);
        for line in report.lines() {
            let words: Vec<&str> = line.split_whitespace().collect();
            match words.as_slice() {
                ["Machine:", .., "X86-64"] => architecture = Some(X86_64),
                ["Machine:", "AArch64"] => architecture = Some(ARM64),
                [_, "(RPATH)" | "(RUNPATH)", .., folders] => {
                    return Err(format!("would look for libraries in {folders}").into());
                }
                [_, "(NEEDED)", .., name]
                    if !LIBRARIES.contains(&name.trim_matches(['[', ']'])) =>
                {
                    return Err(format!("needs {name}, which not every host has").into());
                }
                [_, "Name:", name, ..] => {
                    if let Some(version) = name.strip_prefix("GLIBC_") {
                        glibc = glibc.max(Glibc::parse(version)?);
                    }
                }
                _ => {}
            }
        }
        Ok(Self {
            path: path.into(),
            architecture: architecture.ok_or("is for neither x86-64 nor arm64")?,
            glibc,
        })
    }

    pub fn require_promised_glibc(&self) -> Result {
        if self.glibc > Glibc::parse(GLIBC)? {
            let (path, needed) = (self.path.display(), self.glibc);
            return Err(format!("{path} needs glibc {needed}, but must run with {GLIBC}").into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arm64_with(line: &str) -> Result<Binary> {
        let report = format!(
            "  Machine:   AArch64
             0x0000000000000001 (NEEDED)   Shared library: [libc.so.6]
              0x0010:   Name: GLIBC_2.3.4  Flags: none  Version: 5
              0x0020:   Name: GCC_4.2.0  Flags: none  Version: 4
            {line}"
        );
        Binary::parse(Path::new("stockade"), &report)
    }

    #[test]
    fn a_real_binary_is_read() {
        let this = Binary::read(&std::env::current_exe().unwrap()).unwrap();
        assert_eq!(this.architecture.machine, std::env::consts::ARCH);
    }

    #[test]
    fn a_later_glibc_breaks_the_promise() {
        let needing = |version| arm64_with(&format!("0x30: Name: GLIBC_{version} Flags: none"));
        needing("2.28").unwrap().require_promised_glibc().unwrap();
        let error = needing("2.29").unwrap().require_promised_glibc();
        assert_eq!(
            error.unwrap_err().to_string(),
            "stockade needs glibc 2.29, but must run with 2.28"
        );
    }

    #[test]
    fn a_need_that_no_package_declares_is_refused() {
        assert_eq!(arm64_with("").unwrap().architecture, ARM64);
        for (line, named) in [
            ("0x0f (RPATH) Library rpath: [/build/lib]", "/build/lib"),
            ("0x1d (RUNPATH) Library runpath: [/build/lib]", "/build/lib"),
            ("0x01 (NEEDED) Shared library: [libssl.so.3]", "libssl"),
            ("0x30: Name: GLIBC_ABI_DT_RELR Flags: none", "DT_RELR"),
        ] {
            let error = arm64_with(line).unwrap_err().to_string();
            assert!(error.contains(named), "{error}");
        }
    }
}
