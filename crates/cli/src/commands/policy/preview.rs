//! `stockade policy review`: what a push would come to, by the server's own judgement.

use std::path::PathBuf;
use std::process::ExitCode;

use stockade_client::wire::Draft;
use stockade_policy::Severity;

use super::folder::read_part;
use super::review::{is_looser, show_difference};
use crate::print::{self, exit_code};
use crate::remote::{Format, explain, with_client};

#[derive(clap::Args)]
pub(crate) struct Review {
    /// The policy folder, or with --team that team's own
    dir: PathBuf,
    /// Judge it as this team's files, beneath the live revision's top
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    /// The revision that the folder began as; exit 1 if a push with this --base would be refused
    #[arg(long, value_name = "N")]
    base: Option<u64>,
    /// Exit 1 for warnings too
    #[arg(long)]
    deny_warnings: bool,
    /// Exit 1 if it may grant more than the live revision, or has lost an invariant
    #[arg(long)]
    deny_more: bool,
    #[command(flatten)]
    format: Format,
}

impl Review {
    pub(super) fn main(self) -> miette::Result<ExitCode> {
        let team = self.team.as_deref();
        let folder = read_part(&self.dir, team)?;
        let draft = Draft {
            folder,
            base: self.base,
        };
        with_client(async |client| {
            let mut review = client.review(team, &draft).await.map_err(explain)?;
            // The server is never sent an ignored file.
            let mut ignored = draft.folder.idle_files();
            ignored.retain(|warning| !review.mistakes.contains(warning));
            review.mistakes.extend(ignored);
            let is_error = |severity| severity == Severity::Error;
            let errors = review.mistakes.iter().filter(|m| is_error(m.severity));
            let errors = errors.count();
            let warnings = review.mistakes.len() - errors;
            let may_grant_more = (review.difference.as_ref()).is_none_or(is_looser);
            let failed = errors > 0
                || review.behind.is_some()
                || self.deny_warnings && (warnings > 0 || !review.too_old.is_empty())
                || self.deny_more && may_grant_more;
            if self.format.json {
                return print::json(&review).map(|()| exit_code(failed));
            }
            for mistake in &review.mistakes {
                print::error(mistake);
            }
            if !review.too_old.is_empty() {
                let nodes = review.too_old.join(", ");
                print::hinted(
                    format_args!("too old for this folder: {nodes}"),
                    ["upgrade them before you push it"],
                );
            }
            if let Some((newest, base)) = review.behind.zip(self.base) {
                print::hinted(
                    format_args!("a push would undo changes up to revision {newest}"),
                    [format!(
                        "run `stockade policy merge DIR --base {base}` first"
                    )],
                );
            }
            review.difference.iter().try_for_each(show_difference)?;
            let passed = review.tests_passed;
            print::text(format_args!(
                "errors: {errors}, warnings: {warnings}, tests passed: {passed}"
            ))?;
            Ok(exit_code(failed))
        })
    }
}
