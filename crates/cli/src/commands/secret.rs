//! `stockade secret`.

use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

use miette::{IntoDiagnostic, WrapErr};
use stockade_client::wire::{Secret, SecretEnded};

use crate::desktop::read_hidden_line;
use crate::print;
use crate::remote::{Format, with_client};

/// Far more than a value may hold, so that the server is the one to refuse a long one.
const LONGEST_INPUT: u64 = 64 * 1024;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Store a secret's value, read from standard input; running tasks get it too
    Set {
        /// Its name in policies, and the variable that holds its placeholder
        name: String,
    },
    /// Show the secrets, without their values
    List,
    /// Remove a secret; without --now, runs that have started keep it
    Remove {
        /// Its name
        name: String,
        /// End its use by running tasks and their open connections; exit 1 unless every node confirms it
        #[arg(long)]
        now: bool,
    },
    /// Replace secrets.key, and encrypt every value with the new one
    RotateKey,
}

pub(crate) fn main(Args { command, format }: Args) -> miette::Result<ExitCode> {
    with_client(async |client| match command {
        Command::Set { name } => {
            let value = read_value()
                .into_diagnostic()
                .wrap_err("cannot read the value")?;
            let secret = client.set_secret(&name, value).await?;
            format.value(&secret, format!("{name} is set"))
        }
        Command::RotateKey => super::keys::rotate_secrets_key(&client, format).await,
        Command::List => format.list(&client.secrets().await?, ["NAME", "SET BY", "SET AT"], row),
        Command::Remove { name, now: true } => {
            report_end(&name, &client.end_secret(&name).await?, format)
        }
        Command::Remove { name, now: false } => {
            client.remove_secret(&name).await?;
            format.done(format!("{name} is removed"))
        }
    })
}

fn report_end(name: &str, outcome: &SecretEnded, format: Format) -> miette::Result<ExitCode> {
    let (confirmed, unreached, too_old) = (outcome.confirmed, &outcome.unreached, &outcome.too_old);
    let nodes = confirmed + unreached.len() + too_old.len();
    format.value(
        outcome,
        format!("{name} is removed; {confirmed} of {nodes} nodes confirmed that its use has ended"),
    )?;
    if !outcome.was_known {
        print::hinted(
            format_args!("warning: no secret named {name} was stored"),
            ["unless it was removed earlier, check the spelling against `stockade secret list`"],
        );
    }
    if !unreached.is_empty() {
        print::hinted(
            format_args!(
                "cannot tell whether tasks still use it on {}",
                unreached.join(", ")
            ),
            [
                "a node that is away ends the use when it connects, or its tasks at its --offline-limit; repeat the command to ask again",
            ],
        );
    }
    if !too_old.is_empty() {
        print::hinted(
            format_args!(
                "running tasks keep it on nodes that are too old: {}",
                too_old.join(", ")
            ),
            ["end their runs with `stockade runs cancel`, or upgrade them"],
        );
    }
    Ok(match confirmed == nodes {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    })
}

fn row(
    Secret {
        name,
        set_by,
        set_at,
    }: &Secret,
) -> [String; 3] {
    [name.clone(), set_by.clone(), format!("{set_at:.0}")]
}

/// All of the input, or from a terminal one line that is not echoed.
fn read_value() -> io::Result<String> {
    let stdin = io::stdin();
    if !stdin.is_terminal() {
        return io::read_to_string(stdin.take(LONGEST_INPUT));
    }
    read_hidden_line(|| print::message("type the value, which is not shown, and press Enter"))
}
