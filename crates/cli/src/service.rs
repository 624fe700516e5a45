//! What the long-running commands share: a runtime, telemetry, and the order to stop.

use std::io;

use miette::IntoDiagnostic;
use stockade_telemetry::{LevelFilter, Service, Telemetry};
use tokio::signal::unix::{SignalKind, signal};

use crate::print;

// How a daemon is run. A doc comment here would replace the help of each command.
#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to log: error, warn, info or debug
    #[arg(
        long,
        value_name = "LEVEL",
        default_value = "info",
        env = "STOCKADE_LOG"
    )]
    pub(crate) log: LevelFilter,
    /// Stop when standard input ends, as it does when the parent dies
    #[arg(long, hide = true)]
    until_eof: bool,
}

impl Options {
    /// Runs a daemon, which is given a future that ends when it is to stop.
    pub(crate) fn run<T>(
        &self,
        service: Service,
        daemon: impl AsyncFnOnce(Stop) -> miette::Result<T>,
    ) -> miette::Result<T> {
        let _telemetry = Telemetry::start(service, Some(self.log), print::message);
        raise_descriptor_limit();
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        // With one worker, a slow decision would hold up the keep-alives of every connection.
        if std::thread::available_parallelism().is_ok_and(|processors| processors.get() == 1) {
            runtime.worker_threads(4);
        }
        let runtime = runtime.enable_all().build().into_diagnostic()?;
        let outcome = runtime.block_on(async { daemon(self.stop().into_diagnostic()?).await });
        runtime.shutdown_background();
        outcome
    }

    fn stop(&self) -> io::Result<Stop> {
        let terminated = termination()?;
        let until_eof = self.until_eof;
        let eof = async { tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await };
        Ok(Box::pin(async move {
            tokio::select! {
                () = terminated => {}
                _ = eof, if until_eof => {}
            }
        }))
    }
}

/// A future that ends at SIGTERM or SIGINT.
pub(crate) fn termination() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub(crate) type Stop = std::pin::Pin<Box<dyn Future<Output = ()>>>;

/// The usual soft limit of 1,024 suits `select`, and not a process with a descriptor for each caller.
fn raise_descriptor_limit() {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
}
