//! From an approved name to a connection: resolve, check every address, dial a checked one.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use stockade_policy::{Decider, Denial, HostName};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::rejection::Rejection;
use crate::request::Destination;
use crate::task::{Lease, Task, built_in_denial};
use stockade_policy::{AddressClass, is_metadata_name, unwrap_ipv4};

const MOST_ADDRESSES: usize = 16;
const PATIENCE: Duration = Duration::from_secs(30);
/// For an address that has others after it.
const SHORT_PATIENCE: Duration = Duration::from_secs(4);

/// An open connection to the outside.
pub(crate) struct Dialled {
    pub(crate) stream: TcpStream,
    /// Ends when a new revision no longer permits the address.
    pub(crate) lease: Lease,
    _slot: OwnedSemaphorePermit,
}

/// What it takes for a destination to have a private address.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Private {
    NeedsPermit,
    /// It is a registry that the operator named, so only a `forbid` stands in the way.
    UnlessForbidden,
}

/// Connects to a destination that the policy has approved.
pub(crate) async fn dial(
    task: &Arc<Task>,
    to: &Destination,
    private: Private,
) -> Result<Dialled, Rejection> {
    refuse_off_limits(task, to)?;
    to.not_forbidden(&task.decider())?;
    let slot = task.upstream_connections.take().map_err(Rejection::Busy)?;
    let (stream, lease) = connect(task, to, private).await?;
    stream
        .set_nodelay(true)
        .map_err(|error| Rejection::upstream(to, &error))?;
    Ok(Dialled {
        stream,
        lease,
        _slot: slot,
    })
}

/// Refuses what is out of reach by its name alone.
pub(crate) fn refuse_off_limits(task: &Task, to: &Destination) -> Result<(), Denial> {
    if is_metadata_name(to.host.as_str())
        || to.host.address().map(task.outside.classify) == Some(AddressClass::Never)
    {
        return Err(off_limits(
            to,
            "it is a link-local, cloud metadata or otherwise reserved address",
        ));
    }
    if task
        .outside
        .control_plane
        .iter()
        .any(|(host, port)| *host == to.host && *port == to.port)
    {
        return Err(off_limits(to, "it is Stockade's control plane"));
    }
    Ok(())
}

async fn connect(
    task: &Arc<Task>,
    to: &Destination,
    private: Private,
) -> Result<(TcpStream, Lease), Rejection> {
    let outside = &task.outside;
    let failed = |error: io::Error| Rejection::upstream(to, &error);
    let known = to
        .host
        .address()
        .or(task.decider().pinned_hosts().get(&to.host).copied());
    let company = outside
        .company_proxy
        .as_ref()
        .filter(|proxy| proxy.carries(&to.host));
    if let Some(proxy) = company.filter(|proxy| proxy.resolves && known.is_none()) {
        let lease = lease(task, to, None, private)?;
        let stream = within(PATIENCE, proxy.connect(outside, &to.to_string())).await;
        return Ok((stream.map_err(failed)?, lease));
    }
    let addresses = match known {
        Some(address) => vec![address],
        None => within(PATIENCE, resolve(task, &to.host))
            .await
            .map_err(failed)?,
    };
    let control_plane = control_plane_addresses(task, to.port).await;
    let mut candidates = check(
        task,
        to,
        addresses,
        &control_plane.map_err(failed)?,
        private,
    )?
    .into_iter()
    .peekable();
    let mut failure = io::Error::other("the name has no address");
    while let Some((address, lease)) = candidates.next() {
        let patience = if candidates.peek().is_some() {
            SHORT_PATIENCE
        } else {
            PATIENCE
        };
        let stream = match company.filter(|proxy| proxy.carries(&address.ip().into())) {
            Some(proxy) => within(patience, proxy.connect(outside, &address.to_string())).await,
            None => within(patience, outside.dialer.dial(address)).await,
        };
        match stream {
            Ok(stream) => return Ok((stream, lease)),
            Err(error) => failure = error,
        }
    }
    Err(failed(failure))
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

/// The addresses that may be dialled. When there is none, the first one's denial.
fn check(
    task: &Arc<Task>,
    to: &Destination,
    addresses: Vec<IpAddr>,
    control_plane: &[IpAddr],
    private: Private,
) -> Result<Vec<(SocketAddr, Lease)>, Denial> {
    let (mut passed, mut denied) = (Vec::new(), None);
    for address in addresses.into_iter().take(MOST_ADDRESSES) {
        if (task.outside.classify)(address) == AddressClass::Never {
            return Err(off_limits(
                to,
                format!(
                    "it resolves to {address}, a link-local, cloud metadata or otherwise reserved address"
                ),
            ));
        }
        if control_plane
            .iter()
            .any(|&other| is_same_machine(unwrap_ipv4(address), unwrap_ipv4(other)))
        {
            return Err(off_limits(to, "it resolves to Stockade's control plane"));
        }
        match lease(task, to, Some(address), private) {
            Ok(lease) => passed.push((SocketAddr::new(address, to.port), lease)),
            Err(denial) => denied = denied.or(Some(denial)),
        }
    }
    denied.filter(|_| passed.is_empty()).map_or(Ok(passed), Err)
}

fn lease(
    task: &Arc<Task>,
    to: &Destination,
    address: Option<IpAddr>,
    private: Private,
) -> Result<Lease, Denial> {
    let to = to.clone();
    let address = address
        .filter(|&address| (task.outside.classify)(address) != AddressClass::Public)
        .map(unwrap_ipv4);
    task.lease(task.closed.child_token(), move |decider: &Decider| {
        to.not_forbidden(decider)?;
        match address.map(|address| decider.reach_private(&to.host, to.port, address)) {
            Some(Err(denial)) if denial.is_forbid() => Err(denial),
            Some(Err(denial)) if private == Private::NeedsPermit => Err(Denial {
                advice: Some(
                    "The host has a private address, so it needs a `reachPrivate` permit as well."
                        .into(),
                ),
                ..denial
            }),
            _ => Ok(()),
        }
    })
}

/// Until they are known, no address can be cleared on this port.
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

/// A server on this host may answer at any of the host's addresses.
fn is_same_machine(a: IpAddr, b: IpAddr) -> bool {
    let is_own = |address| {
        !UdpSocket::bind((address, 0))
            .is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
    };
    a == b || (is_own(a) && is_own(b))
}

fn off_limits(to: &Destination, reason: impl ToString) -> Denial {
    built_in_denial("connect", to, reason, "No policy can permit this.")
}

pub(crate) async fn within<T>(
    patience: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    timeout(patience, work).await?
}
