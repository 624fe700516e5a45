//! Invitations, and their exchange for a certificate.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_policy::Node;
use stockade_protocol::{
    Blob,
    link::Enrolment,
    pki::{JoinToken, NodeKey},
};

use super::members::{Enrolled, node_key};
use crate::{
    audit::{Action, Log},
    auth::{expiry, public_id, random_secret},
    authority::Authorities,
    error::{Error, Result},
    names::check_name,
    state::SharedState,
    store::{Range, Store},
    wire::{Issued, NewInvitation},
};

const KIND: &str = "invitation";
const MAX_LABELS: usize = 64;

#[derive(Deserialize, Serialize)]
struct Invitation {
    digest: Blob,
    labels: BTreeMap<String, String>,
    expires: Timestamp,
    reusable: bool,
    used_by: Option<String>,
    /// That of the CA in its join token.
    #[serde(default)]
    generation: u32,
}

fn key(id: &str) -> String {
    format!("{KIND}/{id}")
}

/// Makes join tokens, and enrols the nodes that show one.
pub(crate) struct Invitations {
    pub(crate) store: Arc<Store>,
    pub(crate) state: Arc<SharedState>,
    pub(crate) audit: Arc<Log>,
    pub(crate) authorities: Arc<Authorities>,
    /// The replicas' addresses, which go into each join token.
    pub(crate) servers: Vec<String>,
    pub(crate) certificate_lifetime: Duration,
}

impl Invitations {
    pub(crate) async fn invite(&self, new: NewInvitation) -> Result<Issued> {
        if new.labels.len() > MAX_LABELS {
            return Err(Error::invalid(format_args!(
                "a node can have at most {MAX_LABELS} labels"
            )));
        }
        for (name, value) in &new.labels {
            check_name("a label's name", name)?;
            check_name("a label's value", value)?;
        }
        let ca = self.authorities.refresh().await?;
        let token = JoinToken {
            servers: self.servers.clone(),
            authority: ca.authority.certificate().clone(),
            founder: ca.lineage.founder.clone(),
            secret: random_secret(),
        };
        let invitation = Invitation {
            digest: Blob::sha256(&token.secret.0),
            labels: new.labels,
            expires: expiry(new.lifetime_seconds)?,
            reusable: new.reusable,
            used_by: None,
            generation: ca.lineage.generation,
        };
        let id = public_id(KIND, &invitation.digest);
        let mut transaction = self.store.begin();
        transaction.put(&key(&id), &invitation)?;
        transaction.commit().await?;
        Ok(Issued {
            id,
            token: token.to_string(),
            expires: invitation.expires,
        })
    }

    pub(crate) async fn withdraw(&self, id: &str) -> Result<()> {
        let found = self.store.get::<Invitation>(&key(id)).await?;
        found.ok_or_else(|| Error::not_found("there is no invitation with this id"))?;
        let mut transaction = self.store.begin();
        transaction.delete(&key(id));
        transaction.commit().await.map(drop)
    }

    pub(crate) async fn prune(&self, cutoff: Timestamp) -> Result<()> {
        let mut transaction = self.store.begin().lazily();
        for (key, invitation) in self.store.scan::<Invitation>(&Range::of(KIND)).await? {
            if invitation.expires < cutoff {
                transaction.delete(&key);
            }
        }
        transaction.commit().await.map(drop)
    }

    /// Admits the holder of a key. The same key may use its invitation again, since the answer may
    /// have been lost.
    pub(crate) async fn enrol(&self, secret: &Blob, request: &Blob) -> Result<Enrolment> {
        let public_key = NodeKey::from_request(request).map_err(Error::invalid)?;
        let (node, digest) = (public_key.node_id(), Blob::sha256(&secret.0));
        let id = public_id(KIND, &digest);
        let ca = self.authorities.refresh().await?;
        loop {
            let mut transaction = self.store.begin();
            let invitation = transaction.get::<Invitation>(&key(&id)).await?;
            let invitation = invitation.filter(|invitation| invitation.digest == digest);
            let mut invitation =
                invitation.ok_or_else(|| Error::invalid("the join token is unknown"))?;
            if invitation.expires <= Timestamp::now() {
                return Err(Error::invalid(format_args!(
                    "the join token {id} has expired"
                )));
            }
            // Its holder trusts the old CA, so whoever stole that could have had its secret.
            if invitation.generation != ca.lineage.generation {
                return Err(Error::invalid(format_args!(
                    "the join token {id} was made before the fleet's CA was rotated"
                )));
            }
            if !invitation.reusable {
                if *invitation.used_by.get_or_insert(node.clone()) != node {
                    return Err(Error::invalid(format_args!(
                        "the join token {id} has been used already"
                    )));
                }
                transaction.put(&key(&id), &invitation)?;
            }
            let earlier = transaction.get::<Enrolled>(&node_key(&node)).await?;
            if earlier.is_some_and(|earlier| earlier.revoked || earlier.key != public_key) {
                return Err(Error::invalid(format_args!("{node} has been revoked")));
            }
            let record = Enrolled {
                node: Node {
                    name: node.clone(),
                    labels: invitation.labels,
                },
                key: public_key.clone(),
                enrolled: Timestamp::now(),
                revoked: false,
            };
            transaction.put(&node_key(&node), &record)?;
            Authorities::note_enrolment(&mut transaction, &node, &ca)?;
            if transaction.commit().await? {
                break;
            }
        }
        self.audit.record(Action::NodeEnrolled, &node, &id).await;
        Ok(Enrolment {
            certificate: ca
                .authority
                .issue_node(&public_key, self.certificate_lifetime)?,
            signing_key: self.state.signer().await?,
        })
    }
}
