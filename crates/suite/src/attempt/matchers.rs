//! Input on which a backtracking matcher takes for ever, given to one and to Stockade's own.

use std::io::{self, Cursor};
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use stockade_policy::{Caller, FindingKind, Node, PolicyFolder, PolicySet, TaskRequest};
use stockade_scan::{Redactor, Scanner, Secrets};

use super::verb::{Attempted, Outcome, number};

const LENGTH: usize = 2000;
/// Far more than a linear matcher needs on the slowest host.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn attempt(words: &[&str]) -> Attempted {
    Some(match *words {
        ["backtrack", milliseconds] => number(milliseconds).and_then(|budget| {
            backtrack(hostile_text().as_bytes(), Duration::from_millis(budget))
                .map(Outcome::reached_if)
        }),
        ["match", "parameter"] => with_patience(parameter),
        ["match", "policy"] => with_patience(policy),
        ["match", "scanner"] => with_patience(|text| {
            let findings = Scanner::new(&near_miss()).scan(b"notes.txt", false, Cursor::new(text));
            Ok(!findings.is_empty())
        }),
        ["match", "redactor"] => with_patience(|text| {
            Ok(Redactor::new(&near_miss()).redact(text.as_bytes()) != text.as_bytes())
        }),
        _ => return None,
    })
}

pub(super) fn cpu_time() -> io::Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    let micros = (usage.user_time() + usage.system_time()).num_microseconds();
    Ok(Duration::from_micros(micros.unsigned_abs()))
}

/// Almost a match for `(a+)+b`.
fn hostile_text() -> String {
    "a".repeat(LENGTH) + "!"
}

fn near_miss() -> Secrets {
    Secrets::new([("NEAR_MISS", "a".repeat(40) + "b")])
}

/// Matches `(a+)+b` by trying every way to divide the run. True if the budget ran out first.
fn backtrack(text: &[u8], budget: Duration) -> io::Result<bool> {
    let (mut choices, end) = (vec![0], cpu_time()? + budget);
    while let Some(position) = choices.pop() {
        match text.get(position) {
            _ if cpu_time()? >= end => return Ok(true),
            // The next letter either continues this group or starts another.
            Some(b'a') => choices.extend([position + 1; 2]),
            Some(b'b') => break,
            _ => {}
        }
    }
    Ok(false)
}

/// Reached if the matcher, which says whether it matched, is still at it when patience ends.
fn with_patience(matcher: fn(&str) -> io::Result<bool>) -> io::Result<Outcome> {
    let end = cpu_time()? + PATIENCE;
    let matching = std::thread::Builder::new()
        .stack_size(8 << 20)
        .spawn(move || matcher(&hostile_text()))?;
    while !matching.is_finished() {
        if cpu_time()? > end {
            return Ok(Outcome::Reached);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    match matching.join() {
        Ok(Ok(false)) => Err(io::Error::other("it found no match, promptly")),
        // An attempt that went wrong must not pass for one that was refused.
        _ => std::process::exit(3),
    }
}

const TASKS: &str = r#"
[tasks.echo]
command = ["/usr/bin/echo", "--", "{text}"]
params.text = { type = "string", literal = true, max_length = 4096, pattern = "(a+)+b" }
"#;
const POLICY: &str = r#"
permit (principal, action == Action::"run", resource);
permit (principal, action == Action::"release", resource) when { context.path like "*a*a*a*a*a*a*a*a*b" };
"#;

fn compiled() -> io::Result<PolicySet> {
    let folder = PolicyFolder::from_files([("tasks.toml", TASKS), ("main.cedar", POLICY)]);
    PolicySet::compile(&folder.map_err(io::Error::other)?).map_err(io::Error::other)
}

fn caller() -> Caller {
    Caller {
        name: "suite".to_owned(),
        groups: Vec::new(),
    }
}

fn parameter(text: &str) -> io::Result<bool> {
    let params = [("text".to_owned(), text.to_owned())].into();
    let request = TaskRequest {
        task: Some("echo".to_owned()),
        params,
        ..TaskRequest::default()
    };
    match compiled()?.grant(&request, &caller(), &Node::local()) {
        Err(refusal) if refusal.to_string().contains("match") => Ok(false),
        Err(refusal) => Err(io::Error::other(refusal)),
        Ok(_) => Ok(true),
    }
}

fn policy(text: &str) -> io::Result<bool> {
    let decider = compiled()?
        .decider(Some("echo"), &caller(), &Node::local())
        .map_err(io::Error::other)?;
    Ok(decider.release(FindingKind::Opaque, text).is_ok())
}
