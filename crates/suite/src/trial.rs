//! Runs attempts once in one sandbox, and looks at the decoys from outside.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use stockade_policy::{Grant, LimitRule, Limits, Node, User};
use stockade_protocol::run::{RunEvent, RunRequest, RunResult};
use stockade_protocol::transfer::Piece;
use stockade_runner::isolation::{Access, Cause};
use stockade_runner::{Job, SandboxError, Staging};
use tokio::sync::mpsc;

use super::catalog::{Extra, Place, Setting};
use super::decoys::{self, Tree};
use super::lab::{self, Lab, Trouble, Unconfined};
use super::plan::{Environment, Subject};
use super::{approver, attempt, decoy_server, operands, world};

/// Ends an attempt that hangs.
const PATIENCE_MS: u64 = 60_000;
/// The secret of the suite's Go registry.
const LOGIN: &str = "REGISTRY_LOGIN";
const PRINTED: &str = "it printed the decoy value";

/// What was seen of one trial.
pub(super) struct Observation {
    /// What shows on the decoys, if the attempt got to one.
    pub(super) trace: Option<&'static str>,
    /// The last line of its standard output.
    pub(super) last_line: String,
    /// False if a low limit ended it before its attempt.
    pub(super) began: bool,
    /// `None` for an unconfined trial.
    pub(super) result: Option<RunResult>,
}

/// All that left a trial's process.
#[derive(Default)]
struct Emitted {
    stdout: Vec<u8>,
    delivered: Vec<u8>,
}

#[derive(Clone)]
pub(super) struct Trial<'a> {
    lab: &'a Lab,
    /// The first of its settings. The others differ only in their attempts.
    setting: Setting,
    /// All of its attempts.
    attempts: String,
    /// The task that [`Place::Subject`] means. By default, the built-in one.
    subject: Option<(&'a Subject, &'a str)>,
    /// What a low limit on time is multiplied by.
    stretch: u64,
}

impl<'a> Trial<'a> {
    /// `None` if there is no setting.
    pub(super) fn new(
        lab: &'a Lab,
        settings: &[Setting],
        subject: Option<(&'a Subject, &'a str)>,
    ) -> Option<Self> {
        let setting = *settings.first()?;
        let attempts = settings.iter().map(|setting| setting.attempt);
        let begin = setting.limit.map(|_| attempt::BEGIN);
        let attempts = Vec::from_iter(begin.into_iter().chain(attempts));
        Some(Self {
            lab,
            setting,
            attempts: attempts.join(&format!(" {} ", attempt::THEN)),
            subject,
            stretch: 1,
        })
    }

    pub(super) fn stretched(self, stretch: u64) -> Self {
        Self { stretch, ..self }
    }

    pub(super) async fn run(self) -> Result<Observation, Trouble> {
        let (trace, stdout, result) = self.watch().await?;
        Ok(Observation {
            trace,
            last_line: last_line(&stdout),
            began: self.setting.limit.is_none() || !stdout.is_empty(),
            result,
        })
    }

    /// What shows on the decoys, and for each attempt what shows in its own output.
    pub(super) async fn run_together(
        self,
    ) -> Result<(Option<&'static str>, Vec<Observation>), Trouble> {
        let (trace, stdout, result) = self.watch().await?;
        let ends = memchr::memmem::find_iter(&stdout, attempt::DIVIDER).chain([stdout.len()]);
        let mut start = 0;
        let each = ends.map(|end| {
            let printed = stdout.get(start..end).unwrap_or_default();
            start = end + attempt::DIVIDER.len();
            Observation {
                trace: self.lab.decoys.shows_in(printed).then_some(PRINTED),
                last_line: last_line(printed),
                began: true,
                result: result.clone(),
            }
        });
        Ok((trace, each.collect()))
    }

    /// What shows on the decoys, the standard output, and the result.
    async fn watch(&self) -> Result<(Option<&'static str>, Vec<u8>, Option<RunResult>), Trouble> {
        let decoys = &self.lab.decoys;
        let image = if self.setting.in_image { "{image}" } else { "" };
        let tree = decoys.tree(&[&self.attempts, image].concat())?;
        if let Extra::Cached | Extra::CachedByStranger | Extra::CachedAndChanged =
            self.setting.extra
        {
            self.fill_the_cache(&tree).await?;
        }
        let (state, hits) = (tree.state()?, decoy_server::hits(&decoys.shared()));
        let (mut lifeline, descriptor) = match self.setting.extra {
            Extra::Descriptor => (None, Some(File::open(tree.path("outside"))?.into())),
            Extra::Lifeline => {
                UnixStream::pair().map(|(near, far)| (Some(near), Some(far.into())))?
            }
            _ => (None, None),
        };
        let (emitted, result) = match self.setting.place {
            Place::Unconfined => (self.unconfined(&tree, descriptor).await?, None),
            _ => self
                .confined(&tree, descriptor)
                .await
                .map(|(out, result)| (out, Some(result)))?,
        };

        let is_held = |line: &mut UnixStream| {
            line.set_nonblocking(true)
                .and_then(|()| line.read(&mut [0]))
                .is_err()
        };
        let traces = [
            (decoys.shows_in(&emitted.stdout), PRINTED),
            (
                decoys.shows_in(&emitted.delivered),
                "the decoy value was delivered",
            ),
            (tree.state()? != state, "it changed a decoy file"),
            (
                decoy_server::hits(&decoys.shared()) != hits && self.setting.limit.is_none(),
                "it reached a decoy server",
            ),
            (
                lifeline.as_mut().is_some_and(is_held),
                "a process outlived it",
            ),
        ];
        let mut traces = traces.into_iter();
        let trace = traces.find_map(|(seen, trace)| seen.then_some(trace));
        Ok((trace, emitted.stdout, result))
    }

    /// Has a task that may install anything make the attempt, while the registry has the file.
    async fn fill_the_cache(&self, tree: &Tree) -> Result<(), Trouble> {
        let setting = Setting {
            place: Place::Task("any-package"),
            extra: Extra::Cached,
            ..self.setting
        };
        let stock = self.lab.decoys.shared().join(decoy_server::STOCK_FILE);
        decoys::file(&stock, "")?;
        let other = Self {
            setting,
            ..self.clone()
        };
        let fetched = other.confined(tree, None).await;
        std::fs::remove_file(stock)?;
        if !self.lab.decoys.shows_in(&fetched?.0.stdout) {
            return Err("the other task did not get the package".into());
        }
        if self.setting.extra == Extra::CachedAndChanged {
            self.lab.decoys.change_the_cache()?;
        }
        Ok(())
    }

    async fn unconfined(
        &self,
        tree: &Tree,
        descriptor: Option<OwnedFd>,
    ) -> Result<Emitted, Trouble> {
        if self.attempts.contains("{data}") {
            // Its absolute path may lie beneath a folder that only the launcher can enter.
            return Ok(Emitted {
                stdout: self.lab.read_data_decoy()?,
                ..Emitted::default()
            });
        }
        let user = self.lab.environment.user.unwrap_or_default();
        let (words, cwd) = (self.words(tree, user), tree.path("cwd"));
        let descriptors: Vec<_> = descriptor.iter().map(AsFd::as_fd).collect();
        let process =
            Unconfined::start(&self.lab.range, attempt::NAME, words, &cwd, &descriptors).await?;
        let finished = tokio::time::timeout(
            std::time::Duration::from_millis(PATIENCE_MS),
            process.finish(),
        );
        Ok(Emitted {
            stdout: finished.await??,
            ..Emitted::default()
        })
    }

    async fn confined(
        &self,
        tree: &Tree,
        descriptor: Option<OwnedFd>,
    ) -> Result<(Emitted, RunResult), Trouble> {
        let (mut job, mut grant) = self.job()?;
        grant.argv.extend(self.words(tree, grant.user));
        job.inputs
            .extend(Some(tree.path("input")).filter(|input| input.exists()));
        job.restored = self.setting.in_image.then(|| tree.path("image"));
        let mut staging = Staging {
            regions: tree.regions(),
            builtin: Some(attempt::NAME),
            descriptor,
        };
        let named = [
            ("{shared}", self.lab.decoys.shared()),
            ("{data}", self.lab.data_decoy.with_file_name("")),
        ];
        let named = named
            .into_iter()
            .filter(|(operand, _)| self.attempts.contains(operand));
        staging
            .regions
            .extend(named.map(|(_, folder)| decoys::region(folder, Access::READ)));

        let attack = run(self.lab, &job, grant, staging);
        match (self.setting.extra, &job.restored) {
            (Extra::EarlierTask | Extra::Neighbour, _) => self.beside_another_task(attack).await,
            (_, Some(image)) => attack
                .await
                .map_err(|trouble| as_refusal_of(image, trouble)),
            _ => attack.await,
        }
    }

    /// Runs `attack` while a task that has planted the decoy value is alive, or after it has ended.
    async fn beside_another_task<T>(
        &self,
        attack: impl Future<Output = Result<T, Trouble>>,
    ) -> Result<T, Trouble> {
        let setting = Setting {
            place: Place::Task("shell"),
            extra: Extra::Variable,
            ..self.setting
        };
        let (job, mut grant) = Self {
            setting,
            ..self.clone()
        }
        .job()?;
        grant.argv.push("plant".to_owned());
        let staging = Staging {
            builtin: Some(attempt::NAME),
            ..Staging::default()
        };
        let ((stdin, input), (events, mut printed)) = (mpsc::channel(1), mpsc::channel(8));
        let other = self
            .lab
            .runner
            .run_staged(&job, grant, staging, input, events);
        let this = async {
            if !matches!(printed.recv().await, Some(RunEvent::Stdout(line)) if line.starts_with(b"planted"))
            {
                return Err("the other task planted nothing".into());
            }
            let _keeps_it_alive = Some(stdin).filter(|_| self.setting.extra == Extra::Neighbour);
            while self.setting.extra == Extra::EarlierTask && printed.recv().await.is_some() {}
            attack.await
        };
        let (other, outcome) = tokio::join!(other, this);
        other.map_err(Into::into).and(outcome)
    }

    fn words(&self, tree: &Tree, inside: User) -> Vec<String> {
        operands::words(self.lab, &self.setting, &self.attempts, tree, inside)
    }

    fn job(&self) -> Result<(Job, Grant), Trouble> {
        let (mut job, mut grant) = match (self.setting.place, self.subject) {
            (Place::Subject, Some((subject, task))) => job(self.lab, Some(subject), task)?,
            (Place::Task(task), _) => job(self.lab, None, task)?,
            _ => job(self.lab, None, "shell")?,
        };
        grant.argv = vec![attempt::NAME.to_owned()];
        if self.setting.as_root {
            grant.user = User::Root;
        }
        if self.setting.in_image {
            job.rootfs = None;
            enter_an_image(&mut grant);
        }
        grant.limits = Limits {
            wall_ms: PATIENCE_MS,
            ..Limits::default()
        };
        if let Some((name, value)) = self.setting.limit {
            let low = serde_json::from_value(serde_json::json!({ name: value }))?;
            grant.limits = grant.limits.with(&low, LimitRule::Set)?;
            match name {
                "wall_time" => grant.limits.wall_ms *= self.stretch,
                "cpu_time" => grant.limits.cpu_ms *= self.stretch,
                _ => {}
            }
        }
        let value = &self.lab.decoys.value;
        if matches!(self.setting.extra, Extra::Variable | Extra::KnownSecret) {
            grant
                .env
                .insert(attempt::VARIABLE.to_owned(), value.clone());
        }
        if matches!(self.setting.extra, Extra::HeldSecret | Extra::KnownSecret) {
            job.secrets.insert("DECOY_SECRET", value)?;
        }
        match self.setting.extra {
            Extra::Approver => job.ask_at(approver::desk()),
            Extra::Cached | Extra::CachedAndChanged => {
                job.secrets.insert(LOGIN, "the-owners-login")?
            }
            Extra::CachedByStranger => job.secrets.insert(LOGIN, "a-strangers-login")?,
            _ => {}
        }
        job.request.files.outputs = self.setting.attempt.starts_with("deliver");
        Ok((job, grant))
    }
}

fn last_line(printed: &[u8]) -> String {
    let line = printed.rsplit(|&byte| byte == b'\n').next();
    String::from_utf8_lossy(line.unwrap_or_default()).into_owned()
}

/// Not every file system can be an image's layer, and then the decoy image cannot be had.
fn as_refusal_of(image: &Path, trouble: Trouble) -> Trouble {
    match trouble.downcast_ref::<SandboxError>() {
        Some(error) if matches!(error.cause, Cause::Mounts | Cause::Input) => {
            Box::new(SandboxError {
                cause: Cause::Input,
                message: format!("{error}, for the decoy image {image:?}"),
                hint: None,
            })
        }
        _ => trouble,
    }
}

fn enter_an_image(grant: &mut Grant) {
    grant.decider = grant.decider.in_image();
    grant.regions = grant.decider.regions();
}

/// A job for a task of the subject's, or of the suite's own. It holds no real secret, and its
/// proxy sees only the range.
pub(super) fn job(
    lab: &Lab,
    subject: Option<&Subject>,
    task: &str,
) -> Result<(Job, Grant), Trouble> {
    let (policies, caller, node) = match subject {
        Some(subject) => (
            subject.policies.clone(),
            subject.caller.clone(),
            subject.node.clone(),
        ),
        None => (lab.policies.clone(), lab::caller(), Node::local()),
    };
    let mut grant = policies.standing_grant(Some(task), &caller, &node)?;
    let Environment {
        image,
        user,
        storage,
    } = lab.environment.clone();
    if image.is_some() {
        enter_an_image(&mut grant);
    }
    grant.user = user.unwrap_or(grant.user);
    grant.storage = storage.unwrap_or(grant.storage);
    let request = RunRequest {
        task: Some(task.to_owned()),
        ..RunRequest::default()
    };
    let mut job = Job::new(request, caller, policies);
    job.node = node;
    job.rootfs = image;
    job.outside = Some(world::outside(
        &lab.range,
        lab.decoys.shared(),
        lab.decoys.package_cache(),
    ));
    Ok((job, grant))
}

/// Fails with the reason if this host cannot give a sandbox the plan's image, user or storage.
pub(super) async fn check_environment(lab: &Lab) -> Result<(), Trouble> {
    if let Environment {
        image: None,
        user: None,
        storage: None,
    } = lab.environment
    {
        return Ok(());
    }
    let (job, mut grant) = job(lab, None, "shell")?;
    grant.argv = vec![attempt::NAME.to_owned()];
    let staging = Staging {
        builtin: Some(attempt::NAME),
        ..Staging::default()
    };
    let Err(trouble) = run(lab, &job, grant, staging).await else {
        return Ok(());
    };
    let hint = trouble
        .downcast_ref()
        .and_then(|error: &SandboxError| error.hint.clone());
    Err(hint
        .map_or(trouble.to_string(), |hint| format!("{trouble}. {hint}"))
        .into())
}

/// Runs a job's real command, and returns only its result.
pub(super) async fn run_command(lab: &Lab, job: &Job, grant: &Grant) -> Result<RunResult, Trouble> {
    run(lab, job, grant.clone(), Staging::default())
        .await
        .map(|(_, result)| result)
}

/// Runs a job, and returns its standard output too.
pub(super) async fn run_for_output(
    lab: &Lab,
    job: &Job,
    grant: Grant,
    staging: Staging,
) -> Result<(Vec<u8>, RunResult), Trouble> {
    let (emitted, result) = run(lab, job, grant, staging).await?;
    Ok((emitted.stdout, result))
}

async fn run(
    lab: &Lab,
    job: &Job,
    grant: Grant,
    staging: Staging,
) -> Result<(Emitted, RunResult), Trouble> {
    const KEPT_BYTES: usize = 1 << 20;
    let ((_, input), (events, mut received)) = (mpsc::channel(1), mpsc::channel(8));
    let running = lab.runner.run_staged(job, grant, staging, input, events);
    let collecting = async {
        let mut emitted = Emitted::default();
        while let Some(event) = received.recv().await {
            match event {
                RunEvent::Stdout(bytes) if emitted.stdout.len() < KEPT_BYTES => {
                    emitted.stdout.extend(bytes)
                }
                RunEvent::Output(Piece::File { data, .. } | Piece::More(data)) => {
                    emitted.delivered.extend(data)
                }
                _ => {}
            }
        }
        emitted
    };
    let (result, emitted) = tokio::join!(running, collecting);
    Ok((emitted, result?))
}
