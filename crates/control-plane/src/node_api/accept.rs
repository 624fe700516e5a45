//! Takes a connection through its handshake, to an enrolment or a session.

use std::{net::SocketAddr, sync::Arc};

use futures_util::FutureExt;
use quinn::{Connection, ConnectionError, Endpoint, ServerConfig};
use stockade_protocol::{
    link::{Greeting, OLDEST_PROTOCOL, PROTOCOL, Preface},
    pki::NodeCertificate,
    quic::{self, Channel, IDLE_TIMEOUT, Transport},
};
use tokio::{
    net::TcpStream,
    sync::{Semaphore, mpsc, oneshot, watch},
    task::JoinSet,
    time::timeout,
};

use super::session::{End, NodeApi, attend, refused};
use crate::{
    audit::{Rejected, with_source},
    error::Context,
};

/// Bounds the memory of peers that have proved nothing yet. UDP and TCP have this many each, so that
/// whoever reaches only the API's port cannot keep out the nodes that use UDP.
const MAX_STRANGERS: usize = 1024;

/// Where nodes come in.
pub(crate) struct Entrances {
    pub(crate) udp: Endpoint,
    /// The connections to the API's port that are from nodes.
    pub(crate) tunnels: mpsc::Receiver<(TcpStream, SocketAddr)>,
    /// The settings that `udp` has now.
    pub(crate) settings: watch::Receiver<ServerConfig>,
}

/// Serves nodes until the endpoint closes or the future is dropped.
pub(crate) async fn serve(api: NodeApi, mut entrances: Entrances) {
    let api = Arc::new(api);
    let [over_udp, over_tcp] = [MAX_STRANGERS; 2].map(|most| Arc::new(Semaphore::new(most)));
    let mut sessions = JoinSet::new();
    loop {
        let (attending, done) = oneshot::channel::<()>();
        let (peer, handshake) = tokio::select! {
            incoming = entrances.udp.accept() => match incoming {
                None => return,
                // Under load, a peer first shows that it can receive at the address it claims.
                Some(incoming) if is_crowded(&over_udp) && incoming.may_retry() => {
                    incoming.retry().ok();
                    continue;
                }
                Some(incoming) => {
                    let peer = (incoming.remote_address(), Transport::Udp);
                    (peer, async { incoming.await }.left_future())
                }
            },
            Some((stream, address)) = entrances.tunnels.recv() => {
                let settings = entrances.settings.borrow().clone();
                ((address, Transport::Tcp), quic::accept_tunnel(stream, settings, done).right_future())
            }
        };
        while sessions.try_join_next().is_some() {}
        let strangers = match peer {
            (_, Transport::Udp) => &over_udp,
            (_, Transport::Tcp) => &over_tcp,
        };
        if let Ok(stranger) = Arc::clone(strangers).try_acquire_owned() {
            let session = connect(Arc::clone(&api), peer, handshake, stranger);
            sessions.spawn(session.map(|()| drop(attending)));
        }
    }
}

fn is_crowded(strangers: &Semaphore) -> bool {
    strangers.available_permits() < MAX_STRANGERS / 2
}

async fn connect(
    api: Arc<NodeApi>,
    (address, transport): (SocketAddr, Transport),
    handshake: impl Future<Output = std::result::Result<Connection, ConnectionError>>,
    stranger: impl Send,
) {
    let connection = match timeout(IDLE_TIMEOUT, handshake).await {
        Ok(Ok(connection)) => connection,
        Ok(Err(error @ ConnectionError::TransportError(_))) => {
            let record = api.audit.record_refusal(Rejected::Node, address, error);
            return with_source(address.ip(), record).await;
        }
        _ => return,
    };
    let certificate = quic::peer_certificate(&connection);
    let peer = certificate
        .as_ref()
        .map_or(address.to_string(), |peer| peer.key.node_id());
    match converse(&api, (&connection, transport), certificate, stranger).await {
        Ok(()) => {}
        Err(End::Failed(error)) => tracing::info!(peer, error = error.message, "connection ended"),
        Err(End::Dismissed(dismissal)) => {
            dismissal.close(&connection);
            let record = api.audit.record_refusal(Rejected::Node, peer, &dismissal);
            with_source(address.ip(), record).await;
        }
    }
    connection.close(0u32.into(), b"");
}

async fn converse(
    api: &NodeApi,
    (connection, transport): (&Connection, Transport),
    certificate: Option<NodeCertificate>,
    stranger: impl Send,
) -> std::result::Result<(), End> {
    let (mut channel, greeting) = timeout(IDLE_TIMEOUT, greet(connection))
        .await
        .context("no greeting")??;
    match (greeting, certificate) {
        (Greeting::Enrol { secret, request }, _) => {
            let enrolling = api.invitations.enrol(&secret, &request);
            let enrolment = with_source(connection.remote_address().ip(), enrolling)
                .await
                .map_err(|error| match error.status.is_client_error() {
                    true => refused(error.message),
                    false => End::Failed(error),
                })?;
            channel.send(enrolment).await?;
            timeout(IDLE_TIMEOUT, connection.closed()).await.ok();
            Ok(())
        }
        (Greeting::Hello(facts), Some(certificate)) => {
            drop(stranger);
            attend(api, (connection, transport), channel, facts, certificate)
                .await
                .map(|never| match never {})
        }
        (Greeting::Hello(_), None) => Err(refused("the node showed no certificate")),
    }
}

async fn greet(connection: &Connection) -> std::result::Result<(Channel, Greeting), End> {
    let mut channel = Channel::accept(connection).await?;
    let Preface { protocol } = channel.reader.expect().await?;
    if !(OLDEST_PROTOCOL..=PROTOCOL).contains(&protocol) {
        return Err(refused(format!(
            "the node speaks protocol {protocol}, and the server {OLDEST_PROTOCOL} to {PROTOCOL}; \
             upgrade servers before nodes, one release at a time"
        )));
    }
    let greeting = channel.reader.expect().await?;
    Ok((channel, greeting))
}
