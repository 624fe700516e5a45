//! `stockade audit`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use jiff::Timestamp;
use miette::{Context, IntoDiagnostic, miette};
use stockade_client::{
    Client,
    wire::{AuditQuery, Order, parse_time},
};
use stockade_protocol::{
    audit::{
        Kind,
        chain::{Checkpoint, Flaw, Record, Verified, Verifier, safe_json},
    },
    run::RunId,
};
use stockade_scan::printable;
use tokio::io::BufReader;

use crate::{
    ids, print,
    remote::{Format, block_on, with_client},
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
    /// Show records, newest first; with --json as JSON Lines
    List {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        period: Period,
        /// The most records to show
        #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u64).range(1..))]
        limit: u64,
        /// Show only records with a lower number
        #[arg(long, value_name = "SEQ")]
        before: Option<u64>,
    },
    /// Print records as they are stored, also across a server's restart
    Follow {
        #[command(flatten)]
        filter: Filter,
        /// Start after this record; 0 is the whole log [default: its end]
        #[arg(long, value_name = "SEQ")]
        after: Option<u64>,
    },
    /// Print the whole log with its signed checkpoints, for `verify`
    Export,
    /// Print the log's signed end, to keep where the server cannot reach it
    Checkpoint,
    /// Replace the key that signs the log; earlier checkpoints still verify
    RotateKey,
    /// Look for an edited, removed or truncated record; exits 1 if there is one
    Verify {
        /// An export, checked with no server [default: the server's log]
        #[arg(requires = "trust")]
        file: Option<PathBuf>,
        /// A file of checkpoints that were saved earlier; the log must pass through each
        #[arg(long = "checkpoint", value_name = "FILE", group = "trust")]
        saved: Option<PathBuf>,
        /// The key that must have signed the log, as a checkpoint shows it
        #[arg(long, value_name = "HEX", group = "trust")]
        key: Option<String>,
    },
}

#[derive(clap::Args)]
struct Filter {
    /// Only these kinds, such as run_started, run_ended, denial, admin or refusal
    #[arg(long = "kind", value_name = "KIND", value_delimiter = ',', value_parser = kind)]
    kinds: Vec<String>,
    /// Everything that was refused: the kinds denial, run_refused and refusal
    #[arg(long)]
    refused: bool,
    /// Only this run
    #[arg(long, value_name = "ID", value_parser = ids::run)]
    run: Option<RunId>,
    /// Only this task
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// Only this caller
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only this node
    #[arg(long, value_name = "ID")]
    node: Option<String>,
    /// Only this team's tasks
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    /// Only decisions and denials about this host
    #[arg(long, value_name = "HOST")]
    host: Option<String>,
    /// Only the uses and changes of this secret
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,
}

fn kind(text: &str) -> Result<String, String> {
    match text.trim() {
        name @ ("shadow" | AuditQuery::REFUSED) => Ok(name.to_owned()),
        name => {
            (name.parse::<Kind>().map(|kind| kind.to_string())).map_err(|error| format!("{error}"))
        }
    }
}

impl Filter {
    fn query(self) -> AuditQuery {
        let mut kinds = self.kinds;
        if self.refused {
            kinds.extend(AuditQuery::REFUSALS.map(|kind| kind.to_string()));
        }
        AuditQuery {
            kind: (!kinds.is_empty()).then(|| kinds.join(",")),
            run: self.run,
            task: self.task,
            caller: self.caller,
            node: self.node,
            team: self.team,
            host: self.host,
            secret: self.secret,
            ..AuditQuery::default()
        }
    }
}

#[derive(clap::Args)]
struct Period {
    /// From this time: 2027-01-31T12:00:00Z, a date in UTC, or 2h for that long ago
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
}

/// Parses a moment, a day's start in UTC, or a time before now.
pub(super) fn time(text: &str) -> Result<Timestamp, String> {
    parse_time(text).map_err(String::from)
}

const HEADINGS: [&str; 8] = [
    "SEQ", "TIME", "KIND", "RUN", "CALLER", "TASK", "NODE", "WHAT",
];
const PAGE: u32 = 1000;
const WAIT_SECONDS: u32 = 30;

pub(crate) fn main(Args { command, format }: Args) -> miette::Result<ExitCode> {
    match command {
        Command::List {
            filter,
            period: Period { since, until },
            limit,
            before,
        } => {
            let query = AuditQuery {
                since,
                until,
                before,
                ..filter.query()
            };
            with_client(async |client| list(&client, query, limit, format).await)
        }
        Command::Follow { filter, after } => with_client(async |client| {
            follow(
                &client,
                AuditQuery {
                    after,
                    ..filter.query()
                },
                format,
            )
            .await
        }),
        Command::Export => with_client(async |client| {
            let copied =
                tokio::io::copy_buf(&mut client.export_audit().await?, &mut tokio::io::stdout())
                    .await;
            copied
                .into_diagnostic()
                .context("the export is incomplete")?;
            Ok(ExitCode::SUCCESS)
        }),
        Command::Checkpoint => with_client(async |client| {
            json_line(&client.audit_checkpoint().await?).map(|()| ExitCode::SUCCESS)
        }),
        Command::RotateKey => {
            with_client(async |client| super::keys::rotate_audit_key(&client, format).await)
        }
        Command::Verify { file, saved, key } => {
            let saved = saved.as_deref().map(read_checkpoints).transpose()?;
            let saved = saved.unwrap_or_default();
            let trusted = saved.iter().map(|saved| &saved.key).chain(&key);
            let trusted = BTreeSet::from_iter(trusted.map(|key| key.to_ascii_lowercase()));
            let verifier = Verifier::new(key, saved);
            let verifier = verifier
                .into_diagnostic()
                .context("a saved checkpoint cannot be used")?;
            let verdict = block_on(verify(verifier, file))??;
            if let Ok(verified) = &verdict {
                warn_of_rotation(&trusted, &verified.end.key);
            }
            report(verdict, format)
        }
    }
}

async fn list(
    client: &Client,
    mut query: AuditQuery,
    mut left: u64,
    format: Format,
) -> miette::Result<ExitCode> {
    loop {
        query.limit = Some(left.min(PAGE.into()) as u32);
        let page = client.audit(&mut query).await?;
        match format.json {
            true => page.records.iter().try_for_each(json_line)?,
            false => drop(format.list(&page.records, HEADINGS, row)?),
        }
        left = left.saturating_sub(page.records.len() as u64);
        if left == 0 || page.next.is_none() || print::reader_has_gone() {
            return Ok(ExitCode::SUCCESS);
        }
    }
}

async fn follow(
    client: &Client,
    mut query: AuditQuery,
    format: Format,
) -> miette::Result<ExitCode> {
    let end = client.audit_checkpoint().await?.at.seq;
    query.after.get_or_insert(end);
    (query.order, query.limit, query.wait) = (Some(Order::Oldest), Some(PAGE), Some(WAIT_SECONDS));
    let mut in_contact = true;
    while !print::reader_has_gone() {
        match client.audit(&mut query).await {
            Ok(page) => {
                in_contact = true;
                page.records
                    .iter()
                    .try_for_each(|record| match format.json {
                        true => json_line(record),
                        false => print::text(printable(row(record).join("  "))),
                    })?;
            }
            Err(error) if error.status.is_server_error() || error.status.as_u16() == 429 => {
                if std::mem::take(&mut in_contact) {
                    print::message(format_args!("{error}; trying again"));
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn row(Record { seq, event, .. }: &Record) -> [String; 8] {
    let or_dash = |text: &Option<String>| text.clone().unwrap_or("-".into());
    [
        seq.to_string(),
        format!("{:.0}", event.time),
        event.what.kind().to_string(),
        or_dash(&event.run.map(String::from)),
        or_dash(&event.caller),
        or_dash(&event.task),
        or_dash(&event.node),
        match event.source {
            Some(source) => format!("{} (from {source})", event.what),
            None => event.what.to_string(),
        },
    ]
}

fn json_line(value: &impl serde::Serialize) -> miette::Result<()> {
    print::text(safe_json(value).into_diagnostic()?)
}

fn read_checkpoints(file: &Path) -> miette::Result<Vec<Checkpoint>> {
    let reading = || format!("cannot read checkpoints from {}", file.display());
    let opened = std::fs::File::open(file)
        .into_diagnostic()
        .with_context(reading)?;
    let values = serde_json::Deserializer::from_reader(std::io::BufReader::new(opened)).into_iter();
    let saved: Vec<_> = values
        .collect::<Result<_, _>>()
        .into_diagnostic()
        .with_context(reading)?;
    match saved.is_empty() {
        true => Err(miette!(
            help = "`stockade audit checkpoint` prints one",
            "{} is empty",
            file.display()
        )),
        false => Ok(saved),
    }
}

async fn verify(
    verifier: Verifier,
    file: Option<PathBuf>,
) -> miette::Result<Result<Verified, Flaw>> {
    let verdict = match file {
        Some(path) => {
            let file = tokio::fs::File::open(&path).await.into_diagnostic();
            let file = file.with_context(|| format!("cannot open {}", path.display()))?;
            verifier.read(BufReader::with_capacity(1 << 20, file)).await
        }
        None => {
            verifier
                .read(Client::required()?.export_audit().await?)
                .await
        }
    };
    verdict.into_diagnostic().context("cannot read the log")
}

/// Whoever stole a key can name a successor for it too.
fn warn_of_rotation(trusted: &BTreeSet<String>, key: &str) {
    if !trusted.is_empty() && !trusted.contains(&key.to_ascii_lowercase()) {
        print::hinted(
            "warning: the log's key has been rotated, and only an earlier key vouches for the present one",
            ["verify with a checkpoint that was saved after the rotation, too"],
        );
    }
}

fn report(verdict: Result<Verified, Flaw>, format: Format) -> miette::Result<ExitCode> {
    match verdict {
        Ok(verified) => {
            let Verified {
                records,
                expired,
                saved_checkpoints_met: met,
                end,
            } = &verified;
            let line = format!(
                "{records} records are intact up to {:.0}, after {expired} that expired; \
                 {met} saved checkpoints were met; the key is {}",
                end.time, end.key
            );
            format.value(
                &serde_json::json!({ "intact": true, "log": verified }),
                line,
            )
        }
        Err(flaw) => {
            let flaw = flaw.to_string();
            format.value(&serde_json::json!({ "intact": false, "flaw": flaw }), &flaw)?;
            Ok(ExitCode::FAILURE)
        }
    }
}
