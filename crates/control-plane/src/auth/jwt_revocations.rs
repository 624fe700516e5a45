//! Revokes a caller's JWTs. The server never sees them all, so it keeps the time before which none counts.

use axum::http::StatusCode;
use jiff::Timestamp;
use stockade_protocol::Blob;

use crate::{
    error::{Error, Result},
    names::check_name,
    store::Store,
};

const KIND: &str = "jwts-revoked";

/// Revokes every JWT of the caller that has been issued until now.
pub(crate) async fn revoke_jwts(store: &Store, caller: &str) -> Result<()> {
    check_name("a caller's name", caller)?;
    store.require_upgraded("revoke JWTs").await?;
    let mut transaction = store.begin();
    transaction.put(&key(caller), &Timestamp::now())?;
    transaction.commit().await.map(drop)
}

/// Refuses a JWT that has been revoked. One that does not say when it was issued may be.
pub(crate) async fn check_jwt(
    store: &Store,
    caller: &str,
    issued: Option<Timestamp>,
) -> Result<()> {
    match store.get::<Timestamp>(&key(caller)).await? {
        Some(revoked) if issued <= Some(revoked) => {
            let message = format!("the JWTs of `{caller}` up to {revoked:.0} have been revoked");
            Err(Error::new(StatusCode::UNAUTHORIZED, message)
                .hint("sign in again, for a JWT with a later `iat`"))
        }
        _ => Ok(()),
    }
}

fn key(caller: &str) -> String {
    format!("{KIND}/{}", Blob::sha256(caller.as_bytes()).hex())
}
