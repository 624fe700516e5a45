//! Puts the bulk of a large log straight into PostgreSQL, several times faster than replicas can.
//!
//! The records are chained and signed like any others. Each partition is filled with `COPY` and
//! indexed afterwards, so its indexes are denser than those that grow record by record.

use std::{pin::pin, time::SystemTime};

use serde::de::DeserializeOwned;
use stockade_protocol::audit::{
    Event, What,
    chain::{Checkpoint, CheckpointKey, Claim, Position},
};
use tokio_postgres::{Client, NoTls, binary_copy::BinaryCopyInWriter, types::Type};

use crate::simulated::Result;

/// As in `store/tables/audit.rs`.
const PARTITION: u64 = 1 << 20;
const BLOCK: u64 = 4096;

/// Adds events to the log of a database whose replicas are idle.
pub async fn load(url: &str, events: impl Iterator<Item = Event>) -> Result<()> {
    let (database, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    let key = CheckpointKey::load(&document(&database, "audit-key").await?)?;
    let mut end = document::<Checkpoint>(&database, "audit-end").await?.at;
    let mut events = events.peekable();
    while events.peek().is_some() {
        let nth = (end.seq + 1) / PARTITION;
        let (table, from, to) = (
            format!("stockade_audit_{nth}"),
            nth * PARTITION,
            (nth + 1) * PARTITION,
        );
        let begin = format!(
            "BEGIN; SET LOCAL maintenance_work_mem = '512MB';
            CREATE TABLE loaded (LIKE stockade_audit);
            INSERT INTO loaded SELECT * FROM stockade_audit WHERE seq >= {from};"
        );
        database.batch_execute(&begin).await?;
        let room = usize::try_from(to - end.seq - 1)?;
        copy(&database, events.by_ref().take(room), &mut end).await?;
        let attach = format!(
            "DROP TABLE IF EXISTS {table}; ALTER TABLE loaded RENAME TO {table};
            ALTER TABLE stockade_audit ATTACH PARTITION {table} FOR VALUES FROM ({from}) TO ({to});
            DELETE FROM stockade_audit_times WHERE block >= {from} / {BLOCK};
            INSERT INTO stockade_audit_times SELECT seq / {BLOCK}, min(time), max(time) FROM {table} GROUP BY 1"
        );
        database.batch_execute(&attach).await?;
        let signed = serde_json::to_vec(&key.sign(Claim::End, end.clone()))?;
        let sign = "UPDATE stockade_documents SET value = $1 WHERE key = 'audit-end'";
        database.execute(sign, &[&signed]).await?;
        database.batch_execute("COMMIT").await?;
        // What autovacuum would have done by now.
        database
            .batch_execute(&format!("VACUUM ANALYZE {table}"))
            .await?;
        eprintln!("loaded {} records", end.seq);
    }
    Ok(database.batch_execute("CHECKPOINT").await?)
}

async fn copy(
    database: &Client,
    events: impl Iterator<Item = Event>,
    end: &mut Position,
) -> Result<()> {
    let sql = "COPY loaded (seq, time, logged, shadowed, kind, run, task, caller, node, action, host, line) \
               FROM STDIN (FORMAT binary)";
    let mut types = vec![Type::INT8, Type::TIMESTAMPTZ, Type::TIMESTAMPTZ, Type::BOOL];
    types.resize(12, Type::TEXT);
    let mut rows = pin!(BinaryCopyInWriter::new(
        database.copy_in(sql).await?,
        &types
    ));
    for event in events {
        let line = end.append(event.clone(), event.time)?;
        let decided = match &event.what {
            What::Decision(decided) | What::Denial(decided) => Some(decided),
            _ => None,
        };
        let time = SystemTime::from(event.time);
        rows.as_mut()
            .write(&[
                &i64::try_from(end.seq)?,
                &time,
                &time,
                &false,
                &event.what.kind().to_string(),
                &event.run.map(String::from),
                &event.task,
                &event.caller,
                &event.node,
                &decided.map(|decided| &decided.action),
                &decided.and_then(|decided| decided.resource.split(':').next()),
                &line,
            ])
            .await?;
    }
    rows.finish().await?;
    Ok(())
}

async fn document<T: DeserializeOwned>(database: &Client, key: &str) -> Result<T> {
    let sql = "SELECT value FROM stockade_documents AS documents WHERE key = $1";
    let row = database.query_one(sql, &[&key.as_bytes()]).await?;
    Ok(serde_json::from_slice(row.try_get(0)?)?)
}
