//! Finds the numbers of the audit records that match a filter, from the indexes alone.

use std::ops::Range as Span;

use jiff::Timestamp;
use tokio_postgres::types::Type;

use super::{
    Tables,
    audit::{BLOCK, PARTITION, direction},
    bigint, cell, column, instant,
    searches::searches,
};
use crate::{
    error::Result,
    store::{Conditions, postgres::Param},
    wire::Order,
};

/// A query plans and locks every partition that it covers, so it covers at most this many records.
const WIDEST_SPAN: u64 = 16 * PARTITION as u64;

/// The records that a query asks for.
#[derive(Clone)]
pub(crate) struct AuditFilter {
    pub(crate) order: Order,
    pub(crate) period: Span<Timestamp>,
    pub(crate) conditions: Conditions,
}

impl AuditFilter {
    fn has_period(&self) -> bool {
        self.period != (Timestamp::MIN..Timestamp::MAX)
    }
}

impl Tables<'_> {
    /// The parts of `numbers` that can hold records of the filter's period, in the filter's order.
    pub(crate) async fn audit_spans(
        self,
        filter: &AuditFilter,
        numbers: Span<u64>,
    ) -> Result<Vec<Span<u64>>> {
        let wide = match filter.has_period() {
            true => self.spans_of(&filter.period).await?,
            false => Vec::from([numbers.clone()]),
        };
        let mut spans = Vec::new();
        for span in wide {
            let (start, end) = (span.start.max(numbers.start), span.end.min(numbers.end));
            let starts = (start..end).step_by(WIDEST_SPAN as usize);
            spans.extend(starts.map(|start| start..end.min(start + WIDEST_SPAN)));
        }
        if filter.order == Order::Newest {
            spans.reverse();
        }
        Ok(spans)
    }

    /// The runs of blocks that have times in `period`, rising. Late events make more than one.
    async fn spans_of(self, period: &Span<Timestamp>) -> Result<Vec<Span<u64>>> {
        let sql = "
            SELECT min(block) * $3, (max(block) + 1) * $3 FROM (
                SELECT block, block - row_number() OVER (ORDER BY block) AS run
                FROM stockade_audit_times WHERE latest >= $1 AND earliest <= $2
            ) AS blocks GROUP BY run ORDER BY 1";
        let [since, until] = [period.start, period.end].map(instant);
        let params: [Param; 3] = [
            (&since, Type::TIMESTAMPTZ),
            (&until, Type::TIMESTAMPTZ),
            (&BLOCK, Type::INT8),
        ];
        let rows = self.0.query(sql, &params).await?;
        let number = |row, nth| cell::<i64>(row, nth).map(i64::unsigned_abs);
        rows.iter()
            .map(|row| Ok(number(row, 0)?..number(row, 1)?))
            .collect()
    }

    /// The first `limit` numbers in `span` that match. A time within a microsecond of the period does.
    pub(crate) async fn audit_matches(
        self,
        filter: &AuditFilter,
        span: &Span<u64>,
        limit: usize,
    ) -> Result<Vec<u64>> {
        let (searches, values) = searches(&filter.conditions, 6);
        if searches.is_empty() {
            return Ok(Vec::new());
        }
        let first = format!("ORDER BY seq {} LIMIT $3", direction(filter.order));
        let period = match filter.has_period() {
            true => "AND time BETWEEN $4 AND $5",
            false => "",
        };
        let searches = column(&searches, |search| {
            format!(
                "(SELECT seq FROM stockade_audit WHERE seq >= $1 AND seq < $2 {period}{search} {first})"
            )
        });
        let sql = format!(
            "SELECT seq FROM ({}) AS found {first}",
            searches.join(" UNION ")
        );
        let [start, end, limit] = [span.start, span.end, limit as u64].map(bigint);
        let [since, until] = [filter.period.start, filter.period.end].map(instant);
        let mut params: Vec<Param> = vec![
            (&start, Type::INT8),
            (&end, Type::INT8),
            (&limit, Type::INT8),
            (&since, Type::TIMESTAMPTZ),
            (&until, Type::TIMESTAMPTZ),
        ];
        for value in &values {
            params.push((value, Type::TEXT));
        }
        let numbers = self.values::<i64>(&sql, &params).await?;
        Ok(column(&numbers, |seq| seq.unsigned_abs()))
    }
}
