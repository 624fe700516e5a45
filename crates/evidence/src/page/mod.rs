//! A report as one HTML file that runs no script and loads nothing.
//!
//! The page holds the signed JSON and follows from it alone. So it is checked by making it again.

mod markup;
mod nodes;

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use self::markup::{Html, code, marked, note, table, text, time, tone};
use crate::report::{Report, State, Topic, counted, length};

const DATA_START: &str = "<script type=\"application/json\" id=\"signed-report\">";
const DATA_END: &str = "</script>";
const STYLE: &str = include_str!("style.css");

/// The signed JSON in a page.
pub(crate) fn embedded(page: &str) -> Option<&str> {
    Some(page.split_once(DATA_START)?.1.split_once(DATA_END)?.0)
}

/// `json` holds no `<`.
pub(crate) fn render(report: &Report, key: &str, json: &str) -> String {
    let details: Html = report.nodes.iter().map(nodes::details).collect();
    format!(
        "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
         <title>Stockade evidence report</title>\n<style>\n{STYLE}</style>\n\
         <h1>Stockade evidence report</h1>\n{}\
         <h2>Coverage</h2>\n{}{}\
         <h2>A reviewer's five questions</h2>\n{}\
         <h2>Revisions of the policy</h2>\n{}\
         <h2>Each node</h2>\n{details}\
         <h2>Checking this report</h2>\n{}\
         {DATA_START}{json}{DATA_END}\n</html>\n",
        introduction(report),
        nodes::overview(report),
        states(report),
        questions(report),
        revisions(report),
        checking(report, key),
    )
}

fn introduction(report: &Report) -> Html {
    let (period, summary) = (&report.period, &report.summary);
    let tone = match (summary.all_clear, summary.failed_nodes) {
        (true, _) => "good",
        (false, 0) => "gap",
        (false, _) => "bad",
    };
    let scope = match Vec::from_iter(report.only.iter().map(String::as_str)).join(", ") {
        only if only.is_empty() => text("Every node of the fleet"),
        only => text(format_args!("Only a part of the fleet ({only})")),
    };
    Html(format!(
        "<p>{scope}, from {} to {}. All times are in UTC.</p>\n\
         <p class=\"headline {tone}\">{}</p>\n\
         <p>Each node regularly attacks its own sandbox with harmless <i>probes</i>, and signs the outcome of each such <i>pass</i>. \
         In this report a pass counts for at most {}. Time that no pass accounts for is a <i>gap</i>: \
         nothing is known to have failed in it, and nothing is known to have held.</p>\n",
        time(period.since),
        time(period.until),
        text(report.headline()),
        length(period.max_age()),
    ))
}

fn states(report: &Report) -> Html {
    let rows = report.summary.milliseconds.iter().map(|(state, total)| {
        let total = SignedDuration::from_millis((*total).try_into().unwrap_or(i64::MAX));
        [
            marked(tone(*state), state),
            Html(format!("<time>{}</time>", length(total))),
            text(state.meaning()),
        ]
    });
    table(["State", "On all nodes", "Meaning"], rows)
}

fn questions(report: &Report) -> Html {
    let nodes = report.nodes.len();
    let rows = report.questions.iter().map(|topic| {
        let (passed, latest) = (topic.nodes_passed, &topic.latest);
        let answer = match topic.nodes_failed {
            0 if passed == 0 => marked("gap", "not shown"),
            0 if passed < nodes => marked("gap", format_args!("held on {passed} of {nodes}")),
            0 => marked("good", format_args!("held on {passed} of {nodes}")),
            failed => marked("bad", format_args!("failed on {failed} of {nodes}")),
        };
        [
            Html(format!("{}{}", text(&topic.question), probes(topic))),
            answer,
            text(latest.contained),
            text(latest.unavailable),
            text(latest.inconclusive.saturating_add(latest.escaped)),
        ]
    });
    let headings = ["Question", "Nodes", "Contained", "Unavailable", "Failed"];
    Html::from_iter([
        table(headings, rows),
        note(
            "\"Held\" and the numbers of probes are from each node's last pass, and say nothing of its gaps. \
             \"Failed on\" counts any pass in the period. A probe is unavailable where the host refuses even its control.",
        ),
    ])
}

fn probes(topic: &Topic) -> Html {
    let starts = topic.prefixes.iter().map(|start| match start.as_str() {
        "" => "all, and the fleet's own too".into(),
        start => format!("{start}*"),
    });
    let starts = text(Vec::from_iter(starts).join(", "));
    if topic.probes.is_empty() {
        return Html(format!("<div class=note>Probes: {starts}</div>"));
    }
    let rows = topic.probes.iter();
    let rows = rows.map(|probe| [text(&probe.id), text(&probe.guarantee)]);
    Html(format!(
        "<details><summary class=note>{}: {starts}</summary>{}</details>",
        counted(topic.probes.len(), "built-in probe"),
        table(["Probe", "Guarantee"], rows),
    ))
}

fn revisions(report: &Report) -> Html {
    let mut contained = BTreeMap::<_, BTreeSet<_>>::new();
    for node in &report.nodes {
        for span in node.spans.iter().filter(|it| it.state == State::Contained) {
            contained.entry(span.revision).or_default().insert(&node.id);
        }
    }
    let rows = report.revisions.iter().map(|revision| {
        let nodes = contained.get(&Some(revision.revision));
        let failure = revision.failure.as_ref().map_or(text(""), note);
        [
            text(revision.revision),
            time(revision.time),
            text(&revision.author),
            Html(format!(
                "{}<div class=note>{}</div>{failure}",
                text(&revision.message),
                code(&revision.digest)
            )),
            text(revision.stage.replace('_', " ")),
            text(counted(nodes.map_or(0, BTreeSet::len), "node")),
        ]
    });
    let headings = [
        "Revision",
        "Made",
        "By",
        "Message and SHA-256",
        "Stage",
        "Contained on",
    ];
    table(headings, rows)
}

fn checking(report: &Report, key: &str) -> Html {
    Html(format!(
        "<p>Anyone can edit a page. Get the fleet's audit key from its operator, separately from this file, and run \
         <code>stockade fleet evidence --check FILE --key KEY</code>. That needs no network, \
         and fails if anything here differs from what was signed.</p>\n\
         <p class=note>Made at {} for {}, from the audit log up to record {} ({}). \
         It says that it is signed by {}.</p>\n",
        time(report.period.made),
        text(&report.requested_by),
        report.log.seq,
        code(&report.log.hash),
        code(key),
    ))
}
