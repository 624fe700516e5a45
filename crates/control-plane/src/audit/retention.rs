//! Removes old records from the front of the chain, and signs where it starts from then on.

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use stockade_protocol::audit::chain::{Claim, Position, Verifier, safe_json};

use super::{
    append::{SOURCE, Source},
    keys::{BLOCK, CHECKPOINT, START, ordinal},
    log::Log,
    records,
    tally::{TIERS, second},
};
use crate::{
    error::{Context, Result},
    store::Range,
};

const AT_ONCE: usize = 256;

#[derive(Deserialize)]
struct Logged {
    logged: Timestamp,
}

impl Log {
    /// Removes the records that were stored before `cutoff`, and all that served them.
    pub(crate) async fn expire(&self, cutoff: Timestamp) -> Result<()> {
        while self.expire_some(cutoff).await? {
            tokio::task::yield_now().await;
        }
        let first = self.checkpoint(START).await?.at.seq + 1;
        records::trim(self.store(), first, cutoff).await?;
        self.drop_index_before(first / BLOCK).await?;
        self.remove_before(CHECKPOINT, first).await?;
        for (kind, width) in TIERS {
            self.remove_before(kind, second(cutoff).saturating_sub(width))
                .await?;
        }
        for (key, source) in self.store().scan::<Source>(&Range::of(SOURCE)).await? {
            if source.heard < cutoff {
                let mut transaction = self.store().begin().lazily();
                transaction.delete(&key);
                transaction.commit().await?;
            }
        }
        Ok(())
    }

    /// Only records that verify are removed, so an edit cannot make a record expire early.
    pub(super) async fn expire_some(&self, cutoff: Timestamp) -> Result<bool> {
        const FLAWED: &str = "the audit log does not verify, so none of it is removed";
        let mut transaction = self.store().begin().lazily();
        let (start, signer) = self.chain.key.read(&mut transaction, START).await?;
        let mut verifier = Verifier::new(Some(signer.public()), Vec::new()).context(FLAWED)?;
        verifier
            .push(safe_json(&start)?.as_bytes())
            .context(FLAWED)?;
        let (mut new_start, mut expired) = (None, Vec::new());
        for (seq, line) in
            records::oldest(self.store(), start.at.seq + 1..u64::MAX, AT_ONCE).await?
        {
            verifier.push(line.as_bytes()).context(FLAWED)?;
            if serde_json::from_str::<Logged>(&line)?.logged >= cutoff {
                break;
            }
            expired.push(seq);
            new_start = Position::after(&line);
        }
        let Some(position) = new_start else {
            return Ok(false);
        };
        records::expire(&mut transaction, &expired).await?;
        transaction.put(START, &signer.sign(Claim::Start, position))?;
        transaction.commit().await
    }

    async fn remove_before(&self, kind: &str, number: u64) -> Result<()> {
        let range = Range::of(kind).before(Some(ordinal(number))).first(AT_ONCE);
        loop {
            let old = self.store().scan::<IgnoredAny>(&range).await?;
            let mut transaction = self.store().begin().lazily();
            old.iter().for_each(|(key, _)| transaction.delete(key));
            transaction.commit().await?;
            if old.len() < AT_ONCE {
                return Ok(());
            }
        }
    }
}
