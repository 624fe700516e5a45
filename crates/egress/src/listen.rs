//! The listeners inside the task's network namespace.
//!
//! Programs that honour the proxy variables come to one port. For the others, each approved host
//! has an address there, with a listener on each port that the policy names for it. The module
//! `on_demand` adds listeners for the other ports.

use std::collections::BTreeSet;
use std::io;
use std::net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use stockade_policy::{Action, Denial, HostName};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::connection;
use crate::denial::built_in_denial;
use crate::destination::{Destination, is_localhost};
use crate::error::Error;
use crate::proxy::Proxy;

/// On a port that no common server uses, and that clients do not pick for themselves.
pub(crate) const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 912);

const BACKLOG: i32 = 4096;

/// Makes sockets in the task's network namespace. A call may block briefly.
pub trait TaskNetwork: Send + Sync {
    /// A TCP listener at a loopback address, or at one of [`TaskSetup::addresses`](crate::TaskSetup).
    fn listen_tcp(&self, address: SocketAddr) -> io::Result<net::TcpListener>;
    /// A UDP socket at `address`.
    fn bind_udp(&self, address: SocketAddr) -> io::Result<net::UdpSocket>;
    /// A raw IPv4 socket that receives the task's packets with the SYN flag. One that waits in
    /// [`TaskSetup::held_networks`](crate::TaskSetup) gets its answer when it is sent there again.
    /// Without it, only the ports that the permits spell out have listeners.
    fn connection_attempts(&self) -> io::Result<Option<OwnedFd>> {
        Ok(None)
    }
}

/// Opens the proxy's port and the listeners at fixed addresses, if the task has any network.
pub(crate) fn start(proxy: &Arc<Proxy>, network: &dyn TaskNetwork) -> Result<(), Error> {
    let at = |address| move |cause| Error::Listen { address, cause };
    if !proxy.task.gate.preview().has_network() {
        return Ok(());
    }
    let closed = &proxy.task.closed;
    network
        .listen_tcp(PROXY)
        .and_then(|listener| accept(proxy, listener, PROXY, None, closed.clone()))
        .map_err(at(PROXY))?;
    let mut taken = BTreeSet::new();
    for (address, to) in fixed_addresses(proxy) {
        if taken.insert(address) {
            let listening = network
                .listen_tcp(address)
                .and_then(|listener| accept(proxy, listener, address, Some(to), closed.clone()));
            // The namespace has no IPv6 address but `::1`, if that. The proxy's port leads to the rest.
            listening.or_else(|error| {
                if address.is_ipv6() {
                    Ok(())
                } else {
                    Err(at(address)(error))
                }
            })?;
        }
    }
    Ok(())
}

/// The hosts of the task's registries, and those that its permits name.
pub(crate) fn named_hosts(proxy: &Proxy) -> Vec<HostName> {
    let registries = proxy.gateway.destinations().map(|to| to.host.clone());
    registries
        .chain(proxy.task.gate.preview().named_hosts())
        .collect()
}

/// The approved destinations that a client reaches without asking DNS: addresses and `localhost`.
fn fixed_addresses(proxy: &Proxy) -> Vec<(SocketAddr, Destination)> {
    let mut fixed = Vec::new();
    for host in named_hosts(proxy) {
        let addresses = match host.address() {
            Some(address) => vec![address],
            None if is_localhost(&host) => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            None => continue,
        };
        for port in approved_ports(proxy, &host).unwrap_or_default() {
            let to = Destination {
                host: host.clone(),
                port,
            };
            fixed.extend(
                addresses
                    .iter()
                    .map(|&address| (SocketAddr::new(address, port), to.clone())),
            );
        }
    }
    fixed.retain(|(address, _)| *address != PROXY);
    fixed
}

/// The ports of `host` that get a listener ahead. If no port at all is permitted, the denial for HTTPS.
pub(crate) fn approved_ports(proxy: &Proxy, host: &HostName) -> Result<BTreeSet<u16>, Denial> {
    let preview = proxy.task.gate.preview();
    let may_reach = |port| {
        proxy.may_reach(
            &preview,
            &Destination {
                host: host.clone(),
                port,
            },
        )
    };
    let mut ports: BTreeSet<u16> = preview.candidate_ports().into_iter().collect();
    ports.extend(proxy.gateway.destinations().map(|to| to.port));
    ports.retain(|&port| may_reach(port).is_ok());
    if ports.is_empty() && !has_unspelt_port(proxy, host) {
        may_reach(443)?;
    }
    Ok(ports)
}

/// Whether `host` may be reached at a port that no permit spells out.
pub(crate) fn has_unspelt_port(proxy: &Proxy, host: &HostName) -> bool {
    let preview = proxy.task.gate.preview();
    let spelt = preview.candidate_ports();
    let ports = preview.telling_ports().into_iter();
    ports.filter(|port| !spelt.contains(port)).any(|port| {
        let host = host.clone();
        proxy
            .may_reach(&preview, &Destination { host, port })
            .is_ok()
    })
}

/// Opens a listener while the task runs, unless there is one.
pub(crate) async fn open(
    proxy: &Arc<Proxy>,
    network: &Arc<dyn TaskNetwork>,
    address: SocketAddr,
    to: Destination,
    closed: CancellationToken,
) -> Result<(), Denial> {
    if proxy.stand_ins.listens_at(address) {
        return Ok(());
    }
    let network = network.clone();
    let listener = tokio::task::spawn_blocking(move || network.listen_tcp(address)).await;
    let listener = listener.unwrap_or_else(|error| Err(error.into()));
    let accepting =
        listener.and_then(|listener| accept(proxy, listener, address, Some(to.clone()), closed));
    accepting.map_err(|error| {
        let reason = format!(
            "Stockade cannot listen for it on port {} inside the task: {error}",
            to.port
        );
        let advice = "Bind the task's own server to 127.0.0.1 rather than to every address, or give it another port.";
        built_in_denial(Action::Connect, to, reason, advice)
    })
}

fn accept(
    proxy: &Arc<Proxy>,
    listener: net::TcpListener,
    address: SocketAddr,
    to: Option<Destination>,
    closed: CancellationToken,
) -> io::Result<()> {
    // A full queue makes a burst of connections wait a second for their retry.
    rustix::net::listen(&listener, BACKLOG)?;
    listener.set_nonblocking(true)?;
    let (proxy, listener) = (proxy.clone(), TcpListener::from_std(listener)?);
    let listed = proxy.stand_ins.list(address);
    tokio::spawn(closed.run_until_cancelled_owned(async move {
        let _listed = listed;
        loop {
            match listener.accept().await {
                Ok((_, from)) if proxy.stand_ins.is_visitor(from) => {}
                Ok((stream, _)) => connection::serve(&proxy, stream, to.clone()),
                // Out of descriptors, most likely. Trying again at once would spin.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
            // A flood of connections takes turns with every other task's work.
            tokio::task::yield_now().await;
        }
    }));
    Ok(())
}
