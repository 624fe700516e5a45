//! From an approved name to a connection: resolve, check every address, dial a checked one.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use stockade_policy::HostName;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::destination::Destination;
use crate::gate::{Lease, Private};
use crate::rejection::Rejection;
use crate::task::Task;
use crate::traffic::Exchange;

const PATIENCE: Duration = Duration::from_secs(30);
/// For an address that has others after it.
const SHORT_PATIENCE: Duration = Duration::from_secs(4);

/// An open connection to the outside.
pub(crate) struct Dialled {
    pub(crate) stream: TcpStream,
    /// Ends when a new revision no longer permits the address.
    pub(crate) lease: Lease,
    /// Whoever moves bytes counts them here.
    pub(crate) exchange: Arc<Exchange>,
    _slot: OwnedSemaphorePermit,
}

/// Connects to a destination that the policy has approved.
pub(crate) async fn dial(
    task: &Task,
    to: &Destination,
    private: Private,
) -> Result<Dialled, Rejection> {
    task.gate.refuse_off_limits(to)?;
    task.gate.preview().not_forbidden(to)?;
    let slot = task.upstream_connections.take().map_err(Rejection::Busy)?;
    let (stream, lease) = connect(task, to, private).await?;
    stream
        .set_nodelay(true)
        .map_err(|error| Rejection::upstream(to, &error))?;
    Ok(Dialled {
        stream,
        lease,
        exchange: task.traffic.with(to),
        _slot: slot,
    })
}

async fn connect(
    task: &Task,
    to: &Destination,
    private: Private,
) -> Result<(TcpStream, Lease), Rejection> {
    let outside = &task.outside;
    let failed = |error: io::Error| Rejection::upstream(to, &error);
    let known = to
        .host
        .address()
        .or(task.gate.preview().pinned_address(&to.host));
    let company = outside
        .company_proxy
        .as_ref()
        .filter(|proxy| proxy.carries(&to.host));
    if let Some(proxy) = company.filter(|proxy| proxy.resolves && known.is_none()) {
        let lease = task
            .gate
            .admit_unresolved(to, task.closed.child_token())
            .await?;
        let stream = within(PATIENCE, outside.dial_through(proxy, &to.to_string())).await;
        return Ok((stream.map_err(failed)?, lease));
    }
    let addresses = addresses(task, &to.host).await.map_err(failed)?;
    let control_plane = control_plane_addresses(task, to.port).await;
    let control_plane = control_plane.map_err(failed)?;
    let admitted = task
        .gate
        .admit_addresses(to, addresses, &control_plane, private, &task.closed)
        .await?;
    let mut candidates = admitted.into_iter().peekable();
    let mut failure = io::Error::other("the name has no address");
    while let Some((address, lease)) = candidates.next() {
        let patience = if candidates.peek().is_some() {
            SHORT_PATIENCE
        } else {
            PATIENCE
        };
        let stream = match company.filter(|proxy| proxy.carries(&address.ip().into())) {
            Some(proxy) => {
                within(patience, outside.dial_through(proxy, &address.to_string())).await
            }
            None => within(patience, outside.dialer.dial(address)).await,
        };
        match stream {
            Ok(stream) => return Ok((stream, lease)),
            Err(error) => failure = error,
        }
    }
    Err(failed(failure))
}

/// The addresses that a connection to an approved `host` would choose from.
pub(crate) async fn addresses(task: &Task, host: &HostName) -> io::Result<Vec<IpAddr>> {
    match task.gate.preview().pinned_address(host) {
        Some(address) => Ok(vec![address]),
        None => within(PATIENCE, resolve(task, host)).await,
    }
}

/// A lookup occupies a thread that all tasks share and cannot be interrupted, so it keeps its
/// place in the task's quota even when its caller has gone.
async fn resolve(task: &Task, host: &HostName) -> io::Result<Vec<IpAddr>> {
    let slot = task
        .lookups
        .clone()
        .acquire_owned()
        .await
        .map_err(io::Error::other)?;
    let (outside, host) = (task.outside.clone(), host.clone());
    let lookup = tokio::spawn(async move {
        let _slot = slot;
        outside.addresses(&host).await
    });
    lookup.await?
}

/// The control plane's addresses, if it uses `port`. While they are unknown, any address could be
/// one of them, so a failed lookup fails the connection.
async fn control_plane_addresses(task: &Task, port: u16) -> io::Result<Vec<IpAddr>> {
    let mut addresses = Vec::new();
    for (host, _) in task
        .outside
        .control_plane
        .iter()
        .filter(|(_, other)| *other == port)
    {
        let found = within(PATIENCE, resolve(task, host)).await;
        addresses.extend(found.map_err(|error| {
            io::Error::other(format!(
                "the control plane uses this port, and its name {host} did not resolve: {error}"
            ))
        })?);
    }
    Ok(addresses)
}

pub(crate) async fn within<T>(
    patience: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    timeout(patience, work).await?
}
