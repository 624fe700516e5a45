//! Whether runs and the audit log are documents or rows, while replicas go on using them.
//!
//! A database passes through each [`Layout`] in order. A write names the layout that it was made
//! for, and fails if that has changed. A read of documents counts only if they are still in use after it.

use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::{
    Store, Transaction,
    run_record::{ACTIVE, ACTIVE_OF_TEAM, OF_TEAM, OWNED, RUN},
    tables::Tables,
};
use crate::error::Result;

pub(super) const LAYOUT: &str = "layout";
/// The key before which every document has been copied.
pub(super) const COPIED: &str = "layout-copied";
pub(crate) const AUDIT_RECORD: &str = "audit";
/// The first block of the audit log that the documents' index lacks.
pub(crate) const AUDIT_INDEXED: &str = "audit-indexed";
/// The first block whose index lacks the terms that version 0.1.0 does not know.
pub(crate) const AUDIT_REINDEXED: &str = "audit-reindexed";
/// The kinds of document that the tables replace.
pub(super) const MOVED_KINDS: [&str; 9] = [
    AUDIT_RECORD,
    "audit-index",
    "audit-block",
    "audit-terms",
    RUN,
    ACTIVE,
    OWNED,
    OF_TEAM,
    ACTIVE_OF_TEAM,
];

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Layout {
    /// Sled, and a database that version 0.1.0 may still use.
    #[default]
    Documents,
    /// Reads use the documents, and writes go to both.
    Copying,
    Tables,
}

impl Layout {
    pub(crate) fn has_documents(self) -> bool {
        self != Self::Tables
    }

    pub(crate) fn has_rows(self) -> bool {
        self != Self::Documents
    }
}

impl Store {
    /// The tables, if this replica knows that they are in use.
    pub(crate) fn known_tables(&self) -> Option<Tables<'_>> {
        match self {
            Self::Postgres(database) if database.progress.in_tables.load(Relaxed) => {
                Some(Tables(database))
            }
            _ => None,
        }
    }

    /// The tables, if they are in use.
    pub(crate) async fn tables(&self) -> Result<Option<Tables<'_>>> {
        self.begin().layout().await?;
        Ok(self.known_tables())
    }

    /// Answers from the documents or from the tables, whichever are in use.
    pub(crate) async fn read_either<'a, T, F: Future<Output = Result<T>>>(
        &'a self,
        documents: impl Future<Output = Result<T>>,
        rows: impl FnOnce(Tables<'a>) -> F,
    ) -> Result<T> {
        let tables = match self.known_tables() {
            Some(tables) => tables,
            None => {
                let found = documents.await;
                match self.tables().await? {
                    Some(tables) => tables,
                    None => return found,
                }
            }
        };
        rows(tables).await
    }
}

impl Transaction<'_> {
    /// The layout to write for. The transaction fails if it changes meanwhile.
    pub(crate) async fn layout(&mut self) -> Result<Layout> {
        let Store::Postgres(database) = self.store else {
            return Ok(Layout::Documents);
        };
        if database.progress.in_tables.load(Relaxed) {
            return Ok(Layout::Tables);
        }
        let layout = self.get(LAYOUT).await?.unwrap_or_default();
        if layout == Layout::Tables {
            database.progress.in_tables.store(true, Relaxed);
        }
        Ok(layout)
    }
}

/// Whether a document describes this very database, and so belongs in no backup.
pub(super) fn is_about_layout(key: &str) -> bool {
    [LAYOUT, COPIED].contains(&key)
}

/// Whether the tables replace a document.
pub(super) fn has_moved(key: &str) -> bool {
    let kind = key.split_once('/').map(|(kind, _)| kind);
    [AUDIT_INDEXED, AUDIT_REINDEXED].contains(&key)
        || kind.is_some_and(|kind| MOVED_KINDS.contains(&kind))
}
