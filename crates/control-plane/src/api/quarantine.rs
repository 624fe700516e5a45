//! Routes for withheld files. They stay on the node that withheld them.

use std::{io, time::Duration};

use axum::{
    Extension, Json,
    body::Body,
    extract::{Path, Query, State},
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::{future::join_all, stream};
use stockade_protocol::{
    frame::{FrameError, Message},
    link::Call,
    quarantine::{Inquiry, QuarantinedRun, Reply, WithheldFile},
    quic::Channel,
    run::{Output, RunId},
};

use super::Shared;
use crate::{
    audit::Action,
    error::{Error, Result},
    plane::Plane,
    wire::{Principal, QuarantineSurvey},
};

const REPLY_TIME: Duration = Duration::from_secs(30);

/// The runs that have files in the quarantine of a connected node, oldest first.
#[utoipa::path(get, path = "/v1/quarantine", responses((status = 200, description = "The runs", body = Vec<QuarantinedRun>)))]
pub(super) async fn list_quarantine(State(plane): Shared) -> Result<Json<Vec<QuarantinedRun>>> {
    let links = plane.fleet.links.all();
    let answers = join_all(links.iter().map(|link| runs_of(&plane, &link.node.name))).await;
    let mut all = Vec::new();
    for answer in answers {
        all.extend(answer?);
    }
    all.sort_by_key(|kept| kept.run);
    Ok(Json(all))
}

/// The runs that have files in any node's quarantine, and the nodes that gave no answer.
#[utoipa::path(get, path = "/v1/quarantine/survey", responses((status = 200, description = "What is known", body = QuarantineSurvey)))]
pub(super) async fn survey_quarantine(State(plane): Shared) -> Result<Json<QuarantineSurvey>> {
    let nodes = plane.fleet.members().await?;
    let answers = join_all(nodes.iter().map(|node| runs_of(&plane, &node.name))).await;
    let mut survey = QuarantineSurvey::default();
    for (node, answer) in nodes.into_iter().zip(answers) {
        match answer {
            Ok(runs) => survey.runs.extend(runs),
            Err(error) => drop(survey.unanswered.insert(node.name, error.message)),
        }
    }
    survey.runs.sort_by_key(|kept| kept.run);
    Ok(Json(survey))
}

async fn runs_of(plane: &Plane, node: &str) -> Result<Vec<QuarantinedRun>> {
    match ask(plane, node, Inquiry::Runs).await? {
        (Reply::Runs(runs), _) => Ok(runs),
        _ => Err(out_of_turn()),
    }
}

/// The files of one run that are in its node's quarantine.
#[utoipa::path(get, path = "/v1/quarantine/{id}", params(("id" = RunId, Path)), responses((status = 200, description = "The files", body = Vec<Output>)))]
pub(super) async fn list_withheld(
    State(plane): Shared,
    Path(id): Path<RunId>,
) -> Result<Json<Vec<Output>>> {
    match ask(&plane, &node_of(&plane, id).await?, Inquiry::Files(id)).await? {
        (Reply::Files(files), _) => Ok(Json(files)),
        _ => Err(out_of_turn()),
    }
}

/// The content of a withheld file. It may be hostile.
#[utoipa::path(
    get,
    path = "/v1/quarantine/{id}/content",
    params(
        ("id" = RunId, Path),
        ("path" = String, Query, description = "The file's `path` in the run's result"),
        ("patch" = Option<bool>, Query, description = "Whether it is a part of the patch"),
    ),
    responses((status = 200, description = "The content", content_type = "application/octet-stream")),
)]
pub(super) async fn fetch_withheld(
    State(plane): Shared,
    Extension(admin): Extension<Principal>,
    Path(id): Path<RunId>,
    Query(file): Query<WithheldFile>,
) -> Result<impl IntoResponse> {
    let subject = format!("{:?} of run {id}", file.path);
    let (bytes, channel) = match ask(
        &plane,
        &node_of(&plane, id).await?,
        Inquiry::Fetch(id, file),
    )
    .await?
    {
        (Reply::Found(bytes), channel) => (bytes, channel),
        (Reply::Absent, _) => {
            let error = Error::not_found(format_args!("the quarantine does not hold {subject}"));
            return Err(error.hint(format_args!("see `stockade quarantine list {id}`")));
        }
        _ => return Err(out_of_turn()),
    };
    let run = plane.runs.records.find(id).await?;
    let of = run.as_ref().map(|run| (id, run.task.as_str()));
    plane
        .audit
        .record_in_run(of, Action::WithheldFileFetched, &admin.name, &subject)
        .await;
    Ok(download::<Reply>(channel, bytes))
}

/// Passes on a hostile file of this size, which a node sends as the data of its messages.
pub(super) fn download<M: Message + Send + 'static>(channel: Channel, bytes: u64) -> Response {
    let content = stream::try_unfold((channel, bytes), |(mut channel, left)| async move {
        if left == 0 {
            return Ok(None);
        }
        let message: Option<M> = channel.reader.expect().await.ok();
        match message.and_then(|mut message| message.data().cloned()) {
            Some(data) => {
                let left = left.saturating_sub(data.len() as u64);
                Ok(Some((data, (channel, left))))
            }
            None => Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
        }
    });
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION, "attachment".to_owned()),
        (header::CONTENT_LENGTH, bytes.to_string()),
    ];
    (headers, Body::from_stream(content)).into_response()
}

async fn node_of(plane: &Plane, id: RunId) -> Result<String> {
    let run = plane
        .runs
        .records
        .find(id)
        .await?
        .filter(|run| !run.node.is_empty());
    run.map(|run| run.node)
        .ok_or_else(|| Error::not_found(format_args!("no node had a run {id}")))
}

async fn ask(plane: &Plane, node: &str, inquiry: Inquiry) -> Result<(Reply, Channel)> {
    let trouble = |what: &str| Error::unavailable(format_args!("{node} {what}"));
    let link = plane
        .fleet
        .links
        .get(node)
        .ok_or_else(|| trouble("is not connected"))?;
    let exchange = async {
        let mut channel = Channel::open(&link.connection, Call::Quarantine(inquiry)).await?;
        Ok::<_, FrameError>((channel.reader.expect().await?, channel))
    };
    let (reply, channel) = tokio::time::timeout(REPLY_TIME, exchange)
        .await
        .map_err(|_| trouble("does not answer"))?
        .map_err(|error| trouble(&format!("does not answer: {error}")))?;
    match reply {
        Reply::Failed(why) => Err(trouble(&format!("cannot read its quarantine: {why}"))),
        reply => Ok((reply, channel)),
    }
}

pub(super) fn out_of_turn() -> Error {
    Error::unavailable("a node answered another question")
}
