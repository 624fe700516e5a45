//! The steps of a run that starts from a snapshot: may it, and where are the files?

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use stockade_image::Root;
use stockade_policy::{Action, Denial, Grant, ImageDigest};
use stockade_protocol::run::{RunEvent, RunId, RunInput, RunResult, Status};
use stockade_protocol::snapshot::{self, Origin};
use stockade_protocol::{Code, Problem};
use tokio::sync::mpsc;

use super::interrupt::unless_cancelled;
use super::runner::Runner;
use super::snapshots::connect;
use super::{network, outcome};
use crate::isolation::{Guard, is_on};
use crate::job::Job;
use crate::snapshot::{Shelf, disk_problem, lost};

/// Decides whether the run may have the snapshot that it names, if it names one.
pub(super) fn admit(job: &Job, grant: &Grant) -> Result<(), Box<RunResult>> {
    if grant.from.is_none() && job.origin.is_none() {
        return Ok(());
    }
    let invalid = |problem| Box::new(job.result(Status::Invalid).because(problem));
    let id = snapshot::parse_id(grant.from.as_deref().unwrap_or_default()).map_err(invalid)?;
    let record = job.origin.as_ref().map(|origin| &origin.record);
    let record = record.filter(|record| record.about.id == id);
    let record = record.ok_or_else(|| invalid(snapshot::unknown(id)))?;
    let decider = grant.decider.witnessed(job.observer.witness());
    let decision = record.may_restore(&decider);
    decision.map_err(|denial| job.refused(denial.into()))?;
    if record.image.is_some() != grant.image.is_some() {
        return Err(invalid(other_image(record)));
    }
    let Some(right) = lost(&record.rights, grant).filter(|_| is_on(Guard::SnapshotRights)) else {
        return Ok(());
    };
    let denial = Denial {
        action: Action::Restore.to_string(),
        resource: grant.image_name().to_string(),
        policies: Vec::new(),
        reason: format!(
            "the snapshot was taken with a right that this task does not have: {right}"
        ),
        advice: Some("Give the task that right, or take a new snapshot without it.".into()),
    };
    Err(job.refused(denial.into()))
}

impl Runner {
    /// The files of the job's snapshot over those of `image`, if it has a snapshot.
    pub(super) async fn lease_snapshot(
        &self,
        job: &Job,
        grant: &Grant,
        image: Option<&Root>,
        input: &mut mpsc::Receiver<RunInput>,
        events: &mpsc::Sender<RunEvent>,
    ) -> Result<Option<Root>, Box<RunResult>> {
        let Some(origin) = &job.origin else {
            return Ok(None);
        };
        let refuse = |status, problem| Box::new(job.result(status).because(problem));
        if origin.record.image_digest != grant.image_digest {
            return Err(refuse(Status::Invalid, other_image(&origin.record)));
        }
        let _step = job.observer.step("snapshot");
        let work = Box::pin(self.unpacked(job, origin, image));
        match unless_cancelled(work, input, events).await {
            Ok(Ok(root)) => Ok(Some(root)),
            Ok(Err(problem)) => {
                let context = format!("cannot restore snapshot {}", origin.record.about.id);
                Err(refuse(
                    Status::Error,
                    outcome::in_context(&context, problem),
                ))
            }
            Err(reason) => Err(refuse(Status::Cancelled, Code::Cancelled.problem(reason))),
        }
    }

    /// The layout or archive that the job's snapshot was taken in, if the request names no other and
    /// the store still has it.
    pub(super) fn beneath_snapshot(
        &self,
        job: &Job,
    ) -> Result<Option<(Root, ImageDigest)>, Problem> {
        let origin = job.origin.as_ref().filter(|origin| origin.supplies_image);
        let Some(digest) = origin.and_then(|origin| origin.record.image_digest.clone()) else {
            return Ok(None);
        };
        match self.images.store()?.find_upload(&digest)? {
            None if job.image_file.is_none() => Err(Code::NotFound
                .problem("the snapshot was taken in it, and the node no longer has it")
                .hint("Give the same --image again.")),
            root => Ok(root.map(|root| (root, digest))),
        }
    }

    async fn unpacked(
        &self,
        job: &Job,
        origin: &Origin,
        image: Option<&Root>,
    ) -> Result<Root, Problem> {
        let (store, id) = (self.images.store()?, origin.record.about.id);
        if let Some(root) = store.find_extended(image, &id.to_string())? {
            return Ok(root);
        }
        let shelf = Shelf::in_store(store);
        let turn = turn_to_fetch(id);
        let _turn = turn.lock().await;
        if !shelf.has_layer(id) {
            fetch(&shelf, job, origin).await?;
        }
        shelf.unpack(id, image, &self.unpacker()).await
    }
}

/// Puts the snapshot on the shelf, from the registry.
async fn fetch(shelf: &Shelf, job: &Job, origin: &Origin) -> Result<(), Problem> {
    let Origin { record, vault, .. } = origin;
    let (vault, copy) = vault.as_ref().zip(record.copy.as_ref()).ok_or_else(|| {
        Code::NotFound
            .problem("its files are no longer on this host")
            .hint("Take a new snapshot.")
    })?;
    let outside = network::outside(job).map_err(|error| outcome::problem(&error))?;
    let registry = connect(&vault.repository, &outside)?;
    let draft = shelf.draft(record.about.id).map_err(disk_problem)?;
    let layer = registry.pull_sealed(copy, &vault.key.0, draft).await?;
    let record = record.clone();
    shelf
        .aside(move |shelf| shelf.put(&record, layer).map_err(disk_problem))
        .await
}

/// A lock for each snapshot, so that many runs at once fetch it once.
fn turn_to_fetch(id: RunId) -> Arc<tokio::sync::Mutex<()>> {
    type Turns = HashMap<RunId, Weak<tokio::sync::Mutex<()>>>;
    static TURNS: LazyLock<Mutex<Turns>> = LazyLock::new(Mutex::default);
    let mut turns = TURNS.lock();
    turns.retain(|_, turn| turn.strong_count() > 0);
    let turn = turns.get(&id).and_then(Weak::upgrade).unwrap_or_default();
    turns.insert(id, Arc::downgrade(&turn));
    turn
}

fn other_image(record: &snapshot::Record) -> Problem {
    let message = match record.image_text() {
        Some(image) => {
            format!("the snapshot was taken in the image {image}, and the run has another")
        }
        None => "the snapshot was taken with no image, and the run has one".to_owned(),
    };
    Code::Invalid
        .problem(message)
        .hint("Leave out --image, or take a new snapshot.")
}
