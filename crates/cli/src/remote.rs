//! What the commands that talk to a control plane share.

use std::process::ExitCode;

use miette::IntoDiagnostic;
use serde::Serialize;
use stockade_client::{Client, Error, wire::Page};
use stockade_policy::Mistakes;
use stockade_scan::printable;

use crate::print;

/// Runs a command against the control plane that the environment names.
pub(crate) fn with_client(
    command: impl AsyncFnOnce(Client) -> miette::Result<ExitCode>,
) -> miette::Result<ExitCode> {
    let client = Client::required()?;
    block_on(command(client))?
}

/// The fleet that the environment names, or `None` to work on this host.
///
/// `local_flag` is a flag that was given and works only on this host. `needs_fleet` is the message
/// for flags that were given and work only on a fleet.
pub(crate) fn chosen_fleet(
    local_flag: Option<&str>,
    needs_fleet: Option<&str>,
) -> Result<Option<Client>, Error> {
    check_flags(Client::from_env()?, local_flag, needs_fleet)
}

/// The same for a fleet that has been chosen in another way.
pub(crate) fn check_flags(
    fleet: Option<Client>,
    local_flag: Option<&str>,
    needs_fleet: Option<&str>,
) -> Result<Option<Client>, Error> {
    match (fleet, local_flag, needs_fleet) {
        (None, _, Some(message)) => Err(Error::invalid(message).hint("set STOCKADE_SERVER")),
        (Some(_), Some(flag), _) => Err(Error::invalid(format_args!(
            "{flag} cannot be used with a control plane, whose policy alone decides"
        ))
        .hint("unset STOCKADE_SERVER to run on this host")),
        (client, ..) => Ok(client),
    }
}

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> miette::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime = runtime.into_diagnostic()?;
    let output = runtime.block_on(future);
    // A thread may still wait for standard input.
    runtime.shutdown_background();
    Ok(output)
}

/// Shows a policy folder's mistakes in place, when that is what the error is about.
pub(crate) fn explain(error: Error) -> miette::Report {
    match error.mistakes.is_empty() {
        true => error.into(),
        false => Mistakes::from(error.mistakes).into(),
    }
}

// How a command reports. A doc comment here would replace the help of each command.
#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

impl Format {
    /// Prints a list as JSON, or as a table with a row for each item.
    pub(crate) fn list<T: Serialize, const N: usize>(
        self,
        items: &[T],
        headings: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> miette::Result<ExitCode> {
        if self.json {
            return print::json(&items).map(|()| ExitCode::SUCCESS);
        }
        let cells = items.iter().map(|item| {
            row(item).map(|cell| {
                if cell.is_empty() {
                    "-".into()
                } else {
                    printable(&cell)
                }
            })
        });
        let rows: Vec<_> = std::iter::once(headings.map(String::from))
            .chain(cells)
            .collect();
        let mut widths = [0; N];
        for (column, width) in widths.iter_mut().enumerate() {
            *width = rows
                .iter()
                .filter_map(|row| Some(row.get(column)?.chars().count()))
                .max()
                .unwrap_or(0);
        }
        for row in rows {
            let line: String = row
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$}  "))
                .collect();
            print::text(line.trim_end())?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Prints a value as JSON, or else a line of data.
    pub(crate) fn value(
        self,
        value: &impl Serialize,
        line: impl AsRef<str>,
    ) -> miette::Result<ExitCode> {
        match self.json {
            true => print::json(value)?,
            false => print::text(printable(line.as_ref()))?,
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Reports an action that has no outcome but its success.
    pub(crate) fn done(self, message: impl AsRef<str>) -> miette::Result<ExitCode> {
        self.value(&serde_json::json!({ "message": message.as_ref() }), message)
    }
}

#[derive(clap::Args)]
pub(crate) struct Paging {
    /// The most entries to show, up to 1000
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: u32,
    /// Show only what came before this entry
    #[arg(long, value_name = "ID")]
    before: Option<String>,
}

impl From<Paging> for Page {
    fn from(Paging { limit, before }: Paging) -> Self {
        let limit = Some(limit);
        Self { before, limit }
    }
}
