//! The step of a run that turns its image's reference into a leased folder.
//!
//! A grant shows that policy could permit the image, so its registry may be asked for the digest.
//! Policy then decides on that digest, before any layer is fetched.

use std::path::Path;
use std::sync::Arc;

use stockade_image::{Confine, Files, Login, Progress, Remote, Root, Source, Store};
use stockade_policy::{Grant, ImageDigest, ImageName, ImageRef};
use stockade_protocol::run::{RunEvent, RunInput, RunResult, Status};
use stockade_protocol::transfer::split_tag;
use stockade_protocol::{Code, Problem};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::interrupt::unless_cancelled;
use super::runner::Runner;
use super::{network, outcome};
use crate::images::unpacker::Unpacker;
use crate::job::Job;
use crate::rootfs::Rootfs;

/// Why a job has no image.
enum Failure {
    Denied(Box<RunResult>),
    Failed(Problem),
}

/// Whether a tag is looked up at its registry even if the store knows it.
#[derive(Clone, Copy, PartialEq)]
enum Tags {
    Fresh,
    AsLastPulled,
}

impl Runner {
    /// This host's images, unless the user has no place for them.
    pub fn image_store(&self) -> Option<&Store> {
        self.images.store().ok()
    }

    /// Tells `progress` of every layer that it pulls.
    #[must_use]
    pub fn showing_pulls(mut self, progress: Arc<Progress>) -> Self {
        self.images.progress = progress;
        self
    }

    /// Unpacks layers in this runner's sandboxes.
    pub fn unpacker(&self) -> impl Confine + Send + use<> {
        Unpacker(self.isolation.clone())
    }

    /// Pulls the image that `job` would run in, if policy lets it. A tag is looked up anew.
    pub async fn pull_image(&self, job: &Job) -> Result<Root, Problem> {
        let mut grant = job.grant().map_err(|result| problem_of(&result))?;
        let image = grant.image.clone();
        let image = image.ok_or_else(|| Code::Invalid.problem("the task has no image"))?;
        let root = self.root(job, &mut grant, &image, Tags::Fresh).await;
        root.map_err(|failure| failure.into_problem(&image))
    }

    /// For the suite: the image of a grant that nobody has asked to run, if policy lets it be used.
    pub async fn standing_rootfs(
        &self,
        mut job: Job,
        mut grant: Grant,
    ) -> Result<Option<Rootfs>, Problem> {
        let Some(image) = grant.image.clone() else {
            return Ok(None);
        };
        let file = image.file().filter(|_| !self.images.is_on_node());
        job.image_file = file.map(Into::into);
        let root = match grant.decider.may_use_image(&image.name()) {
            Ok(()) => {
                self.root(&job, &mut grant, &image, Tags::AsLastPulled)
                    .await
            }
            Err(denial) => Err(job.refused(denial.into()).into()),
        };
        let root = root.map_err(|failure| failure.into_problem(&image))?;
        Ok(Some(self.images.rootfs(root)))
    }

    /// Pulls an image that policy has been asked about.
    pub async fn fetch_image(&self, remote: &Remote, image: &ImageDigest) -> Result<Root, Problem> {
        self.fetch(Source::Remote(remote), image).await
    }

    /// The grant's image, if it has one. The caller may cancel the run meanwhile.
    pub(super) async fn lease_image(
        &self,
        job: &Job,
        grant: &mut Grant,
        input: &mut mpsc::Receiver<RunInput>,
        events: &mpsc::Sender<RunEvent>,
    ) -> Result<Option<Root>, Box<RunResult>> {
        let Some(image) = grant.image.clone() else {
            return Ok(None);
        };
        let step = job.observer.step("image");
        let tags = match self.images.is_on_node() {
            true => Tags::Fresh,
            false => Tags::AsLastPulled,
        };
        let work = Box::pin(self.root(job, grant, &image, tags));
        let problem = match unless_cancelled(work, input, events).await {
            Ok(Ok(root)) => {
                step.end();
                return Ok(Some(root));
            }
            Ok(Err(Failure::Denied(result))) => return Err(result),
            Ok(Err(Failure::Failed(problem))) => about(&image, problem),
            Err(reason) => Code::Cancelled.problem(reason),
        };
        let status = match problem.code {
            Code::Invalid | Code::TooLarge | Code::NotFound | Code::Unauthenticated => {
                Status::Invalid
            }
            Code::Denied => Status::Denied,
            Code::Cancelled => Status::Cancelled,
            _ => Status::Error,
        };
        Err(Box::new(job.result(status).because(problem)))
    }

    async fn root(
        &self,
        job: &Job,
        grant: &mut Grant,
        image: &ImageRef,
        tags: Tags,
    ) -> Result<Root, Failure> {
        let ImageRef::Registry { name, tag, digest } = image else {
            if let Some((root, digest)) = self.beneath_snapshot(job)? {
                job.admit_image(grant, digest)?;
                return Ok(root);
            }
            let files = self.open_files(job).await?;
            job.admit_image(grant, files.digest().clone())?;
            return Ok(self.fetch(Source::Files(&files), files.digest()).await?);
        };
        let (store, tag) = (self.images.store()?, tag.as_deref().unwrap_or("latest"));
        let known = match (digest, tags) {
            (Some(digest), _) => Some(digest.clone()),
            (None, Tags::AsLastPulled) => store.tagged(name, tag)?,
            (None, Tags::Fresh) => None,
        };
        if let Some(known) = known
            && let Some(root) = store.find(name, &known)?
        {
            job.admit_image(grant, known)?;
            return Ok(root);
        }
        let ended = CancellationToken::new();
        let secret = grant.decider.image_secret(name);
        let _loan = secret.map(|secret| job.secrets.lend(secret, &ended));
        let remote = self.remote(job, grant, name)?;
        let wanted = match digest {
            Some(digest) => digest.clone(),
            None => until_ended(&ended, remote.resolve(tag)).await?,
        };
        job.admit_image(grant, wanted.clone())?;
        let root = until_ended(&ended, self.fetch_image(&remote, &wanted)).await?;
        if digest.is_none() {
            let (store, root, tag) = (store.clone(), root.clone(), tag.to_owned());
            blocking(move || store.set_tag(&root, &tag)).await?;
        }
        Ok(root)
    }

    async fn fetch(&self, source: Source<'_>, image: &ImageDigest) -> Result<Root, Problem> {
        let (store, unpacker) = (self.images.store()?, self.unpacker());
        let progress = &*self.images.progress;
        store.pull(source, image, &unpacker, progress).await
    }

    async fn open_files(&self, job: &Job) -> Result<Arc<Files>, Problem> {
        let given = job.image_file.as_deref().and_then(Path::to_str);
        let given = given.ok_or_else(|| Code::Invalid.problem("its files did not come along"))?;
        let (path, tag) = split_tag(given);
        let caller = self.images.is_on_node().then(|| job.caller.name.clone());
        let open = move || match caller {
            Some(caller) => Files::uploaded(&path, tag.as_deref(), &caller),
            None => Files::local(&path, tag.as_deref()),
        };
        blocking(open).await.map(Arc::new)
    }

    /// A node never reads Docker's settings: they would lend its owner's rights to every caller.
    fn remote(&self, job: &Job, grant: &Grant, name: &ImageName) -> Result<Remote, Problem> {
        let login = match grant.decider.image_secret(name) {
            Some(secret) => {
                let value = job.secrets.current(secret).ok_or_else(|| {
                    Code::Invalid
                        .problem(format_args!("its registry's secret {secret} is not set"))
                        .hint(format_args!(
                            "Set STOCKADE_SECRET_{secret}, or on a fleet run \
                             `stockade secret set {secret}`."
                        ))
                })?;
                Login::secret(value.expose())
            }
            None if self.images.is_on_node() => Login::None,
            None => Login::DockerConfig,
        };
        let outside = network::outside(job).map_err(|error| outcome::problem(&error))?;
        Remote::new(name, login, outside, Some(grant.decider.clone()))
    }
}

/// Gives a call to a registry up when the use of its secret is `ended`.
async fn until_ended<T>(
    ended: &CancellationToken,
    call: impl Future<Output = Result<T, Problem>>,
) -> Result<T, Problem> {
    let outcome = ended.run_until_cancelled(call).await;
    outcome.unwrap_or_else(|| Err(Code::Denied.problem("its registry's secret was removed")))
}

fn about(image: &ImageRef, problem: Problem) -> Problem {
    outcome::in_context(&format!("cannot use the image {image}"), problem)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| Code::Internal.problem(error))?
}

fn problem_of(result: &RunResult) -> Problem {
    let unexplained = || result.status.code().problem(result.status);
    result.problem.clone().unwrap_or_else(unexplained)
}

impl Failure {
    fn into_problem(self, image: &ImageRef) -> Problem {
        match self {
            Self::Denied(result) => problem_of(&result),
            Self::Failed(problem) => about(image, problem),
        }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

impl From<Box<RunResult>> for Failure {
    fn from(result: Box<RunResult>) -> Self {
        Self::Denied(result)
    }
}
