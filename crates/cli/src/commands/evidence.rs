//! `stockade fleet evidence`.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use jiff::Timestamp;
use miette::{Context, IntoDiagnostic};
use serde_json::json;
use stockade_client::{Client, wire::EvidenceQuery};
use stockade_evidence::{Flaw, MAX_FILE_BYTES, Node, Report, Signed, length};
use stockade_scan::printable;

use super::audit::time;
use crate::{flags::duration, print, remote::Format};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// From this time: 2027-01-31T12:00:00Z, a date in UTC, or 90d for that long ago [default: 90d]
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Up to this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Only this node; may be repeated
    #[arg(long = "node", value_name = "ID", value_delimiter = ',', value_parser = crate::ids::node)]
    nodes: Vec<String>,
    /// The longest that one pass of the suite counts for, up to 7d [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    max_age: Option<Duration>,
    /// Write the signed report to this file as JSON
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Write it to this file as a page, which can be checked too
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Check a report with no server; exit 1 if it is edited, or covers less than the flags above ask for
    #[arg(long, value_name = "FILE", requires = "key")]
    check: Option<PathBuf>,
    /// The audit key from `stockade fleet keys`, which you got separately from the report
    #[arg(long, value_name = "HEX", requires = "check", value_parser = key)]
    key: Option<String>,
    /// Also exit 1 if the report shows a gap or a failed probe
    #[arg(long)]
    strict: bool,
}

fn key(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_key = text.len() == 64 && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    (is_key.then(|| text.to_ascii_lowercase())).ok_or("an audit key has 64 hex digits")
}

pub(crate) async fn make(client: &Client, args: &Args, format: Format) -> miette::Result<ExitCode> {
    let query = EvidenceQuery {
        since: args.since,
        until: args.until,
        nodes: (!args.nodes.is_empty()).then(|| args.nodes.join(",")),
        max_age_seconds: (args.max_age).map(|age| age.as_secs().try_into().unwrap_or(u32::MAX)),
        format: None,
    };
    let signed = Signed::read(&client.evidence(&query).await?).into_diagnostic();
    let signed = signed.context("the server's report cannot be used")?;
    save(args, &signed)?;
    if format.json {
        print::text(signed.json())?;
        print::message(signed.report().headline());
    } else {
        summarise(signed.report(), format)?;
        if args.out.is_none() && args.html.is_none() {
            print::message("to keep the signed report, add --out FILE or --html FILE");
        }
    }
    Ok(exit_code(args, &signed))
}

/// What came of `--check`, if it was given.
pub(crate) fn check(args: &Args, format: Format) -> Option<miette::Result<ExitCode>> {
    let (file, key) = args.check.as_ref().zip(args.key.as_ref())?;
    Some(check_file(file, key, args, format))
}

fn check_file(path: &Path, key: &str, args: &Args, format: Format) -> miette::Result<ExitCode> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .into_diagnostic()
        .with_context(|| format!("cannot read {}", path.display()))?;
    let checked = Signed::read(&bytes).and_then(|signed| {
        signed.trust(key)?;
        shortfall(signed.report(), args).map_or(Ok(signed), |what| Err(Flaw::Incomplete(what)))
    });
    let signed = match checked {
        Ok(signed) => signed,
        Err(flaw) => {
            let flaw = flaw.to_string();
            format.value(&json!({ "intact": false, "flaw": flaw }), &flaw)?;
            return Ok(ExitCode::FAILURE);
        }
    };
    save(args, &signed)?;
    let report = signed.report();
    if signed.key() != key {
        // Whoever stole a key can name a successor for it too.
        print::hinted(
            "warning: the audit key has been rotated, and only an earlier key vouches for the one that signed",
            [format_args!(
                "ask the fleet's operator to confirm {}",
                signed.key()
            )],
        );
    }
    let found = json!({
        "intact": true,
        "key": signed.key(),
        "period": report.period,
        "only": report.only,
        "summary": report.summary,
    });
    format.value(
        &found,
        format!("the report is intact, and signed by {}", signed.key()),
    )?;
    if !format.json {
        summarise(report, format)?;
    }
    Ok(exit_code(args, &signed))
}

/// How a genuine report covers less than the checker expects.
fn shortfall(Report { period, only, .. }: &Report, args: &Args) -> Option<String> {
    let max_age = Duration::from_secs(period.max_age_seconds.into());
    let has_named = !args.nodes.is_empty() && args.nodes.iter().all(|id| only.contains(id));
    if !only.is_empty() && !has_named {
        let ids = Vec::from_iter(only.iter().map(String::as_str)).join(",");
        Some(format!(
            "it covers only some nodes; to accept that, add --node {ids}"
        ))
    } else if args.since.is_some_and(|since| since < period.since) {
        Some(format!("it starts only at {}", period.since))
    } else if args.until.is_some_and(|until| until > period.until) {
        Some(format!("it ends at {}", period.until))
    } else if args.max_age.is_some_and(|longest| longest < max_age) {
        Some(format!(
            "it lets a pass count for {} s",
            period.max_age_seconds
        ))
    } else {
        None
    }
}

fn save(args: &Args, signed: &Signed) -> miette::Result<()> {
    let json = args
        .out
        .iter()
        .map(|path| (path, format!("{}\n", signed.json())));
    for (path, text) in json.chain(args.html.iter().map(|path| (path, signed.page()))) {
        let written = std::fs::write(path, text).into_diagnostic();
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

const HEADINGS: [&str; 8] = [
    "ID",
    "HOST",
    "PASSES",
    "FAILED",
    "CONTAINED",
    "GAPS",
    "LONGEST GAP",
    "LEFT",
];

fn summarise(report: &Report, format: Format) -> miette::Result<()> {
    let (since, until) = (report.period.since, report.period.until);
    let scope = match report.only.is_empty() {
        true => "Every node",
        false => "Only the named nodes",
    };
    print::text(format_args!("{scope}, from {since:.0} to {until:.0}"))?;
    format.list(&report.nodes, HEADINGS, row)?;
    print::text(printable(report.headline()))
}

fn row(node: &Node) -> [String; 8] {
    let longest = node.gaps().max_by_key(|gap| gap.duration());
    let longest = longest.map(|gap| format!("{}, {}", length(gap.duration()), gap.state));
    let left = node.left.as_ref();
    let left = left.map(|left| format!("{} at {:.0}", left.how, left.time));
    [
        node.id.clone(),
        node.host().map(|it| it.name.clone()).unwrap_or_default(),
        node.passes.to_string(),
        node.failed_passes.to_string(),
        node.coverage(),
        node.gaps().count().to_string(),
        longest.unwrap_or_default(),
        left.unwrap_or_default(),
    ]
}

fn exit_code(args: &Args, signed: &Signed) -> ExitCode {
    print::exit_code(args.strict && !signed.report().summary.all_clear)
}
