//! What a decider takes from the clock. It reads the clock for each question, so nothing has to
//! tell it that a rule has expired.

use jiff::Timestamp;

use super::Decider;
use crate::action::Action;
use crate::cedar::{Kind, Moment, Rule};
use crate::name::PackageName;
use crate::settings::Edition;

impl Decider {
    /// The same decider for questions that are asked at this time, and not at present.
    #[must_use]
    pub fn at(&self, time: Timestamp) -> Self {
        Self {
            at: Some(time),
            ..self.clone()
        }
    }

    /// The same decider for a release that was published at this time. With `None` its age is not
    /// known, and counts as zero.
    #[must_use]
    pub fn published(&self, time: Option<Timestamp>) -> Self {
        Self {
            published: time,
            ..self.clone()
        }
    }

    /// The first time after `since` at which one of the task's rules may answer otherwise.
    pub fn next_change(&self, since: Timestamp) -> Option<Timestamp> {
        let rules = self.slice().rules.values().flatten();
        rules
            .filter_map(|rule| rule.timing.next_change(since))
            .min()
    }

    /// Whether a rule for this package, with `@shadow` or without, reads the age of a release.
    pub fn reads_age(&self, package: &PackageName) -> bool {
        reads_age(&self.rules(Action::Install), package)
            || reads_age(&self.slice().shadows(Action::Install), package)
    }

    pub(crate) fn is_timed(&self, actions: &[Action]) -> bool {
        let mut rules = actions.iter().flat_map(|action| self.rules(*action));
        rules.any(|rule| rule.timing.is_timed())
    }

    pub(crate) fn moment(&self) -> Moment<'_> {
        Moment {
            at: self.at.unwrap_or_else(Timestamp::now),
            zone: self.slice().settings.zone(),
        }
    }

    /// The release's age in milliseconds, if that is known. A date in the future gives zero.
    pub(super) fn age(&self) -> Option<i64> {
        let published = self.published?.as_millisecond();
        Some((self.moment().at.as_millisecond() - published).max(0))
    }

    /// What a denial adds where the age may be its cause.
    pub(super) fn note_on_age(&self, package: &PackageName) -> String {
        const DAY_MS: i64 = 86_400_000;
        // In whole days, so that repeated denials are alike.
        match self.age().map(|age| age / DAY_MS) {
            _ if !reads_age(&self.rules(Action::Install), package) => String::new(),
            None => " (its age is not known)".into(),
            Some(0) => " (it is less than a day old)".into(),
            Some(days) => format!(" (it is {days}d old)"),
        }
    }

    /// Empty in the first edition, whose log a client of version 0.1 must be able to replay.
    pub(super) fn published_for_the_log(&self) -> String {
        let is_wanted = self.slice().settings.edition == Edition::Second;
        let published = self.published.filter(|_| is_wanted);
        published.map(|time| time.to_string()).unwrap_or_default()
    }
}

fn reads_age(rules: &[&Rule], package: &PackageName) -> bool {
    let concerns = |rule: &Rule| rule.may_concern(&Kind::Package.lineage(&package.to_string()));
    (rules.iter()).any(|rule| rule.timing.reads_age && concerns(rule))
}
