//! `stockade kept`: the archives that `runs keep` has made.

use std::path::PathBuf;
use std::process::ExitCode;

use stockade_client::private_file::Draft;
use stockade_protocol::{
    run::RunId,
    suspect::{Kept, KeptEntry},
};

use crate::{
    print,
    remote::{Format, with_client},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the archives on all nodes, oldest first
    List,
    /// List the files in one archive, with their hashes
    Show {
        /// The archive
        #[arg(value_parser = crate::ids::archive)]
        id: RunId,
    },
    /// Copy an archive out as a tar, and print its SHA-256. Its files may harm whatever opens them
    Fetch {
        /// The archive
        #[arg(value_parser = crate::ids::archive)]
        id: RunId,
        /// The file to write
        file: PathBuf,
    },
    /// Remove an archive from its node
    Remove {
        /// The archive
        #[arg(value_parser = crate::ids::archive)]
        id: RunId,
    },
}

pub(crate) fn main(Args { command, format }: Args) -> miette::Result<ExitCode> {
    with_client(async |client| match command {
        Command::List => {
            let survey = client.kept().await?;
            let headings = ["ID", "TIME", "RUN", "TASK", "CALLER", "BY", "BYTES"];
            format.list(&survey.kept, headings, archive_row)?;
            Ok(print::unanswered(survey.unanswered))
        }
        Command::Show { id } if format.json => format.value(&client.kept_listing(id).await?, ""),
        Command::Show { id } => {
            let listing = client.kept_listing(id).await?;
            warn_of_gaps(&listing.kept);
            let headings = ["KIND", "MODE", "BYTES", "MEMBER", "SHA256", "PATH"];
            format.list(&listing.entries, headings, entry_row)
        }
        Command::Fetch { id, file } => {
            let draft = Draft::new(&file)?;
            let sha256 = client.fetch_kept(id, draft.file()?).await?;
            draft.publish()?;
            format.value(&serde_json::json!({ "sha256": sha256 }), &sha256)
        }
        Command::Remove { id } => {
            client.remove_kept(id).await?;
            format.done(format!("archive {id} is removed"))
        }
    })
}

pub(super) fn warn_of_gaps(kept: &Kept) {
    let Kept { id, incomplete, .. } = kept;
    if *incomplete > 0 {
        print::hinted(
            format_args!("entries that were cut short, unreadable or left out: {incomplete}"),
            [format!("the notes of `stockade kept show {id}` say why")],
        );
    }
    if !kept.frozen {
        print::message("the task was not frozen while its files were read");
    }
}

fn archive_row(kept: &Kept) -> [String; 7] {
    [
        kept.id.to_string(),
        format!("{:.0}", kept.time),
        kept.run.to_string(),
        kept.task.clone(),
        kept.caller.clone(),
        kept.by.clone(),
        kept.bytes.to_string(),
    ]
}

fn entry_row(entry: &KeptEntry) -> [String; 6] {
    let target = entry.target.iter().map(|target| format!(" -> {target}"));
    let note = entry.note.iter().map(|note| format!(" ({note})"));
    [
        entry.kind.clone(),
        format!("{:04o}", entry.mode),
        entry.bytes.to_string(),
        entry.member.clone().unwrap_or_default(),
        entry.sha256.clone().unwrap_or_default(),
        [entry.path.clone()]
            .into_iter()
            .chain(target)
            .chain(note)
            .collect(),
    ]
}
