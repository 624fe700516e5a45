//! The operations that reach a server inside an open sandbox.

use std::borrow::Cow;
use std::future::pending;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use stockade_egress::{Visit, VisitError};
use stockade_policy::{PolicySet, Witness};
use stockade_protocol::port::{MOST_CONNECTIONS, Port};
use stockade_protocol::run::{RunEvent, RunInput, RunResult, Status};
use stockade_protocol::{Code, Problem};
use stockade_scan::Redactor;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::sandbox::OpenSandbox;
use crate::isolation::{Guard, is_on};
use crate::run::in_force::InForce;

/// Where a server is looked for, in this order.
const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];
/// For a server whose queue of connections is full.
const CONNECT_TIME: Duration = Duration::from_secs(30);
/// How long bytes that could start a secret wait for more. They may be the end of an answer.
const HOLD_TIME: Duration = Duration::from_millis(50);

impl OpenSandbox {
    /// Says that the port may be reached, and lasts for as long as it may.
    pub(super) async fn expose(
        &self,
        port: &Port,
        events: &mpsc::Sender<RunEvent>,
    ) -> Option<RunResult> {
        let announce = async {
            drop(events.send(RunEvent::Opened(self.run.job.id)).await);
            pending().await
        };
        self.while_permitted(port, events, announce).await
    }

    /// Carries one connection, until both of its directions have ended.
    pub(super) async fn forward(
        &self,
        port: &Port,
        input: mpsc::Receiver<RunInput>,
        events: &mpsc::Sender<RunEvent>,
    ) -> Option<RunResult> {
        let (mut opened, id) = (None, self.run.job.id);
        let carry = async {
            let visit = match self.connect(port.port.get()).await {
                Ok(visit) => &*opened.insert(visit),
                Err(problem) => return self.refuse(problem),
            };
            drop(events.send(RunEvent::Opened(id)).await);
            match tokio::try_join!(pass_in(input, visit), self.pass_out(visit, events)) {
                // The limit ends the sandbox, and the caller is told so.
                _ if self.run.network.is_limit_reached() => pending().await,
                Ok(_) => self.success(id),
                Err(error) => {
                    let message = format!("a connection to port {} broke: {error}", port.port);
                    self.failure(Status::Cancelled, Code::Cancelled.problem(message))
                }
            }
        };
        let result = self.while_permitted(port, events, carry).await;
        let is_complete = matches!(&result, Some(result) if result.status == Status::Exited);
        if let Some(visit) = opened.filter(|_| !is_complete) {
            visit.reset();
        }
        result
    }

    pub(super) fn too_many_connections(&self) -> RunResult {
        let message = format!("the sandbox has {MOST_CONNECTIONS} forwarded connections open");
        self.refuse(Code::Busy.problem(message).hint("Close one."))
    }

    /// Starts `work` if the policy exposes the port, and drops it once that ends or the sandbox expires.
    /// There is no result if the caller or the sandbox has gone.
    async fn while_permitted(
        &self,
        port: &Port,
        events: &mpsc::Sender<RunEvent>,
        work: impl Future<Output = RunResult>,
    ) -> Option<RunResult> {
        let job = &self.run.job;
        let mut in_force = InForce::new(job);
        let refusal = self.refusal_of_asker(port);
        if let Some(refusal) =
            refusal.or_else(|| self.denial(&in_force.policies, port, job.observer.witness()))
        {
            return Some(refusal);
        }
        let withdrawal = async {
            loop {
                in_force.changed().await;
                if let Some(denial) = self.denial(&in_force.policies, port, None) {
                    return denial;
                }
            }
        };
        tokio::select! {
            biased;
            denial = withdrawal => Some(denial),
            expiry = self.expiry() => expiry.map(|(limit, problem)| RunResult {
                limits_hit: vec![limit],
                ..self.failure(Status::Limit, problem)
            }),
            () = events.closed() => None,
            result = work => Some(result),
        }
    }

    /// A replica has checked this already. A delegate owns the sandboxes of `DELEGATE/USER`.
    fn refusal_of_asker(&self, port: &Port) -> Option<RunResult> {
        let (job, asker) = (&self.run.job, port.asker.as_deref()?);
        let rest = job.caller.name.strip_prefix(asker);
        let is_owner = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        (!is_owner && is_on(Guard::PortOwner)).then(|| {
            let message = format!("sandbox {} is another caller's", job.id);
            self.failure(Status::Denied, Code::Forbidden.problem(message))
        })
    }

    /// Every denial is put on record. `witness` also hears of a permit.
    fn denial(
        &self,
        policies: &Arc<PolicySet>,
        Port { port, .. }: &Port,
        witness: Option<Arc<dyn Witness>>,
    ) -> Option<RunResult> {
        let (job, grant) = (&self.run.job, &self.run.grant);
        let decider = match policies.decider(Some(&grant.task), &job.caller, &job.node) {
            Ok(decider) => decider.witnessed(witness),
            Err(gone) => return Some(self.refuse(gone.into())),
        };
        let denial = decider.expose(&grant.image_name(), port.get()).err();
        let denial = denial.filter(|_| is_on(Guard::PortPermit))?;
        let log = job.observer.witness();
        log.inspect(|log| log.denied(&denial));
        let usual_hint = || match job.revision {
            0 => format!("Create the sandbox with --expose {port}."),
            _ => "The task needs a permit for the action `expose`.".to_owned(),
        };
        let problem = Problem {
            hint: denial
                .advice
                .clone()
                .or((!denial.is_forbid()).then(usual_hint)),
            ..Code::Denied.problem(&denial)
        };
        Some(RunResult {
            denials: vec![denial],
            ..self.failure(Status::Denied, problem)
        })
    }

    async fn connect(&self, port: u16) -> Result<Visit, Problem> {
        let mut problem = Code::NotFound
            .problem(format!("nothing listens on port {port} in the sandbox"))
            .hint("Start the server there on 127.0.0.1, ::1 or every address.");
        for address in LOOPBACK {
            let visit = timeout(CONNECT_TIME, self.visit(SocketAddr::new(address, port))).await;
            let unreachable = format!("cannot reach port {port} in the sandbox");
            match visit.unwrap_or_else(|late| Err(VisitError::Io(late.into()))) {
                Ok(visit) => return Ok(visit),
                Err(VisitError::Io(error)) if is_absence(&error) => {}
                Err(error @ VisitError::Proxy) => {
                    let hint = "Give your server another port.";
                    problem = Code::Denied
                        .problem(format!("{unreachable}: {error}"))
                        .hint(hint);
                }
                Err(error) => {
                    return Err(Code::Unavailable.problem(format!("{unreachable}: {error}")));
                }
            }
        }
        Err(problem)
    }

    async fn visit(&self, to: SocketAddr) -> Result<Visit, VisitError> {
        let turn = self.sockets.acquire().await;
        let socket = self.run.sandbox.tcp_client(to).await?;
        drop(turn);
        self.run.network.visit(socket, to).await
    }

    /// Passes the server's bytes on, with stars for each secret, so that lengths stay right.
    async fn pass_out(&self, visit: &Visit, events: &mpsc::Sender<RunEvent>) -> io::Result<()> {
        let mut redactor = Redactor::keeping_length(&self.secrets);
        let mut is_open = true;
        while is_open {
            let bytes: Bytes = tokio::select! {
                biased;
                chunk = visit.read() => match chunk? {
                    chunk if chunk.is_empty() => {
                        is_open = false;
                        redactor.finish().into()
                    }
                    chunk => match redactor.push(&chunk) {
                        Cow::Borrowed(_) => chunk,
                        Cow::Owned(bytes) => bytes.into(),
                    },
                },
                () = tokio::time::sleep(HOLD_TIME), if redactor.is_holding() => redactor.flush().into(),
            };
            if !bytes.is_empty() {
                drop(events.send(RunEvent::Stdout(bytes)).await);
            }
        }
        drop(events.send(RunEvent::Stdout(Bytes::new())).await);
        Ok(())
    }
}

/// Passes the client's bytes on. A server that stops reading may still have an answer on its way,
/// so only input that is cut off is an error.
async fn pass_in(mut input: mpsc::Receiver<RunInput>, visit: &Visit) -> io::Result<()> {
    loop {
        match input.recv().await {
            Some(RunInput::Stdin(bytes)) if visit.write(&bytes).await.is_ok() => {}
            Some(RunInput::Stdin(_)) => return Ok(()),
            Some(RunInput::StdinClosed) => return visit.close_write().or(Ok(())),
            _ => return Err(io::Error::other("the client's bytes were cut off")),
        }
    }
}

/// Whether nothing listens, or the host has no IPv6.
fn is_absence(error: &io::Error) -> bool {
    use rustix::io::Errno;
    let absences = [Errno::ADDRNOTAVAIL, Errno::AFNOSUPPORT];
    error.kind() == io::ErrorKind::ConnectionRefused
        || Errno::from_io_error(error).is_some_and(|errno| absences.contains(&errno))
}
