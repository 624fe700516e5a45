//! One interface to tasks on this host and on a fleet.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use stockade_protocol::approval::Pending;
use stockade_protocol::offer::Offer;
use stockade_protocol::open::Operation;
use stockade_protocol::run::{RunEvent, RunId, RunInput, RunRequest, RunResult, Status};
use stockade_protocol::transfer::{Inputs, Piece};
use stockade_protocol::{Code, Problem};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::client::Client;
use crate::error::Error;

/// Where tasks run, and the files with which every workspace starts.
#[derive(Clone)]
pub struct Backend(Arc<Place>);

enum Place {
    Local(Box<dyn Local>),
    Fleet(Client, Vec<PathBuf>),
}

/// The side of a [`Backend`] that runs tasks on this host. `stockade-local` implements it, so that
/// a caller of the API need not link the runner.
pub trait Local: Send + Sync {
    /// See [`Backend::prepare`].
    fn prepare(&self, request: RunRequest, staged: Option<&Path>) -> Result<StartLocal<'_>, Error>;

    /// See [`Backend::operate`].
    fn operate(
        &self,
        sandbox: RunId,
        operation: Operation,
        input: mpsc::Receiver<RunInput>,
        events: mpsc::Sender<RunEvent>,
    ) -> BoxFuture<'_, RunResult>;

    /// See [`Backend::offers`].
    fn offers(&self) -> Result<Vec<Offer>, Error>;

    /// See [`Backend::questions`].
    fn questions(&self) -> Option<mpsc::UnboundedReceiver<Pending>> {
        None
    }
}

/// Starts a prepared run on this host, given its input and the place for its events.
pub type StartLocal<'a> = Box<
    dyn FnOnce(mpsc::Receiver<RunInput>, mpsc::Sender<RunEvent>) -> BoxFuture<'a, RunResult>
        + Send
        + 'a,
>;

/// A run that has not started, and whose inputs have been found.
pub struct PreparedRun<'a>(Start<'a>);

enum Start<'a> {
    Local(StartLocal<'a>),
    Fleet(&'a Client, Box<RunRequest>, Vec<Inputs>),
}

/// A sandbox that has opened.
pub struct Opened {
    /// Its run's id.
    pub id: RunId,
    /// Ends when a sandbox on this host ends. For one on a fleet, it has been aborted.
    pub held: JoinHandle<RunResult>,
}

impl Backend {
    /// This host.
    pub fn local(host: impl Local + 'static) -> Self {
        Self(Arc::new(Place::Local(Box::new(host))))
    }

    /// A fleet, to which `inputs` are uploaded for each run.
    pub fn fleet(client: Client, inputs: Vec<PathBuf>) -> Self {
        Self(Arc::new(Place::Fleet(client, inputs)))
    }

    /// Does what can fail before a run starts: reads local policies, or opens the files to upload.
    /// The files of `staged` are added to the run's workspace.
    pub fn prepare(
        &self,
        mut request: RunRequest,
        staged: Option<&Path>,
    ) -> Result<PreparedRun<'_>, Error> {
        Ok(PreparedRun(match &*self.0 {
            Place::Local(host) => Start::Local(host.prepare(request, staged)?),
            Place::Fleet(client, inputs) => {
                let paths =
                    Vec::from_iter(inputs.iter().cloned().chain(staged.map(Path::to_owned)));
                let inputs = (!paths.is_empty()).then(|| Inputs::open(&paths));
                request.files.upload |= inputs.is_some();
                let image = request
                    .image
                    .as_mut()
                    .and_then(|image| Inputs::of_image(image).transpose());
                let uploads = image.into_iter().chain(inputs).collect::<Result<_, _>>();
                Start::Fleet(client, request.into(), uploads.map_err(Error::invalid)?)
            }
        }))
    }

    /// Prepares and runs a task that gets no standard input. Dropping the future ends it.
    pub async fn run(
        &self,
        request: RunRequest,
        staged: Option<&Path>,
        events: mpsc::Sender<RunEvent>,
    ) -> RunResult {
        let (task, (_, input)) = (request.task_name().to_owned(), mpsc::channel(1));
        match self.prepare(request, staged) {
            Ok(prepared) => prepared.run(|_| (), input, events).await,
            Err(error) => RunResult {
                task,
                ..refusal(error)
            },
        }
    }

    /// Opens a sandbox, or gives the result that says why not.
    pub async fn open(&self, request: RunRequest) -> Result<Opened, Box<RunResult>> {
        self.open_with(request, None).await
    }

    /// The same, with the files of `staged` in its workspace. They must stay until it has ended.
    pub async fn open_with(
        &self,
        mut request: RunRequest,
        staged: Option<PathBuf>,
    ) -> Result<Opened, Box<RunResult>> {
        request.open.get_or_insert_default();
        let (backend, (events, mut received)) = (self.clone(), mpsc::channel(1));
        let (opening, mut opened) = mpsc::channel(1);
        let mut held = tokio::spawn(async move {
            let watch = async {
                while let Some(event) = received.recv().await {
                    if let RunEvent::Opened(id) = event {
                        opening.send(id).await.ok();
                    }
                }
            };
            tokio::join!(backend.run(request, staged.as_deref(), events), watch).0
        });
        let Some(id) = opened.recv().await else {
            let refused = (&mut held)
                .await
                .unwrap_or_else(|error| not_started(Status::Error, Code::Internal.problem(error)));
            return Err(refused.into());
        };
        if let Place::Fleet(..) = *self.0 {
            held.abort();
        }
        Ok(Opened { id, held })
    }

    /// Does one thing in a sandbox that this backend opened, or in any of the caller's on a fleet.
    pub async fn operate(
        &self,
        sandbox: RunId,
        operation: Operation,
        input: mpsc::Receiver<RunInput>,
        events: mpsc::Sender<RunEvent>,
    ) -> RunResult {
        match &*self.0 {
            Place::Local(host) => host.operate(sandbox, operation, input, events).await,
            Place::Fleet(client, _) => client
                .operate(sandbox, operation, input, events)
                .await
                .unwrap_or_else(refusal),
        }
    }

    /// What this host's runs ask from now on, for the first to call this. Until then, all that needs
    /// an approval is denied. A fleet's questions go to its server.
    pub fn questions(&self) -> Option<mpsc::UnboundedReceiver<Pending>> {
        match &*self.0 {
            Place::Local(host) => host.questions(),
            Place::Fleet(..) => None,
        }
    }

    /// A text that changes whenever [`Backend::offers`] may, where there is a cheap way to know.
    pub async fn offers_version(&self) -> Result<Option<String>, Problem> {
        match &*self.0 {
            Place::Local(_) => Ok(None),
            Place::Fleet(client, _) => Ok(client.tasks_version().await?),
        }
    }

    /// The tasks that the caller may run now.
    pub async fn offers(&self) -> Result<Vec<Offer>, Problem> {
        Ok(match &*self.0 {
            Place::Local(host) => host.offers()?,
            Place::Fleet(client, _) => client.tasks().await?,
        })
    }
}

impl PreparedRun<'_> {
    /// Runs the task. `progress` sees each piece of an upload. Dropping the future ends the task.
    pub async fn run(
        self,
        progress: impl FnMut(&Piece) + Send + 'static,
        input: mpsc::Receiver<RunInput>,
        events: mpsc::Sender<RunEvent>,
    ) -> RunResult {
        let (client, request, inputs) = match self.0 {
            Start::Local(start) => return start(input, events).await,
            Start::Fleet(client, request, inputs) => (client, *request, inputs),
        };
        let task = request.task_name().to_owned();
        let outcome = match inputs.is_empty() {
            true => client.run(request, input, events).await,
            false => {
                client
                    .run_with_uploads(request, inputs, progress, input, events)
                    .await
            }
        };
        outcome.unwrap_or_else(|error| RunResult {
            task,
            ..refusal(error)
        })
    }
}

/// The result of something that never reached a sandbox.
pub fn not_started(status: Status, problem: Problem) -> RunResult {
    RunResult::new(RunId::generate(), "", "", 0, status).because(problem)
}

fn refusal(error: Error) -> RunResult {
    not_started(error.run_status(), error.into())
}
