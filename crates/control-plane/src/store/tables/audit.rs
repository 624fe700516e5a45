//! Writes, reads and removes the rows of `stockade_audit`.

use std::ops::Range as Span;

use jiff::Timestamp;
use tokio_postgres::types::Type;

use super::{Tables, bigint, cell, column, instant, label};
use crate::{
    error::Result,
    store::{
        AuditFields, Transaction,
        postgres::{Param, Statement},
    },
    wire::Order,
};

/// The records in one partition. Stored tables fix this number and the next.
pub(super) const PARTITION: i64 = 1 << 20;
/// The records that one row of `stockade_audit_times` covers.
pub(super) const BLOCK: i64 = 4096;

const INSERT: &str = "
    WITH times AS (
        INSERT INTO stockade_audit_times AS known
        SELECT seq / $16, min(time), max(time) FROM unnest($1, $2) AS new(seq, time) GROUP BY 1 ORDER BY 1
        ON CONFLICT (block) DO UPDATE SET
            earliest = least(known.earliest, excluded.earliest), latest = greatest(known.latest, excluded.latest)
    )
    INSERT INTO stockade_audit
        (seq, time, logged, shadowed, kind, run, task, team, caller, node, host, secret, subject, action, line)
    SELECT * FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)";

impl Transaction<'_> {
    /// Adds records, given in rising order. Each replaces any row that has its number.
    pub(crate) fn put_audit_rows(&mut self, lines: &[(u64, String)]) {
        let (Some((first, _)), Some((last, _))) = (lines.first(), lines.last()) else {
            return;
        };
        let between = |sql: &'static str| {
            Statement::new(sql)
                .bind(bigint(*first), Type::INT8)
                .bind(bigint(*last), Type::INT8)
        };
        let numbers = column(lines, |(seq, _)| bigint(*seq));
        // A line that does not parse is kept too, for `audit verify` to find.
        let rows = column(lines, |(_, line)| {
            serde_json::from_str::<AuditFields>(line).unwrap_or_default()
        });
        let times = column(&rows, |row| instant(row.time));
        let logged = column(&rows, |row| instant(row.logged));
        let shadowed = column(&rows, |row| row.shadowed.is_some());
        let mut insert = Statement::new(INSERT)
            .bind(numbers.clone(), Type::INT8_ARRAY)
            .bind(times, Type::TIMESTAMPTZ_ARRAY)
            .bind(logged, Type::TIMESTAMPTZ_ARRAY)
            .bind(shadowed, Type::BOOL_ARRAY);
        for field in AuditFields::SEARCHABLE {
            let values = column(&rows, |row| row.value(field).as_deref().map(label));
            insert = insert.bind(values, Type::TEXT_ARRAY);
        }
        let actions = column(&rows, |row| row.action.as_deref().map(label));
        insert = insert.bind(actions, Type::TEXT_ARRAY);
        // Only a line that has been tampered with holds a NUL.
        let lines = column(lines, |(_, line)| line.replace('\0', " "));
        self.statements.extend([
            between("SELECT stockade_audit_prepare_1($1, $2, $3)").bind(PARTITION, Type::INT8),
            between("DELETE FROM stockade_audit WHERE seq BETWEEN $1 AND $2 AND seq = ANY ($3)")
                .bind(numbers, Type::INT8_ARRAY),
            insert.bind(lines, Type::TEXT_ARRAY).bind(BLOCK, Type::INT8),
        ]);
    }
}

impl Tables<'_> {
    /// The first `limit` lines that have these numbers, each with its number.
    pub(crate) async fn audit_lines(
        self,
        numbers: Span<u64>,
        limit: usize,
    ) -> Result<Vec<(u64, String)>> {
        let sql = "SELECT seq, line FROM stockade_audit WHERE seq >= $1 AND seq < $2 ORDER BY seq LIMIT $3";
        let [start, end, limit] = [numbers.start, numbers.end, limit as u64].map(bigint);
        let params: [Param; 3] = [
            (&start, Type::INT8),
            (&end, Type::INT8),
            (&limit, Type::INT8),
        ];
        let rows = self.0.query(sql, &params).await?;
        rows.iter()
            .map(|row| Ok((cell::<i64>(row, 0)?.unsigned_abs(), cell(row, 1)?)))
            .collect()
    }

    /// The lines of exactly these records.
    pub(crate) async fn audit_lines_of(self, numbers: &[u64], order: Order) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT line FROM stockade_audit WHERE seq = ANY ($1) ORDER BY seq {}",
            direction(order)
        );
        let numbers = column(numbers, |seq| bigint(*seq));
        self.values(&sql, &[(&numbers, Type::INT8_ARRAY)]).await
    }

    /// Drops the partitions that end before the record `kept`. In the next one, it deletes only the
    /// records that were stored before `overdue`, so that a busy log never deletes row by row.
    pub(crate) async fn trim_audit(self, kept: u64, overdue: Timestamp) -> Result<()> {
        let kept = bigint(kept);
        loop {
            let statements = [
                Statement::new("SELECT stockade_audit_trim_1($1, $2, $3)")
                    .bind(kept, Type::INT8)
                    .bind(instant(overdue), Type::TIMESTAMPTZ)
                    .bind(PARTITION, Type::INT8),
                Statement::new("DELETE FROM stockade_audit_times WHERE block < $1")
                    .bind(kept / BLOCK, Type::INT8),
            ];
            if self.change::<bool>(&statements).await? != Some(true) {
                return Ok(());
            }
        }
    }
}

pub(super) fn direction(order: Order) -> &'static str {
    match order {
        Order::Newest => "DESC",
        Order::Oldest => "ASC",
    }
}
