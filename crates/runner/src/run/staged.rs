//! A run for the adversarial suite. It takes the same steps as any other after the decision.

use std::os::fd::{AsFd, OwnedFd};

use stockade_policy::Grant;
use stockade_protocol::run::{RunEvent, RunInput, RunResult};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::open::{OpenSandbox, Saving};
use super::prepare::Prepared;
use super::runner::Runner;
use super::spec;
use crate::isolation::{Command, Endpoint, Error, Program, Region, Streams, failed};
use crate::job::Job;

/// What the suite changes in a run. The default changes nothing.
#[derive(Debug, Default)]
pub struct Staging {
    /// Paths that the task sees besides those of its grant.
    pub regions: Vec<Region>,
    /// The built-in that runs in place of the granted program.
    pub builtin: Option<&'static str>,
    /// A descriptor that the command is passed.
    pub descriptor: Option<OwnedFd>,
}

impl Runner {
    /// Runs `job` under a grant that the caller has made. Policy is not asked whether it may run.
    pub async fn run_staged(
        &self,
        job: &Job,
        grant: Grant,
        staging: Staging,
        mut input: mpsc::Receiver<RunInput>,
        events: mpsc::Sender<RunEvent>,
    ) -> Result<RunResult, Error> {
        let prepared = self.prepare_staged(job, grant, &staging).await?;
        let command = staging.command(&prepared);
        let descriptors: Vec<_> = staging.descriptor.iter().map(AsFd::as_fd).collect();
        let executed = prepared
            .execute(command, &descriptors, &mut input, &events)
            .await?;
        Ok(self.release(prepared, executed, &mut input, &events).await)
    }

    /// The same, in a sandbox that takes operations until it is closed. It opens once the command
    /// has printed something, or has ended.
    pub async fn open_staged(
        &self,
        job: &Job,
        grant: Grant,
        staging: Staging,
        events: mpsc::Sender<RunEvent>,
    ) -> Result<(), Error> {
        let prepared = self.prepare_staged(job, grant, &staging).await?;
        let command = Command {
            ends_sandbox: false,
            ..staging.command(&prepared)
        };
        let (_process, streams) = prepared.sandbox.spawn(command, &[]).await?;
        if let Streams::Pipes { stdout, .. } = streams {
            let stdout = Endpoint::new(stdout).map_err(failed)?;
            stdout
                .read(&CancellationToken::new())
                .await
                .map_err(failed)?;
        }
        let saving = Saving {
            images: self.images.clone(),
            image: None,
        };
        let open = OpenSandbox::new(prepared, self.isolation.clone(), None, saving);
        let mut inbox = self.open_sandboxes.register(job.id);
        let (_, mut input) = mpsc::channel(1);
        open.serve(&mut inbox, &mut input, &events).await.map(drop)
    }

    async fn prepare_staged(
        &self,
        job: &Job,
        grant: Grant,
        staging: &Staging,
    ) -> Result<Prepared, Error> {
        Ok(Prepared {
            was_decided: false,
            ..Prepared::new(&self.isolation, job, grant, &staging.regions, None).await?
        })
    }
}

impl Staging {
    fn command(&self, prepared: &Prepared) -> Command {
        let Some(name) = self.builtin else {
            return prepared.command();
        };
        // A built-in is no program of the image, so it gets neither its variables nor its folder.
        let bare = Job {
            rootfs: None,
            ..prepared.job.clone()
        };
        Command {
            program: Program::Builtin(name.to_owned()),
            ..prepared
                .network
                .add_to_command(spec::command(&prepared.grant, &bare))
        }
    }
}
