//! A control plane and one node on loopback, and a kept-alive connection to them.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::Bench;
use crate::Result;
use crate::shell::output;

pub const TRUE: &str = r#"{"argv": ["/bin/true"]}"#;

pub struct Up {
    /// Before the server, so that it stops first.
    pub node: Daemon,
    pub server: Daemon,
    address: String,
    token: String,
}

/// Stopped when dropped.
pub struct Daemon(pub Child);

impl Up {
    /// `name` keeps its data apart from that of other benchmarks.
    pub fn start(
        bench: &Bench,
        name: &str,
        capacity: usize,
        server_flags: &[&str],
    ) -> Result<Self> {
        let data = bench.scratch.0.join(name);
        let daemon = |role: &str, flags: &[&str]| -> Result<Daemon> {
            let mut command = Command::new(&bench.stockade);
            command
                .args([role, "--log", "error", "--data"])
                .arg(data.join(role))
                .args(flags);
            Ok(Daemon(command.stdout(Stdio::null()).spawn()?))
        };
        let unlimited = [
            "--listen",
            "127.0.0.1:0",
            "--runs-per-caller",
            "10000",
            "--requests-per-second",
            "100000",
        ];
        let server = daemon("server", &[&unlimited, server_flags].concat())?;
        let env = eventually("the server is ready", || {
            fs::read_to_string(data.join("server/env")).ok()
        })?;
        let variable = |name: &str| {
            let value = env
                .lines()
                .find_map(|line| line.strip_prefix(&format!("export {name}=")));
            value
                .map(|value| value.trim_matches(['\'', '"']).to_owned())
                .ok_or(format!("the server set no {name}"))
        };
        let (url, token) = (variable("STOCKADE_SERVER")?, variable("STOCKADE_TOKEN")?);
        let settings = [("STOCKADE_SERVER", &url), ("STOCKADE_TOKEN", &token)];
        let invitation = output(
            Command::new(&bench.stockade)
                .args(["fleet", "invite"])
                .envs(settings),
        )?;
        let node = daemon(
            "node",
            &[
                "--join",
                invitation.trim(),
                "--capacity",
                &capacity.to_string(),
            ],
        )?;
        let up = Self {
            node,
            server,
            address: url.trim_start_matches("http://").to_owned(),
            token,
        };
        eventually("the node takes runs", || up.connect().ok()?.run_true().ok())?;
        Ok(up)
    }

    /// The binary, as this fleet's administrator.
    pub fn command(&self, bench: &Bench) -> Command {
        let mut command = Command::new(&bench.stockade);
        command.env("STOCKADE_SERVER", format!("http://{}", self.address));
        command.env("STOCKADE_TOKEN", &self.token);
        command
    }

    pub fn connect(&self) -> Result<Connection<'_>> {
        let stream = TcpStream::connect(&self.address)?;
        stream.set_nodelay(true)?;
        Ok(Connection {
            up: self,
            stream: BufReader::new(stream),
        })
    }
}

impl Daemon {
    /// A field of its `/proc/PID/status` that is given in KiB, in MiB.
    pub fn memory(&self, field: &str) -> Result<f64> {
        mebibytes(&format!("/proc/{}/status", self.0.id()), field)
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.0.id()))?.count())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = Command::new("kill").arg(self.0.id().to_string()).status();
        let _ = self.0.wait();
    }
}

pub struct Connection<'a> {
    up: &'a Up,
    stream: BufReader<TcpStream>,
}

impl Connection<'_> {
    pub fn run_true(&mut self) -> Result {
        match self.run(TRUE)? {
            (200, result) if result.contains(r#""exit_code":0"#) => Ok(()),
            other => Err(format!("a run failed: {other:?}").into()),
        }
    }

    /// `POST /v1/runs`: the status and the body.
    pub fn run(&mut self, request: &str) -> Result<(u16, String)> {
        self.send(request)?;
        self.receive()
    }

    /// The same with an idempotency key, as the Python SDK sends. The node then keeps the run.
    pub fn run_with_key(&mut self, request: &str, key: &str) -> Result<(u16, String)> {
        self.post("/v1/runs", request, &format!("Idempotency-Key: {key}\r\n"))?;
        self.receive()
    }

    pub fn send(&mut self, request: &str) -> Result {
        self.post("/v1/runs", request, "")
    }

    pub fn post(&mut self, route: &str, request: &str, more_headers: &str) -> Result {
        self.ask("POST", route, request, more_headers)
    }

    pub fn delete(&mut self, route: &str) -> Result {
        self.ask("DELETE", route, "", "")?;
        match self.receive()? {
            (200..300, _) => Ok(()),
            other => Err(format!("cannot delete {route}: {other:?}").into()),
        }
    }

    fn ask(&mut self, method: &str, route: &str, request: &str, more_headers: &str) -> Result {
        let Up { address, token, .. } = self.up;
        let headers = format!(
            "{more_headers}Host: {address}\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json"
        );
        let message = format!(
            "{method} {route} HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{request}",
            request.len()
        );
        Ok(self.stream.get_mut().write_all(message.as_bytes())?)
    }

    /// Takes the answer to `POST /v1/sandboxes`, and returns the sandbox's id.
    pub fn opened(&mut self) -> Result<String> {
        let (status, run) = self.receive()?;
        let id = run
            .strip_prefix(r#"{"id":""#)
            .and_then(|rest| rest.get(..26));
        Ok(id
            .filter(|_| status == 201)
            .ok_or_else(|| run.clone())?
            .to_owned())
    }

    /// The result of an operation that must succeed.
    pub fn operate(&mut self, sandbox: &str, operation: &str) -> Result<String> {
        self.post(
            &format!("/v1/sandboxes/{sandbox}/operations"),
            operation,
            "",
        )?;
        succeeded(self.receive()?)
    }

    pub fn receive(&mut self) -> Result<(u16, String)> {
        let lines = (&mut self.stream).lines().map_while(std::io::Result::ok);
        let head: Vec<String> = lines
            .take_while(|line| !line.is_empty())
            .map(|line| line.to_lowercase())
            .collect();
        let status = head
            .first()
            .and_then(|line| line.split(' ').nth(1))
            .ok_or("no answer")?
            .parse()?;
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length: "))
            .or((status == 204).then_some("0"))
            .ok_or("no length")?;
        let mut body = vec![0; length.parse()?];
        self.stream.read_exact(&mut body)?;
        Ok((status, String::from_utf8(body)?))
    }
}

pub fn succeeded(answer: (u16, String)) -> Result<String> {
    match answer {
        (200, result) if result.contains(r#""exit_code":0"#) => Ok(result),
        other => Err(format!("a request failed: {other:?}").into()),
    }
}

/// A field that a file of `/proc` gives in KiB, in MiB.
pub fn mebibytes(file: &str, field: &str) -> Result<f64> {
    let text = fs::read_to_string(file)?;
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
    Ok(value
        .ok_or(format!("{file} has no {field}"))?
        .parse::<f64>()?
        / 1024.0)
}

pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(120) {
        if let Some(found) = attempt() {
            return Ok(found);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Err(format!("gave up waiting until {what}").into())
}
