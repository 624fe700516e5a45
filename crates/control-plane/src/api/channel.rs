//! A connection that is upgraded to carry the frames of one operation, both ways.
//!
//! No browser can ask for this upgrade, and what follows it is no HTTP. So nothing that a server in
//! a sandbox sends is ever a page of the console's origin.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::{Path, Request, State},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use futures_util::future::BoxFuture;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use stockade_protocol::{
    frame::{FrameError, Reader},
    link::RunFrame,
    open::{self, Operation},
    run::{RunEvent, RunId, RunInput, RunResult},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
    time::{sleep, timeout},
};

use super::{
    Shared,
    guard::{CHECK_HOLDS, check_again},
    result::with_short_message,
    runs::visible,
};
use crate::{
    auth::Source,
    error::{Error, Result},
    plane::Plane,
    wire::{CHANNEL, Principal, Run},
};

/// For the operation's frame, and for the caller to take its result.
const PATIENCE: Duration = Duration::from_secs(10);

/// Upgrades the connection to `stockade-frames`, for one `expose` or `forward`.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/channel", params(("id" = RunId, Path)), responses((status = 101, description = "Frames follow, in both directions")))]
pub(super) async fn open_channel(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
    Extension(source): Extension<Source>,
    Path(id): Path<RunId>,
    request: Request,
) -> Result<Response> {
    let run = visible(&plane, &principal, id, &[]).await?;
    let (mut head, _) = request.into_parts();
    let protocol = head.headers.get(header::UPGRADE);
    let is_ours = protocol.is_some_and(|protocol| protocol == CHANNEL);
    let Some(upgrade) = head.extensions.remove::<OnUpgrade>().filter(|_| is_ours) else {
        let message = format!("a channel needs HTTP/1.1, and the header `Upgrade: {CHANNEL}`");
        return Err(Error::invalid(message).hint("a proxy in front of the API must pass it on"));
    };
    let channel = Channel {
        plane,
        run,
        asker: principal.name,
        head,
        source,
    };
    tokio::spawn(channel.serve(upgrade));
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, CHANNEL)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

struct Channel {
    plane: Arc<Plane>,
    run: Run,
    asker: String,
    /// The request, whose credentials must go on holding.
    head: Parts,
    source: Source,
}

impl Channel {
    async fn serve(self, upgrade: OnUpgrade) {
        let Ok(upgraded) = upgrade.await else { return };
        let (mut reader, mut writer) = tokio::io::split(TokioIo::new(upgraded));
        drop(self.answer(Reader::new(&mut reader), &mut writer).await);
        drop(writer.shutdown().await);
        // A caller that is still sending would get a reset, and might not read its result.
        let mut nowhere = tokio::io::sink();
        drop(timeout(PATIENCE, tokio::io::copy(&mut reader, &mut nowhere)).await);
    }

    async fn answer(
        &self,
        mut reader: Reader<impl AsyncRead + Unpin>,
        writer: impl AsyncWrite + Unpin,
    ) -> std::result::Result<(), FrameError> {
        let operation = timeout(PATIENCE, reader.expect()).await;
        let operation = match operation.unwrap_or(Err(FrameError::Truncated)) {
            Ok(operation) => operation,
            Err(error) => return Err(open::refuse(writer, error).await),
        };
        open::answer(reader, writer, |input, events| async move {
            let Run { id, task, node, .. } = &self.run;
            let outcome = self.while_signed_in(Box::pin(self.operate(operation, input, events)));
            outcome.await.unwrap_or_else(|error| {
                RunResult::new(*id, task, node, 0, error.run_status()).because(error.into())
            })
        })
        .await
    }

    /// `work` does not go on while the credentials are being checked.
    async fn while_signed_in<T>(&self, mut work: BoxFuture<'_, Result<T>>) -> Result<T> {
        loop {
            tokio::select! {
                outcome = &mut work => return outcome,
                () = sleep(CHECK_HOLDS) => {}
            }
            let Parts { headers, uri, .. } = &self.head;
            Box::pin(check_again(&self.plane, headers, uri, &self.source)).await?;
        }
    }

    async fn operate(
        &self,
        mut operation: Operation,
        input: mpsc::Receiver<RunInput>,
        events: mpsc::Sender<RunEvent>,
    ) -> Result<RunResult> {
        let (Operation::Expose(port) | Operation::Forward(port)) = &mut operation else {
            return Err(Error::invalid(
                "a channel carries only `expose` or `forward`",
            ));
        };
        port.asker = Some(self.asker.clone());
        let runs = &self.plane.runs;
        let mut stream = runs.operate(self.run.clone(), operation, input).await?;
        while let Some(frame) = stream.frames.recv().await {
            match with_short_message(frame) {
                RunFrame::Event(event) => drop(events.send(event).await),
                RunFrame::Finished(result) => return Ok(*result),
                RunFrame::Started(_) | RunFrame::Declined(_) => {}
            }
        }
        Err(Error::unavailable("the server is stopping"))
    }
}
