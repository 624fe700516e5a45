//! Routes whose body goes into an open sandbox: one file, or a transfer of many.

use axum::{
    Extension,
    body::Body,
    extract::{Path, Query, State},
    response::Response,
};
use futures_util::{StreamExt, TryStreamExt};
use serde::Deserialize;
use stockade_protocol::{
    files::Upload,
    frame::Reader,
    open::Operation,
    run::{RunId, RunInput, RunResult},
    transfer::CHUNK_BYTES,
};
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;
use utoipa::IntoParams;

use super::{
    Shared,
    pace::SEND_PAUSE,
    result::Unread,
    runs::visible,
    sandboxes::{Mode, answer, collector},
};
use crate::{
    error::{Error, Result},
    wire::Principal,
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct FileOptions {
    /// The file. A relative path starts at the sandbox's working directory.
    path: String,
    /// Writes into the file itself, as `open` does, in place of replacing it.
    in_place: Option<bool>,
    /// With root inside: writes in place, with the rights of this user.
    user: Option<String>,
    /// How to answer. By default, with the result.
    #[param(inline)]
    mode: Option<Mode>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct FolderOptions {
    /// The folder. A relative path starts at the sandbox's working directory.
    path: String,
    /// Lets `diff` show the files. Otherwise they count as part of what the workspace began with.
    as_change: Option<bool>,
    /// How to answer. By default, with the result.
    #[param(inline)]
    mode: Option<Mode>,
}

/// Replaces a file in one of the caller's sandboxes with the request's body.
#[utoipa::path(
    put,
    path = "/v1/sandboxes/{id}/file",
    params(("id" = RunId, Path), FileOptions),
    request_body(content_type = "application/octet-stream"),
    responses((status = 200, description = "The result, whatever its status; or frames", content((RunResult = "application/json"), ("application/vnd.stockade.frames")))),
)]
pub(super) async fn write_file(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
    Path(id): Path<RunId>,
    Extension(unread): Extension<Unread>,
    Query(FileOptions {
        path,
        in_place,
        user,
        mode,
    }): Query<FileOptions>,
    body: Body,
) -> Result<Response> {
    let run = visible(&plane, &principal, id, &[]).await?;
    let collector = collector(&unread, &principal, mode)?;
    let operation = match (user, in_place) {
        (Some(user), _) => Operation::WriteAs {
            path,
            user,
            text: None,
        },
        (None, Some(true)) => Operation::WriteInPlace { path, text: None },
        _ => Operation::Write { path, text: None },
    };
    let (content, unsent) = mpsc::channel(4);
    let stream = plane.runs.operate(run, operation, unsent).await?;
    let mut body = body.into_data_stream();
    while let Some(bytes) = next_part(body.next(), &content).await {
        let mut bytes = bytes.or(Err(Error::invalid("the file's content was cut off")))?;
        while !bytes.is_empty() {
            let chunk = bytes.split_to(bytes.len().min(CHUNK_BYTES));
            content.send(RunInput::Stdin(chunk)).await.ok();
        }
    }
    content.send(RunInput::StdinClosed).await.ok();
    answer(stream, collector).await
}

/// Puts the files of a transfer in a folder of one of the caller's sandboxes.
#[utoipa::path(
    put,
    path = "/v1/sandboxes/{id}/folder",
    params(("id" = RunId, Path), FolderOptions),
    request_body(content_type = "application/vnd.stockade.frames"),
    responses((status = 200, description = "The result, whatever its status; or frames", content((RunResult = "application/json"), ("application/vnd.stockade.frames")))),
)]
pub(super) async fn upload_folder(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
    Path(id): Path<RunId>,
    Extension(unread): Extension<Unread>,
    Query(options): Query<FolderOptions>,
    body: Body,
) -> Result<Response> {
    let run = visible(&plane, &principal, id, &[]).await?;
    let collector = collector(&unread, &principal, options.mode)?;
    let operation = Operation::Upload(Upload {
        path: options.path,
        as_change: options.as_change.unwrap_or_default(),
    });
    let (content, unsent) = mpsc::channel(4);
    let stream = plane.runs.operate(run, operation, unsent).await?;
    let body = body.into_data_stream().map_err(std::io::Error::other);
    let mut frames = Reader::new(StreamReader::new(body));
    while let Some(frame) = next_part(async { frames.next().await.transpose() }, &content).await {
        let invalid = |error| Error::invalid(format_args!("the transfer is not valid: {error}"));
        content.send(frame.map_err(invalid)?).await.ok();
    }
    drop(content);
    answer(stream, collector).await
}

/// The next part of a body. A body is read to its end even after a refusal, since most clients
/// hear nothing before that, but then it may not pause for long.
async fn next_part<T>(
    next: impl Future<Output = Option<T>>,
    content: &mpsc::Sender<RunInput>,
) -> Option<T> {
    let over_and_quiet = async {
        content.closed().await;
        tokio::time::sleep(SEND_PAUSE).await;
    };
    tokio::select! {
        part = next => part,
        () = over_and_quiet => None,
    }
}
