//! The export of a log whose key has been rotated.
//!
//! The previous version verifies only a log that has one key, and no line of another kind. So the
//! inner checkpoints of retired keys are left out, since the end covers the same records, and the
//! successions are sent only to those who ask.

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use stockade_protocol::audit::chain::{Checkpoint, Succession, safe_json};

use super::log::Log;
use crate::error::Result;

impl Log {
    /// [`Log::export`] under the key in force.
    pub(crate) async fn export_under_one_key(
        &self,
        with_successions: bool,
    ) -> Result<impl Stream<Item = Result<String>> + use<>> {
        let (successions, lines) = loop {
            let (before, lines) = (self.signer().successions().await?, self.export().await?);
            if self.signer().successions().await?.len() == before.len() {
                break (before, lines);
            }
        };
        let mut first = Vec::new();
        for succession in successions.iter().filter(|_| with_successions) {
            first.push(Ok(safe_json(succession)? + "\n"));
        }
        let rest = lines.map_ok(move |lines| {
            let lines = lines.split_inclusive('\n');
            String::from_iter(lines.filter(|line| !is_superseded(line, &successions)))
        });
        Ok(stream::iter(first).chain(rest))
    }
}

fn is_superseded(line: &str, successions: &[Succession]) -> bool {
    line.starts_with("{\"checkpoint\":\"inner\"")
        && serde_json::from_str::<Checkpoint>(line).is_ok_and(|inner| {
            (successions.iter()).any(|succession| succession.covers(&inner.key, inner.at.seq))
        })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use jiff::Timestamp;
    use stockade_protocol::audit::{
        Act, Event, What,
        chain::{Claim, Flaw, Verifier},
    };

    use super::*;
    use crate::{
        audit::keys::{BLOCK, END},
        store::{Location, Store},
    };

    fn events(count: u64) -> Vec<Event> {
        let act = Act {
            action: "blocked".into(),
            detail: String::new(),
            count: 1,
        };
        vec![Event::now(What::Admin(act)); count as usize]
    }

    async fn verify(
        log: &Log,
        with_successions: bool,
        saved: &Checkpoint,
    ) -> std::result::Result<u64, Flaw> {
        let export = log.export_under_one_key(with_successions).await.unwrap();
        let export: String = export.try_collect().await.unwrap();
        let verifier = Verifier::new(None, vec![saved.clone()]).unwrap();
        let verified = verifier.read(export.as_bytes()).await.unwrap();
        verified.map(|verified| verified.records)
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_log_that_two_replicas_write_during_rotations_verifies_and_expires() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&Location::Folder(folder.path().into())).await;
        let store = Arc::new(store.unwrap());
        let log = Log::open(store.clone()).await.unwrap();
        let replica = Log::open(store.clone()).await.unwrap();
        log.append(events(BLOCK + 1)).await.unwrap();
        let (saved, stolen) = (log.end().await.unwrap(), log.signer().current());

        let write = async {
            for _ in 0..10 {
                replica.append(events(1)).await.unwrap();
            }
        };
        let (first, second, ()) = tokio::join!(log.signer().rotate(), log.signer().rotate(), write);
        first.and(second).unwrap();
        replica.append(events(1)).await.unwrap();
        let end = log.end().await.unwrap();
        assert_eq!(verify(&log, true, &saved).await, Ok(BLOCK + 12));
        assert_eq!(verify(&log, false, &end).await, Ok(BLOCK + 12));
        assert_eq!(verify(&log, false, &saved).await, Err(Flaw::Forged(0)));
        replica.expire(Timestamp::MAX).await.unwrap();
        assert_eq!(verify(&log, true, &saved).await, Ok(0));

        let forged = stolen.sign(Claim::End, end.at);
        store.put_lazily(END, &forged).await.unwrap();
        assert!(replica.append(events(1)).await.is_err());
        assert!(log.signer().rotate().await.is_err());
    }
}
