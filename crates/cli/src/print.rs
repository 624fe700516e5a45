//! Data goes to stdout and messages to stderr. Neither passes a control sequence on.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use miette::{Diagnostic, GraphicalReportHandler, GraphicalTheme, IntoDiagnostic};
use serde::Serialize;
use stockade_scan::{TerminalFilter, printable};

/// The exit code for bad input, and for a failure of Stockade's own.
pub(crate) const FAILED: u8 = 125;

/// What a shell reports for a program whose reader has gone.
pub(crate) const READER_GONE: u8 = 128 + 13;

static PIPE_HAS_BROKEN: AtomicBool = AtomicBool::new(false);

/// Ends a command with [`READER_GONE`], and with no message.
#[derive(Debug)]
pub(crate) struct ReaderGone;

impl Display for ReaderGone {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("the reader of the output has gone")
    }
}

/// 1 when the command found what it looks for.
pub(crate) fn exit_code(found: bool) -> ExitCode {
    ExitCode::from(u8::from(found))
}

/// Prints lines of data. A reader that has gone, as `head` does, is no error.
pub(crate) fn text(text: impl Display) -> miette::Result<()> {
    unless_reader_gone(writeln!(io::stdout(), "{text}"))
}

/// Whether nobody reads stdout any more, so that a command that would go on for ever can end.
pub(crate) fn reader_has_gone() -> bool {
    PIPE_HAS_BROKEN.load(Ordering::Relaxed) || crate::desktop::stdout_is_broken()
}

/// Prints a value as JSON: indented for a terminal, and otherwise on one line. The text is written
/// as it is made, since it can be several times the size of the value.
pub(crate) fn json(value: &impl Serialize) -> miette::Result<()> {
    let mut stdout = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let written = if io::stdout().is_terminal() {
        serde_json::to_writer_pretty(EscapedControls(&mut stdout), value)
    } else {
        serde_json::to_writer(&mut stdout, value)
    };
    let ended = written
        .map_err(io::Error::from)
        .and_then(|()| writeln!(stdout))
        .and_then(|()| stdout.flush());
    unless_reader_gone(ended)
}

fn unless_reader_gone(written: io::Result<()>) -> miette::Result<()> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            PIPE_HAS_BROKEN.store(true, Ordering::Relaxed);
            Ok(())
        }
        written => written.into_diagnostic(),
    }
}

/// JSON leaves the C1 controls as they are, and some terminals act on them. Each write must hold
/// whole characters, as those of `serde_json` do.
struct EscapedControls<W>(W);

impl<W: Write> Write for EscapedControls<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for character in String::from_utf8_lossy(bytes).chars() {
            match character {
                '\u{7f}'..='\u{9f}' => write!(self.0, "\\u{:04x}", u32::from(character))?,
                _ => write!(self.0, "{character}")?,
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Prints a message. Further lines, such as a hint, follow as they are.
pub(crate) fn message(message: impl Display) {
    let lines: Vec<String> = message.to_string().lines().map(printable).collect();
    let _ = writeln!(io::stderr(), "stockade: {}", lines.join("\n"));
}

/// Prints a message, and then each hint on a line of its own.
pub(crate) fn hinted(text: impl Display, hints: impl IntoIterator<Item = impl Display>) {
    let mut lines = vec![text.to_string()];
    lines.extend(hints.into_iter().map(|hint| format!("hint: {hint}")));
    message(lines.join("\n"));
}

/// Names the nodes that a list lacks, each with the reason. The exit code is 1 if there is any.
pub(crate) fn unanswered(nodes: BTreeMap<String, String>) -> ExitCode {
    for (node, reason) in &nodes {
        message(format_args!("cannot tell what {node} holds: {reason}"));
    }
    if !nodes.is_empty() {
        hinted(
            "the list may be incomplete",
            ["see `stockade fleet list`, and revoke a node that is gone for good"],
        );
    }
    exit_code(!nodes.is_empty())
}

/// Prints an error with its causes and its hint, and with its source excerpts if it has any.
pub(crate) fn error(error: &dyn Diagnostic) {
    if error.labels().is_none() && error.related().is_none() {
        let causes = std::iter::successors(error.source(), |cause| cause.source());
        let text = causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"));
        return hinted(text, error.help());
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
