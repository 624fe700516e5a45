//! The commands for writing a folder: `init`, `check`, `test` and `fmt`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use miette::{IntoDiagnostic, WrapErr, miette};
use serde_json::json;
use stockade_policy::{Mistake, PolicyFolder, PolicySet, STARTER, Severity, TestReport, sarif};

use crate::print;
use crate::print::exit_code;

#[derive(clap::Args)]
pub(crate) struct Init {
    /// The folder to make; it must not hold a policy yet
    dir: PathBuf,
    /// Print the new files' names as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct Check {
    /// The policy folder
    dir: PathBuf,
    /// Exit 1 for warnings too
    #[arg(long)]
    deny_warnings: bool,
    /// Also write the findings as SARIF to this file, or to stdout for `-`
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    sarif: Option<PathBuf>,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct Test {
    /// The policy folder
    dir: PathBuf,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct Fmt {
    /// The policy folder
    dir: PathBuf,
    /// Change nothing, and exit 1 if a file is not formatted
    #[arg(long)]
    check: bool,
    /// Print the names of the changed files as JSON
    #[arg(long)]
    json: bool,
}

impl Init {
    pub(super) fn main(self) -> miette::Result<ExitCode> {
        let names = STARTER.map(|(name, _)| name);
        let present = if self.dir.exists() {
            PolicyFolder::read(&self.dir)?
                .files()
                .keys()
                .next()
                .cloned()
        } else {
            None
        };
        let in_the_way = names
            .iter()
            .find(|name| self.dir.join(name).symlink_metadata().is_ok());
        if let Some(name) = present.as_deref().or(in_the_way.copied()) {
            let help = "name a new or empty folder";
            return Err(miette!(
                help = help,
                "{} already holds {name}",
                self.dir.display()
            ));
        }
        for (name, text) in STARTER {
            let path = self.dir.join(name);
            let parent = path.parent().map_or(Ok(()), fs::create_dir_all);
            written(
                &path,
                parent.and_then(|()| File::create_new(&path)?.write_all(text.as_bytes())),
            )?;
        }
        if self.json {
            print::json(&json!({ "files": names }))?;
        } else {
            let dir = self.dir.display();
            print::message(format_args!(
                "wrote {} in {dir}\nnext: stockade run --policies {dir} -- echo hello",
                names.join(", ")
            ));
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Check {
    pub(super) fn main(self) -> miette::Result<ExitCode> {
        let found = PolicyFolder::read(&self.dir)?.check();
        let (errors, warnings): (Vec<_>, Vec<_>) = found
            .iter()
            .partition(|found| found.severity == Severity::Error);
        let failed = !errors.is_empty() || (self.deny_warnings && !warnings.is_empty());
        match self.sarif.as_deref() {
            Some(path) if path == Path::new("-") => {
                return print::json(&sarif(&found, &self.dir)).map(|()| exit_code(failed));
            }
            Some(path) => written(
                path,
                fs::write(path, format!("{:#}\n", sarif(&found, &self.dir))),
            )?,
            None => {}
        }
        if self.json {
            print::json(&json!({ "ok": !failed, "errors": errors, "warnings": warnings }))?;
        } else {
            show(&found);
            print::text(format_args!(
                "errors: {}, warnings: {}",
                errors.len(),
                warnings.len()
            ))?;
        }
        Ok(exit_code(failed))
    }
}

impl Test {
    pub(super) fn main(self) -> miette::Result<ExitCode> {
        let folder = PolicyFolder::read(&self.dir)?;
        let found = PolicySet::compile(&folder)?.examine(&folder)?;
        let TestReport {
            passed,
            failures,
            unreached,
        } = &found.report;
        if self.json {
            print::json(&found)?;
        } else {
            show(failures);
            for invariant in &found.proved {
                print::text(format_args!("proved: {invariant}"))?;
            }
            for policy in unreached {
                print::text(format_args!("no test reaches the policy {policy}"))?;
            }
            print::text(format_args!("{passed} passed, {} failed", failures.len()))?;
        }
        Ok(exit_code(!failures.is_empty()))
    }
}

impl Fmt {
    pub(super) fn main(self) -> miette::Result<ExitCode> {
        let changed = PolicyFolder::read(&self.dir)?.reformatted()?;
        for (name, text) in changed.iter().filter(|_| !self.check) {
            let path = self.dir.join(name);
            written(&path, replace(&path, text.as_bytes()))?;
        }
        if self.json {
            print::json(&json!({ "changed": changed.keys().collect::<Vec<_>>() }))?;
        } else {
            changed.keys().try_for_each(print::text)?;
        }
        Ok(exit_code(self.check && !changed.is_empty()))
    }
}

fn show(mistakes: &[Mistake]) {
    for mistake in mistakes {
        print::error(mistake);
    }
}

/// Replaces a file whole, so that a full disk or a crash never leaves half a policy.
pub(super) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = path.canonicalize()?;
    let draft = path.with_added_extension(format!("{}.new", std::process::id()));
    let mut file = File::create_new(&draft)?;
    let replaced = file
        .set_permissions(fs::metadata(&path)?.permissions())
        .and_then(|()| file.write_all(bytes))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&draft, &path));
    replaced.inspect_err(|_| _ = fs::remove_file(&draft))
}

pub(super) fn written(path: &Path, outcome: io::Result<()>) -> miette::Result<()> {
    outcome
        .into_diagnostic()
        .wrap_err_with(|| format!("cannot write {}", path.display()))
}
