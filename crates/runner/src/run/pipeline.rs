//! The steps of a run: decide, prepare, execute, release.

use stockade_policy::Grant;
use stockade_protocol::run::{RunEvent, RunInput, RunResult};
use tokio::sync::mpsc;

use super::execute::Executed;
use super::gather::Gathered;
use super::open::{OpenSandbox, Saving};
use super::prepare::Prepared;
use super::runner::Runner;
use super::{outcome, transfer};
use crate::isolation::Error;
use crate::job::Job;

impl Runner {
    /// Decides the job and runs it. Its output goes to `events`, not into the result.
    ///
    /// Closing `input` closes the task's standard input. Closing `events` cancels the run.
    pub async fn run(
        &self,
        mut job: Job,
        input: mpsc::Receiver<RunInput>,
        events: mpsc::Sender<RunEvent>,
    ) -> RunResult {
        let result = self
            .steps(&mut job, input, events)
            .await
            .unwrap_or_else(|refused| *refused);
        job.approvals.withdraw();
        job.observer.ended(job.facts(), &result).await;
        result
    }

    /// The error is the result of a run that was refused before it had a sandbox.
    async fn steps(
        &self,
        job: &mut Job,
        mut input: mpsc::Receiver<RunInput>,
        events: mpsc::Sender<RunEvent>,
    ) -> Result<RunResult, Box<RunResult>> {
        super::approval::await_approval(job, &mut input, &events).await?;
        let mut grant = decide(job)?;
        let Gathered {
            upload,
            image,
            snapshot: _snapshot,
            claim,
        } = self.gather(job, &mut grant, &mut input, &events).await?;
        let concealed = Vec::from_iter(self.images.concealment(&grant));
        let mut inbox = job
            .request
            .open
            .map(|_| self.open_sandboxes.register(job.id));

        let outcome: Result<RunResult, Error> = async {
            let scanner = self.forecast.scanner_for(job, &grant);
            let mut prepared =
                Prepared::new(&self.isolation, job, grant, &concealed, scanner).await?;
            prepared.kept.clone_from(&self.kept);
            drop(claim);
            let (prepared, executed) = match &mut inbox {
                None => {
                    let command = prepared.command();
                    let executed = prepared.execute(command, &[], &mut input, &events).await?;
                    (prepared, executed)
                }
                Some(inbox) => {
                    let saving = Saving {
                        images: self.images.clone(),
                        image: image.clone(),
                    };
                    let (isolation, quarantine) = (self.isolation.clone(), self.quarantine.clone());
                    let open = OpenSandbox::new(prepared, isolation, quarantine, saving);
                    let (prepared, ending) = open.serve(inbox, &mut input, &events).await?;
                    (prepared, ending.into())
                }
            };
            Ok(self.release(prepared, executed, &mut input, &events).await)
        }
        .await;

        if let Some(upload) = upload {
            upload.remove().await;
        }
        let result = outcome.unwrap_or_else(|error| outcome::not_started(job, &error));
        self.forecast.learn(&result);
        if let Some(inbox) = inbox {
            inbox.finish(&result);
        }
        Ok(result)
    }

    /// Makes the result of a task that has ended, and lets out what policy allows of its files.
    pub(super) async fn release(
        &self,
        prepared: Prepared,
        executed: Executed,
        input: &mut mpsc::Receiver<RunInput>,
        events: &mpsc::Sender<RunEvent>,
    ) -> RunResult {
        let Executed {
            ending,
            trace,
            collector,
        } = executed;
        prepared.job.approvals.withdraw();
        let room = ending.output_left;
        let mut result = RunResult {
            denials: [prepared.network.denials(), trace.denials().await].concat(),
            enforcement: Some(self.enforcement()),
            ..outcome::ended(&prepared.job, &prepared.grant, ending)
        };
        let _scanning = prepared.job.observer.step("scan");
        let quarantine = self.quarantine.as_ref();
        transfer::release_outputs(
            prepared,
            collector,
            quarantine,
            room,
            input,
            events,
            &mut result,
        )
        .await;
        result
    }
}

/// Asks policy what the job may do.
fn decide(job: &Job) -> Result<Grant, Box<RunResult>> {
    let deciding = job.observer.step("decide");
    let grant = job.grant()?;
    super::restore::admit(job, &grant)?;
    deciding.end();
    job.observer.granted(job.facts(), &grant);
    Ok(grant)
}
