//! A run on this host, for a program that speaks frames on standard input and output.
//!
//! A [`RunRequest`] comes in, followed by its upload if it announces one. The frames that go out
//! are those of `POST /v1/runs?mode=stream`. The end of the input cancels the run.

use stockade_client::Backend;
use stockade_protocol::frame::{FrameError, Reader};
use stockade_protocol::link::RunFrame;
use stockade_protocol::open;
use stockade_protocol::run::{RunEvent, RunRequest};
use tokio::net::unix::pipe;

use crate::holder;
use crate::staged::Staged;

/// Serves one run. Standard input and output must be pipes.
pub async fn run(backend: impl Into<Backend>) -> Result<(), FrameError> {
    let backend = backend.into();
    let own = |stream: std::os::fd::BorrowedFd<'_>| stream.try_clone_to_owned();
    let writer = pipe::Sender::from_owned_fd(own(rustix::stdio::stdout())?)?;
    let mut reader = Reader::new(tokio::io::stdin());
    let mut request: RunRequest = reader.expect().await?;
    open::answer(reader, writer, |mut input, events| async move {
        let staged = match Staged::receive(&mut request, async || input.recv().await).await {
            Ok(staged) => staged,
            Err(result) => return *result,
        };
        backend
            .run(request, staged.as_ref().map(Staged::path), events)
            .await
    })
    .await
}

/// Serves one request for an open sandbox, which then belongs to its holder.
pub async fn open() -> Result<(), FrameError> {
    let mut reader = Reader::new(tokio::io::stdin());
    let request = reader.expect().await?;
    holder::tell(match holder::launch_with(request, reader).await {
        Ok(id) => RunFrame::Event(RunEvent::Opened(id)),
        Err(result) => RunFrame::Finished(result),
    })
    .await
}
