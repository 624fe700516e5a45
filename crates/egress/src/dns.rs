//! The task's name server. It asks no other: an approved name gets a loopback address of its own,
//! where the proxy listens, and the real name is resolved only when a connection arrives.

use std::collections::{BTreeSet, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use stockade_policy::{Denial, HostName};
use tokio::net::UdpSocket;
use tokio_util::sync::DropGuard;

use crate::destination::Destination;
use crate::error::Error;
use crate::listen::{self, TaskNetwork};
use crate::lock::lock;
use crate::proxy::Proxy;
use crate::stand_ins::NAMES;

/// Where resolvers ask when there is no `resolv.conf`.
pub(crate) const DNS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 53);
const FIRST_ADDRESS: u32 = NAMES.0.to_bits() + 1;
const ADDRESSES: u32 = (1 << (32 - NAMES.1)) - 2;
/// Beyond this, the name that was looked up longest ago loses its listeners.
const MOST_LISTENERS: usize = 256;
/// The most denied questions whose other half is still awaited.
const MOST_HALVES: usize = 64;
const SECONDS_TO_LIVE: u32 = 5;

/// Starts the name server in the task's network namespace.
pub(crate) fn start(proxy: &Arc<Proxy>, network: Arc<dyn TaskNetwork>) -> Result<(), Error> {
    let socket = network.bind_udp(DNS).and_then(|socket| {
        socket.set_nonblocking(true)?;
        UdpSocket::from_std(socket)
    });
    let socket = socket.map_err(|cause| Error::Listen {
        address: DNS,
        cause,
    })?;
    proxy.task.spawn(serve(proxy.clone(), network, socket));
    Ok(())
}

async fn serve(proxy: Arc<Proxy>, network: Arc<dyn TaskNetwork>, socket: UdpSocket) {
    let mut names = Names {
        proxy,
        network,
        known: VecDeque::new(),
        issued: 0,
        halves: VecDeque::new(),
    };
    let mut query = [0; 512];
    while let Ok((length, client)) = socket.recv_from(&mut query).await {
        if let Some(reply) = names.reply(query.split_at(length).0).await {
            let _ = socket.send_to(&reply, client).await;
        }
        tokio::task::yield_now().await;
    }
}

struct Names {
    proxy: Arc<Proxy>,
    network: Arc<dyn TaskNetwork>,
    /// The most recently looked up is last.
    known: VecDeque<Name>,
    issued: u32,
    halves: VecDeque<(HostName, QTYPE)>,
}

struct Name {
    host: HostName,
    address: Ipv4Addr,
    ports: BTreeSet<u16>,
    listeners: Vec<DropGuard>,
}

impl Names {
    async fn reply(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query)
            .ok()
            .filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
        let question = query.questions.first()?;
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(question.clone());
        let host = question
            .qname
            .to_string()
            .parse::<HostName>()
            .ok()
            .filter(|host| host.address().is_none());
        let wants_address = matches!(question.qtype, QTYPE::TYPE(TYPE::A | TYPE::AAAA));
        match host.map(|host| (listen::approved_ports(&self.proxy, &host), host)) {
            Some((Ok(ports), host)) if question.qtype == QTYPE::TYPE(TYPE::A) => {
                let address = RData::A(self.address(host, ports).await.into());
                reply.answers.push(ResourceRecord::new(
                    question.qname.clone(),
                    CLASS::IN,
                    SECONDS_TO_LIVE,
                    address,
                ));
            }
            Some((Ok(_), _)) => {}
            Some((Err(denial), host)) if wants_address => {
                // A lookup has no port.
                let resource = host.to_string();
                if self.begins_a_lookup(host, question.qtype) {
                    self.proxy.task.gate.record(Denial { resource, ..denial });
                }
                *reply.rcode_mut() = RCODE::NameError;
            }
            _ => *reply.rcode_mut() = RCODE::NameError,
        }
        reply.build_bytes_vec_compressed().ok()
    }

    /// Resolvers ask for `A` and for `AAAA`, which together are one attempt.
    fn begins_a_lookup(&mut self, host: HostName, kind: QTYPE) -> bool {
        let mut halves = self.halves.iter();
        if let Some(other) = halves.position(|half| half.0 == host && half.1 != kind) {
            self.halves.remove(other);
            return false;
        }
        self.halves.truncate(MOST_HALVES - 1);
        self.halves.push_front((host, kind));
        true
    }

    /// The address of `host`, with a listener on each of `ports`.
    async fn address(&mut self, host: HostName, ports: BTreeSet<u16>) -> Ipv4Addr {
        let position = self.known.iter().position(|name| name.host == host);
        let mut name = position
            .and_then(|position| self.known.remove(position))
            .unwrap_or_else(|| {
                let address = Ipv4Addr::from_bits(FIRST_ADDRESS + self.issued);
                self.issued = (self.issued + 1) % ADDRESSES;
                lock(&self.proxy.stand_ins.names).insert(address, host.clone());
                Name {
                    host,
                    address,
                    ports: BTreeSet::new(),
                    listeners: Vec::new(),
                }
            });
        for port in &ports - &name.ports {
            let (to, closed) = (
                Destination {
                    host: name.host.clone(),
                    port,
                },
                self.proxy.task.closed.child_token(),
            );
            let at = (name.address, port).into();
            match listen::open(&self.proxy, &self.network, at, to, closed.clone()).await {
                Ok(()) => {
                    name.ports.insert(port);
                    name.listeners.push(closed.drop_guard());
                }
                Err(denial) => self.proxy.task.gate.record(denial),
            }
        }
        let address = name.address;
        self.known.push_back(name);
        while self.known.len() > 1
            && self
                .known
                .iter()
                .map(|name| name.ports.len().max(1))
                .sum::<usize>()
                > MOST_LISTENERS
            && let Some(oldest) = self.known.pop_front()
        {
            lock(&self.proxy.stand_ins.names).remove(&oldest.address);
        }
        address
    }
}
