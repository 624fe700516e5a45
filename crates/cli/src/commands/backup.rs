//! `stockade backup` and `stockade restore`.

use std::{fs::File, io::Read, path::PathBuf, process::ExitCode};

use miette::{Context, IntoDiagnostic, miette};
use stockade_client::Client;

use crate::host::{self, Location, Recipient};
use crate::remote::{Format, block_on};

/// Far more than the most recipients take, with a comment for each.
const LONGEST_LIST: u64 = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct Backup {
    #[command(flatten)]
    args: Args,
    /// Encrypt it in the age format for this public key; repeat it for several
    #[arg(long = "recipient", short = 'r', value_name = "AGE_KEY")]
    recipients: Vec<String>,
    /// Encrypt it for the public keys in this file, one a line
    #[arg(long, short = 'R', value_name = "FILE")]
    recipients_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Restore {
    #[command(flatten)]
    args: Args,
    /// The file with the age key of an encrypted backup
    #[arg(long = "identity", short = 'i', value_name = "FILE")]
    identities: Vec<PathBuf>,
}

#[derive(clap::Args)]
struct Args {
    /// The backup. It holds the fleet's private keys
    file: PathBuf,
    /// The data folder of a server that is not running
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// A PostgreSQL database; as for the server, it counts before --data
    #[arg(
        long,
        value_name = "URL",
        env = "STOCKADE_DATABASE_URL",
        hide_env_values = true
    )]
    database_url: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Args {
    fn location(&self) -> Option<Location> {
        let database = self.database_url.clone().map(Location::Database);
        database.or_else(|| self.data.clone().map(Location::Folder))
    }
}

impl Backup {
    /// None only if none were asked for.
    fn recipients(&self) -> miette::Result<Vec<Recipient>> {
        let mut listed = String::new();
        match &self.recipients_file {
            None if self.recipients.is_empty() => return Ok(Vec::new()),
            None => {}
            Some(path) => {
                File::open(path)
                    .and_then(|file| file.take(LONGEST_LIST).read_to_string(&mut listed))
                    .into_diagnostic()
                    .with_context(|| format!("cannot read {}", path.display()))?;
            }
        }
        let listed = listed.lines().map(str::trim);
        let listed = listed.filter(|line| !line.is_empty() && !line.starts_with('#'));
        let given = self.recipients.iter().map(String::as_str);
        Ok(Recipient::parse_all(given.chain(listed))?)
    }
}

pub(crate) fn backup(backup: &Backup) -> miette::Result<ExitCode> {
    let (args, recipients) = (&backup.args, backup.recipients()?);
    let file = &args.file;
    match args.location() {
        Some(from) => block_on(host::backup_for(&from, file, &recipients))??,
        None if recipients.is_empty() => block_on(Client::required()?.backup(file))??,
        None => {
            let recipients = Vec::from_iter(recipients.iter().map(Recipient::to_string));
            block_on(Client::required()?.backup_for(file, &recipients))??;
        }
    }
    args.format.done(format!("wrote {}", args.file.display()))
}

pub(crate) fn restore(Restore { args, identities }: &Restore) -> miette::Result<ExitCode> {
    let nowhere = || {
        miette!(
            help = "name a new folder with --data, or an empty database with --database-url",
            "there is no store to restore into"
        )
    };
    block_on(host::restore_with(
        &args.file,
        &args.location().ok_or_else(nowhere)?,
        identities,
    ))??;
    args.format
        .done(format!("restored {}", args.file.display()))
}
