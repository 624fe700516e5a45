//! Data goes to stdout and messages to stderr. Neither passes a control sequence on.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};

use miette::{Diagnostic, GraphicalReportHandler, GraphicalTheme, IntoDiagnostic};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;
use stockade_scan::{TerminalFilter, printable};

/// The exit code for bad input, and for a failure of Stockade's own.
pub(crate) const FAILED: u8 = 125;

/// What a shell reports for a program whose reader has gone.
pub(crate) const READER_GONE: u8 = 128 + 13;

/// Ends a command with [`READER_GONE`], and with no message.
#[derive(Debug)]
pub(crate) struct ReaderGone;

impl Display for ReaderGone {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("the reader of the output has gone")
    }
}

/// Prints lines of data. A reader that has gone, as `head` does, is no error.
pub(crate) fn text(text: impl Display) -> miette::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.into_diagnostic(),
    }
}

/// Whether nobody reads stdout any more, so that a command that would go on for ever can end.
pub(crate) fn reader_has_gone() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok_and(|broken| broken > 0)
}

/// Prints a value as JSON: indented for a terminal, and otherwise on one line.
pub(crate) fn json(value: &impl Serialize) -> miette::Result<()> {
    if !io::stdout().is_terminal() {
        return text(serde_json::to_string(value).into_diagnostic()?);
    }
    // JSON leaves the C1 controls as they are, and some terminals act on them.
    let mut escaped = String::new();
    for character in serde_json::to_string_pretty(value)
        .into_diagnostic()?
        .chars()
    {
        match character {
            '\u{7f}'..='\u{9f}' => escaped += &format!("\\u{:04x}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    text(escaped)
}

/// Prints a message. Further lines, such as a hint, follow as they are.
pub(crate) fn message(message: impl Display) {
    let lines: Vec<String> = message.to_string().lines().map(printable).collect();
    let _ = writeln!(io::stderr(), "stockade: {}", lines.join("\n"));
}

/// Prints an error with its causes and its hint, and with its source excerpts if it has any.
pub(crate) fn error(error: &dyn Diagnostic) {
    if error.labels().is_none() && error.related().is_none() {
        let causes = std::iter::successors(error.source(), |cause| cause.source());
        let text = causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"));
        return match error.help() {
            Some(hint) => message(format_args!("{text}\nhint: {hint}")),
            None => message(text),
        };
    }
    let in_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let theme = if in_colour {
        GraphicalTheme::unicode()
    } else {
        GraphicalTheme::unicode_nocolor()
    };
    let mut report = String::new();
    let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false);
    let _ = handler.render_report(&mut report, error);
    let _ = io::stderr().write_all(&TerminalFilter::new().push(report.as_bytes()));
}
