//! The first packets of the task's TCP connections, as its network namespace shows them.
//!
//! An attempt on a held address gets no answer while nothing listens. [`Attempts::release`] sends its
//! packet again by another route, and the kernel then accepts or refuses it.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard};

use rustix::net::{RecvFlags, SendFlags, recv, sendto};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;

use crate::lock::lock;

/// The most that wait for a decision. The task's kernel repeats one that is dropped.
const MOST_WAITING: usize = 1024;
/// IP's and TCP's headers at their longest. Data that is cut off is sent again by its sender.
const PACKET_BYTES: usize = 120;

const SYN: u8 = 0x02;
const SYN_AND_ACK: u8 = 0x12;

pub(crate) struct Attempts {
    socket: AsyncFd<OwnedFd>,
    holds_localhost: bool,
    seen: Mutex<Seen>,
    /// Tells [`Attempts::next`] that someone else has read from the socket.
    read_elsewhere: Notify,
}

#[derive(Default)]
struct Seen {
    waiting: VecDeque<Packet>,
    /// The ports of 127.0.0.1 that were tried, and those that have answered at some time.
    tried: BTreeSet<u16>,
    served: BTreeSet<u16>,
}

/// A TCP packet with its IP header.
pub(crate) struct Packet {
    pub(crate) from: SocketAddrV4,
    pub(crate) to: SocketAddrV4,
    flags: u8,
    ip: Vec<u8>,
    tcp: Vec<u8>,
}

impl Attempts {
    #[expect(
        deprecated,
        reason = "sound for an owned descriptor; its successor is unsafe"
    )]
    pub(crate) fn new(socket: OwnedFd, holds_localhost: bool) -> io::Result<Self> {
        Ok(Self {
            socket: AsyncFd::with_interest(socket, Interest::READABLE)?,
            holds_localhost,
            seen: Mutex::default(),
            read_elsewhere: Notify::new(),
        })
    }

    /// The next attempt that may be waiting for a decision.
    pub(crate) async fn next(&self) -> io::Result<Packet> {
        loop {
            if let Some(packet) = self.catch_up().waiting.pop_front() {
                return Ok(packet);
            }
            tokio::select! {
                ready = self.socket.readable() => ready?.clear_ready(),
                () = self.read_elsewhere.notified() => {}
            }
            // A flood of attempts takes turns with every other task's work.
            tokio::task::yield_now().await;
        }
    }

    pub(crate) fn release(&self, packet: Packet) {
        let to = packet.to;
        // If this fails, the task's kernel repeats the attempt.
        let _ = sendto(&self.socket, &packet.into_bytes(), SendFlags::DONTWAIT, &to);
    }

    /// Whether something has answered on this port of 127.0.0.1.
    pub(crate) fn is_served(&self, port: u16) -> bool {
        lock(&self.seen).served.contains(&port)
    }

    /// The ports of 127.0.0.1 that were tried since the last call, and on which nothing ever answered.
    pub(crate) fn take_unanswered(&self) -> BTreeSet<u16> {
        let mut seen = self.catch_up();
        self.read_elsewhere.notify_one();
        &std::mem::take(&mut seen.tried) - &seen.served
    }

    fn catch_up(&self) -> MutexGuard<'_, Seen> {
        let mut seen = lock(&self.seen);
        let mut buffer = [0; PACKET_BYTES];
        for _ in 0..MOST_WAITING {
            let Ok((length, _)) = recv(&self.socket, &mut buffer, RecvFlags::DONTWAIT) else {
                break;
            };
            if let Some(packet) = buffer.get(..length).and_then(Packet::parse) {
                seen.note(packet, self.holds_localhost);
            }
        }
        seen
    }
}

impl Seen {
    fn note(&mut self, packet: Packet, holds_localhost: bool) {
        let is_local = |address: SocketAddrV4| *address.ip() == Ipv4Addr::LOCALHOST;
        match packet.flags & SYN_AND_ACK {
            SYN_AND_ACK if is_local(packet.from) => drop(self.served.insert(packet.from.port())),
            SYN => {
                if is_local(packet.to) {
                    self.tried.insert(packet.to.port());
                }
                if (holds_localhost || !is_local(packet.to)) && self.waiting.len() < MOST_WAITING {
                    self.waiting.push_back(packet);
                }
            }
            _ => {}
        }
    }
}

impl Packet {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (ip, tcp) = bytes.split_at_checked(usize::from(bytes.first()? & 0x0f) * 4)?;
        let end = |address: usize, port: usize| {
            let address = *ip.get(address..)?.first_chunk::<4>()?;
            let port = u16::from_be_bytes(*tcp.get(port..)?.first_chunk()?);
            Some(SocketAddrV4::new(address.into(), port))
        };
        Some(Self {
            from: end(12, 0)?,
            to: end(16, 2)?,
            flags: *tcp.get(13)?,
            ip: ip.into(),
            tcp: tcp.into(),
        })
    }

    /// The loopback interface leaves TCP's checksum unfinished, so it is worked out here.
    fn into_bytes(mut self) -> Vec<u8> {
        const CHECKSUM: std::ops::Range<usize> = 16..18;
        const PROTOCOL: [u8; 2] = [0, 6];
        if let Some(field) = self.tcp.get_mut(CHECKSUM) {
            field.fill(0);
        }
        let summed = [
            &self.from.ip().octets()[..],
            &self.to.ip().octets(),
            &PROTOCOL,
            &(self.tcp.len() as u16).to_be_bytes(),
            &self.tcp,
            // Fills the last word if the length is odd.
            &[0],
        ]
        .concat();
        let words = summed.as_chunks().0.iter().copied().map(u16::from_be_bytes);
        let sum = words.fold(0_u16, |sum, word| {
            let (sum, carry) = sum.overflowing_add(word);
            sum + u16::from(carry)
        });
        if let Some(field) = self.tcp.get_mut(CHECKSUM) {
            field.copy_from_slice(&(!sum).to_be_bytes());
        }
        [self.ip, self.tcp].concat()
    }
}
