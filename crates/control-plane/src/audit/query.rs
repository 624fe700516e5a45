//! Filtered pages of the log.

use std::{ops::Range as Span, time::Duration};

use stockade_protocol::audit::chain::{Checkpoint, Record};
use tokio::time::{Instant, timeout};

use super::{
    direction::Direction,
    filter::filter,
    index::Search,
    keys::{BLOCK, RECORD, START, number_of, numbered},
    log::Log,
};
use crate::{
    error::{Context, Result},
    store::{AuditFields, AuditFilter, Tables, Term},
    wire::{AuditPage, AuditQuery, Order},
};

const DEFAULT_LIMIT: u32 = 50;
const MAX_LIMIT: u32 = 1000;
/// A page ends early once its records have this many bytes.
const MAX_PAGE_BYTES: usize = 4 << 20;
const MAX_WAIT_SECONDS: u32 = 60;
/// How soon a waiting query sees what another replica wrote.
const POLL: Duration = Duration::from_millis(250);
const READ_AT_ONCE: usize = 128;

impl Log {
    /// The records that match. With `wait`, there is at least one unless the time ran out.
    pub(crate) async fn query(&self, query: &AuditQuery) -> Result<AuditPage> {
        self.query_of(query, None).await
    }

    /// The same. With `teams`, only records about their tasks match, and none has its `source`.
    pub(crate) async fn query_of(
        &self,
        query: &AuditQuery,
        teams: Option<&[String]>,
    ) -> Result<AuditPage> {
        let wait = query.wait.unwrap_or(0).min(MAX_WAIT_SECONDS);
        let deadline = Instant::now() + Duration::from_secs(wait.into());
        let filter = filter(query, teams)?;
        let mut after = query.after.unwrap_or(0);
        loop {
            let grown = self.chain.grown.notified();
            let mut page = self.page(query, filter.clone(), after).await?;
            if teams.is_some() {
                (page.records.iter_mut()).for_each(|record| record.event.source = None);
            }
            if !page.records.is_empty() || Instant::now() >= deadline {
                return Ok(page);
            }
            after = after.max(page.end);
            timeout(POLL, grown).await.ok();
        }
    }

    /// Whether any record matches, leaving out the actions that were only taken on a caller or a task.
    pub(crate) async fn has_seen(&self, query: &AuditQuery) -> Result<bool> {
        let mut filter = filter(query, None)?;
        for any in &mut filter.conditions {
            any.retain(|(field, _)| *field != "subject");
        }
        Ok(!self.page(query, filter, 0).await?.records.is_empty())
    }

    async fn page(&self, query: &AuditQuery, filter: AuditFilter, after: u64) -> Result<AuditPage> {
        let empty = Reader::new(self, filter, query.limit);
        let end = self.end().await?.at.seq;
        let wanted = after.saturating_add(1)..query.before.unwrap_or(u64::MAX).min(end + 1);
        let reader = if wanted.is_empty() {
            empty
        } else {
            let documents = empty.clone().fill_from_documents(wanted.clone());
            let rows = |tables| empty.fill_from_table(tables, wanted);
            self.store().read_either(documents, rows).await?
        };
        let last = reader.records.last().filter(|_| reader.is_full());
        Ok(AuditPage {
            next: last.map(|record| record.seq),
            records: reader.records,
            end,
        })
    }
}

/// Fills one page.
#[derive(Clone)]
struct Reader<'a> {
    log: &'a Log,
    filter: AuditFilter,
    limit: usize,
    records: Vec<Record>,
    bytes: usize,
}

impl<'a> Reader<'a> {
    fn new(log: &'a Log, filter: AuditFilter, limit: Option<u32>) -> Self {
        Self {
            log,
            filter,
            limit: limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT) as usize,
            records: Vec::new(),
            bytes: 0,
        }
    }

    fn is_full(&self) -> bool {
        self.records.len() >= self.limit || self.bytes >= MAX_PAGE_BYTES
    }

    async fn fill_from_table(mut self, tables: Tables<'_>, mut wanted: Span<u64>) -> Result<Self> {
        // Expired records wait in the table until their partition goes.
        let start = self.log.store().get::<Checkpoint>(START).await?;
        let expired = start.map_or(0, |start| start.at.seq);
        wanted.start = wanted.start.max(expired.saturating_add(1));
        let order = self.filter.order;
        for mut span in tables.audit_spans(&self.filter, wanted).await? {
            while !span.is_empty() && !self.is_full() {
                let room = self.limit - self.records.len();
                let found = tables.audit_matches(&self.filter, &span, room).await?;
                for numbers in found.chunks(READ_AT_ONCE) {
                    if !self.is_full() {
                        let lines = tables.audit_lines_of(numbers, order).await?;
                        lines.iter().try_for_each(|line| self.consider(line))?;
                    }
                }
                let Some(last) = found.get(room - 1) else {
                    break;
                };
                order.pass(&mut span, *last);
            }
        }
        Ok(self)
    }

    async fn fill_from_documents(mut self, wanted: Span<u64>) -> Result<Self> {
        let blocks = self.log.indexed(&self.filter.conditions).await?;
        let border = (blocks * BLOCK).clamp(wanted.start, wanted.end);
        let (indexed, recent) = (wanted.start..border, border..wanted.end);
        if self.filter.order == Order::Newest {
            self.read(recent).await?;
            self.search(indexed).await?;
        } else {
            self.search(indexed).await?;
            self.read(recent).await?;
        }
        Ok(self)
    }

    /// Looks at every record with these numbers.
    async fn read(&mut self, mut numbers: Span<u64>) -> Result<()> {
        while !numbers.is_empty() && !self.is_full() {
            let range = self.filter.order.range(RECORD, &numbers, READ_AT_ONCE);
            let lines = self.log.store().scan_text(&range).await?;
            let Some((last, _)) = lines.last() else { break };
            self.filter.order.pass(&mut numbers, number_of(last)?);
            lines.iter().try_for_each(|(_, line)| self.consider(line))?;
        }
        Ok(())
    }

    /// Looks at those of the records with these numbers that the index names.
    async fn search(&mut self, numbers: Span<u64>) -> Result<()> {
        if numbers.is_empty() {
            return Ok(());
        }
        let (store, blocks) = (
            self.log.store(),
            numbers.start / BLOCK..numbers.end.div_ceil(BLOCK),
        );
        let mut search = Search::new(
            store,
            self.filter.order,
            blocks,
            self.filter.period.clone(),
            &self.filter.conditions,
        );
        while !self.is_full()
            && let Some(mut candidates) = search.next().await?
        {
            candidates.retain(|seq| numbers.contains(seq));
            // Where most records are candidates, reading the others too saves trips to the store.
            if let (Some(&low), Some(&high)) = (candidates.first(), candidates.last())
                && high - low < 8 * candidates.len() as u64
            {
                self.read(low..high + 1).await?;
                continue;
            }
            if self.filter.order == Order::Newest {
                candidates.reverse();
            }
            for seq in candidates {
                if !self.is_full()
                    && let Some(line) = store.get_text(&numbered(RECORD, seq)).await?
                {
                    self.consider(&line)?;
                }
            }
        }
        Ok(())
    }

    fn consider(&mut self, line: &str) -> Result<()> {
        const DAMAGED: &str = "a record is damaged; `stockade audit verify` finds it";
        if !self.is_full() && self.matches(&serde_json::from_str(line).context(DAMAGED)?) {
            self.bytes += line.len();
            self.records
                .push(serde_json::from_str(line).context(DAMAGED)?);
        }
        Ok(())
    }

    fn matches(&self, fields: &AuditFields) -> bool {
        let met = |any: &Vec<Term>| any.iter().any(|term| fields.has(term));
        self.filter.period.contains(&fields.time) && self.filter.conditions.iter().all(met)
    }
}
