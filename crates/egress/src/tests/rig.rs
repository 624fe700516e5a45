//! An [`Egress`] in a made-up world, where every socket is on loopback whatever its address.

use std::collections::HashMap;
use std::io;
use std::net::{self, IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use http::{HeaderMap, Request};
use http_body_util::BodyExt;
use hyper::client::conn::http1::SendRequest;
use hyper_util::rt::TokioIo;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, Question, TYPE};
use stockade_policy::{Caller, Decider, Node, PolicyFolder, PolicySet, TaskRequest};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::server::AUTHORITY;
use crate::body::Body;
use crate::dns::DNS;
use crate::listen::PROXY;
use crate::pool::{Duplex, HTTP_1};
use crate::{Dialer, Egress, Outside, Resolver, Roots, Secrets, TaskNetwork, TaskSetup};

/// What a name resolves to unless a test says otherwise. Nothing is sent there.
pub(super) const PUBLIC: &str = "11.0.0.1";
pub(super) const TOKEN: &str = "s3cr3t-Value-0123456789";

pub(super) const CONNECT: &str =
    r#"permit (principal, action == Action::"connect", resource == Host::"api.test");"#;
pub(super) const REQUEST: &str =
    r#"permit (principal, action == Action::"request", resource == Host::"api.test");"#;

#[derive(Default)]
struct World {
    /// Each lookup takes the next answer, and the last one stays.
    answers: Mutex<HashMap<String, Vec<Vec<IpAddr>>>>,
    lookups: Mutex<Vec<String>>,
    dialled: Mutex<Vec<SocketAddr>>,
    sockets: Mutex<HashMap<SocketAddr, SocketAddr>>,
}

impl Resolver for World {
    fn resolve<'a>(&'a self, name: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        self.lookups.lock().unwrap().push(name.into());
        let answer = match self.answers.lock().unwrap().get_mut(name) {
            Some(answers) if answers.len() > 1 => answers.remove(0),
            Some(answers) => answers[0].clone(),
            None if name.ends_with(".invalid") => {
                return Box::pin(async { Err(io::ErrorKind::NotFound.into()) });
            }
            None => vec![PUBLIC.parse().unwrap()],
        };
        Box::pin(async { Ok(answer) })
    }
}

impl Dialer for World {
    fn dial(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<TcpStream>> {
        assert!(
            address.port() > 1024,
            "only the tests' own servers are dialled"
        );
        self.dialled.lock().unwrap().push(address);
        Box::pin(TcpStream::connect((Ipv4Addr::LOCALHOST, address.port())))
    }
}

impl TaskNetwork for World {
    fn listen_tcp(&self, address: SocketAddr) -> io::Result<net::TcpListener> {
        let listener = net::TcpListener::bind("127.0.0.1:0")?;
        self.sockets
            .lock()
            .unwrap()
            .insert(address, listener.local_addr()?);
        Ok(listener)
    }

    fn bind_udp(&self, address: SocketAddr) -> io::Result<net::UdpSocket> {
        let socket = net::UdpSocket::bind("127.0.0.1:0")?;
        self.sockets
            .lock()
            .unwrap()
            .insert(address, socket.local_addr()?);
        Ok(socket)
    }
}

pub(super) struct Options {
    pub(super) settings: String,
    pub(super) network_bytes: u64,
    pub(super) outside: Outside,
}

impl Default for Options {
    fn default() -> Self {
        let roots = Roots::only(crate::trust_stores::pem_block(AUTHORITY.certificate()).as_bytes());
        Self {
            settings: String::new(),
            network_bytes: 1 << 30,
            outside: Outside::direct(roots),
        }
    }
}

pub(super) fn decider(policies: &str, settings: &str) -> Decider {
    let cedar = format!("permit (principal, action == Action::\"run\", resource);\n{policies}");
    let toml = format!("{settings}\n[tasks.test]");
    let files = [
        ("main.cedar".to_owned(), cedar.into_bytes()),
        ("tasks.toml".to_owned(), toml.into_bytes()),
    ];
    let set = PolicySet::compile(&PolicyFolder::from_files(files).unwrap()).unwrap();
    let request = TaskRequest {
        task: Some("test".into()),
        argv: vec!["true".into()],
        ..Default::default()
    };
    set.grant(
        &request,
        &Caller {
            name: "test".into(),
            groups: Vec::new(),
        },
        &Node::local(),
    )
    .unwrap()
    .decider
}

pub(super) struct Rig {
    pub(super) egress: Egress,
    pub(super) setup: TaskSetup,
    pub(super) secrets: Secrets,
    world: Arc<World>,
}

impl Rig {
    pub(super) fn new(policies: &str) -> Self {
        Self::with(policies, Options::default())
    }

    pub(super) fn with(policies: &str, options: Options) -> Self {
        let world = Arc::new(World::default());
        let outside = Outside {
            resolver: world.clone(),
            dialer: world.clone(),
            ..options.outside
        };
        let mut secrets = Secrets::default();
        secrets.insert("TOKEN", TOKEN).unwrap();
        let decider = decider(policies, &options.settings);
        let egress =
            Egress::new(decider, &secrets, options.network_bytes, Arc::new(outside)).unwrap();
        egress.listen(world.clone()).unwrap();
        Self {
            setup: egress.setup().unwrap(),
            egress,
            secrets,
            world,
        }
    }

    /// Scripts the answers for `name`. Each is a list of addresses, apart by spaces.
    pub(super) fn resolve(&self, name: &str, answers: &[&str]) {
        let parse = |answer: &&str| {
            answer
                .split(' ')
                .map(|address| address.parse().unwrap())
                .collect()
        };
        self.world
            .answers
            .lock()
            .unwrap()
            .insert(name.into(), answers.iter().map(parse).collect());
    }

    pub(super) fn lookups(&self) -> Vec<String> {
        self.world.lookups.lock().unwrap().clone()
    }

    pub(super) fn dialled(&self) -> Vec<String> {
        self.world
            .dialled
            .lock()
            .unwrap()
            .iter()
            .map(|address| address.ip().to_string())
            .collect()
    }

    /// Each denial as `action resource`.
    pub(super) fn denied(&self) -> Vec<String> {
        self.egress
            .denials()
            .iter()
            .map(|denial| format!("{} {}", denial.action, denial.resource))
            .collect()
    }

    /// Where the socket really is that the task sees at `address`.
    pub(super) fn socket(&self, address: SocketAddr) -> Option<SocketAddr> {
        self.world.sockets.lock().unwrap().get(&address).copied()
    }

    pub(super) async fn open(&self, address: impl Into<SocketAddr>) -> TcpStream {
        TcpStream::connect(self.socket(address.into()).expect("a listener"))
            .await
            .unwrap()
    }

    pub(super) async fn look_up(&self, name: &str) -> Option<Ipv4Addr> {
        let mut query = Packet::new_query(7);
        query.questions.push(Question::new(
            Name::new(name).unwrap(),
            TYPE::A.into(),
            CLASS::IN.into(),
            false,
        ));
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        socket
            .send_to(&query.build_bytes_vec().unwrap(), self.socket(DNS).unwrap())
            .await
            .unwrap();
        let mut reply = [0; 512];
        let length = socket.recv(&mut reply).await.unwrap();
        match Packet::parse(&reply[..length])
            .unwrap()
            .answers
            .first()?
            .rdata
        {
            RData::A(ref a) => Some(a.address.into()),
            _ => None,
        }
    }

    /// Sends `CONNECT`. The error is the head of the refusal.
    pub(super) async fn connect(&self, authority: &str) -> Result<TcpStream, String> {
        let mut stream = self.open(PROXY).await;
        stream
            .write_all(format!("CONNECT {authority} HTTP/1.1\r\n\r\n").as_bytes())
            .await
            .unwrap();
        let head = read_until(&mut stream, "\r\n\r\n").await;
        if head.starts_with("HTTP/1.1 200") {
            Ok(stream)
        } else {
            Err(head)
        }
    }

    /// TLS, with the authorities that the task is given.
    pub(super) async fn tls(
        &self,
        stream: TcpStream,
        name: &str,
        protocols: &[&[u8]],
    ) -> io::Result<TlsStream<TcpStream>> {
        let bundle = self
            .setup
            .files
            .iter()
            .find(|(path, _)| *path == self.setup.env["SSL_CERT_FILE"]);
        let config = Roots::only(&bundle.unwrap().1)
            .client_config(protocols)
            .unwrap();
        TlsConnector::from(Arc::new(config))
            .connect(name.to_owned().try_into().unwrap(), stream)
            .await
    }

    pub(super) async fn https_stream(&self, host: &str, port: u16) -> TlsStream<TcpStream> {
        let stream = self.connect(&format!("{host}:{port}")).await.unwrap();
        self.tls(stream, host, HTTP_1).await.unwrap()
    }

    pub(super) async fn https(&self, host: &str, port: u16) -> Http {
        Http::over(self.https_stream(host, port).await).await
    }

    /// A connection to the proxy's port, for whole URLs.
    pub(super) async fn proxy(&self) -> Http {
        Http::over(self.open(PROXY).await).await
    }

    pub(super) async fn get(&self, url: &str) -> Answer {
        self.proxy().await.get(url).await
    }
}

/// One kept-alive HTTP/1 connection.
pub(super) struct Http(SendRequest<Body>);

#[derive(Debug)]
pub(super) struct Answer {
    pub(super) status: u16,
    pub(super) headers: HeaderMap,
    pub(super) body: String,
}

impl Http {
    pub(super) async fn over(stream: impl Duplex) -> Self {
        let (sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
            .await
            .unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    pub(super) async fn get(&mut self, target: &str) -> Answer {
        self.send("GET", target, &[]).await
    }

    pub(super) async fn send(
        &mut self,
        method: &str,
        target: &str,
        headers: &[(&str, &str)],
    ) -> Answer {
        let request = Request::builder().method(method).uri(target);
        let request = headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, *value)
        });
        self.0.ready().await.unwrap();
        let (head, body) = self
            .0
            .send_request(request.body(Body::default()).unwrap())
            .await
            .unwrap()
            .into_parts();
        let body = String::from_utf8_lossy(&body.collect().await.unwrap().to_bytes()).into();
        Answer {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
        }
    }
}

/// Reads up to and including `end`, or until the stream ends.
pub(super) async fn read_until(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end.as_bytes())
        && let Ok(byte) = stream.read_u8().await
    {
        bytes.push(byte);
    }
    String::from_utf8_lossy(&bytes).into()
}

#[track_caller]
pub(super) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in {text:?}");
}
