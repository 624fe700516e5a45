//! The tables in which PostgreSQL holds runs and the audit log.
//!
//! A row has the exact text that sled keeps as a document, and columns that are taken from it.

mod audit;
mod audit_search;
mod dump;
mod runs;
mod searches;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use jiff::Timestamp;
use stockade_protocol::Blob;
use tokio_postgres::{
    Row,
    types::{FromSql, Type},
};

pub(crate) use self::audit_search::AuditFilter;
use super::{
    postgres::{Param, Postgres, Statement},
    utf8,
};
use crate::error::{Context, Result};

/// The longest value that a column holds whole. An index entry of four such values still fits a page.
const MAX_LABEL_BYTES: usize = 512;
const YEAR_ONE: Timestamp = Timestamp::constant(-62_135_596_800, 0);

/// Reads the tables. They are written through a [`Transaction`](super::Transaction).
#[derive(Clone, Copy)]
pub(crate) struct Tables<'a>(pub(super) &'a Postgres);

impl Tables<'_> {
    /// Makes the tables, unless they exist.
    pub(super) async fn define(self) -> Result<()> {
        self.0.define(include_str!("schema.sql")).await
    }

    /// Whether the database's encoding lets a column hold any text.
    pub(super) async fn hold_any_text(self) -> Result<bool> {
        let sql = "SELECT current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII')";
        Ok(self.values::<bool>(sql, &[]).await? == [true])
    }

    /// Those of these documents that exist.
    pub(super) async fn documents(self, keys: &BTreeSet<&str>) -> Result<BTreeMap<String, String>> {
        let sql = "SELECT key, value FROM stockade_documents WHERE key = ANY ($1)";
        let keys = Vec::from_iter(keys.iter().map(|key| key.as_bytes()));
        let rows = self.0.query(sql, &[(&keys, Type::BYTEA_ARRAY)]).await?;
        rows.iter().map(document_in).collect()
    }

    /// The first column of a query's rows.
    pub(super) async fn values<T>(self, sql: &str, params: &[Param<'_>]) -> Result<Vec<T>>
    where
        T: for<'r> FromSql<'r>,
    {
        let rows = self.0.query(sql, params).await?;
        rows.iter().map(|row| cell(row, 0)).collect()
    }

    /// Runs statements in one transaction, and gives the first value that they return, unless it is null.
    pub(super) async fn change<T>(self, statements: &[Statement]) -> Result<Option<T>>
    where
        T: for<'r> FromSql<'r>,
    {
        let answers = self.0.write(statements).await?.unwrap_or_default();
        let first = answers.iter().flatten().next();
        first.map_or(Ok(None), |row| cell(row, 0))
    }
}

fn document_in(row: &Row) -> Result<(String, String)> {
    Ok((utf8(cell(row, 0)?)?, utf8(cell(row, 1)?)?))
}

fn cell<'r, T: FromSql<'r>>(row: &'r Row, column: usize) -> Result<T> {
    row.try_get(column)
        .context("the database's tables are not as expected")
}

/// A value as an indexed column holds it. One that is too long, or that PostgreSQL refuses, gives
/// way to its beginning and its digest, so different values stay different.
fn label(value: &str) -> String {
    const MARK: char = char::REPLACEMENT_CHARACTER;
    if value.len() <= MAX_LABEL_BYTES && !value.contains(['\0', MARK]) {
        return value.to_owned();
    }
    let beginning = value.chars().take_while(|character| *character != '\0');
    let digest = Blob::sha256(value.as_bytes()).hex();
    format!("{}{MARK}{digest}", String::from_iter(beginning.take(100)))
}

/// A time as a column holds it, which is to the microsecond.
fn instant(time: Timestamp) -> SystemTime {
    time.max(YEAR_ONE).into()
}

fn bigint(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// One column of many rows, to be bound as an array.
fn column<R, T>(rows: &[R], value: impl Fn(&R) -> T) -> Vec<T> {
    rows.iter().map(value).collect()
}
