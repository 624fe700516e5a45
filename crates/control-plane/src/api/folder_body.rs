//! Reads a JSON body that has a policy folder in it.

use std::collections::BTreeMap;

use axum::{
    Json,
    body::Bytes,
    extract::{FromRequest, Request},
    response::{IntoResponse, Response},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, de::DeserializeOwned};
use stockade_policy::PolicyFolder;

use crate::error::Error;

/// Like [`Json`], but a `folder` with a bad name or size is refused in the policy's own words, and
/// not as a place in the JSON.
pub(super) struct WithFolder<T>(pub(super) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for WithFolder<T> {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let (head, body) = request.into_parts();
        let bytes = Bytes::from_request(Request::from_parts(head.clone(), body), state).await;
        let bytes = bytes.map_err(IntoResponse::into_response)?;
        let request = Request::from_parts(head, bytes.clone().into());
        match Json::<T>::from_request(request, state).await {
            Ok(Json(value)) => Ok(Self(value)),
            Err(rejection) => Err(match bad_folder(&bytes) {
                Some(error) => error.into_response(),
                None => rejection.into_response(),
            }),
        }
    }
}

fn bad_folder(body: &[u8]) -> Option<Error> {
    #[derive(Deserialize)]
    struct Unchecked {
        folder: BTreeMap<String, String>,
    }
    let Unchecked { folder } = serde_json::from_slice(body).ok()?;
    let decode = |(name, text): (String, String)| Some((name, BASE64_STANDARD.decode(text).ok()?));
    let files: Option<Vec<_>> = folder.into_iter().map(decode).collect();
    let problem = PolicyFolder::from_files(files?).err()?;
    Some(Error {
        hint: problem.hint,
        ..Error::invalid(problem.message)
    })
}
