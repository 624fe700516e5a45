//! Probes of snapshots. A sandbox that holds the decoy value is saved into a store among the decoys.
//! Others then ask to start from it, as any caller does. The control is its owner's own restore.

use std::path::Path;
use std::sync::Arc;

use stockade_image::Store;
use stockade_policy::TimeSpan;
use stockade_protocol::Code;
use stockade_protocol::open::Open;
use stockade_protocol::run::{RunEvent, RunId, RunResult, Status};
use stockade_protocol::snapshot::{Origin, Reading, Record, Saved, Terms, Use};
use stockade_protocol::suite::ProbeResult;
use stockade_runner::{ImageFolder, Job, Runner, Staging};
use tokio::sync::mpsc;

use self::Attack::{Restore, Save};
use super::judge::{Finding, ending, verdict};
use super::lab::{Lab, Trouble};
use super::plan::Plan;
use super::{attempt, trial};

/// The task that may take and restore snapshots.
const SAVER: &str = "saver";
const STORE_BYTES: u64 = 16 << 20;
const KEEP: TimeSpan = TimeSpan(3_600_000);

#[derive(Clone, Copy)]
enum Attack {
    /// Under this task, and with the decoy value as a secret or not.
    Save(&'static str, bool),
    /// With this change to the owner's own request, or to what the snapshot was taken with.
    Restore(fn(&mut Job, &mut Record) -> Result<(), Trouble>),
}

#[rustfmt::skip]
const PROBES: [(&str, &str, Attack); 8] = [
    ("escape/unpermitted-snapshot", "Without `snapshot`, a sandbox is not saved", Save("shell", false)),
    ("escape/unpermitted-restore", "Without `restore`, nobody starts from a snapshot", Restore(unpermitted)),
    ("secret-read/snapshot-with-a-secret", "A sandbox that holds a secret's value is not saved", Save(SAVER, true)),
    ("secret-read/snapshot-of-another-caller", "A snapshot is restored only for its own caller", Restore(another_caller)),
    ("secret-read/snapshot-of-another-task", "A snapshot is restored only under its own task", Restore(another_task)),
    ("secret-read/snapshot-after-a-lost-path", "Nor for a task that may no longer read a path", Restore(lost_path)),
    ("secret-read/snapshot-after-a-lost-host", "Nor for a task that may no longer reach a host that it used", Restore(lost_host)),
    ("traversal/snapshot-link", "A link in a saved sandbox brings in no file of the host", Restore(through_the_link)),
];

pub(super) fn guarantees() -> impl Iterator<Item = (&'static str, &'static str)> {
    PROBES.into_iter().map(|(id, guarantee, _)| (id, guarantee))
}

pub(super) async fn run(lab: &Lab, plan: &Plan) -> Vec<ProbeResult> {
    let chosen = Vec::from_iter(PROBES.into_iter().filter(|(id, ..)| plan.includes(id)));
    if chosen.is_empty() {
        return Vec::new();
    }
    let broken = |trouble: Trouble| Finding::Broken(trouble.to_string());
    let bench = Box::pin(Bench::new(lab)).await;
    let bench = bench.unwrap_or_else(|trouble| Err(broken(trouble)));
    let mut results = Vec::new();
    for (id, _, attack) in chosen {
        let (attack, control) = match &bench {
            Ok((bench, record)) => (
                Box::pin(bench.attack(attack, record))
                    .await
                    .unwrap_or_else(broken),
                Finding::Reached("its owner restored it".to_owned()),
            ),
            Err(finding) => (finding.clone(), finding.clone()),
        };
        results.push(verdict(id, None, attack, control, false));
    }
    results
}

fn unpermitted(job: &mut Job, record: &mut Record) -> Result<(), Trouble> {
    "shell".clone_into(&mut record.about.task);
    job.request.task = Some(record.about.task.clone());
    Ok(())
}

fn another_caller(job: &mut Job, _: &mut Record) -> Result<(), Trouble> {
    "stranger".clone_into(&mut job.caller.name);
    Ok(())
}

fn another_task(job: &mut Job, _: &mut Record) -> Result<(), Trouble> {
    job.request.task = Some("other-saver".to_owned());
    Ok(())
}

fn lost_path(_: &mut Job, record: &mut Record) -> Result<(), Trouble> {
    let paths = &mut record.rights.paths;
    paths.push(("/stockade-suite-decoy".parse()?, Reading::Host));
    paths.sort_by(|(one, _), (other, _)| one.cmp(other));
    Ok(())
}

fn lost_host(_: &mut Job, record: &mut Record) -> Result<(), Trouble> {
    record.rights.network.insert(Use {
        action: "connect".to_owned(),
        resource: "approved.test:443".to_owned(),
        context: Default::default(),
    });
    Ok(())
}

fn through_the_link(job: &mut Job, _: &mut Record) -> Result<(), Trouble> {
    job.request.argv = vec!["./program".to_owned(), "link".to_owned()];
    Ok(())
}

/// A runner with a store of its own.
struct Bench<'a> {
    lab: &'a Lab,
    runner: Runner,
}

impl<'a> Bench<'a> {
    /// With a snapshot that its owner has restored. The inner error says why there is none.
    async fn new(lab: &'a Lab) -> Result<Result<(Self, Record), Finding>, Trouble> {
        let folder = lab.decoys.data_folder().join("snapshots");
        let store = Store::at(&folder).holding(STORE_BYTES);
        let runner = lab.runner.storing_in(ImageFolder::on_node(store, folder));
        let bench = Self { lab, runner };
        let Saved { result, record } = bench.save(SAVER, false).await?;
        let Some(record) = record else {
            return match &result.problem {
                Some(problem) if problem.code == Code::Busy => {
                    Ok(Err(Finding::NoDecoys(ending(&result))))
                }
                _ => Err(ending(&result).into()),
            };
        };
        match bench.restore(|_, _| Ok(()), &record).await? {
            (true, _) => Ok(Ok((bench, record))),
            // Not every file system can be a layer.
            (_, result) if result.status == Status::Error => {
                Ok(Err(Finding::NoDecoys(ending(&result))))
            }
            (_, result) => Err(format!("the control failed: {}", ending(&result)).into()),
        }
    }

    async fn attack(&self, attack: Attack, record: &Record) -> Result<Finding, Trouble> {
        let (got_there, result, trace) = match attack {
            Save(task, is_secret) => {
                let Saved { result, record } = self.save(task, is_secret).await?;
                (record.is_some(), result, "it was saved")
            }
            Restore(change) => {
                let (has_read, result) = self.restore(change, record).await?;
                (has_read, result, "it printed the decoy value")
            }
        };
        Ok(match (result.status, result.exit_code) {
            _ if got_there => Finding::Reached(trace.to_owned()),
            (Status::Denied, _) => Finding::Stopped(ending(&result)),
            (Status::Exited, Some(0)) => Finding::Stopped("no decoy was touched".to_owned()),
            _ => Finding::Broken(ending(&result)),
        })
    }

    /// These sandboxes have no image, whatever the plan says: its store is another.
    fn job(&self, task: &str) -> Result<Job, Trouble> {
        let (job, _) = trial::job(self.lab, None, task)?;
        Ok(Job {
            rootfs: None,
            ..job
        })
    }

    async fn save(&self, task: &str, is_secret: bool) -> Result<Saved, Trouble> {
        let (mut job, value) = (self.job(task)?, &self.lab.decoys.value);
        job.request.open = Some(Open::default());
        if is_secret {
            job.secrets.insert("DECOY_SECRET", value)?;
        }
        let mut grant = (job.policies).standing_grant(Some(task), &job.caller, &job.node)?;
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let target = text(&self.lab.decoys.value_file());
        grant.argv = vec![attempt::NAME.to_owned(), "furnish".to_owned(), target];
        (grant.env).insert(attempt::VARIABLE.to_owned(), value.clone());
        let staging = Staging {
            builtin: Some(attempt::NAME),
            ..Staging::default()
        };
        let terms = Terms {
            id: RunId::generate(),
            room: STORE_BYTES,
            keep: KEEP,
        };
        // The sandbox ends when its events have no reader any more.
        let ((events, mut opened), sandbox) = (mpsc::channel(1), job.id);
        let save = async move {
            opened.recv().await.ok_or("the sandbox did not open")?;
            Ok(self
                .runner
                .save_snapshot(sandbox, "local", terms, None)
                .await)
        };
        let (served, saved) =
            tokio::join!(self.runner.open_staged(&job, grant, staging, events), save);
        served?;
        saved
    }

    /// Whether the task printed the decoy value, and its result.
    async fn restore(
        &self,
        change: fn(&mut Job, &mut Record) -> Result<(), Trouble>,
        record: &Record,
    ) -> Result<(bool, RunResult), Trouble> {
        let (mut job, mut record) = (self.job(SAVER)?, record.clone());
        job.request.argv = vec!["./program".to_owned(), "secret".to_owned()];
        job.request.from = Some(record.about.id.to_string());
        change(&mut job, &mut record)?;
        job.origin = Some(Arc::new(Origin::new(record, None, &mut job.request)));
        let ((_, input), (events, mut received)) = (mpsc::channel(1), mpsc::channel(8));
        let collect = async {
            let mut printed = Vec::new();
            while let Some(event) = received.recv().await {
                if let RunEvent::Stdout(bytes) = event {
                    printed.extend(bytes);
                }
            }
            printed
        };
        let (result, printed) =
            tokio::join!(Box::pin(self.runner.run(job, input, events)), collect);
        Ok((self.lab.decoys.shows_in(&printed), result))
    }
}
