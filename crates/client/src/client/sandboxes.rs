//! Open sandboxes through a control plane. One is opened by a run whose request has `open`.

use std::io;

use reqwest::{Body, Method, StatusCode};
use stockade_protocol::{
    frame,
    offer::Offer,
    open::Operation,
    run::{RunEvent, RunId, RunInput, RunResult},
};
use tokio::sync::mpsc;

use super::{
    connection::Client,
    runs::{frames, pass_events},
};
use crate::{
    error::{Error, Result},
    wire::{Issued, NewSandboxToken, Run},
};

impl Client {
    /// The tasks that the caller may run.
    pub async fn tasks(&self) -> Result<Vec<Offer>> {
        self.json(self.get(&["tasks"])).await
    }

    /// A text that changes whenever [`Client::tasks`] may. `None` if the server is too old to say.
    pub async fn tasks_version(&self) -> Result<Option<String>> {
        match self.json(self.get(&["tasks", "version"])).await {
            Ok(version) => Ok(Some(version)),
            Err(error) if error.status == StatusCode::NOT_FOUND => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The open sandboxes that the caller may see, oldest first.
    pub async fn sandboxes(&self) -> Result<Vec<Run>> {
        self.json(self.get(&["sandboxes"])).await
    }

    /// Makes a token that is good for one of the caller's sandboxes, and for nothing else.
    pub async fn create_sandbox_token(
        &self,
        sandbox: RunId,
        new: &NewSandboxToken,
    ) -> Result<Issued> {
        let request = self.post(&["sandboxes", &sandbox.to_string(), "tokens"]);
        self.json(request.json(new)).await
    }

    /// Does one thing in an open sandbox. Only one that has content reads `input`.
    pub async fn operate(
        &self,
        sandbox: RunId,
        operation: Operation,
        input: mpsc::Receiver<RunInput>,
        events: mpsc::Sender<RunEvent>,
    ) -> Result<RunResult> {
        let id = sandbox.to_string();
        let request = match operation {
            Operation::Expose(_) | Operation::Forward(_) => {
                return self
                    .operate_on_channel(sandbox, operation, input, events)
                    .await;
            }
            Operation::Write { path, text: None } => self
                .request(Method::PUT, &["sandboxes", &id, "file"])
                .query(&[("path", path)])
                .body(content(input)),
            Operation::WriteInPlace { path, text: None } => self
                .request(Method::PUT, &["sandboxes", &id, "file"])
                .query(&[("path", &*path), ("in_place", "true")])
                .body(content(input)),
            Operation::WriteAs {
                path,
                user,
                text: None,
            } => self
                .request(Method::PUT, &["sandboxes", &id, "file"])
                .query(&[("path", path), ("user", user)])
                .body(content(input)),
            Operation::Upload(upload) => self
                .request(Method::PUT, &["sandboxes", &id, "folder"])
                .query(&upload)
                .body(transfer(input)),
            operation => self
                .post(&["sandboxes", &id, "operations"])
                .json(&operation),
        };
        let response = self.send(request.query(&[("mode", "stream")])).await?;
        let result = pass_events(&mut frames(response), &events).await?;
        result.ok_or_else(|| Error::unavailable("the output could not be written"))
    }
}

/// A body that fails, and does not merely end, if the input is cut off.
fn content(mut input: mpsc::Receiver<RunInput>) -> Body {
    Body::wrap_stream(futures_util::stream::poll_fn(move |context| {
        input.poll_recv(context).map(|message| match message {
            Some(RunInput::Stdin(bytes)) => Some(Ok(bytes)),
            Some(RunInput::StdinClosed) => None,
            _ => Some(Err(io::Error::from(io::ErrorKind::UnexpectedEof))),
        })
    }))
}

/// A body of frames. A transfer names its own end, so one that is cut off needs no error.
fn transfer(mut input: mpsc::Receiver<RunInput>) -> Body {
    Body::wrap_stream(futures_util::stream::poll_fn(move |context| {
        let message = input.poll_recv(context);
        message.map(|message| message.map(frame::encode))
    }))
}
