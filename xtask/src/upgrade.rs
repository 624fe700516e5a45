//! `cargo xtask upgrade`: today's tree keeps the promises of the latest release.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cargo::cargo_in;
use crate::shell::{Scratch, cache, output, repository, run};
use crate::stages::Stages;
use crate::test::{build_binaries, copy_binaries, require_matches};
use crate::{Result, needs};

const RELEASE: &str = "7ccf4f3";
/// The release's tests that today's binary is not meant to pass, each with its reason.
const EXCEPTIONS: &str = "tests/released/exceptions.txt";
/// The release's tests that are run again with only its node, and with only its command.
const NODE_TESTS: &str = "fleet::runs fleet::revisions fleet::streams fleet::canaries fleet::enrolment \
                          observe::audit agents::fleet files::uploads";
const COMMAND_TESTS: &str = "fleet::runs fleet::revisions fleet::streams fleet::access \
                             observe::audit observe::replay agents::fleet files::uploads";

type Check = (&'static str, fn(&Upgrade) -> Result);

const CHECKS: &[Check] = &[
    ("exports", Upgrade::exports),
    ("stored", Upgrade::stored),
    ("node", |upgrade| upgrade.mixed("node", NODE_TESTS)),
    ("command", |upgrade| upgrade.mixed("command", COMMAND_TESTS)),
    ("tests", |upgrade| {
        upgrade.released_tests(&upgrade.today(), "")
    }),
];

struct Upgrade {
    /// Holds the release's `source`, and its built `stockade` and `e2e`.
    release: PathBuf,
    /// Holds today's `stockade` and `e2e`.
    scratch: Scratch,
}

pub fn main(names: &[&str]) -> Result {
    let known = Vec::from_iter(CHECKS.iter().map(|(name, _)| *name));
    if let Some(unknown) = names.iter().find(|name| !known.contains(name)) {
        return Err(format!("there is no check {unknown:?}; there are {known:?}").into());
    }
    if !needs::install()?.is_empty() {
        return Err(needs::left_out().into());
    }
    let upgrade = Upgrade {
        release: with_tools(build_release()?)?,
        scratch: Scratch::new("upgrade")?,
    };
    copy_binaries(&upgrade.scratch.0)?;
    let mut stages = Stages::default();
    for (name, check) in CHECKS {
        if names.is_empty() || names.contains(name) {
            stages.run(name, || check(&upgrade));
        }
    }
    stages.finish()
}

/// Builds the release and its tests, unless that was done before.
pub fn build_release() -> Result<PathBuf> {
    let release = cache(&format!("release-{RELEASE}"))?;
    let (source, ready) = (release.join("source"), release.join("ready"));
    if !ready.exists() {
        extract(&source, &[])?;
        build_binaries(&source, &release)?;
        fs::remove_dir_all(source.join("target"))?;
        fs::write(ready, "")?;
    }
    Ok(release)
}

/// The release's tests look for their tools in its own `target`, and one needs a real folder there.
fn with_tools(release: PathBuf) -> Result<PathBuf> {
    let (ours, target) = (repository().join("target"), release.join("source/target"));
    let _ = fs::remove_dir_all(&target);
    fs::create_dir(&target)?;
    symlink(ours.join("kubernetes"), target.join("kubernetes"))?;
    run(Command::new("cp")
        .arg("-al")
        .arg(ours.join("test-tools").canonicalize()?)
        .arg(target.join("test-tools")))?;
    Ok(release)
}

/// Writes these paths of the released commit, or all of it, into a folder.
fn extract(folder: &Path, paths: &[&str]) -> Result {
    fs::create_dir_all(folder)?;
    let archive = folder.join("release.tar");
    run(Command::new("git")
        .args(["archive", "--output"])
        .arg(&archive)
        .arg(RELEASE)
        .args(paths)
        .current_dir(repository()))?;
    run(Command::new("tar")
        .arg("-xf")
        .arg(&archive)
        .current_dir(folder))?;
    Ok(fs::remove_file(archive)?)
}

impl Upgrade {
    fn today(&self) -> PathBuf {
        self.scratch.0.join("stockade")
    }

    /// The release's command-line program, which calls most of what the crates export, compiles
    /// against today's crates. It is checked in a copy of today's workspace, in place of today's.
    fn exports(&self) -> Result {
        let copy = cache("exports")?;
        for part in ["crates", "policies", "xtask"] {
            let _ = fs::remove_dir_all(copy.join(part));
        }
        run(Command::new("cp")
            .args([
                "-a",
                "Cargo.toml",
                "Cargo.lock",
                "crates",
                "policies",
                "xtask",
            ])
            .arg(&copy)
            .current_dir(repository()))?;
        fs::remove_dir_all(copy.join("crates/cli"))?;
        extract(&copy, &["crates/cli/Cargo.toml", "crates/cli/src"])?;
        run(cargo_in(&copy).args(["check", "--quiet", "--package=stockade"]))
    }

    /// What the release writes now opens today, and is migrated once the release has gone.
    fn stored(&self) -> Result {
        let archive = self.scratch.0.join("stored.tar.xz");
        output(
            Command::new(repository().join("xtask/upgrade/record.sh"))
                .arg(self.release.join("stockade"))
                .arg(&archive),
        )?;
        run(Command::new(self.scratch.0.join("e2e"))
            .args(["upgrade::", "--include-ignored"])
            .env("STOCKADE_TEST_RELEASED", self.release.join("stockade"))
            .env("STOCKADE_TEST_BINARY", self.today())
            .env("STOCKADE_TEST_STORED", archive))
    }

    /// Runs the release's tests with a `stockade` that is the release's for one `part` only.
    fn mixed(&self, part: &str, tests: &str) -> Result {
        let (released, today) = (self.release.join("stockade"), self.today());
        let (node, command) = match part {
            "node" => (&released, &today),
            _ => (&today, &released),
        };
        let script = format!(
            "#!/bin/sh\ncase $1 in\nserver|up) exec {today:?} \"$@\";;\n\
             node) exec {node:?} \"$@\";;\n*) exec {command:?} \"$@\";;\nesac\n"
        );
        let folder = self.scratch.0.join(part);
        let binary = folder.join("stockade");
        fs::create_dir(folder)?;
        fs::write(&binary, script)?;
        fs::set_permissions(&binary, Permissions::from_mode(0o755))?;
        self.released_tests(&binary, tests)
    }

    /// The release's end-to-end tests, which run its Python SDK too.
    fn released_tests(&self, binary: &Path, filters: &str) -> Result {
        require_matches(&self.release.join("e2e"), filters)?;
        let exceptions = fs::read_to_string(repository().join(EXCEPTIONS))?;
        let (of_python, names): (Vec<_>, Vec<_>) = exceptions
            .lines()
            .filter(|line| line.starts_with(|first: char| first.is_ascii_lowercase()))
            .partition(|name| name.contains(".py::"));
        // The release starts pytest with no variables and no flags of ours, so these go in a file.
        let deselected =
            String::from_iter(of_python.iter().map(|name| format!(" --deselect {name}")));
        fs::write(
            self.release.join("source/sdk/python/pytest.ini"),
            format!("[pytest]\npythonpath = src examples\naddopts ={deselected}\n"),
        )?;
        run(Command::new(self.release.join("e2e"))
            .args(["--quiet", "--test-threads=4"])
            .args(names.into_iter().flat_map(|name| ["--skip", name]))
            .args(filters.split_whitespace())
            .current_dir(self.release.join("source/crates/cli"))
            .env("STOCKADE_TEST_BINARY", binary))
    }
}
