//! Finds out which Unix user has the other end of a TCP connection on loopback.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

/// The kernel's tables of sockets. An IPv6 socket can connect to an IPv4 address too.
const TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];
/// A table that changes while it is read can skip a line.
const READINGS: usize = 3;

/// The user whose socket at `from` is connected to `to`. `None` if no process holds one any more.
pub(super) fn user(from: SocketAddr, to: SocketAddr) -> io::Result<Option<u32>> {
    for table in TABLES.into_iter().cycle().take(READINGS * TABLES.len()) {
        let lines = match File::open(table) {
            Ok(file) => BufReader::with_capacity(64 << 10, file).lines(),
            // A host without IPv6 has no such table.
            Err(_) if table.ends_with('6') => continue,
            Err(error) => return Err(error),
        };
        for line in lines {
            if let Some(user) = holder(&line?, from, to) {
                return Ok(Some(user));
            }
        }
    }
    Ok(None)
}

/// A socket that was closed stays listed for a while, with no inode and as if it were root's.
fn holder(line: &str, from: SocketAddr, to: SocketAddr) -> Option<u32> {
    let fields: Vec<_> = line.split_whitespace().take(10).collect();
    let [_, local, remote, _, _, _, _, user, _, inode] = fields[..] else {
        return None;
    };
    let is_it = inode != "0" && address(local)? == from && address(remote)? == to;
    user.parse().ok().filter(|_| is_it)
}

/// The kernel prints each 32 bits of an address as a number in the host's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..host.len()).step_by(8) {
        bytes.extend(
            u32::from_str_radix(host.get(start..start + 8)?, 16)
                .ok()?
                .to_ne_bytes(),
        );
    }
    let host = match <[u8; 4]>::try_from(bytes) {
        Ok(v4) => IpAddr::from(v4),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_socket_has_its_user_until_it_is_closed() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let to = listener.local_addr().unwrap();
        let own = rustix::process::geteuid().as_raw();
        let mapped = TcpStream::connect(("::ffff:127.0.0.1", to.port())).ok();
        for client in mapped.into_iter().chain([TcpStream::connect(to).unwrap()]) {
            let (_server, from) = listener.accept().unwrap();
            client.shutdown(Shutdown::Write).unwrap();
            assert_eq!(user(from, to).unwrap(), Some(own));
            drop(client);
            assert_eq!(user(from, to).unwrap(), None);
        }
    }
}
