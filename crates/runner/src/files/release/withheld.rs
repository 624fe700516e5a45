//! Writes a run's withheld files to the quarantine. If that fails, only the copies are lost: the
//! run goes on.

use std::io;

use bytes::Bytes;
use stockade_protocol::run::{Output, RunId};

use crate::files::quarantine::{Intake, Quarantine};

/// One run's way into the quarantine.
pub(super) struct Withheld<'a> {
    run: RunId,
    /// `None` if this host has no quarantine, or once it has failed.
    quarantine: Option<&'a Quarantine>,
    /// Opened for the first withheld file.
    intake: Option<Intake>,
}

impl<'a> Withheld<'a> {
    pub(super) fn new(run: RunId, quarantine: Option<&'a Quarantine>) -> Self {
        Self {
            run,
            quarantine,
            intake: None,
        }
    }

    /// Starts a file, and says whether the quarantine takes it.
    pub(super) async fn begin(&mut self, output: &Output) -> bool {
        let Some(quarantine) = self.quarantine.cloned() else {
            return false;
        };
        let run = self.run;
        let record = Output {
            quarantined: true,
            ..output.clone()
        };
        let begin = move |intake: &mut Option<Intake>| match intake {
            Some(intake) => intake.begin(record),
            None => intake.insert(quarantine.intake(run)?).begin(record),
        };
        match blocking(self.intake.take(), begin).await {
            Ok((intake, is_taken)) => {
                self.intake = intake;
                is_taken
            }
            Err(error) => {
                self.give_up(&error);
                false
            }
        }
    }

    /// Adds to the file that was begun, and says whether the quarantine still has that file.
    pub(super) async fn write(&mut self, data: Bytes) -> bool {
        if let Some(intake) = self.intake.take() {
            match blocking(intake, move |intake| intake.write(&data)).await {
                Ok((intake, ())) => self.intake = Some(intake),
                Err(error) => self.give_up(&error),
            }
        }
        self.intake.is_some()
    }

    /// Says whether the files that were taken would survive a power cut, where that is promised.
    pub(super) async fn sync(&mut self) -> bool {
        let Some(intake) = self.intake.take() else {
            return true;
        };
        match blocking(intake, |intake| intake.sync()).await {
            Ok((intake, ())) => self.intake = Some(intake),
            Err(error) => self.give_up(&error),
        }
        self.intake.is_some()
    }

    fn give_up(&mut self, error: &io::Error) {
        tracing::warn!(run = %self.run, %error, "withheld files could not be quarantined");
        self.quarantine = None;
    }
}

/// Runs blocking work on `state` off the runtime's threads, and gives the state back.
async fn blocking<S: Send + 'static, T: Send + 'static>(
    mut state: S,
    work: impl FnOnce(&mut S) -> io::Result<T> + Send + 'static,
) -> io::Result<(S, T)> {
    tokio::task::spawn_blocking(move || work(&mut state).map(|value| (state, value))).await?
}
