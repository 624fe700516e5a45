//! Bounds what one run adds to the audit log, by counting like decisions.

use std::collections::BTreeMap;

use stockade_protocol::audit::Decided;

/// Stands for the resources of decisions beyond the most that a run lists.
const OTHERS: &str = "(others)";

/// The most reports that [`Tally::catch_up`] adds.
const MOST_CATCH_UPS: usize = 1000;

/// Reports a decision when it first occurs, and again whenever its count has grown tenfold.
/// The `count`s that it reports add up to the number of decisions.
#[derive(Debug)]
pub(super) struct Tally {
    most_distinct: usize,
    catch_ups: usize,
    counts: BTreeMap<Decided, Count>,
}

#[derive(Debug, Default)]
struct Count {
    total: u64,
    reported: u64,
}

impl Count {
    fn report(&mut self, decided: Decided) -> Option<Decided> {
        let count = self.total - std::mem::replace(&mut self.reported, self.total);
        (count > 0).then_some(Decided { count, ..decided })
    }
}

impl Tally {
    pub(super) fn new(most_distinct: usize) -> Self {
        Self {
            most_distinct,
            catch_ups: 0,
            counts: BTreeMap::new(),
        }
    }

    /// Counts a decision, and returns what to report now.
    pub(super) fn add(&mut self, mut decided: Decided) -> Option<Decided> {
        if self.counts.len() >= self.most_distinct && !self.counts.contains_key(&decided) {
            decided.resource = OTHERS.into();
            decided.context.clear();
            decided.reason = decided.reason.map(|_| "there were too many to list".into());
        }
        let count = self.counts.entry(decided.clone()).or_default();
        count.total += 1;
        (count.total >= count.reported * 10).then(|| count.report(decided))?
    }

    /// The [`Tally::rest`] so far, for whoever watches the run, until that has taken too many reports.
    pub(super) fn catch_up(&mut self) -> Vec<Decided> {
        let room = MOST_CATCH_UPS - self.catch_ups;
        let reports: Vec<_> = self.rest().take(room).collect();
        self.catch_ups += reports.len();
        reports
    }

    /// What has been counted and not reported.
    pub(super) fn rest(&mut self) -> impl Iterator<Item = Decided> {
        self.counts
            .iter_mut()
            .filter_map(|(decided, count)| count.report(decided.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_takes_few_events_and_loses_no_count() {
        let to = |host: u32| Decided {
            shadowed: Vec::new(),
            revision: None,
            action: "connect".into(),
            resource: format!("h{host}.example:443"),
            context: BTreeMap::new(),
            policies: Vec::new(),
            reason: Some(format!("no policy permits h{host}")),
            count: 1,
        };
        let mut tally = Tally::new(3);
        let flood = std::iter::repeat_n(0, 2500).chain(1..=500);
        let mut events: Vec<_> = flood.filter_map(|host| tally.add(to(host))).collect();
        events.extend(tally.rest());
        let counts = |resource: &str| -> Vec<u64> {
            let like = events.iter().filter(|event| event.resource == resource);
            like.map(|event| event.count).collect()
        };
        assert_eq!(counts("h0.example:443"), [1, 9, 90, 900, 1500]);
        assert_eq!(counts("h2.example:443"), [1]);
        assert_eq!(counts(OTHERS), [1, 9, 90, 398]);
        assert_eq!(events.len(), 11);

        let mut events = Vec::new();
        for _ in 0..5000 {
            events.extend(tally.add(to(0)));
            events.extend(tally.catch_up());
        }
        events.extend(tally.rest());
        assert_eq!(events.len(), MOST_CATCH_UPS + 1);
        assert_eq!(events.iter().map(|event| event.count).sum::<u64>(), 5000);
    }
}
