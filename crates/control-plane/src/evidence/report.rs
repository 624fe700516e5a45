//! `fleet evidence`: gathers a report from the audit log and the nodes, and signs it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    time::Duration,
};

use axum::http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use stockade_evidence::{
    Flaw, Member, Node, Period, Report, Revision, Signed, Summary, Timeline, Topic,
};
use stockade_protocol::{
    Code,
    audit::{Kind, chain::Record},
    evidence::{Answer, Ask, Interim},
};
use tokio::task::spawn_blocking;

use super::{
    inquiries::Reply,
    service::{Evidence, named},
};
use crate::{
    error::{Error, Result},
    state::REVISION,
    store::Range,
    wire::{self, AuditQuery, EvidenceFormat, EvidenceQuery, Stage},
};

const DEFAULT_PERIOD: SignedDuration = SignedDuration::from_hours(90 * 24);
const DEFAULT_MAX_AGE_SECONDS: u32 = 3600;
const LONGEST_MAX_AGE_SECONDS: u32 = 7 * 86_400;
/// The most spans, findings and changes of software in one report. It bounds the server's memory.
const MAX_ENTRIES: usize = 1_000_000;
/// For a node's answer, which waits until its records are in the log.
const PATIENCE: Duration = Duration::from_secs(15);
const REVISIONS_AT_ONCE: usize = 500;

impl Evidence {
    /// A signed report, as the text of the file that was asked for.
    pub(crate) async fn report(&self, caller: &str, query: &EvidenceQuery) -> Result<String> {
        let _turn = self.reporting.lock().await;
        let mut period = period(query, Timestamp::now())?;
        period.retained_from = self.retained_from(&period).await?;
        let mut members = self.members(&period).await?;
        let ids = Vec::from_iter(query.nodes.iter().flat_map(|ids| ids.split(',')));
        let only = named(&ids, &members.all.keys().cloned().collect())?;
        if !only.is_empty() {
            members.all.retain(|id, _| only.contains(id));
            members.present.retain(|id| only.contains(id));
        }
        // First the nodes and then the log, so that the log has each pass of which they speak.
        let interims = self.interims(members.present).await?;
        let answered: BTreeSet<_> = interims.keys().cloned().collect();
        let log = self.audit.end().await?.at;
        let timelines = self.timelines(members.all, &only, period, log.seq).await?;
        // Retention may have gone on meanwhile.
        period.retained_from = self.retained_from(&period).await?;
        let finish = move || {
            let nodes = timelines.into_iter();
            Vec::from_iter(nodes.filter_map(|(id, timeline)| timeline.finish(interims.get(&id))))
        };
        let mut nodes = spawn_blocking(finish).await?;
        nodes.retain(|node| node.passes > 0 || !members.vanished.contains(&node.id));
        let probes = self.probes(&nodes, &answered).await?;
        let revisions = self.revisions(&period, &nodes).await?;
        let (key, successions) = self.audit.key_and_rotations().await?;
        let report = Report {
            period,
            requested_by: caller.to_owned(),
            only,
            log,
            successions,
            summary: Summary::of(&period, &nodes),
            questions: Topic::all(&nodes, &probes),
            revisions,
            nodes,
        };
        let format = query.format.unwrap_or_default();
        let write = move || match (Signed::new(report, &key), format) {
            (Ok(signed), EvidenceFormat::Json) => Ok(format!("{}\n", signed.json())),
            (Ok(signed), EvidenceFormat::Html) => Ok(signed.page()),
            (Err(flaw @ Flaw::TooLarge), _) => Err(too_large(flaw)),
            (Err(flaw), _) => Err(Error::internal(flaw)),
        };
        spawn_blocking(write).await?
    }

    async fn retained_from(&self, period: &Period) -> Result<Option<Timestamp>> {
        let start = self.audit.retained_from().await?;
        Ok(start.filter(|start| *start > period.since))
    }

    /// What those of the nodes that answer say of the time since their last passes.
    async fn interims(&self, nodes: BTreeSet<String>) -> Result<BTreeMap<String, Interim>> {
        let replies = self.inquiries.ask(nodes, Ask::Interim, PATIENCE).await?;
        let interims = replies.into_iter().filter_map(|(id, reply)| match reply {
            Reply::Answered(Answer::Interim(interim)) => Some((id, interim)),
            _ => None,
        });
        Ok(interims.collect())
    }

    /// Reads the passes up to the record `end`. A node of which only they tell gets a timeline too.
    async fn timelines(
        &self,
        members: BTreeMap<String, Member>,
        only: &BTreeSet<String>,
        period: Period,
        end: u64,
    ) -> Result<BTreeMap<String, Timeline>> {
        let start = |id: &String, member| Timeline::new(id.clone(), member, period);
        let mut timelines = BTreeMap::new();
        for (id, member) in members {
            timelines.insert(id.clone(), start(&id, member));
        }
        let mut take = |records: Vec<Record>| {
            for record in records {
                if let Some(id) = record.event.node.clone() {
                    let timeline = timelines.entry(id);
                    let timeline = timeline.or_insert_with_key(|id| start(id, Member::default()));
                    timeline.take(record);
                }
            }
            match timelines.values().map(Timeline::entries).sum::<usize>() <= MAX_ENTRIES {
                true => Ok(()),
                false => Err(too_large(format_args!(
                    "the report would have more than {MAX_ENTRIES} spans and findings"
                ))),
            }
        };
        let (since, until) = period.reach();
        let mut filters = Vec::from_iter(only.iter().cloned().map(Some));
        filters.extend(only.is_empty().then_some(None));
        for node in filters {
            let passes = AuditQuery {
                kind: Some(Kind::Suite.to_string()),
                since: Some(since),
                until: Some(until),
                before: Some(end + 1),
                node,
                ..AuditQuery::default()
            };
            self.audit.for_each_page(passes, &mut take).await?;
        }
        Ok(timelines)
    }

    /// The built-in probes with their guarantees, from one node for each binary.
    async fn probes(
        &self,
        nodes: &[Node],
        answered: &BTreeSet<String>,
    ) -> Result<BTreeMap<String, String>> {
        let mut by_binary = BTreeMap::new();
        for node in nodes.iter().filter(|node| answered.contains(&node.id)) {
            let binary = node.host().and_then(|host| host.binary);
            by_binary.insert(binary.map(String::from), node.id.clone());
        }
        let asked = by_binary.into_values().collect();
        let mut probes = BTreeMap::new();
        for reply in (self.inquiries.ask(asked, Ask::Probes, PATIENCE).await?).into_values() {
            if let Reply::Answered(Answer::Probes(listed)) = reply {
                probes.extend(listed);
            }
        }
        Ok(probes)
    }

    /// The revision in force at the period's start, those made since, and any older one that a
    /// node still held. Oldest first.
    async fn revisions(&self, period: &Period, nodes: &[Node]) -> Result<Vec<Revision>> {
        let spans = nodes.iter().flat_map(|node| &node.spans);
        let held: BTreeSet<u64> = spans.filter_map(|span| span.revision).collect();
        let (mut found, mut before, mut has_first) = (Vec::new(), None::<u64>, false);
        while !has_first || held.first().is_some_and(|oldest| Some(*oldest) < before) {
            let older = Range::of(REVISION).before(before.map(|number| format!("{number:020}")));
            let older = older.last(REVISIONS_AT_ONCE);
            let entries = self.store.list::<wire::Revision>(&older).await?;
            let Some(last) = entries.last() else { break };
            before = Some(last.revision);
            for entry in entries {
                let is_wanted = !has_first && entry.time <= period.until;
                has_first |= entry.time <= period.since && entry.stage == Stage::Released;
                if is_wanted || held.contains(&entry.revision) {
                    found.push(Revision {
                        revision: entry.revision,
                        digest: entry.digest,
                        time: entry.time,
                        author: entry.author,
                        message: entry.message,
                        stage: entry.stage.to_string(),
                        failure: entry.failure,
                    });
                }
            }
        }
        found.reverse();
        Ok(found)
    }
}

fn period(query: &EvidenceQuery, now: Timestamp) -> Result<Period> {
    let max_age_seconds = query.max_age_seconds.unwrap_or(DEFAULT_MAX_AGE_SECONDS);
    if !(1..=LONGEST_MAX_AGE_SECONDS).contains(&max_age_seconds) {
        return Err(Error::invalid("a pass can count for 1 second to 7 days"));
    }
    let until = query.until.map_or(now, |until| until.min(now));
    let since = query.since.or(until.checked_sub(DEFAULT_PERIOD).ok());
    let since = since.filter(|since| *since < until).ok_or_else(|| {
        let message = "the period must start before its end, and before now";
        Error::new(StatusCode::UNPROCESSABLE_ENTITY, message)
    })?;
    Ok(Period {
        since,
        until,
        made: now,
        max_age_seconds,
        retained_from: None,
    })
}

fn too_large(message: impl Display) -> Error {
    Error::new(StatusCode::UNPROCESSABLE_ENTITY, message)
        .with_code(Code::TooLarge)
        .hint("make several reports, each of a shorter period or of some of the nodes")
}
