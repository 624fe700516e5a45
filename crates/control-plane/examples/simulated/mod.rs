//! Nodes that enrol and speak QUIC like real ones, with no sandboxes behind them.

use quinn::Connection;
use stockade_control_plane::{Client, wire::NewInvitation};
use stockade_protocol::{
    bundle::PublicKey,
    link::{Enrolment, Greeting, NodeFacts, NodeStatus, PROTOCOL, Preface, ToReplica},
    pki::{Credential, JoinToken, NodeKey},
    quic::{self, Channel},
    run::Enforcement,
};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A token with which any number of nodes can enrol.
pub async fn invite(client: &Client) -> Result<JoinToken> {
    let invitation = NewInvitation {
        labels: Default::default(),
        reusable: true,
        lifetime_seconds: 3600,
    };
    Ok(client.invite(&invitation).await?.token.parse()?)
}

/// What an enrolled node needs to connect.
pub struct Identity {
    token: JoinToken,
    credential: Credential,
}

impl Identity {
    /// A new node, and the key that signs its bundles.
    pub async fn enrol(token: &JoinToken) -> Result<(Self, PublicKey)> {
        let key = NodeKey::generate_private()?;
        let enrol = Greeting::Enrol {
            secret: token.secret.clone(),
            request: NodeKey::request(&key)?,
        };
        let (_connection, mut link) = greet(token, None, enrol).await?;
        let Enrolment {
            certificate,
            signing_key,
        } = link.reader.expect().await?;
        let identity = Self {
            token: token.clone(),
            credential: Credential { certificate, key },
        };
        Ok((identity, signing_key))
    }

    /// Opens the node's link, and sends its first status.
    pub async fn connect(&self, status: NodeStatus) -> Result<(Connection, Channel)> {
        let hello = Greeting::Hello(NodeFacts {
            hostname: "benchmark".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            kernel: "none".into(),
            enforcement: Enforcement {
                landlock_abi: 0,
                cgroups: "none".into(),
                seccomp: false,
            },
            capacity: 0,
            features: Default::default(),
            unrestricted: None,
        });
        let (connection, mut link) = greet(&self.token, Some(&self.credential), hello).await?;
        link.send(ToReplica::Status(status)).await?;
        Ok((connection, link))
    }
}

async fn greet(
    token: &JoinToken,
    own: Option<&Credential>,
    greeting: Greeting,
) -> Result<(Connection, Channel)> {
    let server = token.servers.first().ok_or("the token names no server")?;
    let connection = quic::dial(server, &token.authority, own).await?;
    let mut link = Channel::open(&connection, Preface { protocol: PROTOCOL }).await?;
    link.send(greeting).await?;
    Ok((connection, link))
}
