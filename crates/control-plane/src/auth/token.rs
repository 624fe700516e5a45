//! API tokens. The store holds only their digests.

use std::{collections::BTreeSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use stockade_protocol::Blob;

use super::refusal::unauthorized;
use crate::{
    error::{Error, Result},
    names::check_caller,
    store::{Range, Store},
    wire::{Issued, NewToken, Principal, Token},
};

pub(super) const PREFIX: &str = "stockade_";
const KIND: &str = "token";
/// The tokens that have been removed, so that the audit log can name whoever still shows one.
const FORMER: &str = "former-token";
/// Each request looks for a suspension of every one of them.
const MAX_MAKERS: usize = 32;
const MAX_LIFETIME_SECONDS: i64 = 10 * 365 * 86_400;

#[derive(Deserialize, Serialize)]
pub(crate) struct Stored {
    pub(crate) token: Token,
    digest: Blob,
    /// Its maker's lineage, which is empty for the server's own. Version 0.1.0 did not record it.
    #[serde(default)]
    pub(crate) made_by: Option<Vec<String>>,
}

impl Stored {
    /// Its holder's name, and then its makers', each once.
    pub(crate) fn lineage(&self) -> Vec<String> {
        let own = &self.token.principal.name;
        let makers = self.made_by.iter().flatten().filter(|name| *name != own);
        std::iter::once(own).chain(makers).cloned().collect()
    }

    /// Whether it is the caller's, or was made by the caller or with a token that was.
    pub(crate) fn comes_from(&self, caller: &str) -> bool {
        self.lineage().iter().any(|name| name == caller)
    }
}

/// A token that has been removed. It can also be read as a plain `Token`.
#[derive(Deserialize, Serialize)]
struct Former {
    #[serde(flatten)]
    token: Token,
    #[serde(default)]
    lineage: Vec<String>,
}

/// A new secret of 256 bits.
pub(crate) fn random_secret() -> Blob {
    Blob(rand::random::<[u8; 32]>().to_vec())
}

/// The public name of the secret that has this digest.
pub(crate) fn public_id(kind: &str, digest: &Blob) -> String {
    format!("{kind}-{:.16}", digest.hex())
}

/// Makes, checks and revokes API tokens.
#[derive(Clone)]
pub(crate) struct Tokens {
    store: Arc<Store>,
}

impl Tokens {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self { store }
    }

    /// `maker` is the lineage of whoever asks.
    pub(crate) async fn create(&self, new: NewToken, maker: &[String]) -> Result<Issued> {
        check_caller(&new.name, &new.groups)?;
        if maker.len() > MAX_MAKERS {
            return Err(Error::invalid(format_args!(
                "a token can come from a chain of at most {MAX_MAKERS} makers"
            ))
            .hint("make it with the server's own token, or after `stockade login`"));
        }
        // `:` marks the callers of an issuer, and `/` those of a delegate.
        if !new
            .name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c))
        {
            return Err(Error::invalid(
                "a token's name can have only letters, digits and `-_.@`",
            ));
        }
        if new.roles.is_empty() && new.groups.is_empty() {
            return Err(Error::invalid(
                "a token needs at least one role, or a group",
            ));
        }
        let secret = format!("{PREFIX}{}", random_secret().hex());
        let digest = Blob::sha256(secret.as_bytes());
        let issued = Issued {
            id: public_id(KIND, &digest),
            token: secret,
            expires: expiry(new.lifetime_seconds)?,
        };
        let token = Token {
            id: issued.id.clone(),
            principal: Principal {
                name: new.name,
                groups: new.groups,
                roles: new.roles,
            },
            expires: issued.expires,
        };
        let mut transaction = self.store.begin();
        let stored = Stored {
            token,
            digest,
            made_by: Some(maker.to_vec()),
        };
        transaction.put(&key(&issued.id), &stored)?;
        transaction.commit().await?;
        Ok(issued)
    }

    pub(crate) async fn check(&self, secret: &str) -> Result<Stored> {
        let digest = Blob::sha256(secret.as_bytes());
        let stored = self
            .store
            .get::<Stored>(&key(&public_id(KIND, &digest)))
            .await?;
        match stored.filter(|stored| stored.digest == digest) {
            Some(stored) if Timestamp::now() < stored.token.expires => Ok(stored),
            Some(Stored { token, .. }) => {
                Err(unauthorized(format_args!("{} has expired", token.id)))
            }
            None => Err(unauthorized("the token is unknown, or has been revoked")),
        }
    }

    /// The token with this id, unless it has been revoked.
    pub(crate) async fn find(&self, id: &str) -> Result<Option<Stored>> {
        self.store.get(&key(id)).await
    }

    pub(crate) async fn list_with_makers(&self) -> Result<Vec<Stored>> {
        self.store.list(&Range::of(KIND)).await
    }

    pub(crate) async fn list(&self) -> Result<Vec<Token>> {
        let stored = self.list_with_makers().await?;
        Ok(stored.into_iter().map(|stored| stored.token).collect())
    }

    /// Removes the tokens that `doomed` picks, and returns them.
    pub(crate) async fn remove(&self, doomed: impl Fn(&Token) -> bool) -> Result<Vec<Token>> {
        let mut all = self.list_with_makers().await?;
        all.retain(|stored| doomed(&stored.token));
        let mut transaction = self.store.begin();
        for stored in &all {
            let (token, lineage) = (stored.token.clone(), stored.lineage());
            transaction.delete(&key(&token.id));
            let former_key = format!("{FORMER}/{}", token.id);
            transaction.put(&former_key, &Former { token, lineage })?;
        }
        transaction.commit().await?;
        Ok(all.into_iter().map(|stored| stored.token).collect())
    }

    /// The other names on the tokens that come from a caller. Those that have expired or been removed
    /// count too, since a run outlives its token.
    pub(crate) async fn holders_from(&self, caller: &str) -> Result<BTreeSet<String>> {
        // In this order, a token that is removed meanwhile is in one of the lists.
        let present = self.list_with_makers().await?;
        let former = self.store.list::<Former>(&Range::of(FORMER)).await?;
        let lineages =
            (present.iter().map(Stored::lineage)).chain(former.into_iter().map(|it| it.lineage));
        let holders = lineages
            .filter(|lineage| lineage.iter().skip(1).any(|maker| maker == caller))
            .filter_map(|lineage| lineage.into_iter().next());
        Ok(holders.collect())
    }

    /// The name on a token, even if it has expired or been removed. This lets nobody in.
    pub(super) async fn holder(&self, secret: &str) -> Option<String> {
        let id = public_id(KIND, &Blob::sha256(secret.as_bytes()));
        let token: Token = match self.store.get::<Stored>(&key(&id)).await.ok()? {
            Some(stored) => stored.token,
            None => self.store.get(&format!("{FORMER}/{id}")).await.ok()??,
        };
        Some(token.principal.name)
    }

    /// Forgets the removed tokens that would have expired before `cutoff`.
    pub(crate) async fn forget_former(&self, cutoff: Timestamp) -> Result<()> {
        for (key, token) in self.store.scan::<Token>(&Range::of(FORMER)).await? {
            if token.expires < cutoff {
                let mut transaction = self.store.begin().lazily();
                transaction.delete(&key);
                transaction.commit().await?;
            }
        }
        Ok(())
    }
}

fn key(id: &str) -> String {
    format!("{KIND}/{id}")
}

/// When a token that is made now expires.
pub(crate) fn expiry(lifetime_seconds: u64) -> Result<Timestamp> {
    match i64::try_from(lifetime_seconds) {
        Ok(seconds @ 1..=MAX_LIFETIME_SECONDS) => {
            Ok(Timestamp::now() + SignedDuration::from_secs(seconds))
        }
        _ => Err(Error::invalid(
            "a token's lifetime must be between one second and ten years",
        )),
    }
}
