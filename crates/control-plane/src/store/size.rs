//! How much room the store takes.

use std::{io, os::unix::fs::MetadataExt, path::Path};

use super::{Store, tables::Tables};
use crate::error::{Context, Result};

/// With partitions and indexes. A table that is dropped meanwhile has no size.
const TABLES: &str = r"
    SELECT coalesce(sum(pg_total_relation_size(oid)), 0)::bigint FROM pg_class
    WHERE relkind = 'r' AND relname LIKE 'stockade\_%' AND pg_table_is_visible(oid)";

impl Store {
    /// The bytes on disk. `data` is the server's data folder.
    pub(crate) async fn size(&self, data: &Path) -> Result<u64> {
        match self {
            Self::Embedded(_) => {
                let folder = data.join("store");
                let size = tokio::task::spawn_blocking(move || allocated(&folder));
                size.await?.context("cannot measure the store")
            }
            Self::Postgres(database) => {
                let sizes = Tables(database).values::<i64>(TABLES, &[]).await?;
                Ok(sizes.iter().sum::<i64>().unsigned_abs())
            }
        }
    }
}

fn allocated(folder: &Path) -> io::Result<u64> {
    let mut bytes = 0;
    for entry in folder.read_dir()? {
        let entry = entry?;
        bytes += match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => allocated(&entry.path())?,
            Ok(metadata) => metadata.blocks() * 512,
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            Err(error) => return Err(error),
        };
    }
    Ok(bytes)
}
