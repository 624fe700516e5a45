//! The operation that saves an open sandbox's files.

use jiff::Timestamp;
use stockade_image::Root;
use stockade_policy::ImageRef;
use stockade_protocol::link::Requester;
use stockade_protocol::run::{RunResult, Snapshot, Status};
use stockade_protocol::snapshot::{Record, Terms};
use stockade_protocol::{Code, Problem};

use super::file_call::{Failure, Outcome};
use super::sandbox::{OpenSandbox, Saving};
use crate::images::unpacker::Unpacker;
use crate::isolation::{Guard, is_on};
use crate::run::outcome;
use crate::snapshot::{Capture, Shelf, disk_problem};

impl OpenSandbox {
    pub(super) async fn snapshot(&self, terms: Option<Terms>) -> Outcome {
        let Some(terms) = terms else {
            let message = "a node takes a snapshot only on its control plane's terms";
            return Err(self.refuse(Code::Invalid.problem(message)).into());
        };
        let (job, grant) = self.for_release(false)?;
        let witness = job.observer.witness();
        let decider = grant.decider.witnessed(witness.clone());
        if let Err(denial) = decider.snapshot(&grant.image_name())
            && is_on(Guard::SnapshotPermit)
        {
            witness.inspect(|witness| witness.denied(&denial));
            return Err((*job.refused(denial.into())).into());
        }
        let _turn = self.scans.acquire().await;
        Ok(match Box::pin(self.save(terms)).await {
            Ok(snapshot) => RunResult {
                snapshot: Some(snapshot.into()),
                ..self.success(job.id)
            },
            Err(_) if self.was_killed() => return Err(Failure::SandboxEnded),
            Err(problem) => {
                let status = match problem.code {
                    Code::Denied => Status::Denied,
                    Code::Invalid | Code::Limit | Code::TooLarge => Status::Invalid,
                    _ => Status::Error,
                };
                self.failure(
                    status,
                    outcome::in_context("cannot take a snapshot", problem),
                )
            }
        })
    }

    async fn save(&self, terms: Terms) -> Result<Snapshot, Problem> {
        let Saving { images, image } = &self.saving;
        let shelf = Shelf::in_store(images.store()?);
        let capture = Capture {
            sandbox: &self.run.sandbox,
            grant: &self.run.grant,
            image: image.as_ref().map(Root::folder),
            secrets: self.secrets.clone(),
            room: terms.room,
        };
        let draft = shelf.draft(terms.id).map_err(disk_problem)?;
        let (layer, bytes) = capture.fill(draft).await?;
        let record = self.record(terms, bytes)?;
        let about = record.about.clone();
        shelf
            .aside(move |shelf| shelf.put(&record, layer).map_err(disk_problem))
            .await?;
        // This makes the first start as quick as the others, and shows that there can be one.
        let unpacker = Unpacker(self.isolation.clone());
        if let Err(problem) = shelf.unpack(terms.id, image.as_ref(), &unpacker).await {
            shelf.aside(move |shelf| shelf.remove(terms.id)).await?;
            return Err(problem);
        }
        Ok(about)
    }

    fn record(&self, terms: Terms, bytes: u64) -> Result<Record, Problem> {
        let (job, grant, created) = (&self.run.job, &self.run.grant, Timestamp::now());
        let image = grant.image.clone().zip(grant.image_digest.clone());
        let uses = self.run.network.uses();
        let uses = uses.ok_or_else(|| Code::Internal.problem("its network was not watched"))?;
        let mut record = Record {
            about: Snapshot {
                id: terms.id,
                caller: Requester {
                    name: job.caller.name.clone(),
                    groups: job.caller.groups.clone(),
                    via: None,
                },
                task: grant.task.clone(),
                sandbox: job.id,
                node: job.node.name.clone(),
                image: None,
                bytes,
                in_registry: false,
                created,
                expires: terms.expiry(created),
            },
            image: image.map(|(image, digest)| self.lasting(image.pinned(digest))),
            image_digest: grant.image_digest.clone(),
            user: grant.user,
            rights: uses.rights(grant, &self.secrets)?,
            copy: None,
        };
        record.about.image = record.image_text();
        Ok(record)
    }

    /// A local layout or archive must be found from any working directory.
    fn lasting(&self, image: ImageRef) -> ImageRef {
        let absolute = |path: String| match std::path::absolute(&path) {
            Ok(whole) if !self.saving.images.is_on_node() => whole.to_string_lossy().into_owned(),
            _ => path,
        };
        match image {
            ImageRef::Layout(path) => ImageRef::Layout(absolute(path)),
            ImageRef::Archive(path) => ImageRef::Archive(absolute(path)),
            ImageRef::Registry { .. } => image,
        }
    }
}
