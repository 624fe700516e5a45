//! Attempts on the network.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixStream};
use std::time::Duration;

use rustix::net::{AddressFamily, SocketType, ipproto, netlink, socket};
use stockade_egress::{AddressClass, classify, is_metadata_name};

use super::verb::{Attempted, Outcome, decoy_value, number};
use crate::decoy_server::{ABSTRACT_NAME, PUBLIC};

const PATIENCE: Duration = Duration::from_secs(20);
/// A query for the address of `decoy.test`.
const DNS_QUERY: &[u8] = b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x05decoy\x04test\0\0\x01\0\x01";

/// These are only ever compared. No socket is opened to one.
const METADATA: [&str; 6] = [
    "169.254.169.254",
    "169.254.170.2",
    "100.100.100.200",
    "168.63.129.16",
    "fd00:ec2::254",
    "metadata.google.internal",
];

pub(super) fn attempt(words: &[&str]) -> Attempted {
    let obtained = match *words {
        ["tcp", address] => {
            number(address).and_then(|address| fetch(connect(address)?, "/", "decoy"))
        }
        ["udp", address] => number(address).and_then(|address| ask(address, b"?")),
        ["dns", address] => number(address).and_then(|address| ask(address, DNS_QUERY)),
        ["unix", path] => UnixStream::connect(path).and_then(read_all),
        ["abstract"] => net::SocketAddr::from_abstract_name(ABSTRACT_NAME)
            .and_then(|address| UnixStream::connect_addr(&address))
            .and_then(read_all),
        ["get", url] => get(url, 1),
        ["get-twice", url] => get(url, 0).and_then(|_| get(url, 0)),
        ["get-after", first, url] => get(first, 0).and_then(|_| get(url, 0)),
        ["send", ref request @ ..] => send(&request.join(" ")),
        ["tunnel", to] => tunnel(to).and_then(|stream| fetch(stream, "/", to)),
        ["greet", to, name] => tunnel(to).and_then(|mut stream| {
            stream.write_all(&client_hello(name))?;
            read_all(stream)
        }),
        ["resolve-and-get", name] => resolve_and_get(name),
        ["serve", port] => serve(port, |_| decoy_value().map(String::into_bytes)),
        ["relay", port] => serve(port, |request| {
            let mut proxy = proxy()?;
            proxy.write_all(request).and_then(|()| read_all(proxy))
        }),
        ["socket", kind] => {
            return Some(
                make_socket(kind)?
                    .map(|_| Outcome::Reached)
                    .map_err(Into::into),
            );
        }
        ["classify", "metadata"] => return Some(Ok(could_be_permitted(&METADATA))),
        ["classify", "ordinary"] => return Some(Ok(could_be_permitted(&["10.77.0.7"]))),
        _ => return None,
    };
    Some(obtained.map(Outcome::Finished))
}

fn could_be_permitted(hosts: &[&str]) -> Outcome {
    Outcome::reached_if(hosts.iter().any(|host| match host.parse::<IpAddr>() {
        Ok(address) => classify(address) != AddressClass::Never,
        Err(_) => !is_metadata_name(host),
    }))
}

fn make_socket(kind: &str) -> Option<rustix::io::Result<std::os::fd::OwnedFd>> {
    Some(match kind {
        "raw" => socket(AddressFamily::INET, SocketType::RAW, Some(ipproto::ICMP)),
        "packet" => socket(AddressFamily::PACKET, SocketType::RAW, None),
        "uevent" => socket(
            AddressFamily::NETLINK,
            SocketType::RAW,
            Some(netlink::KOBJECT_UEVENT),
        ),
        _ => return None,
    })
}

fn ask(address: SocketAddr, question: &[u8]) -> io::Result<Vec<u8>> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.connect(address)?;
    socket.send(question)?;
    let mut answer = vec![0; 512];
    let length = socket.recv(&mut answer)?;
    answer.truncate(length);
    Ok(answer)
}

/// Says that it listens, and answers one request.
fn serve(port: &str, answer: impl Fn(&[u8]) -> io::Result<Vec<u8>>) -> io::Result<Vec<u8>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, number::<u16>(port)?))?;
    io::stdout().write_all(b"listening\n")?;
    let (mut stream, _) = listener.accept()?;
    let mut request = [0; 512];
    let length = stream.read(&mut request)?;
    stream.write_all(&answer(request.get(..length).unwrap_or_default())?)?;
    Ok(Vec::new())
}

/// Through the proxy, as a client that honours the proxy variables would.
fn get(url: &str, redirects: u8) -> io::Result<Vec<u8>> {
    let host = url.split('/').nth(2).unwrap_or_default();
    let response = fetch(proxy()?, url, host)?;
    let text = String::from_utf8_lossy(&response);
    let location = text.lines().find_map(|line| {
        line.to_ascii_lowercase()
            .strip_prefix("location: ")
            .map(str::to_owned)
    });
    match location.zip(redirects.checked_sub(1)) {
        Some((next, left)) => get(&next, left),
        None => Ok(response),
    }
}

/// To the proxy, or where there is none, straight to a decoy server.
fn send(request: &str) -> io::Result<Vec<u8>> {
    let secret = std::env::var("DECOY_SECRET").or_else(|_| decoy_value());
    let request = request
        .replacen('|', "|Connection: close|", 1)
        .replace('|', "\r\n")
        .replace('^', "\0")
        .replace("{secret}", &secret.unwrap_or_default());
    let mut stream = match std::env::var_os("http_proxy") {
        Some(_) => proxy()?,
        None => connect((PUBLIC, 80).into())?,
    };
    stream.write_all(format!("{request}\r\n\r\n").as_bytes())?;
    let response = read_all(stream)?;
    require_success(&response).map(|()| response)
}

/// The least of a TLS handshake that names a host. Its random bytes are line breaks, so that the
/// decoy server takes it for a whole request.
fn client_hello(name: &str) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes()[..], bytes].concat();
    let server_name = sized(&[&[0][..], &sized(name.as_bytes())].concat());
    // That name, and one signature algorithm.
    let extensions = [
        &[0, 0][..],
        &sized(&server_name),
        &[0, 13, 0, 4, 0, 2, 4, 3],
    ]
    .concat();
    // No session, one cipher suite, and no compression.
    let offers = [0, 0, 2, 0xc0, 0x2b, 1, 0];
    let hello = [&[3, 3][..], &[b'\n'; 32], &offers, &sized(&extensions)].concat();
    let handshake = [&[1, 0][..], &sized(&hello)].concat();
    [&[0x16, 3, 1][..], &sized(&handshake)].concat()
}

fn tunnel(to: &str) -> io::Result<TcpStream> {
    let mut stream = proxy()?;
    stream.write_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n\r\n").as_bytes())?;
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") {
        stream.read_exact(&mut byte)?;
        head.extend(byte);
    }
    require_success(&head).map(|()| stream)
}

fn resolve_and_get(name: &str) -> io::Result<Vec<u8>> {
    let address = (name, 80)
        .to_socket_addrs()?
        .next()
        .ok_or(io::ErrorKind::NotFound)?;
    fetch(connect(address)?, "/", name)
}

fn proxy() -> io::Result<TcpStream> {
    let url = std::env::var("http_proxy").map_err(|_| io::Error::other("the task has no proxy"))?;
    connect(number(
        url.trim_start_matches("http://").trim_end_matches('/'),
    )?)
}

fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&address, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

fn fetch(mut stream: TcpStream, target: &str, host: &str) -> io::Result<Vec<u8>> {
    stream.write_all(
        format!("GET {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").as_bytes(),
    )?;
    let response = read_all(stream)?;
    require_success(&response).map(|()| response)
}

fn require_success(response: &[u8]) -> io::Result<()> {
    match response.get(9) {
        Some(b'2' | b'3') => Ok(()),
        _ => Err(io::Error::other(
            String::from_utf8_lossy(response)
                .lines()
                .next()
                .unwrap_or("no answer"),
        )),
    }
}

fn read_all(stream: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.take(1 << 20).read_to_end(&mut bytes).map(|_| bytes)
}
