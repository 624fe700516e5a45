//! Measures what the proxy costs, by running one client directly and then inside a real task.
//!
//! Usage: `benchmark PATH_TO_STOCKADE`. The program is its own server and client, on loopback.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Instant;
use std::{env, fs, thread};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ROUNDS: usize = 7;
const BULK_MIB: usize = 4096;
const REQUESTS: usize = 2000;
const FLOOD: usize = 10_000;

fn main() -> Result {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.as_slice() {
        [stockade] => Bench::start(stockade.into())?.report(),
        [client, host, port] => run_client(client, host, port.parse()?),
        _ => Err("usage: benchmark PATH_TO_STOCKADE".into()),
    }
}

struct Bench {
    stockade: PathBuf,
    folder: tempfile::TempDir,
    bulk: u16,
    http: u16,
    https: u16,
}

impl Bench {
    fn start(stockade: PathBuf) -> Result<Self> {
        let identity = rcgen::generate_simple_self_signed([
            "localhost".into(),
            "tunnel.test".into(),
            "rules.test".into(),
        ])?;
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let tls = Arc::new(
            ServerConfig::builder_with_provider(ring())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(vec![identity.cert.der().clone()], key.into())?,
        );
        let bench = Self {
            stockade,
            folder: tempfile::tempdir()?,
            bulk: serve(send_bulk)?,
            http: serve(answer_requests)?,
            https: serve(move |stream| {
                answer_requests(StreamOwned::new(
                    ServerConnection::new(tls.clone())?,
                    stream,
                ))
            })?,
        };
        let policies = format!(
            r#"permit (principal, action == Action::"run", resource);
            permit (principal, action in [Action::"read", Action::"execute"], resource)
            when {{ resource in [Path::"/usr", Path::"/lib", Path::"/lib64", Path::{:?}] }};
            permit (principal, action == Action::"reachPrivate", resource) when {{ context.address.isLoopback() }};
            permit (principal, action == Action::"connect", resource == Host::"tunnel.test") when {{ {:?}.contains(context.port) }};
            permit (principal, action == Action::"request", resource == Host::"rules.test")
            when {{ {1:?}.contains(context.port) && context.method == "GET" && context.path like "/item/*" }};"#,
            env::current_exe()?,
            [bench.bulk, bench.http, bench.https],
        );
        let settings = "[tasks.shell]\nlimits = { network = '64GiB' }\n[hosts]\n'tunnel.test' = '127.0.0.1'\n'rules.test' = '127.0.0.1'";
        fs::write(bench.folder.path().join("main.cedar"), policies)?;
        fs::write(bench.folder.path().join("tasks.toml"), settings)?;
        fs::write(bench.folder.path().join("ca.pem"), identity.cert.pem())?;
        Ok(bench)
    }

    fn report(&self) -> Result {
        println!("medians of {ROUNDS} interleaved rounds");
        for (title, client, host, port) in [
            ("tunnel, MiB/s", "bulk", "tunnel.test", self.bulk),
            (
                "tunnelled HTTPS, µs a request",
                "https",
                "tunnel.test",
                self.https,
            ),
            (
                "decided HTTP, µs a request",
                "http",
                "rules.test",
                self.http,
            ),
            (
                "decided HTTPS, µs a request",
                "https",
                "rules.test",
                self.https,
            ),
            (
                "decided HTTPS on a new connection, µs",
                "fresh",
                "rules.test",
                self.https,
            ),
        ] {
            let (mut direct, mut proxied) = (Vec::new(), Vec::new());
            for _ in 0..ROUNDS {
                direct.push(figure(self.direct(client, port)?)?);
                proxied.push(figure(self.in_task(client, host, port)?)?);
            }
            let (direct, proxied) = (median(direct), median(proxied));
            println!(
                "{title:40} direct {direct:6.0}  in a task {proxied:6.0}  ratio {:.2}",
                proxied / direct
            );
        }
        self.report_flood()
    }

    /// Two tasks on one node, whose proxies share a process.
    fn report_flood(&self) -> Result {
        let data = tempfile::tempdir()?;
        let mut up = Command::new(&self.stockade);
        up.args(["up", "--listen", "127.0.0.1:0", "--data"])
            .arg(data.path());
        let node = Running(
            self.spawn(
                up.arg("--policies")
                    .arg(self.folder.path())
                    .stderr(Stdio::null()),
            )?,
        );
        let on_node = |client: &str| {
            let script = r#"until [ -e "$0/env" ]; do sleep 0.1; done; . "$0/env"; exec "$@""#;
            let mut command = Command::new("/bin/sh");
            command
                .args(["-c", script])
                .arg(data.path())
                .arg(&self.stockade)
                .args(["run", "--"])
                .arg(env::current_exe()?);
            self.spawn(command.args([client, "rules.test", &self.http.to_string()]))
        };
        let (mut alone, mut beside) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            alone.push(figure(on_node("http")?)?);
            let mut flood = Running(on_node("flood")?);
            flood
                .0
                .stdout
                .as_mut()
                .ok_or("no output")?
                .read_exact(&mut [0])?;
            beside.push(figure(on_node("http")?)?);
            if flood.0.try_wait()?.is_some() {
                return Err("the flood ended before the measurement did".into());
            }
        }
        let title = "decided HTTP on a node, µs a request";
        println!(
            "{title:40} alone  {:6.0}  beside a flood {:6.0}",
            median(alone),
            median(beside)
        );
        drop(node);
        Ok(())
    }

    fn direct(&self, client: &str, port: u16) -> Result<Child> {
        let mut command = Command::new(env::current_exe()?);
        self.spawn(command.args([client, "localhost", &port.to_string()]))
    }

    fn in_task(&self, client: &str, host: &str, port: u16) -> Result<Child> {
        let mut command = Command::new(&self.stockade);
        command
            .arg("run")
            .arg("--policies")
            .arg(self.folder.path())
            .arg("--")
            .arg(env::current_exe()?);
        self.spawn(command.args([client, host, &port.to_string()]))
    }

    fn spawn(&self, command: &mut Command) -> Result<Child> {
        let command = command
            .env_clear()
            .env("SSL_CERT_FILE", self.folder.path().join("ca.pem"));
        Ok(command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()?)
    }
}

/// A process that is asked to end when this is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
            let _ = self.0.wait();
        }
    }
}

#[expect(deprecated, reason = "it is what the proxy uses")]
fn ring() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn figure(client: Child) -> Result<f64> {
    Ok(String::from_utf8(client.wait_with_output()?.stdout)?
        .trim()
        .parse()?)
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len() / 2).copied().unwrap_or(f64::NAN)
}

fn serve(answer: impl Fn(TcpStream) -> Result + Clone + Send + 'static) -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let answer = answer.clone();
            thread::spawn(move || stream.set_nodelay(true).map(|()| answer(stream)));
        }
    });
    Ok(port)
}

fn send_bulk(mut stream: TcpStream) -> Result {
    let block = vec![7; 1 << 20];
    Ok((0..BULK_MIB).try_for_each(|_| stream.write_all(&block))?)
}

fn answer_requests(stream: impl Read + Write) -> Result {
    let mut stream = BufReader::new(stream);
    loop {
        read_head(&mut stream)?;
        stream
            .get_mut()
            .write_all(b"HTTP/1.1 204 No Content\r\n\r\n")?;
    }
}

/// Reads a message's head, and returns its first line.
fn read_head(stream: &mut impl BufRead) -> Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head)? == 0 {
            return Err("the connection was closed".into());
        }
    }
    Ok(head.lines().next().unwrap_or_default().into())
}

fn run_client(client: &str, host: &str, port: u16) -> Result {
    let address =
        std::net::ToSocketAddrs::to_socket_addrs(&(host, port))?.find(|address| address.is_ipv4());
    let connect = || -> Result<TcpStream> {
        let stream = TcpStream::connect(address.ok_or("no address")?)?;
        Ok(stream.set_nodelay(true).map(|()| stream)?)
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_file_iter(env::var("SSL_CERT_FILE")?)?.flatten(),
    );
    let mut config = ClientConfig::builder_with_provider(ring())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = rustls::client::Resumption::disabled();
    let config = Arc::new(config);
    let secure = || -> Result<_> {
        let session = ClientConnection::new(config.clone(), host.to_owned().try_into()?)?;
        Ok(BufReader::new(StreamOwned::new(session, connect()?)))
    };
    let figure = match client {
        "bulk" => receive_bulk(connect()?)?,
        "flood" => return flood(connect),
        "http" => {
            let mut stream = BufReader::new(connect()?);
            time(REQUESTS, |item| request(&mut stream, host, item))?
        }
        "https" => {
            let mut stream = secure()?;
            time(REQUESTS, |item| request(&mut stream, host, item))?
        }
        _ => time(REQUESTS / 10, |item| request(&mut secure()?, host, item))?,
    };
    println!("{figure}");
    Ok(())
}

/// Opens connections as fast as it can, and holds the latest. It prints a line once it has opened
/// the full number, and stops by itself at twenty times that.
fn flood(connect: impl Fn() -> Result<TcpStream>) -> Result {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )?;
    let mut held = VecDeque::new();
    for opened in 1..=20 * FLOOD {
        held.push_back(connect()?);
        if opened == FLOOD {
            println!();
        } else if opened > FLOOD {
            held.pop_front();
        }
    }
    Ok(())
}

fn receive_bulk(mut stream: TcpStream) -> Result<f64> {
    let (started, mut block) = (Instant::now(), vec![0; 1 << 20]);
    (0..BULK_MIB).try_for_each(|_| stream.read_exact(&mut block))?;
    Ok(BULK_MIB as f64 / started.elapsed().as_secs_f64())
}

/// Each request has a path of its own, so that no decision can be reused.
fn request(stream: &mut BufReader<impl Read + Write>, host: &str, item: usize) -> Result {
    stream
        .get_mut()
        .write_all(format!("GET /item/{item} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes())?;
    match read_head(stream)? {
        status if status.contains(" 204 ") => Ok(()),
        status => Err(status.into()),
    }
}

/// The median time of `step`, in microseconds.
fn time(times: usize, mut step: impl FnMut(usize) -> Result) -> Result<f64> {
    let timed = |index| {
        let started = Instant::now();
        step(index).map(|()| started.elapsed().as_secs_f64() * 1e6)
    };
    (0..times).map(timed).collect::<Result<_>>().map(median)
}
