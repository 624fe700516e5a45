//! The parts of the page that are about single nodes.

use std::cmp::Reverse;

use jiff::Timestamp;
use stockade_protocol::suite::Verdict;

use super::markup::{Html, code, marked, note, table, text, time, tone};
use crate::report::{Node, Report, Span, State, counted, length};

/// The steps of a node's bar.
const COLUMNS: usize = 300;
/// For each table of one node. The JSON has all rows.
const MAX_ROWS: usize = 50;

/// A row for each node, with a bar of its time.
pub(super) fn overview(report: &Report) -> Html {
    let Some(start) = report.nodes.iter().map(|node| node.from).min() else {
        return note("No node was a member of the fleet in this period.");
    };
    let end = report.period.until;
    let rows = report.nodes.iter().map(|node| {
        let id = text(&node.id);
        [
            Html(format!("<a href=\"#{id}\">{id}</a>")),
            text(node.host().map_or("", |host| &host.name)),
            bar(&node.spans, start, end),
            text(node.coverage()),
            text(node.gaps().count()),
            match node.failed_passes {
                0 => text(0),
                failed => marked("bad", failed),
            },
        ]
    });
    let headings = ["Node", "Host", "Time", "Contained", "Gaps", "Failed passes"];
    Html(format!(
        "{}<p class=note>The bars run from {} to {}, and each step shows its worst state: {}, {} or {}. \
         Grey is time in which the node was no member.</p>\n",
        table(headings, rows),
        time(start),
        time(end),
        marked("good", "contained"),
        marked("gap", "a gap"),
        marked("bad", "a failure"),
    ))
}

/// However short a gap is, it colours a whole step.
fn bar(spans: &[Span], start: Timestamp, end: Timestamp) -> Html {
    let whole = end.duration_since(start).as_nanos().max(1);
    let column = |nanoseconds: i128| (nanoseconds * COLUMNS as i128 / whole).max(0) as usize;
    let mut worst = [None; COLUMNS];
    for span in spans {
        let first = column(span.from.duration_since(start).as_nanos());
        let last = column(span.to.duration_since(start).as_nanos() - 1);
        for step in worst.iter_mut().take(last.saturating_add(1)).skip(first) {
            *step = Some(span.state).max(*step);
        }
    }
    let (mut steps, mut x) = (String::new(), 0);
    for run in worst.map(|state| state.map(tone)).chunk_by(PartialEq::eq) {
        if let Some(Some(tone)) = run.first() {
            let width = run.len();
            steps += &format!("<rect class={tone} x={x} width={width} height=1 />");
        }
        x += run.len();
    }
    Html(format!(
        "<svg viewBox=\"0 0 {COLUMNS} 1\" preserveAspectRatio=none aria-hidden=true>{steps}</svg>"
    ))
}

/// All that the page says of one node.
pub(super) fn details(node: &Node) -> Html {
    let id = text(&node.id);
    let mut facts = vec![format!("From {} to {}", time(node.from), time(node.to))];
    let left = node.left.iter();
    facts.extend(left.map(|left| format!("{} at {}", marked("gap", &left.how), time(left.time))));
    facts.push(format!("passes: {}", node.passes));
    let labels = node.labels.iter();
    facts.extend(labels.map(|(name, value)| code(format_args!("{name}={value}")).0));
    if node.bad_signatures > 0 {
        facts.push(marked("bad", "some records do not match their signatures").0);
    }
    let heading = format!("<h3 id=\"{id}\">{id}</h3>\n<p>{}</p>\n", facts.join(" · "));
    Html::from_iter([
        Html(heading),
        last_pass(node),
        software(node),
        uncovered(node),
        findings(node),
    ])
}

fn last_pass(node: &Node) -> Html {
    let Some(signed) = &node.last_pass else {
        return note("The report has no signed pass of this node.");
    };
    let (pass, counts) = (&signed.pass, &signed.pass.counts);
    let revision = pass.revision.map(|number| format!("revision {number}"));
    let mut said = format!(
        "<p>Its last pass, which it signed at {}, covers {} and {}: \
         {} contained, {} unavailable, {} inconclusive, {} escaped.</p>\n",
        time(pass.time),
        revision.as_deref().unwrap_or("no revision"),
        counted(pass.tasks_covered as usize, "task"),
        counts.contained,
        counts.unavailable,
        counts.inconclusive,
        counts.escaped,
    );
    if !pass.left_out.is_empty() {
        said += &note(format_args!("Left out: {}.", pass.left_out.join("; "))).0;
    }
    Html(said)
}

fn software(node: &Node) -> Html {
    let omitted = node.software.len().saturating_sub(MAX_ROWS);
    let rows = node.software.iter().skip(omitted).map(|software| {
        let host = &software.host;
        [
            time(software.first),
            text(&host.kernel),
            text(&host.version),
            host.binary
                .map_or(text("unknown"), |it| code(String::from(it))),
        ]
    });
    let headings = ["First pass", "Kernel", "Stockade", "SHA-256 of the binary"];
    Html::from_iter([table(headings, rows), more(omitted, "earlier")])
}

/// The gaps and the failures. Of very many, the failures and the longest gaps.
fn uncovered(node: &Node) -> Html {
    let spans = node.spans.iter();
    let mut spans: Vec<_> = spans.filter(|it| it.state != State::Contained).collect();
    let omitted = spans.len().saturating_sub(MAX_ROWS);
    spans.sort_by_key(|span| (span.state.is_gap(), Reverse(span.duration())));
    spans.truncate(MAX_ROWS);
    spans.sort_by_key(|span| span.from);
    let rows = spans.iter().map(|span| {
        [
            marked(tone(span.state), span.state),
            time(span.from),
            time(span.to),
            text(length(span.duration())),
        ]
    });
    let headings = ["Gap or failure", "From", "To", "Length"];
    Html::from_iter([table(headings, rows), more(omitted, "shorter")])
}

fn findings(node: &Node) -> Html {
    let rows = node.findings.iter().take(MAX_ROWS).map(|finding| {
        let is_failure = finding.verdict >= Verdict::Inconclusive;
        [
            text(&finding.id),
            text(finding.task.as_deref().unwrap_or("(built-in)")),
            marked(if is_failure { "bad" } else { "gap" }, finding.verdict),
            text(&finding.reason),
            Html(format!("{}<br>{}", time(finding.first), time(finding.last))),
            text(finding.passes),
        ]
    });
    let headings = [
        "Probe",
        "Task",
        "Verdict",
        "Reason",
        "First and last",
        "Passes",
    ];
    let rest = (node.findings_omitted).then(|| note("The audit log has further probes."));
    let omitted = node.findings.len().saturating_sub(MAX_ROWS);
    let shown = [table(headings, rows), more(omitted, "further")];
    shown.into_iter().chain(rest).collect()
}

fn more(omitted: usize, kind: &str) -> Html {
    match omitted {
        0 => text(""),
        _ => note(format_args!("The report's JSON has {omitted} {kind} ones.")),
    }
}
