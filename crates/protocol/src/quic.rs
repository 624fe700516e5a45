//! QUIC between nodes and replicas, with mutual TLS under the fleet's CA. It travels over
//! UDP, or through a TCP tunnel where UDP does not get through.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use quinn::{
    ClientConfig, Connection, ConnectionError, Endpoint, EndpointConfig, RecvStream, SendStream,
    ServerConfig, TokioRuntime, TransportConfig, VarInt,
    crypto::rustls::{QuicClientConfig, QuicServerConfig},
};
use rustls::{
    RootCertStore, crypto::CryptoProvider, pki_types::CertificateDer, server::WebPkiClientVerifier,
    version::TLS13,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::blob::Blob;
use crate::frame::{self, FrameError, Message, Reader};
use crate::pki::{self, Credential, NodeCertificate, SERVER_NAME};
use crate::tunnel::{PREFACE, Tunnel};

/// A peer that is silent for this long is gone.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

const ALPN: &[u8] = b"stockade";
const KEEP_ALIVE: Duration = Duration::from_secs(2);
/// While UDP is silent, a node tries TCP this often.
const TCP_PAUSE: Duration = Duration::from_secs(1);
const UDP_HEAD_START: Duration = Duration::from_secs(2);
const STREAM_WINDOW: u32 = 256 << 10;
/// Leaves room for other runs while hundreds of streams are stalled by their readers.
const CONNECTION_WINDOW: u32 = 128 << 20;
const SEND_WINDOW: u64 = 4 << 20;
const SOCKET_BUFFER: usize = 4 << 20;
/// A node opens only its link, so it can make a replica hold only streams that the replica opened.
const STREAMS_FROM_NODE: u32 = 1;
const STREAMS_FROM_REPLICA: u32 = 4096;

/// The cryptography of every TLS connection of the fleet.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, which docs/fleet.md states"
)]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Listens for nodes. One without a certificate is let in, so that it can enrol.
///
/// With the same `reset_secret` after a crash, the replica can tell nodes at once that their
/// connections are gone. No two replicas may share one.
pub fn listen(
    socket: UdpSocket,
    authority: &Blob,
    own: &Credential,
    reset_secret: &Blob,
) -> io::Result<Endpoint> {
    listen_with(socket, server_config(&[authority], own, &[])?, reset_secret)
}

/// Settings that admit certificates from any of `authorities`. The replica shows `own`, and after
/// it the `bridges` that lead from its CA to earlier ones.
pub fn server_config(
    authorities: &[&Blob],
    own: &Credential,
    bridges: &[&Blob],
) -> io::Result<ServerConfig> {
    let (provider, roots) = (crypto_provider(), roots(authorities)?);
    let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider.clone())
        .allow_unauthenticated()
        .build()
        .map_err(io::Error::other)?;
    let (mut chain, key) = own.to_rustls();
    chain.extend(bridges.iter().map(|bridge| bridge.0.clone().into()));
    let mut tls = rustls::ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])
        .and_then(|tls| {
            tls.with_client_cert_verifier(verifier)
                .with_single_cert(chain, key)
        })
        .map_err(io::Error::other)?;
    tls.alpn_protocols = vec![ALPN.to_vec()];
    // A resumed session would skip the check of the certificate's expiry.
    tls.send_tls13_tickets = 0;
    let crypto = QuicServerConfig::try_from(tls).map_err(io::Error::other)?;
    let mut config = ServerConfig::with_crypto(Arc::new(crypto));
    config.transport_config(transport(STREAMS_FROM_NODE));
    Ok(config)
}

/// Like [`listen`], with settings from [`server_config`].
pub fn listen_with(
    socket: UdpSocket,
    config: ServerConfig,
    reset_secret: &Blob,
) -> io::Result<Endpoint> {
    let reset_key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &reset_secret.0);
    let mut options = EndpointConfig::new(Arc::new(reset_key));
    // The default generator's ids are not recognised after a restart.
    options.cid_generator(|| Box::new(quinn_proto::RandomConnectionIdGenerator::default()));
    endpoint(socket, options, Some(config))
}

/// What carries a connection's packets.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Transport {
    /// As QUIC is meant to travel.
    Udp,
    /// A tunnel to the API's port.
    Tcp,
}

impl Transport {
    /// `udp` or `tcp`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Udp => "udp",
            Self::Tcp => "tcp",
        }
    }
}

/// Whether a TCP connection that starts with this byte is for [`accept_tunnel`].
pub fn starts_tunnel(byte: u8) -> bool {
    PREFACE.starts_with(&[byte])
}

/// Shakes hands with a node that has come over TCP. A tunnel carries one connection, and is
/// closed soon after `done`. QUIC's own wait for last packets is as long as the peer makes it.
pub async fn accept_tunnel(
    mut stream: TcpStream,
    mut config: ServerConfig,
    done: impl Future<Output: Send> + Send + 'static,
) -> Result<Connection, ConnectionError> {
    let mut preface = [0; PREFACE.len()];
    if stream.read_exact(&mut preface).await.is_err() || preface != *PREFACE {
        return Err(ConnectionError::VersionMismatch);
    }
    // Nothing ever accepts a second handshake, so it gets little room to wait in.
    config.max_incoming(1).incoming_buffer_size(64 << 10);
    let tunnel = Tunnel::new(stream, Some(config)).or(Err(ConnectionError::Reset))?;
    let endpoint = tunnel.endpoint.clone();
    tokio::spawn(tunnel.carry(done));
    endpoint.accept().await.ok_or(ConnectionError::Reset)?.await
}

/// Connects to the replica at `HOST:PORT`, trying all its addresses at once.
pub async fn dial(
    server: &str,
    authority: &Blob,
    own: Option<&Credential>,
) -> io::Result<Connection> {
    Ok(reach(server, authority, own).await?.0)
}

/// Like [`dial`], and also tells what carries the connection.
pub async fn reach(
    server: &str,
    authority: &Blob,
    own: Option<&Credential>,
) -> io::Result<(Connection, Transport)> {
    let config = client_config(authority, own)?;
    let mut attempts = tokio::task::JoinSet::new();
    for address in tokio::net::lookup_host(server).await? {
        attempts.spawn(dial_address(address, config.clone()));
    }
    let mut failure = io::Error::other("the name has no address");
    while let Some(attempt) = attempts.join_next().await {
        match attempt? {
            Ok(connected) => return Ok(connected),
            // That says more than another address's silence.
            Err(_) if is_tls_failure(&failure) => {}
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

async fn dial_address(
    address: SocketAddr,
    config: ClientConfig,
) -> io::Result<(Connection, Transport)> {
    let mut udp = pin!(over_udp(address, &config));
    let fallback = tokio::select! {
        outcome = &mut udp => return outcome,
        outcome = fall_back(address, &config) => outcome,
    };
    match fallback {
        Err(error) if !is_tls_failure(&error) => udp.await.or(Err(io::Error::other(
            "UDP gets no answer, and what answers over TCP is an older server or a proxy",
        ))),
        answered => answered,
    }
}

async fn fall_back(
    address: SocketAddr,
    config: &ClientConfig,
) -> io::Result<(Connection, Transport)> {
    let stream = loop {
        sleep(TCP_PAUSE).await;
        if let Ok(stream) = TcpStream::connect(address).await {
            break stream;
        }
    };
    // UDP may have been silent only because the server was down. Now it is known to be up.
    match timeout(UDP_HEAD_START, over_udp(address, config)).await {
        Ok(outcome) => outcome,
        Err(_) => over_tcp(stream, config).await,
    }
}

async fn over_udp(
    address: SocketAddr,
    config: &ClientConfig,
) -> io::Result<(Connection, Transport)> {
    let socket = match address {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
    };
    let connecting = endpoint(socket, EndpointConfig::default(), None)?
        .connect_with(config.clone(), address, SERVER_NAME)
        .map_err(io::Error::other)?;
    Ok((connecting.await?, Transport::Udp))
}

async fn over_tcp(
    mut stream: TcpStream,
    config: &ClientConfig,
) -> io::Result<(Connection, Transport)> {
    let address = stream.peer_addr()?;
    stream.write_all(PREFACE).await?;
    let tunnel = Tunnel::new(stream, None)?;
    let endpoint = tunnel.endpoint.clone();
    let connecting = endpoint
        .connect_with(config.clone(), address, SERVER_NAME)
        .map_err(io::Error::other)?;
    tokio::spawn(tunnel.carry(async move { endpoint.wait_idle().await }));
    Ok((connecting.await?, Transport::Tcp))
}

/// Whether [`dial`] reached a peer, and TLS with it failed.
pub fn is_tls_failure(error: &io::Error) -> bool {
    // QUIC keeps these codes for the alerts of TLS.
    let alerts = 0x100..0x200;
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(ConnectionError::TransportError(error)) if alerts.contains(&u64::from(error.code)))
}

fn client_config(authority: &Blob, own: Option<&Credential>) -> io::Result<ClientConfig> {
    let builder = rustls::ClientConfig::builder_with_provider(crypto_provider())
        .with_protocol_versions(&[&TLS13])
        .map_err(io::Error::other)?
        .with_root_certificates(roots(&[authority])?);
    let mut tls = match own.map(Credential::to_rustls) {
        Some((chain, key)) => builder
            .with_client_auth_cert(chain, key)
            .map_err(io::Error::other)?,
        None => builder.with_no_client_auth(),
    };
    tls.alpn_protocols = vec![ALPN.to_vec()];
    let crypto = QuicClientConfig::try_from(tls).map_err(io::Error::other)?;
    let mut config = ClientConfig::new(Arc::new(crypto));
    config.transport_config(transport(STREAMS_FROM_REPLICA));
    Ok(config)
}

fn roots(authorities: &[&Blob]) -> io::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for authority in authorities {
        roots
            .add(authority.0.as_slice().into())
            .map_err(io::Error::other)?;
    }
    Ok(Arc::new(roots))
}

fn transport(incoming_streams: u32) -> Arc<TransportConfig> {
    let mut config = TransportConfig::default();
    config
        .keep_alive_interval(Some(KEEP_ALIVE))
        .max_idle_timeout(IDLE_TIMEOUT.try_into().ok())
        .max_concurrent_bidi_streams(incoming_streams.into())
        .max_concurrent_uni_streams(0u32.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window(CONNECTION_WINDOW.into())
        .send_window(SEND_WINDOW);
    Arc::new(config)
}

fn endpoint(
    socket: UdpSocket,
    config: EndpointConfig,
    server: Option<ServerConfig>,
) -> io::Result<Endpoint> {
    let options = socket2::SockRef::from(&socket);
    options.set_recv_buffer_size(SOCKET_BUFFER)?;
    options.set_send_buffer_size(SOCKET_BUFFER)?;
    Endpoint::new(config, server, socket, Arc::new(TokioRuntime))
}

/// The certificate that the peer proved to be its own, if it showed one.
pub fn peer_certificate(connection: &Connection) -> Option<NodeCertificate> {
    NodeCertificate::parse(&peer_leaf(connection)?).ok()
}

/// Whether this CA itself issued the peer's certificate.
pub fn peer_is_certified_by(connection: &Connection, authority: &Blob) -> bool {
    peer_leaf(connection).is_some_and(|leaf| pki::is_issued_by(&leaf, authority))
}

fn peer_leaf(connection: &Connection) -> Option<CertificateDer<'static>> {
    let chain: Box<Vec<CertificateDer<'static>>> = connection.peer_identity()?.downcast().ok()?;
    chain.into_iter().next()
}

/// Both directions of one stream.
pub struct Channel {
    /// Towards the peer. Dropping it ends this direction cleanly.
    pub writer: SendStream,
    /// From the peer.
    pub reader: Reader<RecvStream>,
}

impl Channel {
    /// Opens a stream with its first message.
    pub async fn open(connection: &Connection, first: impl Message) -> Result<Self, FrameError> {
        let mut channel = Self::from(connection.open_bi().await.map_err(io::Error::from)?);
        channel.send(first).await?;
        Ok(channel)
    }

    /// Waits for the peer to open a stream.
    pub async fn accept(connection: &Connection) -> Result<Self, FrameError> {
        Ok(connection
            .accept_bi()
            .await
            .map_err(io::Error::from)?
            .into())
    }

    /// Sends one message.
    pub async fn send(&mut self, message: impl Message) -> Result<(), FrameError> {
        frame::write(&mut self.writer, message).await
    }
}

impl From<(SendStream, RecvStream)> for Channel {
    fn from((writer, reader): (SendStream, RecvStream)) -> Self {
        let reader = Reader::new(reader);
        Self { writer, reader }
    }
}

/// Why a replica turns a node away. It travels as the connection's closing code and reason.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum Dismissal {
    /// The node may try again, though only a change on either side will help.
    #[error("{0}")]
    Refused(String),
    /// The node is no longer part of the fleet.
    #[error("this node has been revoked")]
    Revoked,
}

impl Dismissal {
    const REFUSED: VarInt = VarInt::from_u32(1);
    const REVOKED: VarInt = VarInt::from_u32(2);

    /// Closes the connection for this reason.
    pub fn close(&self, connection: &Connection) {
        match self {
            Self::Refused(reason) => connection.close(Self::REFUSED, reason.as_bytes()),
            Self::Revoked => connection.close(Self::REVOKED, b""),
        }
    }

    /// The reason for a stream's failure, if the peer gives one. The stream's end can come first.
    pub async fn awaited(connection: &Connection) -> Option<Self> {
        timeout(KEEP_ALIVE, connection.closed()).await.ok()?;
        Self::of(connection)
    }

    /// The reason for which the peer closed the connection, if it gave one.
    pub fn of(connection: &Connection) -> Option<Self> {
        let ConnectionError::ApplicationClosed(close) = connection.close_reason()? else {
            return None;
        };
        match close.error_code {
            code if code == Self::REVOKED => Some(Self::Revoked),
            code if code == Self::REFUSED => {
                Some(Self::Refused(String::from_utf8_lossy(&close.reason).into()))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;
    use crate::pki::{Authority, NodeKey};

    const HOUR: Duration = Duration::from_secs(3600);

    fn authority() -> Authority {
        Authority::load(&Authority::generate().unwrap()).unwrap()
    }

    fn node_of(authority: &Authority) -> (NodeKey, Credential) {
        let key = NodeKey::generate_private().unwrap();
        let public = NodeKey::from_request(&NodeKey::request(&key).unwrap()).unwrap();
        let certificate = authority.issue_node(&public, HOUR).unwrap();
        (public, Credential { certificate, key })
    }

    async fn tcp_pair() -> (TcpStream, TcpStream) {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await;
        (near.unwrap(), listener.accept().await.unwrap().0)
    }

    /// The server's connection and the client's, if both finish the handshake.
    async fn connect(
        transport: Transport,
        fleet: &Authority,
        server: &Credential,
        client: Option<&Credential>,
    ) -> Result<(Connection, Connection), ()> {
        let client = client_config(fleet.certificate(), client).unwrap();
        let outcomes = if transport == Transport::Udp {
            let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
            let address = socket.local_addr().unwrap();
            let endpoint = listen(socket, fleet.certificate(), server, &server.key).unwrap();
            let accept = async { endpoint.accept().await.unwrap().await };
            tokio::join!(accept, over_udp(address, &client))
        } else {
            let (near, far) = tcp_pair().await;
            let server = server_config(&[fleet.certificate()], server, &[]).unwrap();
            tokio::join!(
                accept_tunnel(far, server, pending::<()>()),
                over_tcp(near, &client)
            )
        };
        match outcomes {
            (Ok(accepted), Ok((dialled, _))) => Ok((accepted, dialled)),
            _ => Err(()),
        }
    }

    fn server_of(fleet: &Authority) -> Credential {
        fleet.issue_server(vec![SERVER_NAME.into()], HOUR).unwrap()
    }

    #[tokio::test]
    async fn both_sides_must_be_of_the_same_fleet() {
        let (ours, theirs) = (authority(), authority());
        let (server, (key, node)) = (server_of(&ours), node_of(&ours));
        let (impostor, stranger) = (server_of(&theirs), node_of(&theirs).1);
        for transport in [Transport::Udp, Transport::Tcp] {
            let seen = async |server, client| {
                let connected = connect(transport, &ours, server, client).await;
                connected.map(|(accepted, _)| peer_certificate(&accepted).map(|peer| peer.key))
            };
            assert_eq!(seen(&server, Some(&node)).await, Ok(Some(key.clone())));
            assert_eq!(seen(&server, None).await, Ok(None));
            assert_eq!(seen(&server, Some(&stranger)).await, Err(()));
            assert_eq!(seen(&impostor, Some(&node)).await, Err(()));
            let posing = seen(&node, Some(&node)).await;
            assert_eq!(posing, Err(()), "a node posed as a server");
        }
    }

    #[tokio::test]
    async fn a_tunnel_carries_more_than_its_queues_hold_and_then_the_reason_for_closing() {
        let fleet = authority();
        let connected = connect(Transport::Tcp, &fleet, &server_of(&fleet), None).await;
        let (accepted, dialled) = connected.unwrap();
        let sent: Vec<u8> = (0..4 << 20).map(|index| (index % 251) as u8).collect();
        let send = async {
            let (mut writer, _) = accepted.open_bi().await.unwrap();
            writer.write_all(&sent).await.unwrap();
        };
        let receive = async {
            let (_, mut reader) = dialled.accept_bi().await.unwrap();
            reader.read_to_end(usize::MAX).await.unwrap()
        };
        assert!(tokio::join!(send, receive).1 == sent);
        Dismissal::Revoked.close(&accepted);
        dialled.closed().await;
        assert_eq!(Dismissal::of(&dialled), Some(Dismissal::Revoked));
    }

    #[tokio::test]
    async fn a_tunnel_that_carries_anything_else_is_closed() {
        let fleet = authority();
        let config = server_config(&[fleet.certificate()], &server_of(&fleet), &[]).unwrap();
        for bytes in [
            b"\0stockade quic 2".to_vec(),
            [PREFACE.as_slice(), &[0, 0]].concat(),
            [PREFACE.as_slice(), &[0xff, 0xff]].concat(),
        ] {
            let (mut near, far) = tcp_pair().await;
            near.write_all(&bytes).await.unwrap();
            assert!(
                accept_tunnel(far, config.clone(), pending::<()>())
                    .await
                    .is_err()
            );
            assert_eq!(near.read(&mut [0]).await.unwrap(), 0);
        }
    }

    #[tokio::test]
    async fn a_peer_cannot_keep_a_tunnel_that_the_server_is_done_with() {
        let fleet = authority();
        let config = server_config(&[fleet.certificate()], &server_of(&fleet), &[]).unwrap();
        let (mut near, far) = tcp_pair().await;
        near.write_all(PREFACE).await.unwrap();
        assert!(accept_tunnel(far, config, async {}).await.is_err());
        assert_eq!(near.read(&mut [0]).await.unwrap(), 0);
    }
}
