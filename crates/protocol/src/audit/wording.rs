//! An event in one line, for people. It may hold any text, so whoever shows it must escape it.

use std::fmt::{Display, Formatter, Result};

use super::{Act, Decided, Ended, Environment, Operated, What};
use crate::suite::Verdict;

/// A run's traffic comes with the host that it sent most to first.
const HOSTS_NAMED: usize = 3;

impl Display for What {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::RunStarted(started) => {
                let (request, policies) = (&started.request, started.grant.policies.join(", "));
                write!(
                    f,
                    "{} (revision {}: {policies})",
                    request.argv.join(" "),
                    request.revision
                )?;
                let Environment {
                    image, user, from, ..
                } = &started.grant.environment;
                image
                    .iter()
                    .try_for_each(|image| write!(f, " in {image}"))?;
                user.iter().try_for_each(|user| write!(f, " as {user}"))?;
                from.iter().try_for_each(|from| write!(f, " from {from}"))
            }
            Self::RunEnded(ended) => ended.fmt(f),
            Self::RunRefused {
                status, message, ..
            } => {
                write!(
                    f,
                    "{status}: {}",
                    first_line(message.as_deref().unwrap_or_default())
                )
            }
            Self::Decision(decided) | Self::Denial(decided) => decided.fmt(f),
            Self::Limit { limit } => limit.fmt(f),
            Self::Finding {
                path,
                finding,
                detail,
                released,
            } => {
                let fate = if *released { "released" } else { "withheld" };
                write!(f, "{finding} in {path}, {fate}: {detail}")
            }
            Self::Operation(operated) => operated.fmt(f),
            Self::Suite(suite) => {
                suite.verdict.fmt(f)?;
                for probe in &suite.failures {
                    write!(f, " {}", probe.id)?;
                }
                if let Some(signed) = &suite.pass {
                    write!(f, " ({})", signed.pass)?;
                }
                let partial: Vec<_> = (suite.families.iter())
                    .filter(|(_, worst)| **worst == Verdict::Unavailable)
                    .map(|(family, _)| family.as_str())
                    .collect();
                match partial.is_empty() {
                    true => Ok(()),
                    false => write!(f, "; some probes unavailable in {}", partial.join(", ")),
                }
            }
            Self::Admin(Act {
                action,
                detail,
                count,
            })
            | Self::Refusal(Act {
                action,
                detail,
                count,
            }) => {
                write!(f, "{action} {detail}")?;
                times(f, *count)
            }
        }
    }
}

impl Display for Ended {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        self.status.fmt(f)?;
        self.exit_code
            .or(self.signal)
            .map_or(Ok(()), |code| write!(f, " {code}"))?;
        write!(f, " after {} ms", self.usage.wall_ms)?;
        for traffic in self.traffic.iter().take(HOSTS_NAMED) {
            write!(f, ", sent {} bytes to {}", traffic.sent_bytes, traffic.host)?;
        }
        if let more @ 1.. = self.traffic.len().saturating_sub(HOSTS_NAMED) {
            write!(f, " and less to {more} more")?;
        }
        if let Some(programs) = self.programs.filter(|programs| programs.omitted > 0) {
            write!(
                f,
                ", with {} of {} programs left out",
                programs.omitted, programs.started
            )?;
        }
        self.message
            .as_ref()
            .map_or(Ok(()), |message| write!(f, ": {}", first_line(message)))
    }
}

impl Display for Operated {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{} ", self.operation)?;
        // A program chooses its own first argument, so its file comes first.
        if let Some(program) = &self.program {
            write!(f, "{program}: ")?;
        }
        f.write_str(&self.arguments.join(" "))?;
        self.inputs
            .iter()
            .try_for_each(|inputs| match (inputs.files.as_slice(), inputs.omitted) {
                ([only], 0) => write!(f, "{}, SHA-256 {}", only.path, only.sha256),
                (listed, omitted) => {
                    let count = omitted.saturating_add(listed.len() as u64);
                    write!(f, "{count} files, SHA-256 {}", inputs.sha256)
                }
            })
    }
}

impl Display for Decided {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{} {}: ", self.action, self.resource)?;
        match &self.reason {
            Some(reason) => f.write_str(reason)?,
            None => write!(f, "allowed by {}", self.policies.join(", "))?,
        }
        if !self.shadowed.is_empty() {
            write!(f, "; {} would deny it", self.shadowed.join(", "))?;
            if self.is_on_path() {
                f.write_str(", but only the grant is known, not whether the task used it")?;
            }
        }
        if let Some(revision) = self.revision {
            write!(f, " (revision {revision})")?;
        }
        times(f, self.count)
    }
}

fn times(f: &mut Formatter<'_>, count: u64) -> Result {
    match count {
        1 => Ok(()),
        count => write!(f, " ({count} times)"),
    }
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}
