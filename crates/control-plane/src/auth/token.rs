//! API tokens. The store holds only their digests.

use std::sync::Arc;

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
const MAX_LIFETIME_SECONDS: i64 = 10 * 365 * 86_400;

#[derive(Deserialize, Serialize)]
struct Stored {
    token: Token,
    digest: Blob,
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

    pub(crate) async fn create(&self, new: NewToken) -> Result<Issued> {
        check_caller(&new.name, &new.groups)?;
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
        transaction.put(&key(&issued.id), &Stored { token, digest })?;
        transaction.commit().await?;
        Ok(issued)
    }

    pub(crate) async fn check(&self, secret: &str) -> Result<Token> {
        let digest = Blob::sha256(secret.as_bytes());
        let stored = self
            .store
            .get::<Stored>(&key(&public_id(KIND, &digest)))
            .await?;
        match stored.filter(|stored| stored.digest == digest) {
            Some(Stored { token, .. }) if Timestamp::now() < token.expires => Ok(token),
            Some(Stored { token, .. }) => {
                Err(unauthorized(format_args!("{} has expired", token.id)))
            }
            None => Err(unauthorized("the token is unknown, or has been revoked")),
        }
    }

    /// Whether the token with this id has not been revoked.
    pub(crate) async fn exists(&self, id: &str) -> Result<bool> {
        Ok(self.store.get_text(&key(id)).await?.is_some())
    }

    pub(crate) async fn list(&self) -> Result<Vec<Token>> {
        let stored = self.store.list::<Stored>(&Range::of(KIND)).await?;
        Ok(stored.into_iter().map(|stored| stored.token).collect())
    }

    /// Removes the tokens that `doomed` picks, and returns them.
    pub(crate) async fn remove(&self, doomed: impl Fn(&Token) -> bool) -> Result<Vec<Token>> {
        let mut tokens = self.list().await?;
        tokens.retain(doomed);
        let mut transaction = self.store.begin();
        for token in &tokens {
            transaction.delete(&key(&token.id));
            transaction.put(&format!("{FORMER}/{}", token.id), token)?;
        }
        transaction.commit().await?;
        Ok(tokens)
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
