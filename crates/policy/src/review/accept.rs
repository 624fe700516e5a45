//! Warnings that a comment can accept in place: `// accept any-host: the crawler needs it`.

use std::collections::HashSet;

use crate::invalid::{Invalid, nearest, quote};
use crate::mistake::Mistake;
use crate::report::Report;
use crate::source::Place;

/// The name of each warning that can be accepted.
const KINDS: [&str; 15] = [
    "credentials",
    "engine-socket",
    "host-code",
    "stockade-files",
    "any-host",
    "any-local-port",
    "secret-to-any-host",
    "secrets-released",
    "no-effect",
    "nobody-runs",
    "unpermitted",
    "limits-refused",
    "misspelt",
    "expiring",
    "expired",
];

/// The warnings about rules and tasks, apart from the accepted ones.
#[derive(Default)]
pub(super) struct Warnings {
    report: Report,
    /// The file and line of each comment that has accepted one.
    used: HashSet<String>,
}

impl Warnings {
    /// Warns of the rule or task at `place`, unless a comment above it accepts this kind.
    pub(super) fn add(&mut self, kind: &str, place: &Place, problem: Invalid) {
        debug_assert!(KINDS.contains(&kind), "{kind}");
        let accepts =
            |line: &Place| parse(line).is_some_and(|(it, why)| it == kind && !why.is_empty());
        if let Some(line) = place.comment_above().find(accepts) {
            self.used.insert(line.to_string());
            return;
        }
        let fix = problem.hint.unwrap_or_default();
        let hint = format!(
            "{fix}; or, once it is reviewed, put the comment `accept {kind}: REASON` above it"
        );
        self.report.warn(place, Invalid::new(problem.message, hint));
    }

    /// All warnings, with one for each comment above `places` that accepts nothing.
    pub(super) fn finish<'p>(self, places: impl Iterator<Item = &'p Place>) -> Vec<Mistake> {
        for line in places.flat_map(Place::comment_above) {
            let problem = match parse(&line) {
                Some((kind, _)) if !KINDS.contains(&kind) => nearest(kind, KINDS).map(|meant| {
                    let message = format!("no warning is called {}", quote(kind));
                    Invalid::new(message, format!("did you mean `{meant}`?"))
                }),
                Some((kind, "")) => Some(Invalid::new(
                    "this comment gives no reason, so it accepts nothing",
                    format!("write `accept {kind}: REASON`"),
                )),
                Some((kind, _)) if !self.used.contains(&line.to_string()) => Some(Invalid::new(
                    format!("there is no `{kind}` warning here to accept"),
                    "remove the comment, or it would hide a later one",
                )),
                _ => None,
            };
            problem
                .into_iter()
                .for_each(|problem| self.report.warn(&line, problem));
        }
        self.report.finish().unwrap_or_default()
    }
}

/// The kind and the reason.
fn parse(line: &Place) -> Option<(&str, &str)> {
    let (word, rest) = line.text().split_once(char::is_whitespace)?;
    let (kind, reason) = rest.split_once(':').unwrap_or((rest, ""));
    (word.eq_ignore_ascii_case("accept")).then(|| (kind.trim(), reason.trim()))
}
