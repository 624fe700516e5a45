//! Receives a caller's layout or archive on a node. It comes before the workspace.

use std::io;
use std::path::{Path, PathBuf};

use stockade_policy::{ByteSize, Grant, ImageRef, Limits};
use stockade_protocol::Code;
use stockade_protocol::run::{RunId, RunInput, RunResult, Status};
use tokio::sync::mpsc;

use super::runner::Runner;
use super::transfer::upload_failed;
use crate::files::upload::{Broken, Upload};
use crate::job::Job;
use crate::observe::Observer;

const MOST_BYTES: u64 = 16 << 30;

impl Runner {
    /// Sets the job's `image_file`, if its caller sends one. Dropping the upload removes it.
    pub(super) async fn receive_image(
        &self,
        job: &mut Job,
        grant: &Grant,
        input: &mut mpsc::Receiver<RunInput>,
    ) -> Result<Option<Upload>, Box<RunResult>> {
        let asked = job.request.image.as_ref().and_then(ImageRef::file);
        let is_the_snapshots = job.origin.as_ref().is_some_and(|from| from.supplies_image);
        let asked = asked.filter(|_| !is_the_snapshots);
        let Some(((uploads, _), asked)) = self.uploads.as_ref().zip(asked) else {
            return Ok(None);
        };
        let tag = asked.split_once(':').map(|(_, tag)| format!(":{tag}"));
        let limits = Limits {
            disk_bytes: MOST_BYTES,
            ..grant.limits
        };
        let earlier = self
            .uploaded
            .as_ref()
            .map(|store| (store, job.caller.name.as_str()));
        // The run's own id names its workspace's folder.
        let name = RunId::generate();
        // The log has the image's digest, so its files are not hashed as inputs.
        let upload =
            Upload::receive(uploads, name, &limits, earlier, input, &Observer::default()).await;
        let found =
            upload.and_then(|upload| Ok((image_in(&uploads.join(name.to_string()))?, upload)));
        let (status, problem) = match found {
            Ok((Some(file), upload)) => {
                let mut file = file.into_os_string();
                file.push(tag.unwrap_or_default());
                job.image_file = Some(file.into());
                return Ok(Some(upload));
            }
            Ok((None, upload)) => {
                upload.remove().await;
                let message = "the uploaded image is neither one archive nor an OCI layout";
                (Status::Invalid, Code::Invalid.problem(message))
            }
            Err(Broken::TooLarge) => {
                let message = format!(
                    "an uploaded image can have at most {}",
                    ByteSize(MOST_BYTES)
                );
                (
                    Status::Invalid,
                    Code::TooLarge
                        .problem(message)
                        .hint("Push it to a registry."),
                )
            }
            Err(Broken::Cancelled(reason)) => (Status::Cancelled, Code::Cancelled.problem(reason)),
            Err(Broken::Failed(error)) => (Status::Error, upload_failed(&error)),
        };
        Err(Box::new(job.result(status).because(problem)))
    }
}

/// The folder if it is a layout, or else its only file. No name that the caller chose is in the
/// path, and nothing lies beside it, so no tag that is added to it can lead elsewhere.
fn image_in(folder: &Path) -> io::Result<Option<PathBuf>> {
    let mut entries = folder.read_dir()?;
    match (entries.next().transpose()?, entries.next()) {
        (Some(only), None) if only.file_type()?.is_file() => {
            let archive = folder.join("archive");
            std::fs::rename(only.path(), &archive)?;
            Ok(Some(archive))
        }
        (Some(_), Some(_)) => Ok(Some(folder.to_owned())),
        _ => Ok(None),
    }
}
