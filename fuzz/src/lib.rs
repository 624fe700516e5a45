//! A task's proxy in a made-up world, for the targets that fuzz it. Whatever address the proxy
//! names, each of its sockets is on loopback, and leads to this process.
#![cfg(feature = "egress")]

use std::collections::HashMap;
use std::io;
use std::net::{self, IpAddr, Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use stockade_egress::{
    AddressClass, Dialer, Egress, Outside, Resolver, Roots, Secrets, TaskNetwork, classify,
};
use stockade_policy::{Caller, Decider, Node, PolicyFolder, PolicySet};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The value of the task's secret `TOKEN`.
pub const SECRET: &str = "s3cr3t-Value-0123456789";
/// The ports at which a task finds its proxy and its name server.
const PROXY: u16 = 912;
const DNS: u16 = 53;
/// What every name resolves to. Nothing is sent there.
const PUBLIC: Ipv4Addr = Ipv4Addr::new(11, 0, 0, 1);

/// The servers: from the port that was dialled and a connection's first bytes, to the answer.
type Servers = Box<dyn FnMut(u16, &[u8]) -> Vec<u8> + Send>;

/// The decisions for a task under these rules and settings.
pub fn decider(rules: &str, settings: &str) -> Decider {
    let files = [
        ("main.cedar", rules.to_owned()),
        ("tasks.toml", format!("[tasks.fuzz]\n{settings}")),
    ];
    let set = PolicySet::compile(&PolicyFolder::from_files(files).unwrap()).unwrap();
    let caller = Caller {
        name: "caller".into(),
        groups: Vec::new(),
    };
    set.decider(Some("fuzz"), &caller, &Node::local()).unwrap()
}

/// Runs `work`, and then drops all that it started.
pub fn block_on(work: impl Future<Output = ()>) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build().unwrap().block_on(work);
}

/// Whether `bytes` hold `part`.
pub fn holds(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

struct World {
    listener: net::TcpListener,
    servers: Arc<Mutex<Servers>>,
    /// Grows whenever a server is dialled or receives something.
    activity: Arc<AtomicUsize>,
    lookups: Mutex<Vec<String>>,
    /// Where each socket really is that the task sees on its own loopback, by its port.
    sockets: Mutex<HashMap<u16, SocketAddr>>,
}

impl World {
    fn note(&self, seen: SocketAddr, real: SocketAddr) {
        if seen.ip() == Ipv4Addr::LOCALHOST {
            self.sockets.lock().unwrap().insert(seen.port(), real);
        }
    }

    fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let near = net::TcpStream::connect(self.listener.local_addr()?)?;
        let (mut far, near) = (adopt(self.listener.accept()?.0)?, adopt(near)?);
        let (servers, activity) = (self.servers.clone(), self.activity.clone());
        activity.fetch_add(1, Ordering::Relaxed);
        tokio::spawn(async move {
            let (mut buffer, mut is_first) = (vec![0; 1 << 16], true);
            while let Ok(length @ 1..) = far.read(&mut buffer).await {
                activity.fetch_add(1, Ordering::Relaxed);
                if std::mem::take(&mut is_first) {
                    let answer = {
                        let mut servers = servers.lock().unwrap();
                        (*servers)(port, &buffer[..length])
                    };
                    let _ = far.write_all(&answer).await;
                }
            }
        });
        Ok(near)
    }
}

/// It ends with a reset, since closed connections would soon take every port.
fn adopt(stream: net::TcpStream) -> io::Result<TcpStream> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    let stream = TcpStream::from_std(stream)?;
    stream.set_zero_linger().map(|()| stream)
}

impl Resolver for World {
    fn resolve<'a>(&'a self, name: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        self.lookups.lock().unwrap().push(name.into());
        Box::pin(std::future::ready(Ok(vec![IpAddr::V4(PUBLIC)])))
    }
}

impl Dialer for World {
    fn dial(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<TcpStream>> {
        assert!(classify(address.ip()) == AddressClass::Public, "{address}");
        Box::pin(std::future::ready(self.connect(address.port())))
    }
}

impl TaskNetwork for World {
    fn listen_tcp(&self, address: SocketAddr) -> io::Result<net::TcpListener> {
        let listener = net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        self.note(address, listener.local_addr()?);
        Ok(listener)
    }

    fn bind_udp(&self, address: SocketAddr) -> io::Result<net::UdpSocket> {
        let socket = net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        self.note(address, socket.local_addr()?);
        Ok(socket)
    }
}

/// One task's network. No input may make it dial anything but a public address.
pub struct Rig {
    world: Arc<World>,
    _egress: Egress,
}

impl Rig {
    /// Call this inside [`block_on`].
    pub fn new(
        decider: &Decider,
        servers: impl FnMut(u16, &[u8]) -> Vec<u8> + Send + 'static,
    ) -> Self {
        let servers: Servers = Box::new(servers);
        let world = Arc::new(World {
            listener: net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(),
            servers: Arc::new(Mutex::new(servers)),
            activity: Arc::default(),
            lookups: Mutex::default(),
            sockets: Mutex::default(),
        });
        let outside = Outside {
            resolver: world.clone(),
            dialer: world.clone(),
            ..Outside::direct(Roots::only(b""))
        };
        let mut secrets = Secrets::default();
        secrets.insert("TOKEN", SECRET).unwrap();
        let egress = Egress::new(decider.clone(), &secrets, 1 << 26, Arc::new(outside)).unwrap();
        egress.listen(world.clone()).unwrap();
        Self {
            world,
            _egress: egress,
        }
    }

    /// The names that the proxy has looked up.
    pub fn lookups(&self) -> Vec<String> {
        self.world.lookups.lock().unwrap().clone()
    }

    /// Where the task's name server is.
    pub fn name_server(&self) -> SocketAddr {
        self.world.sockets.lock().unwrap()[&DNS]
    }

    /// A new connection to the proxy's port, on which `bytes` have been sent.
    pub async fn send(&self, bytes: &[u8]) -> TcpStream {
        let address = self.world.sockets.lock().unwrap()[&PROXY];
        let mut stream = adopt(net::TcpStream::connect(address).unwrap()).unwrap();
        let _ = stream.write_all(bytes).await;
        stream
    }

    /// What arrives until the proxy closes the connection, or has nothing left to do. Bytes cross
    /// loopback at once, so that is known after some turns of the runtime, with no waiting.
    pub async fn receive(&self, stream: &TcpStream) -> Vec<u8> {
        const IDLE_TURNS: u32 = 32;
        let (mut received, mut buffer, mut idle) = (Vec::new(), [0; 4096], 0);
        let activity = || self.world.activity.load(Ordering::Relaxed);
        while idle < IDLE_TURNS {
            let before = activity();
            tokio::task::yield_now().await;
            idle = if activity() == before { idle + 1 } else { 0 };
            match stream.try_read(&mut buffer) {
                Ok(length @ 1..) => {
                    received.extend_from_slice(&buffer[..length]);
                    idle = 0;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => break,
            }
        }
        received
    }
}
