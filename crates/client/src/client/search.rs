//! Searching for runs, and for the whole of a short id.

use super::connection::Client;
use crate::{
    error::Result,
    wire::{IdKind, Page, Run, RunQuery, WholeId},
};

impl Client {
    /// Those of [`Client::runs`] that match a query.
    pub async fn search_runs(&self, query: &RunQuery, page: &Page) -> Result<Vec<Run>> {
        self.json(self.get(&["runs"]).query(query).query(page))
            .await
    }

    /// The only id that starts or ends with `short`, among those that the caller may see.
    pub async fn complete_id(&self, kind: IdKind, short: &str) -> Result<String> {
        let request = self.get(&["ids", &kind.to_string(), short]);
        Ok(self.json::<WholeId>(request).await?.id)
    }
}
