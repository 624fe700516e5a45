//! The local side of a [`stockade_client::Backend`]: runs its tasks on this host, with no daemon.

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use stockade_client::{Error, Local, StartLocal};
use stockade_image::Progress;
use stockade_policy::{ImageDigest, ImageName, PolicyFolder, PolicySet};
use stockade_protocol::Problem;
use stockade_protocol::approval::{Desk, Pending};
use stockade_protocol::offer::Offer;
use stockade_protocol::open::{self, Operation};
use stockade_protocol::run::{RunEvent, RunId, RunInput, RunRequest, RunResult};
use stockade_runner::local::{self, LocalError, LocalRun};
use stockade_runner::{Job, Observer, Runner, SandboxError, follow_revisions};
use tokio::sync::{mpsc, watch};

/// This host, with the policy folder and the permits that the command line gave.
pub struct Host {
    runner: Runner,
    flags: LocalRun,
    keeps_path: bool,
    purpose: Purpose,
    /// The policies as last listed, for the tasks that are under way.
    revisions: watch::Sender<Option<Arc<PolicySet>>>,
    /// The hash of the policy folder as last listed, what it offers, and until when.
    listed: Mutex<Option<(String, Vec<Offer>, Timestamp)>>,
    /// Set once someone attends to questions.
    desk: OnceLock<Desk>,
}

#[derive(Clone, Copy)]
enum Purpose {
    /// The run is traced, and its policies are read once.
    OneRun,
    /// Each task follows changes of the policy folder.
    Serving,
}

impl Host {
    /// A host for any number of runs and open sandboxes. It forks the launcher, so call it before
    /// any thread exists.
    pub fn start(flags: LocalRun) -> Result<Self, SandboxError> {
        let runner = Runner::start(local::runner_config())?;
        Ok(Self::new(runner, flags, Purpose::Serving))
    }

    /// Like [`Host::start`], for exactly one run that is not an open sandbox. Its sandbox is built
    /// while the policies are read, so it starts sooner.
    pub fn for_one_run(flags: LocalRun) -> Result<Self, SandboxError> {
        let runner = Runner::start(local::runner_config())?.for_one_run()?;
        Ok(Self::new(runner, flags, Purpose::OneRun))
    }

    /// Tells `progress` of every layer that it pulls.
    #[must_use]
    pub fn showing_pulls(self, progress: Arc<Progress>) -> Self {
        Self {
            runner: self.runner.showing_pulls(progress),
            ..self
        }
    }

    /// Pulls the image that `request` would run in, and returns its name and digest.
    pub async fn pull_image(&self, request: RunRequest) -> Result<(ImageName, ImageDigest), Error> {
        let job = self.flags.clone().into_job(request).map_err(explain)?;
        let root = self
            .runner
            .pull_image(&job)
            .await
            .map_err(|problem| Error {
                code: problem.code,
                hint: problem.hint,
                ..Error::invalid(problem.message)
            })?;
        let (name, digest) = root
            .image()
            .ok_or_else(|| Error::invalid("there is no image"))?;
        Ok((name.clone(), digest.clone()))
    }

    /// Whether each task also finds the input folder at its path on this host.
    #[must_use]
    pub fn keeping_path(self, keeps_path: bool) -> Self {
        Self { keeps_path, ..self }
    }

    fn new(runner: Runner, flags: LocalRun, purpose: Purpose) -> Self {
        Self {
            runner,
            flags,
            keeps_path: false,
            purpose,
            revisions: watch::Sender::new(None),
            listed: Mutex::default(),
            desk: OnceLock::new(),
        }
    }

    async fn run(
        &self,
        mut job: Job,
        input: mpsc::Receiver<RunInput>,
        events: mpsc::Sender<RunEvent>,
    ) -> RunResult {
        if let Some(desk) = self.desk.get() {
            job.ask_at(desk.clone());
        }
        match self.purpose {
            Purpose::OneRun => {
                job.observer = Observer::local(std::env::var("TRACEPARENT").ok().as_deref());
                self.runner.run(job, input, events).await
            }
            Purpose::Serving => Box::pin(self.run_following(job, input, events)).await,
        }
    }

    /// A change of the policy folder reaches the task as a new revision does on a fleet.
    async fn run_following(
        &self,
        mut job: Job,
        mut input: mpsc::Receiver<RunInput>,
        events: mpsc::Sender<RunEvent>,
    ) -> RunResult {
        let (sender, merged) = mpsc::channel(2);
        let sender = &sender;
        let cancel = move |_: &_, denial| async move {
            let reason = format!("a change of the policy folder ended the task: {denial}");
            sender.send(RunInput::Cancel { reason }).await.ok();
        };
        let follow = follow_revisions(&mut job, self.revisions.subscribe(), Option::clone, cancel);
        let pass_input = async {
            while let Some(message) = input.recv().await {
                sender.send(message).await.ok();
            }
            sender.send(RunInput::StdinClosed).await.ok();
            std::future::pending().await
        };
        tokio::select! {
            result = self.runner.run(job, merged, events) => result,
            never = pass_input => never,
            never = follow => match never {},
        }
    }

    fn list_offers(&self) -> Result<Vec<Offer>, LocalError> {
        let folder = self
            .flags
            .policies
            .as_deref()
            .map(PolicyFolder::read)
            .transpose()?;
        let hash = folder.map(|folder| folder.hash()).unwrap_or_default();
        let mut listed = self.listed.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Timestamp::now();
        if let Some((known, offers, until)) = &*listed
            && *known == hash
            && now < *until
        {
            return Ok(offers.clone());
        }
        let job = self.flags.clone().into_job(RunRequest::default())?;
        let offers = Offer::list(&job.policies, &job.caller, &[job.node]);
        let until = job.policies.next_change(now).unwrap_or(Timestamp::MAX);
        self.revisions.send_replace(Some(job.policies));
        *listed = Some((hash, offers.clone(), until));
        Ok(offers)
    }
}

impl Local for Host {
    fn prepare(&self, request: RunRequest, staged: Option<&Path>) -> Result<StartLocal<'_>, Error> {
        let mut flags = self.flags.clone();
        flags.inputs.extend(staged.map(Path::to_owned));
        let mut job = flags.into_job(request).map_err(explain)?;
        if self.keeps_path {
            job.kept_paths = self
                .flags
                .kept_paths()
                .map_err(|error| explain(error.into()))?;
        }
        Ok(Box::new(move |input, events| {
            Box::pin(self.run(job, input, events))
        }))
    }

    fn operate(
        &self,
        sandbox: RunId,
        operation: Operation,
        input: mpsc::Receiver<RunInput>,
        events: mpsc::Sender<RunEvent>,
    ) -> BoxFuture<'_, RunResult> {
        Box::pin(async move {
            let result = self.runner.operate(sandbox, operation, input, events).await;
            result.unwrap_or_else(|| open::not_open(sandbox, "local", None))
        })
    }

    fn offers(&self) -> Result<Vec<Offer>, Error> {
        self.list_offers().map_err(explain)
    }

    fn questions(&self) -> Option<mpsc::UnboundedReceiver<Pending>> {
        let (desk, questions) = mpsc::unbounded_channel();
        self.desk.set(desk).ok().map(|()| questions)
    }
}

/// Why this host cannot run any task.
pub fn guard_failed(error: SandboxError) -> Problem {
    stockade_runner::sandbox_problem(&error)
}

fn explain(error: LocalError) -> Error {
    match error {
        LocalError::Invalid(invalid) => Error {
            hint: invalid.hint,
            ..Error::invalid(invalid.message)
        },
        LocalError::Mistakes(mistakes) => {
            let mistakes = mistakes.list();
            let lines: Vec<_> = mistakes.iter().map(ToString::to_string).collect();
            Error {
                mistakes,
                ..Error::invalid(lines.join("\n"))
            }
        }
    }
}
