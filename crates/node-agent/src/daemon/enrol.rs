//! The node's identity, and how it gets one.

use serde::{Deserialize, Serialize};
use stockade_protocol::{
    Blob, Code,
    backoff::Backoff,
    bundle::PublicKey,
    handover::Handover,
    link::{Enrolment, Greeting},
    pki::{Credential, JoinToken, NodeCertificate, NodeKey},
    quic::{self, Dismissal},
};

use super::{
    config::NodeConfig,
    error::{Context, Result},
    greeting::greet,
    store::Store,
};

const KEY: &str = "identity";
const INVITE: &str = "get a token with `stockade fleet invite`, and pass it with --join";

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Identity {
    pub(super) credential: Credential,
    pub(super) authority: Blob,
    /// The key that signed bundles at enrolment. A stored bundle may name a successor.
    pub(super) signing_key: PublicKey,
    pub(super) servers: Vec<String>,
    /// The SHA-256 of each CA that the node has left behind or skipped, after that of the fleet's first.
    #[serde(default)]
    former: Vec<Blob>,
    /// Rises when a join token gives the node another CA. It then starts from the signing key of
    /// that enrolment, since the one that it had may be a thief's or unknown to a restored store.
    #[serde(default)]
    pub(super) epoch: u32,
}

impl Identity {
    pub(super) fn certificate(&self) -> Result<NodeCertificate> {
        NodeCertificate::parse(&self.credential.certificate.0).context("the node's certificate")
    }

    pub(super) fn has_left(&self, authority: &Blob) -> bool {
        self.former.contains(&Blob::sha256(&authority.0))
    }

    /// The same node with a certificate from `authority`, which is then the only CA that it trusts.
    pub(super) fn under(&self, authority: &Blob, certificate: &Blob) -> Self {
        let mut next = self.clone();
        if *authority != self.authority {
            next.former.push(Blob::sha256(&self.authority.0));
            next.authority = authority.clone();
        }
        next.credential.certificate = certificate.clone();
        next
    }

    /// The same node after a handover. It never goes back, not even to a CA that it skipped.
    pub(super) fn following(&self, handover: &Handover) -> Self {
        let mut next = self.under(&handover.authority, &handover.certificate);
        for digest in &handover.replaced {
            if !next.former.contains(digest) {
                next.former.push(digest.clone());
            }
        }
        next
    }

    pub(super) fn check_same_key(&self, next: &Self) -> Result<()> {
        match self.certificate()?.key == next.certificate()?.key {
            true => Ok(()),
            false => Err(Code::Invalid.problem("the new certificate is for another node's key")),
        }
    }

    /// Compare [`JoinToken::fleet`].
    fn fleet(&self) -> Blob {
        let first = self.former.first().cloned();
        first.unwrap_or_else(|| Blob::sha256(&self.authority.0))
    }

    fn is_valid(&self) -> Result<bool> {
        Ok(!self.certificate()?.remaining().is_zero())
    }

    pub(super) fn save(&self, store: &Store) -> Result<()> {
        store.put(KEY, self)
    }
}

/// The stored identity while its certificate lasts, and otherwise a new one for the join token.
/// A token with a CA that the node has not had yet also gives it a new one.
pub(super) async fn identity(store: &Store, config: &NodeConfig) -> Result<Identity> {
    let stored = store.get::<Identity>(KEY)?;
    let mut token = config.join.clone();
    if let Some(token) = token.as_mut().filter(|_| !config.servers.is_empty()) {
        token.servers.clone_from(&config.servers);
    }
    // A service goes on passing the token with which the node once joined.
    let is_outdated = |token: &JoinToken| {
        (stored.as_ref()).is_some_and(|stored| stored.has_left(&token.authority))
    };
    let usable = token.as_ref().filter(|token| !is_outdated(token));
    let mut identity = match (stored, usable) {
        (Some(stored), Some(token)) if stored.fleet() != token.fleet() => {
            let hint = "to move the node, give it a new data folder";
            return Err(Code::Invalid
                .problem("the node belongs to another fleet than the join token")
                .hint(hint));
        }
        (Some(stored), Some(token)) if stored.authority != token.authority => {
            rejoin(store, stored, token).await?
        }
        (Some(stored), _) if stored.is_valid()? => stored,
        (Some(stored), Some(token)) => Identity {
            former: stored.former,
            epoch: stored.epoch,
            ..enrol(store, token, false).await?
        },
        (None, Some(token)) => enrol(store, token, false).await?,
        (Some(_), None) => {
            return Err(Code::Unauthenticated
                .problem("the node's certificate has expired")
                .hint(INVITE));
        }
        (None, None) => {
            return Err(Code::Unauthenticated
                .problem("the node is not enrolled")
                .hint(INVITE));
        }
    };
    match token {
        Some(token) => identity.servers = token.servers,
        None if config.servers.is_empty() => {}
        None => identity.servers.clone_from(&config.servers),
    }
    identity.save(store)?;
    Ok(identity)
}

/// Enrols the same key under another CA of the same fleet. If the token is refused, the node may
/// still get to the present CA from the one that it has.
async fn rejoin(store: &Store, stored: Identity, token: &JoinToken) -> Result<Identity> {
    match enrol(store, token, stored.is_valid()?).await {
        Ok(enrolled) => Ok(Identity {
            signing_key: enrolled.signing_key,
            epoch: stored.epoch + 1,
            ..stored.under(&enrolled.authority, &enrolled.credential.certificate)
        }),
        Err(error) if stored.is_valid()? => {
            tracing::warn!(%error, "the join token is not used");
            Ok(stored)
        }
        Err(error) => Err(error),
    }
}

/// Asks each replica in turn until one answers. If the node `has_identity` to go on with, a replica
/// that cannot be verified under the token's CA counts as a refusal.
async fn enrol(store: &Store, token: &JoinToken, has_identity: bool) -> Result<Identity> {
    // Stored first: if the answer is lost, only the same key can use a one-time token again.
    let key = store.get_or_insert("key", || {
        NodeKey::generate_private().context("cannot make a key")
    })?;
    let request = NodeKey::request(&key).context("cannot ask for a certificate")?;
    let mut backoff = Backoff::default();
    for server in token.servers.iter().cycle() {
        match ask(server, token, &request, has_identity).await {
            Ok(Ok(Enrolment {
                certificate,
                signing_key,
            })) => {
                return Ok(Identity {
                    credential: Credential { certificate, key },
                    authority: token.authority.clone(),
                    signing_key,
                    servers: token.servers.clone(),
                    former: Vec::from_iter(token.founder.clone()),
                    epoch: 0,
                });
            }
            Ok(Err(dismissal)) => {
                return Err(Code::Unauthenticated
                    .problem(format_args!("{server} refused the node: {dismissal}"))
                    .hint(INVITE));
            }
            Err(error) => {
                tracing::warn!(server, %error, "will try again; a node needs UDP or TCP to this port")
            }
        }
        backoff.wait().await;
    }
    Err(Code::Invalid
        .problem("the join token names no server")
        .hint("give one with --server"))
}

async fn ask(
    server: &str,
    token: &JoinToken,
    request: &Blob,
    has_identity: bool,
) -> Result<Result<Enrolment, Dismissal>> {
    let connection = match quic::dial(server, &token.authority, None).await {
        Err(error) if has_identity && quic::is_tls_failure(&error) => {
            let why = "its certificate is not from the join token's CA";
            return Ok(Err(Dismissal::Refused(why.into())));
        }
        dialled => dialled.context("cannot connect")?,
    };
    let greeting = Greeting::Enrol {
        secret: token.secret.clone(),
        request: request.clone(),
    };
    let answer = async { greet(&connection, greeting).await?.reader.expect().await }.await;
    let dismissal = match answer {
        Ok(_) => None,
        Err(_) => Dismissal::awaited(&connection).await,
    };
    match dismissal {
        Some(dismissal) => Ok(Err(dismissal)),
        None => answer.map(Ok).context("cannot enrol"),
    }
}
