//! From one node's passes to its spans.
//!
//! A pass counts until the next, and only if that one follows on from it in the same process. The
//! node's last pass counts only if the node says, when it is asked, that there has been no other.
//! All remaining time is a gap.
//!
//! Each pass names the digest of the one before. So only the last signature of an unbroken chain
//! is verified, which spares a large fleet's report millions of verifications.

mod tally;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use jiff::Timestamp;
use stockade_protocol::{
    audit::{Suite, What, chain::Record},
    evidence::{Interim, Pass},
    pki::NodeKey,
};

use self::tally::Tally;
use crate::report::{Departure, Node, Period, Span, State};

/// What the control plane knows of a node, apart from its passes.
#[derive(Debug, Default)]
pub struct Member {
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// The key with which it enrolled, while its record is kept.
    pub key: Option<NodeKey>,
    /// When it first enrolled.
    pub joined: Option<Timestamp>,
    /// How its membership ended.
    pub left: Option<Departure>,
}

/// Takes one node's records in the order of the log. Its memory does not grow with their number.
pub struct Timeline {
    id: String,
    member: Member,
    period: Period,
    from: Timestamp,
    to: Timestamp,
    spans: Vec<Span>,
    /// The spans from this one on rest on a signature that has not been verified yet.
    unverified: usize,
    bad_signatures: u64,
    last: Option<Seen>,
    tally: Tally,
}

/// A `suite` record.
struct Seen {
    seq: u64,
    time: Timestamp,
    suite: Suite,
}

impl Timeline {
    /// Starts with no record.
    pub fn new(id: String, member: Member, period: Period) -> Self {
        let (since, until) = (period.since, period.until);
        let left = member.left.as_ref();
        Self {
            from: member.joined.map_or(since, |joined| joined.max(since)),
            to: left.map_or(until, |left| left.time.min(until)),
            id,
            member,
            period,
            spans: Vec::new(),
            unverified: 0,
            bad_signatures: 0,
            last: None,
            tally: Tally::default(),
        }
    }

    /// The number of entries that it holds for the report.
    pub fn entries(&self) -> usize {
        self.spans.len() + self.tally.entries()
    }

    /// Takes the node's next record, and ignores one of another kind than `suite`.
    pub fn take(&mut self, Record { seq, logged, event }: Record) {
        let What::Suite(mut suite) = event.what else {
            return;
        };
        // An id has only 48 bits of its key's hash, so the whole key is compared.
        let key = &mut self.member.key;
        let is_foreign = |pass: &Pass| *key.get_or_insert_with(|| pass.key.clone()) != pass.key;
        let pass = suite.pass.as_ref().map(|signed| &signed.pass);
        if pass.is_some_and(is_foreign) {
            self.bad_signatures += 1;
            suite.pass = None;
        }
        let pass = suite.pass.as_ref().map(|signed| &signed.pass);
        // A clock that is ahead must not make a pass count for longer.
        let time = pass.map_or(event.time, |pass| pass.time).min(logged);
        let interim = pass.map(|pass| &pass.interim);
        match self.last.take() {
            Some(last) => self.follow(last, time, interim, State::Missing),
            None => {
                // The record of a node that enrolled again has only the later date.
                self.from = self.from.min(time.max(self.period.since));
                self.lead_up(time, interim);
            }
        }
        self.last = Some(Seen { seq, time, suite });
    }

    /// The node's part of the report, unless it was no member in the period. `now` is the node's
    /// account of the time since its last pass, if it gave one before its records were read.
    pub fn finish(mut self, now: Option<&Interim>) -> Option<Node> {
        match self.last.take() {
            Some(last) => {
                let signed = last.suite.pass.clone();
                // Of a period that ended long ago, the later passes were not read.
                let broken = match self.period.reach().1 < self.period.made {
                    true => State::Overdue,
                    false => State::Missing,
                };
                self.follow(last, self.to, now, broken);
                if let Some(signed) = signed.filter(|_| self.spans.len() > self.unverified) {
                    self.verify(signed.is_by(&self.id));
                }
            }
            None => self.lead_up(self.to, now),
        }
        let node = Node {
            from: self.from,
            to: self.to.max(self.from),
            labels: self.member.labels,
            left: self.member.left,
            bad_signatures: self.bad_signatures,
            spans: self.spans,
            ..self.tally.into_node(self.id)
        };
        (node.from < node.to || node.passes > 0).then_some(node)
    }

    /// Accounts for the time up to `until`, of which no earlier pass says anything.
    fn lead_up(&mut self, until: Timestamp, next: Option<&Interim>) {
        let Some(next) = next else {
            return self.extend(until, State::Offline, None);
        };
        self.extend(next.process.min(until), State::Offline, None);
        let state = next.previous.map_or(State::Unprobed, |_| State::Overdue);
        self.extend(until, state, None);
    }

    /// Accounts for the time from a pass to `until`, where `next` was given. `broken` is the state
    /// if the same process has run another pass in between.
    fn follow(&mut self, last: Seen, until: Timestamp, next: Option<&Interim>, broken: State) {
        match &last.suite.pass {
            Some(signed) => {
                let pass = &signed.pass;
                let same = next.filter(|next| next.process == pass.interim.process);
                match same.filter(|next| next.previous == Some(pass.digest())) {
                    Some(next) => self.cover(pass, last.time, until, next),
                    None => {
                        match same {
                            Some(_) => self.extend(until, broken, None),
                            None => self.lead_up(until, next),
                        }
                        self.verify(signed.is_by(&self.id));
                    }
                }
            }
            None => {
                let state = State::Unsigned.max(tally::state_of(&last.suite));
                self.extend(self.period.expiry(last.time).min(until), state, None);
                self.lead_up(until, next);
            }
        }
        if last.time <= self.period.until && until.max(last.time) > self.period.since {
            self.tally.add(last);
        }
    }

    /// Accounts for the time from a pass at `time` to `until`, in which the node ran no other.
    fn cover(&mut self, pass: &Pass, time: Timestamp, until: Timestamp, next: &Interim) {
        let (state, expiry) = (State::of(pass), self.period.expiry(time));
        if state >= State::Inconclusive {
            return self.extend(until, state, pass.revision);
        }
        let ahead = pass.time.duration_since(time);
        let corrected = |at: Timestamp| at.checked_sub(ahead).unwrap_or(at).min(until);
        let changed = next.revision_changed.map_or(until, corrected);
        for &(from, to) in next
            .offline
            .iter()
            .chain(&[(Timestamp::MAX, Timestamp::MAX)])
        {
            let from = corrected(from);
            self.extend(from.min(changed).min(expiry), state, pass.revision);
            self.extend(from.min(changed), State::Overdue, None);
            self.extend(from, State::Unprobed, None);
            self.extend(corrected(to), State::Offline, None);
        }
    }

    /// Ends a chain of passes. Unless its last one is genuine, none of them counts.
    fn verify(&mut self, is_genuine: bool) {
        if !is_genuine {
            self.bad_signatures += 1;
            let chain = self.spans.iter_mut().skip(self.unverified);
            chain
                .filter(|span| span.state == State::Contained)
                .for_each(|span| span.state = State::Unsigned);
        }
        self.unverified = self.spans.len();
    }

    /// Gives a state to the time up to `to` that has none yet.
    fn extend(&mut self, to: Timestamp, state: State, revision: Option<u64>) {
        if let Some(start) = self.period.retained_from
            && matches!(state, State::Offline | State::Overdue | State::Unprobed)
        {
            self.extend(start.min(to), State::Expired, None);
        }
        let revision = revision.filter(|_| state != State::Unprobed);
        let from = self.spans.last().map_or(self.from, |span| span.to);
        let to = to.min(self.to);
        if to <= from {
            return;
        }
        // Time that a later chain vouches for must not join a span that has been verified.
        let may_join = state != State::Contained || self.spans.len() > self.unverified;
        match self.spans.last_mut() {
            Some(last) if may_join && (last.state, last.revision) == (state, revision) => {
                last.to = to;
            }
            _ => self.spans.push(Span {
                from,
                to,
                state,
                revision,
            }),
        }
    }
}
