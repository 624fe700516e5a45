//! The whole database as the documents that sled would hold, for a backup.

use futures_util::TryStreamExt;
use stockade_protocol::audit::chain::Checkpoint;
use tokio::sync::mpsc;
use tokio_postgres::{Row, types::Type};

use super::{Tables, bigint, cell, document_in};
use crate::{
    error::Result,
    store::{
        RunRecord, decode,
        layout::{AUDIT_RECORD, LAYOUT, Layout, has_moved, is_about_layout},
        postgres::Snapshot,
        utf8,
    },
};

type Document = (String, String);

impl Tables<'_> {
    /// Needs only the right to read, and works on a database that has no tables yet.
    pub(in crate::store) async fn dump(self, sink: mpsc::Sender<Document>) -> Result<()> {
        let exist = "SELECT to_regclass('stockade_audit') IS NOT NULL";
        let exist = self.values::<bool>(exist, &[]).await? == [true];
        let snapshot = self.0.snapshot().await?;
        if exist {
            // Before the snapshot's first read, because a dropped partition is gone from it too.
            let lock = "LOCK TABLE ONLY stockade_audit IN ACCESS SHARE MODE";
            snapshot.rows(lock, &[]).await?.try_next().await?;
        }
        let layout = document(&snapshot, LAYOUT).await?;
        let layout = layout.map(|text| decode(LAYOUT, &text)).transpose()?;
        let in_tables = layout == Some(Layout::Tables);

        let sql = "SELECT key, value FROM stockade_documents AS documents ORDER BY key";
        send(&snapshot, sql, &sink, |row| {
            let (key, text) = document_in(row)?;
            let left_out = is_about_layout(&key) || (in_tables && has_moved(&key));
            Ok(Vec::from_iter((!left_out).then_some((key, text))))
        })
        .await?;
        match in_tables && !sink.is_closed() {
            true => send_rows(&snapshot, &sink).await,
            false => Ok(()),
        }
    }
}

/// Sled builds its index of the audit log by itself, so the backup has none.
async fn send_rows(snapshot: &Snapshot<'_>, sink: &mpsc::Sender<Document>) -> Result<()> {
    // Expired records wait in the table until their partition goes.
    let start = document(snapshot, "audit-start").await?;
    let start = start.and_then(|text| serde_json::from_str::<Checkpoint>(&text).ok());
    let expired = bigint(start.map_or(0, |start| start.at.seq));
    let sql = format!("SELECT seq, line FROM stockade_audit WHERE seq > {expired} ORDER BY seq");
    send(snapshot, &sql, sink, |row| {
        let key = format!("{AUDIT_RECORD}/{:016x}", cell::<i64>(row, 0)?);
        Ok(vec![(key, cell(row, 1)?)])
    })
    .await?;
    let sql = "SELECT id, record FROM stockade_runs ORDER BY id";
    send(snapshot, sql, sink, |row| {
        decode::<RunRecord>(cell(row, 0)?, cell(row, 1)?)?.documents()
    })
    .await
}

async fn send(
    snapshot: &Snapshot<'_>,
    sql: &str,
    sink: &mpsc::Sender<Document>,
    documents: impl Fn(&Row) -> Result<Vec<Document>>,
) -> Result<()> {
    let mut rows = snapshot.rows(sql, &[]).await?;
    while let Some(row) = rows.try_next().await? {
        for document in documents(&row)? {
            // The writer has stopped, and says why.
            if sink.send(document).await.is_err() {
                return Ok(());
            }
        }
    }
    Ok(())
}

async fn document(snapshot: &Snapshot<'_>, key: &str) -> Result<Option<String>> {
    let sql = "SELECT value FROM stockade_documents AS documents WHERE key = $1";
    let key = key.as_bytes();
    let rows: Vec<Row> = snapshot
        .rows(sql, &[(&key, Type::BYTEA)])
        .await?
        .try_collect()
        .await?;
    rows.first().map(|row| utf8(cell(row, 0)?)).transpose()
}
