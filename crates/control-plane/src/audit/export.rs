//! The whole log as it is stored: its start, its records and checkpoints, and its end.

use std::{ops::Range as Span, sync::Arc};

use futures_util::{Stream, StreamExt, stream};
use stockade_protocol::audit::chain::{Checkpoint, safe_json};

use super::{
    keys::{BLOCK, CHECKPOINT, START, numbered},
    log::Log,
    records,
};
use crate::{
    error::{Error, Result},
    store::Store,
};

const AT_ONCE: usize = 256;

impl Log {
    /// Whole lines, many at a time. What is stored meanwhile is left to the next export.
    pub(crate) async fn export(&self) -> Result<impl Stream<Item = Result<String>> + use<>> {
        let (start, end) = (self.checkpoint(START).await?, self.end().await?);
        let line = |checkpoint: &Checkpoint| {
            stream::iter([safe_json(checkpoint)
                .map(|line| line + "\n")
                .map_err(Error::from)])
        };
        let remaining = (
            Arc::clone(&self.chain.store),
            start.at.seq + 1..end.at.seq + 1,
        );
        let records = stream::try_unfold(remaining, async |(store, mut numbers)| {
            let lines = next_lines(&store, &mut numbers).await?;
            Ok((!lines.is_empty()).then_some((lines, (store, numbers))))
        });
        Ok(line(&start).chain(records).chain(line(&end)))
    }
}

async fn next_lines(store: &Store, numbers: &mut Span<u64>) -> Result<String> {
    let mut lines = String::new();
    if numbers.is_empty() {
        return Ok(lines);
    }
    let records = records::oldest(store, numbers.clone(), AT_ONCE).await?;
    // Without this, what retention has just removed would look like tampering.
    let start = store.get::<Checkpoint>(START).await?;
    if start.is_some_and(|start| start.at.seq >= numbers.start) {
        return Err(Error::conflict("retention overtook the export").hint("try again"));
    }
    for (seq, line) in records {
        let checkpoint = match seq % BLOCK {
            0 => store.get_text(&numbered(CHECKPOINT, seq)).await?,
            _ => None,
        };
        lines.extend([line].into_iter().chain(checkpoint).map(|line| line + "\n"));
        numbers.start = seq + 1;
    }
    Ok(lines)
}
