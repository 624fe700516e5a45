//! Tokens that are good for one open sandbox. The store holds only their digests.
//!
//! They are kept apart from API tokens, so that a replica of an earlier version takes one for
//! unknown, and not for its maker's own.

use std::sync::Arc;

use axum::http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_protocol::{
    Blob, Code,
    run::{RunId, Status},
};

use crate::{
    auth::{Source, Tokens, check_jwt, expiry, public_id, random_secret},
    error::{Error, Result},
    runs::Records,
    state::SharedState,
    store::{Range, Store},
    wire::{Issued, NewSandboxToken, Principal, Role, Run},
};

/// The sandbox's id follows, then `_` and the secret.
const PREFIX: &str = "stockade_sandbox_";
const KIND: &str = "sandbox-token";
/// For one sandbox, not counting those that have expired.
const MOST_TOKENS: usize = 256;

#[derive(Deserialize, Serialize)]
struct Stored {
    sandbox: RunId,
    /// Its maker, with no role but those for running.
    principal: Principal,
    /// The id of the API token that made it, unless a JWT did.
    made_with: Option<String>,
    /// When that JWT was issued.
    #[serde(default)]
    jwt_issued: Option<Timestamp>,
    expires: Timestamp,
}

/// Makes and checks tokens for one sandbox.
pub(crate) struct SandboxTokens {
    store: Arc<Store>,
    state: Arc<SharedState>,
    tokens: Tokens,
    records: Records,
}

impl SandboxTokens {
    pub(crate) fn new(
        store: &Arc<Store>,
        state: &Arc<SharedState>,
        tokens: &Tokens,
        records: &Records,
    ) -> Self {
        Self {
            store: store.clone(),
            state: state.clone(),
            tokens: tokens.clone(),
            records: records.clone(),
        }
    }

    /// Whether a bearer token claims to be of this kind.
    pub(crate) fn is_one(secret: &str) -> bool {
        secret.starts_with(PREFIX)
    }

    /// `run` must be the maker's own.
    pub(crate) async fn create(
        &self,
        run: &Run,
        (mut principal, source): (Principal, Source),
        new: &NewSandboxToken,
    ) -> Result<Issued> {
        let (sandbox, wished) = (run.id, new.lifetime_seconds.map(expiry).transpose()?);
        if !run.open || has_ended(run) {
            let message = format!("sandbox {sandbox} is not open");
            return Err(Error::conflict(message).with_code(Code::SandboxClosed));
        }
        let range = Range::of(&format!("{KIND}/{sandbox}"));
        let mut transaction = self.store.begin();
        let (expired, live): (Vec<_>, Vec<_>) = (self.store.scan::<Stored>(&range).await?)
            .into_iter()
            .partition(|(_, stored)| stored.expires <= Timestamp::now());
        if live.len() >= MOST_TOKENS {
            let message = format!("sandbox {sandbox} has {MOST_TOKENS} tokens, the most allowed");
            let hint = "let workers share one, or make tokens that expire";
            return Err(Error::conflict(message).with_code(Code::Limit).hint(hint));
        }
        for (key, _) in expired {
            transaction.delete(&key);
        }
        principal
            .roles
            .retain(|role| matches!(role, Role::Run | Role::Delegate));
        let token = format!("{PREFIX}{sandbox}_{}", random_secret().hex());
        let digest = Blob::sha256(token.as_bytes());
        let expires = wished.map_or(source.expires, |wished| wished.min(source.expires));
        let stored = Stored {
            sandbox,
            principal,
            made_with: source.token,
            jwt_issued: source.issued,
            expires,
        };
        transaction.put(&key(sandbox, &digest), &stored)?;
        transaction.commit().await?;
        let id = public_id(KIND, &digest);
        Ok(Issued { id, token, expires })
    }

    /// Whom the token stands for, if it is good for a request to `path` now.
    pub(crate) async fn check(&self, secret: &str, path: &str) -> Result<(Principal, Source)> {
        let stored = self.find(secret).await?;
        let stored =
            stored.ok_or_else(|| refused("the token is unknown, or its sandbox has ended"))?;
        let sandbox = stored.sandbox;
        if stored.expires <= Timestamp::now() {
            return Err(refused("the sandbox's token has expired"));
        }
        let source = self.source(&stored).await?;
        let Some(run) = self.open_run(sandbox).await? else {
            let message = format!("sandbox {sandbox} is not open, so its token no longer works");
            return Err(refused(&message).with_code(Code::SandboxClosed));
        };
        let snapshot = self.state.snapshot();
        if let Some(reason) = snapshot.state.stops(&run.caller, &run.task) {
            return Err(Error::new(StatusCode::FORBIDDEN, reason).with_code(Code::Denied));
        }
        match path.strip_prefix(&format!("/v1/sandboxes/{sandbox}/")) {
            None | Some("tokens") => {
                let message = format!("this token is only for the operations of sandbox {sandbox}");
                Err(Error::new(StatusCode::FORBIDDEN, message))
            }
            Some(_) => Ok((stored.principal, source)),
        }
    }

    /// The name of the token's maker, whether or not the token is still good.
    pub(crate) async fn holder(&self, secret: &str) -> Option<String> {
        Some(self.find(secret).await.ok()??.principal.name)
    }

    /// The credentials that made a token, unless they have been revoked.
    async fn source(&self, stored: &Stored) -> Result<Source> {
        let name = &stored.principal.name;
        let lineage = match &stored.made_with {
            Some(id) => (self.tokens.find(id).await?)
                .ok_or_else(|| refused("the token that made this one has been revoked"))?
                .lineage(),
            None => {
                check_jwt(&self.store, name, stored.jwt_issued).await?;
                vec![name.clone()]
            }
        };
        Ok(Source {
            token: stored.made_with.clone(),
            expires: stored.expires,
            issued: stored.jwt_issued,
            lineage,
            outlasts_expiry: false,
        })
    }

    /// Removes the tokens whose sandboxes have ended.
    pub(crate) async fn prune(&self) -> Result<()> {
        let mut transaction = self.store.begin().lazily();
        for (key, stored) in self.store.scan::<Stored>(&Range::of(KIND)).await? {
            if self.open_run(stored.sandbox).await?.is_none() {
                transaction.delete(&key);
            }
        }
        transaction.commit().await.map(drop)
    }

    async fn find(&self, secret: &str) -> Result<Option<Stored>> {
        let named = secret
            .strip_prefix(PREFIX)
            .and_then(|rest| rest.split_once('_'));
        let Some(sandbox) = named.and_then(|(id, _)| id.parse().ok()) else {
            return Ok(None);
        };
        self.store
            .get(&key(sandbox, &Blob::sha256(secret.as_bytes())))
            .await
    }

    async fn open_run(&self, sandbox: RunId) -> Result<Option<Run>> {
        let run = self.records.find(sandbox).await?;
        Ok(run.filter(|run| !has_ended(run)))
    }
}

/// The node of a run that was lost may come back with the sandbox still open.
fn has_ended(run: &Run) -> bool {
    matches!(&run.result, Some(result) if result.status != Status::Lost)
}

fn key(sandbox: RunId, digest: &Blob) -> String {
    format!("{KIND}/{sandbox}/{}", digest.hex())
}

fn refused(message: &str) -> Error {
    Error::new(StatusCode::UNAUTHORIZED, message)
        .hint("a sandbox's owner makes a token for it with `stockade sandbox token`")
}
