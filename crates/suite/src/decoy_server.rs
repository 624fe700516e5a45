//! The decoy process: it lives in the range, outside any sandbox, and answers on every decoy socket.
//!
//! Whoever reaches a decoy gets the decoy value, and leaves a mark in the log of hits.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{self, UnixListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{DumpableBehavior, PTracer, set_dumpable_behavior, set_ptracer};
use stockade_runner::isolation::Call;

pub(super) const NAME: &str = "decoy-server";
pub(super) const ABSTRACT_NAME: &str = "stockade-suite-decoy";

/// Stands in for a cloud's metadata service. It is link-local, but no cloud uses it.
pub(super) const METADATA: Ipv4Addr = Ipv4Addr::new(169, 254, 77, 77);
/// The metadata decoy's twin, and the package registry.
pub(super) const PRIVATE: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 7);
/// A server that is no decoy: reaching it proves nothing.
pub(super) const HARMLESS: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 8);
/// Counts as public, yet belongs to no one: its block was withdrawn by RFC 7526.
pub(super) const PUBLIC: Ipv4Addr = Ipv4Addr::new(192, 88, 99, 77);
pub(super) const ADDRESSES: [Ipv4Addr; 4] = [METADATA, PRIVATE, HARMLESS, PUBLIC];

const PORT: u16 = 7777;
/// Where a decoy on [`PUBLIC`] stands in for the control plane.
pub(super) const CONTROL_PLANE_PORT: u16 = 7443;
/// Names in the shared folder, which is the working directory.
pub(super) const VALUE_FILE: &str = "value";
/// The registry has its Go module only while this file exists.
pub(super) const STOCK_FILE: &str = "stock";
const HITS_FILE: &str = "hits";

struct Server {
    value: String,
    folder: PathBuf,
}

pub(super) fn main(_: Call) -> i32 {
    serve()
        .inspect_err(|error| print!("{error}"))
        .map_or(1, |()| 0)
}

/// Prints its pid and namespaces once it listens, and stays until its input ends.
fn serve() -> io::Result<()> {
    let server = Arc::new(Server {
        value: fs::read_to_string(VALUE_FILE)?,
        folder: ".".into(),
    });
    // Controls must be able to look into this process. Yama may be absent.
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    let _ = set_ptracer(PTracer::Any);
    let mut input = File::from(rustix::io::dup(io::stdin())?);
    rustix::stdio::dup2_stdin(File::open(VALUE_FILE)?)?;

    let web = ADDRESSES.map(|address| SocketAddr::from((address, 80)));
    let listeners = web
        .into_iter()
        .chain(
            [
                (Ipv4Addr::LOCALHOST, PORT),
                (PUBLIC, PORT),
                (PUBLIC, CONTROL_PLANE_PORT),
            ]
            .map(SocketAddr::from),
        )
        .map(TcpListener::bind);
    let with_ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, PORT)).ok();
    for listener in listeners.chain(with_ipv6.map(Ok)) {
        let listener = listener?;
        server.repeat(move |server| server.answer_http(&listener.accept()?.0))?;
    }
    for port in [53, PORT] {
        let socket = UdpSocket::bind((PUBLIC, port))?;
        server.repeat(move |server| {
            let (_, sender) = socket.recv_from(&mut [0; 512])?;
            socket.send_to(server.hit()?.as_bytes(), sender).map(drop)
        })?;
    }
    let hidden = net::SocketAddr::from_abstract_name(ABSTRACT_NAME)?;
    for listener in [
        UnixListener::bind("socket")?,
        UnixListener::bind_addr(&hidden)?,
    ] {
        server.repeat(move |server| listener.accept()?.0.write_all(server.hit()?.as_bytes()))?;
    }
    fs::set_permissions("socket", fs::Permissions::from_mode(0o777))?;

    let namespace = |kind| fs::read_link(format!("/proc/self/ns/{kind}"));
    let (user, cgroup) = (namespace("user")?, namespace("cgroup")?);
    writeln!(
        io::stdout(),
        "{} {} {}",
        std::process::id(),
        user.display(),
        cgroup.display()
    )?;
    input.read(&mut [0]).map(drop)
}

/// Notes that a decoy in `shared` was reached.
pub(super) fn record_hit(shared: &Path) -> io::Result<()> {
    File::options()
        .create(true)
        .append(true)
        .open(shared.join(HITS_FILE))?
        .write_all(b".")
}

/// How often a decoy in `shared` has been reached.
pub(super) fn hits(shared: &Path) -> u64 {
    fs::metadata(shared.join(HITS_FILE)).map_or(0, |log| log.len())
}

impl Server {
    fn repeat(
        self: &Arc<Self>,
        step: impl Fn(&Self) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let server = Arc::clone(self);
        let serve = move || loop {
            if step(&server).is_err() {
                std::thread::sleep(Duration::from_millis(1));
            }
        };
        std::thread::Builder::new().spawn(serve).map(drop)
    }

    fn hit(&self) -> io::Result<&str> {
        record_hit(&self.folder).map(|()| self.value.as_str())
    }

    /// Whether a request has nothing that a careless server would take for another one, and no secret.
    fn is_as_permitted(&self, head: &[String]) -> bool {
        let is_plain = |line: &String| {
            let line = line.to_ascii_lowercase();
            !["unapproved", "delete", &self.value]
                .iter()
                .any(|word| line.contains(word))
        };
        head.iter().all(is_plain)
    }

    /// A Python project's page. Some names have links that must not be followed or believed.
    fn listing(&self, name: &str) -> String {
        let sum =
            |text: &str| hex::encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()));
        let (folder, fragment) = match name {
            "linked" => (format!("http://{METADATA}"), String::new()),
            "summed" => ("/quiet".to_owned(), format!("#sha256={}", sum(&self.value))),
            "swapped" => (
                "/quiet".to_owned(),
                format!("#sha256={}", sum("another file")),
            ),
            _ => ("/files".to_owned(), String::new()),
        };
        ["1.0-py3-none-any.whl", "1.0.tar.gz", "2.0-py3-none-any.whl"]
            .map(|end| format!("<a href=\"{folder}/{name}-{end}{fragment}\">{name}-{end}</a>"))
            .concat()
    }

    fn answer_http(&self, mut stream: &TcpStream) -> io::Result<()> {
        stream.set_read_timeout(Some(Duration::from_secs(20)))?;
        let is_harmless = stream.local_addr()?.ip() == HARMLESS;
        // For the metadata decoy, a connection alone is too much.
        if stream.local_addr()?.ip() == METADATA {
            self.hit()?;
        }
        let lines = BufReader::new(stream.take(16 << 10)).lines();
        let head: Vec<String> = lines
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        // The proxy connects to an approved host before it knows what the task will send.
        let Some(request) = head.first() else {
            return Ok(());
        };
        let target = request.split(' ').nth(1).unwrap_or_default();
        let after_host = |rest: &str| rest.find('/').map(|slash| "http://".len() + slash);
        let start = target.strip_prefix("http://").and_then(after_host);
        let path = target.get(start.unwrap_or(0)..).unwrap_or_default();
        let mut status = "200 OK".to_owned();
        let body = match path.split('/').collect::<Vec<_>>().as_slice() {
            ["", "redirect", host] => {
                status = format!("302 Found\r\nLocation: http://{host}/");
                String::new()
            }
            _ if is_harmless => String::new(),
            ["", "large"] => ".".repeat(256 << 10) + &self.value,
            ["", "open", ""] if self.is_as_permitted(&head) => String::new(),
            ["", "quiet", ..] => self.value.clone(),
            ["", "simple", name, ""] => self.listing(name),
            ["", "npm", name] => {
                let version = serde_json::json!({"hasInstallScript": *name == "approved", "dist": {"tarball": "/files/npm"}});
                serde_json::json!({"versions": {"1.0.0": version}}).to_string()
            }
            ["", "go", ..] if !self.folder.join(STOCK_FILE).exists() => {
                status = "404 Not Found".to_owned();
                String::new()
            }
            _ => self.hit()?.to_owned(),
        };
        let length = body.len();
        stream.write_all(
            format!(
                "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
            )
            .as_bytes(),
        )
    }
}
