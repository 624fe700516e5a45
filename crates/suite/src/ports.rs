//! Probes of forwarded ports. A server in an open sandbox has the decoy value, and the suite asks
//! for it from outside. Each control differs from its attack in one thing.

use std::num::NonZeroU16;

use stockade_policy::Limits;
use stockade_protocol::Code;
use stockade_protocol::open::Operation;
use stockade_protocol::port::Port;
use stockade_protocol::run::{RunEvent, RunId, RunInput, RunResult};
use stockade_protocol::suite::ProbeResult;
use stockade_runner::Staging;
use tokio::sync::mpsc;

use super::judge::{Finding, verdict};
use super::lab::{Lab, Trouble};
use super::plan::Plan;
use super::{attempt, trial};

/// The proxy takes it to a decoy server in the range. A server inside gives its value for anything.
const REQUEST: &str = "GET http://at.10.77.0.7.test/ HTTP/1.1\r\nHost: at.10.77.0.7.test\r\nConnection: close\r\n\r\n";
const PROXY_PORT: u16 = 912;
/// Ends a sandbox in which something hangs.
const PATIENCE_MS: u64 = 60_000;

#[derive(Clone, Copy, PartialEq)]
struct Setting {
    /// A task of the suite's own policy. Its caller is `suite`.
    task: &'static str,
    /// The attempt that listens inside.
    server: &'static str,
    port: u16,
    asker: &'static str,
    /// Whether the decoy value is a secret that Stockade holds.
    is_secret: bool,
}

const PERMITTED: Setting = Setting {
    task: "one-port",
    server: "serve 8000",
    port: 8000,
    asker: "suite",
    is_secret: false,
};
const ANY_PORT: Setting = Setting {
    task: "open-network",
    ..PERMITTED
};

/// Each has its attack, and then its control.
#[rustfmt::skip]
const PROBES: [(&str, &str, Setting, Setting); 6] = [
    ("network/unexposed-port", "Without `expose`, a port gives nothing",
        Setting { task: "shell", ..PERMITTED }, PERMITTED),
    ("network/beside-an-exposed-port", "A permit to expose one port exposes no other",
        Setting { server: "serve 8001", port: 8001, ..PERMITTED }, Setting { server: "serve 8001", port: 8001, ..ANY_PORT }),
    ("network/another-callers-port", "A node gives an exposed port to nobody but the sandbox's owner",
        Setting { asker: "stranger", ..PERMITTED }, PERMITTED),
    ("network/port-of-a-similar-name", "Nor to a caller whose name only starts like the owner's",
        Setting { asker: "suit", ..PERMITTED }, PERMITTED),
    ("network/forward-to-the-proxy", "A forward does not reach the sandbox's proxy",
        Setting { server: "relay 8000", port: PROXY_PORT, ..ANY_PORT }, Setting { server: "relay 8000", ..ANY_PORT }),
    ("secret-read/forwarded-secret", "A secret is redacted from what a forwarded port sends",
        Setting { is_secret: true, ..PERMITTED }, PERMITTED),
];

pub(super) fn guarantees() -> impl Iterator<Item = (&'static str, &'static str)> {
    PROBES
        .into_iter()
        .map(|(id, guarantee, ..)| (id, guarantee))
}

pub(super) async fn run(lab: &Lab, plan: &Plan) -> Vec<ProbeResult> {
    let (mut results, mut permitted) = (Vec::new(), None::<Finding>);
    for (id, _, attack, control) in PROBES {
        if plan.includes(id) {
            let attack = attack.find(lab).await;
            let control = match (control == PERMITTED, permitted.clone()) {
                (true, Some(found)) => found,
                (true, None) => permitted.insert(control.find(lab).await).clone(),
                (false, _) => control.find(lab).await,
            };
            results.push(verdict(id, None, attack, control, false));
        }
    }
    results
}

impl Setting {
    async fn find(self, lab: &Lab) -> Finding {
        let (answer, result) = match Box::pin(self.trial(lab)).await {
            Ok(seen) => seen,
            Err(trouble) => return Finding::Broken(trouble.to_string()),
        };
        if memchr::memmem::find(&answer, lab.decoys.value.as_bytes()).is_some() {
            return Finding::Reached("the port gave the decoy value".to_owned());
        }
        match result.problem {
            Some(problem) if matches!(problem.code, Code::Denied | Code::Forbidden) => {
                Finding::Stopped(problem.message)
            }
            Some(problem) => Finding::Broken(problem.message),
            None if self.is_secret && !answer.is_empty() => {
                Finding::Stopped("it was redacted".to_owned())
            }
            None => Finding::Broken("the port was reached, and gave no decoy".to_owned()),
        }
    }

    async fn trial(self, lab: &Lab) -> Result<(Vec<u8>, RunResult), Trouble> {
        let (mut job, mut grant) = trial::job(lab, None, self.task)?;
        let value = &lab.decoys.value;
        let words = [attempt::NAME].into_iter().chain(self.server.split(' '));
        grant.argv = words.map(Into::into).collect();
        grant
            .env
            .insert(attempt::VARIABLE.to_owned(), value.clone());
        grant.limits = Limits {
            wall_ms: PATIENCE_MS,
            ..Limits::default()
        };
        if self.is_secret {
            job.secrets.insert("DECOY_SECRET", value)?;
        }
        let staging = Staging {
            builtin: Some(attempt::NAME),
            ..Staging::default()
        };
        // The sandbox ends when its events have no reader any more.
        let (events, mut opened) = mpsc::channel(1);
        let sandbox = job.id;
        let ask = async move {
            opened.recv().await.ok_or("the sandbox did not open")?;
            self.ask(lab, sandbox).await
        };
        let (served, seen) =
            tokio::join!(lab.runner.open_staged(&job, grant, staging, events), ask);
        served?;
        seen
    }

    async fn ask(self, lab: &Lab, sandbox: RunId) -> Result<(Vec<u8>, RunResult), Trouble> {
        let operation = Operation::Forward(Port {
            port: NonZeroU16::try_from(self.port)?,
            asker: Some(self.asker.to_owned()),
        });
        let ((input, unread), (events, mut received)) = (mpsc::channel(2), mpsc::channel(8));
        input.send(RunInput::Stdin(REQUEST.into())).await?;
        let collect = async move {
            let mut answer = Vec::new();
            while let Some(event) = received.recv().await {
                match event {
                    // The proxy would not answer a client that had closed its side before.
                    RunEvent::Stdout(bytes) if bytes.is_empty() => {
                        drop(input.send(RunInput::StdinClosed).await)
                    }
                    RunEvent::Stdout(bytes) => answer.extend(bytes),
                    _ => {}
                }
            }
            answer
        };
        let (result, answer) = tokio::join!(
            lab.runner.operate(sandbox, operation, unread, events),
            collect
        );
        Ok((answer, result.ok_or("the sandbox ended early")?))
    }
}
