//! `stockade snapshot`. One is saved with `stockade sandbox snapshot`.

use std::process::ExitCode;

use stockade_client::Client;
use stockade_policy::ByteSize;
use stockade_protocol::run::RunId;

use crate::host;
use crate::remote::{Format, block_on};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List your snapshots; with the role `view` or `admin`, everyone's
    List,
    /// Remove a snapshot. Sandboxes that started from it go on
    Remove {
        /// Its id
        #[arg(value_parser = crate::ids::snapshot)]
        snapshot: RunId,
    },
}

pub(crate) fn main(Args { command, format }: Args) -> miette::Result<ExitCode> {
    let fleet = Client::from_env()?;
    match command {
        Command::List => list(fleet, format),
        Command::Remove { snapshot } => {
            match fleet {
                Some(client) => block_on(client.remove_snapshot(snapshot))??,
                None => host::remove_snapshot(snapshot)?,
            }
            format.done(format!("removed snapshot {snapshot}"))
        }
    }
}

fn list(fleet: Option<Client>, format: Format) -> miette::Result<ExitCode> {
    let snapshots = match fleet {
        Some(client) => block_on(client.snapshots())??,
        None => host::snapshots()?,
    };
    let headings = [
        "ID", "CALLER", "TASK", "SIZE", "KEPT ON", "EXPIRES", "IMAGE",
    ];
    format.list(&snapshots, headings, |snapshot| {
        let unit = if snapshot.bytes < 10 << 20 {
            1 << 10
        } else {
            1 << 20
        };
        let place = match snapshot.in_registry {
            true => "the registry",
            false => &snapshot.node,
        };
        [
            snapshot.id.to_string(),
            snapshot.caller.name.clone(),
            snapshot.task.clone(),
            ByteSize(snapshot.bytes.next_multiple_of(unit)).to_string(),
            place.to_owned(),
            format!("{:.0}", snapshot.expires),
            snapshot.image.clone().unwrap_or_default(),
        ]
    })
}
