//! The file operations that bring something into an open sandbox: one file, or a transfer of many.

use std::io;
use std::path::Path;

use bytes::Bytes;
use stockade_protocol::files::Upload;
use stockade_protocol::run::{RunInput, RunResult, Status};
use stockade_protocol::transfer::Piece;
use stockade_protocol::{Code, frame};
use tokio::sync::mpsc;

use super::child::Child;
use super::file_call::{Failure, Outcome, feed, spawn, without_dots};
use super::sandbox::OpenSandbox;
use crate::files::baseline;
use crate::files::operations::{self, Verb};
use crate::isolation::{Error, Sandbox, WORKSPACE, failed};
use crate::observe::InputHashes;

/// What comes next of a write whose content is streamed.
enum Content {
    More(Bytes),
    End,
    CutOff,
}

/// The built-in that copies an upload into the baseline of `diff`.
struct BaselineCopy {
    writer: Child,
    _sandbox: Sandbox,
}

/// How the passing on of a transfer ended.
enum Passed {
    /// All went to the sandbox, and all but its end to the baseline. That takes this many bytes.
    Whole(u64),
    /// A built-in has stopped reading, and says why as it exits.
    Refused,
    CutOff,
    NoRoom,
}

impl OpenSandbox {
    pub(super) async fn write(
        &self,
        verb: Verb,
        path: &str,
        user: Option<&str>,
        text: Option<String>,
        mut input: mpsc::Receiver<RunInput>,
    ) -> Outcome {
        let target = self.resolve(path)?;
        let (first, is_streamed) = match text {
            Some(text) => (Bytes::from(text), false),
            None => match next_content(&mut input).await {
                Content::More(bytes) => (bytes, true),
                Content::End => (Bytes::new(), false),
                Content::CutOff => {
                    let message =
                        format!("cannot write {path:?}: its content was cut off or is missing");
                    let hint = "A write needs `text`, unless its content is streamed.";
                    return Err(self
                        .refuse(Code::Invalid.problem(message).hint(hint))
                        .into());
                }
            },
        };
        let child = self.spawn_as(user, &verb, &target).await?;
        let observer = &self.run.job.observer;
        let mut hashes = observer.input_hashes();
        hashes.begin(path.as_bytes());
        let send = async {
            hashes.add(&first);
            if !first.is_empty() {
                send_chunk(&child, &first).await?;
            }
            if is_streamed {
                loop {
                    match next_content(&mut input).await {
                        Content::More(bytes) => {
                            hashes.add(&bytes);
                            send_chunk(&child, &bytes).await?;
                        }
                        Content::End => break,
                        Content::CutOff => return Ok(false),
                    }
                }
            }
            send_chunk(&child, &[]).await.map(|()| true)
        };
        let sent = send.await;
        observer.note_inputs(hashes);
        match sent {
            Ok(false) => {
                let message = format!("cannot write {path:?}: its content was cut off");
                Err(self.refuse(Code::Invalid.problem(message)).into())
            }
            // A built-in that has stopped reading says why as it exits.
            Ok(true) | Err(_) => self.await_end(child, &verb, path).await,
        }
    }

    /// The baseline takes an upload only once all of it is in the sandbox.
    pub(super) async fn upload(
        &self,
        Upload { path, as_change }: &Upload,
        mut input: mpsc::Receiver<RunInput>,
    ) -> Outcome {
        let target = self.resolve(path)?;
        let plain = without_dots(&target);
        let (_turn, copy) = match plain.strip_prefix(WORKSPACE) {
            Ok(place) if !as_change => (
                Some(self.scans.acquire().await),
                Some(self.begin_baseline_copy(place).await?),
            ),
            _ => (None, None),
        };
        let unpack = Verb::Unpack {
            is_baseline: copy.is_some(),
        };
        let writer = spawn(&self.run.sandbox, &unpack, &target).await?;
        let copier = copy.as_ref().map(|copy| &copy.writer);
        let mut hashes = self.run.job.observer.input_hashes();
        let passed = self
            .pass_transfer(&mut input, &writer, copier, &mut hashes)
            .await;
        self.run.job.observer.note_inputs(hashes);
        let unpacked = self.await_end(writer, &unpack, path).await;
        if let (Passed::Whole(bytes), Ok(_), Some(copier)) = (&passed, &unpacked, copier) {
            self.baseline_room.take(*bytes);
            drop(send_piece(copier, Piece::End).await);
        }
        // It is waited for in any case, since it removes a copy that is not whole.
        let copied = match copy {
            Some(copy) => Some(
                self.await_end(copy.writer, &Verb::AddToBaseline, path)
                    .await,
            ),
            None => None,
        };
        match (passed, copied) {
            (Passed::CutOff, _) => {
                let message =
                    format!("cannot upload to {path:?}: the transfer is cut off or missing");
                Err(self.refuse(Code::Invalid.problem(message)).into())
            }
            (Passed::NoRoom, _) => Err(self.no_room_for_baseline(path).into()),
            // Each is cut off when the other fails, so only one of them has the cause.
            (_, Some(copied)) if unpacked.is_ok() || is_cut_off(&unpacked) => copied,
            _ => unpacked,
        }
    }

    async fn begin_baseline_copy(&self, place: &Path) -> Result<BaselineCopy, Error> {
        let limits = baseline::limits(self.baseline_room.left());
        let sandbox = self.run.sandbox.add_beside(limits)?.ready().await?;
        let command = operations::command(&Verb::AddToBaseline, place).map_err(failed)?;
        let folders = self.run.sandbox.folders().descriptors();
        Ok(BaselineCopy {
            writer: Child::of(sandbox.spawn(command, &folders).await?)?,
            _sandbox: sandbox,
        })
    }

    async fn pass_transfer(
        &self,
        input: &mut mpsc::Receiver<RunInput>,
        writer: &Child,
        copier: Option<&Child>,
        hashes: &mut InputHashes,
    ) -> Passed {
        let mut bytes = 0u64;
        loop {
            let piece = match input.recv().await {
                Some(RunInput::File(piece)) => piece,
                Some(RunInput::Stdin(bytes)) if bytes.is_empty() => continue,
                _ => return Passed::CutOff,
            };
            hashes.take(&piece);
            let is_last = piece == Piece::End;
            bytes = bytes.saturating_add(baseline::cost(&piece));
            if let Some(copier) = copier.filter(|_| !is_last) {
                if bytes > self.baseline_room.left() {
                    return Passed::NoRoom;
                }
                if send_piece(copier, piece.clone()).await.is_err() {
                    return Passed::Refused;
                }
            }
            match send_piece(writer, piece).await {
                Err(_) => return Passed::Refused,
                Ok(()) if is_last => return Passed::Whole(bytes),
                Ok(()) => {}
            }
        }
    }

    fn no_room_for_baseline(&self, path: &str) -> RunResult {
        let message = format!(
            "cannot upload to {path:?}: the task's limits leave no room for a copy of the files, \
             with which `diff` would compare them"
        );
        let hint = "Give the files when you create the sandbox, or upload them as a change.";
        self.failure(Status::Limit, Code::Limit.problem(message).hint(hint))
    }
}

fn is_cut_off(outcome: &Outcome) -> bool {
    let code = operations::CUT_OFF.raw_os_error();
    matches!(outcome, Err(Failure::Refused(result)) if result.exit_code == Some(code))
}

async fn next_content(input: &mut mpsc::Receiver<RunInput>) -> Content {
    loop {
        return match input.recv().await {
            Some(RunInput::Stdin(bytes)) if bytes.is_empty() => continue,
            Some(RunInput::Stdin(bytes)) => Content::More(bytes),
            Some(RunInput::StdinClosed) => Content::End,
            _ => Content::CutOff,
        };
    }
}

/// An empty chunk says that the content is whole.
async fn send_chunk(writer: &Child, chunk: &[u8]) -> io::Result<()> {
    feed(writer, &(chunk.len() as u64).to_be_bytes()).await?;
    feed(writer, chunk).await
}

async fn send_piece(writer: &Child, piece: Piece) -> io::Result<()> {
    let frame = frame::encode(RunInput::File(piece)).map_err(io::Error::other)?;
    feed(writer, &frame).await
}
