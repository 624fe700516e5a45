//! `stockade policy merge`: brings the fleet's newer changes into a folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;
use stockade_client::wire::{Merge, Merged};
use stockade_policy::PolicyFolder;

use super::author::{replace, written};
use super::folder::read_part;
use crate::print::{self, exit_code};
use crate::remote::{Format, with_client};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The policy folder, or with --team that team's own
    dir: PathBuf,
    /// The revision that the folder began as
    #[arg(long, value_name = "N")]
    base: u64,
    /// Merge it as this team's files, teams/NAME/
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    /// If the base was stopped at its canaries, keep its changes, to try them again
    #[arg(long, conflicts_with = "drop_failed")]
    keep_failed: bool,
    /// If the base was stopped at its canaries, take its changes out
    #[arg(long)]
    drop_failed: bool,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub(super) fn main(self) -> miette::Result<ExitCode> {
        let team = self.team.as_deref();
        let asked = Merge {
            folder: read_part(&self.dir, team)?,
            base: self.base,
            keep_failed: (self.keep_failed || self.drop_failed).then_some(self.keep_failed),
        };
        with_client(async |client| {
            let Merged {
                folder,
                base,
                conflicts,
            } = client.merge(team, &asked).await?;
            let changed = self.write(&asked.folder, &folder)?;
            if self.format.json {
                print::json(&json!({ "base": base, "changed": changed, "conflicts": conflicts }))?;
            } else {
                changed.iter().try_for_each(print::text)?;
                for conflict in &conflicts {
                    print::error(conflict);
                }
                let count = conflicts.len();
                print::hinted(
                    format_args!("merged with revision {base}; conflicts: {count}"),
                    [format!("from now on, push it with --base {base}")],
                );
            }
            Ok(exit_code(!conflicts.is_empty()))
        })
    }

    /// Turns the folder on disk from `old` into `new`, and gives the paths that it touched.
    /// Removals come last, so that a failure half-way loses no text.
    fn write(&self, old: &PolicyFolder, new: &PolicyFolder) -> miette::Result<Vec<String>> {
        let (old, new) = (old.files(), new.files());
        let prefix = self.team.as_ref().map(|team| format!("teams/{team}/"));
        let prefix = prefix.unwrap_or_default();
        let differing = new.keys().filter(|name| old.get(*name) != new.get(*name));
        let gone = old.keys().filter(|name| !new.contains_key(*name));
        let mut changed = Vec::new();
        for name in differing.chain(gone) {
            let inside = name.strip_prefix(&prefix).unwrap_or(name);
            let path = self.dir.join(inside);
            written(&path, crate::desktop::check_path(inside))?;
            let outcome = match new.get(name) {
                Some(bytes) if old.contains_key(name) => replace(&path, bytes),
                Some(bytes) => create(&path, bytes),
                None => fs::remove_file(&path),
            };
            written(&path, outcome)?;
            changed.push(inside.to_owned());
        }
        Ok(changed)
    }
}

fn create(path: &Path, bytes: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create_new(path)?.write_all(bytes)
}
