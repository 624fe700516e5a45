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

use super::{
    labels::check_labels,
    members::{Enrolled, node_key},
};
use crate::{
    audit::{Action, Log},
    auth::{Suspensions, expiry, public_id, random_secret},
    authority::Authorities,
    error::{Error, Result},
    state::SharedState,
    store::{Range, Store},
    wire::{InvitationSummary, Issued, NewInvitation},
};

const KIND: &str = "invitation";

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
    /// Its maker's lineage. Version 0.1.0 did not record it.
    #[serde(default)]
    made_by: Vec<String>,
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
    pub(crate) suspensions: Arc<Suspensions>,
    /// The replicas' addresses, which go into each join token.
    pub(crate) servers: Vec<String>,
    pub(crate) certificate_lifetime: Duration,
}

impl Invitations {
    /// `maker` is the lineage of whoever asks.
    pub(crate) async fn invite(&self, new: NewInvitation, maker: &[String]) -> Result<Issued> {
        check_labels(&new.labels)?;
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
            made_by: maker.to_vec(),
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

    /// Every invitation that has not been withdrawn or pruned, with the latest expiry first.
    pub(crate) async fn list(&self) -> Result<Vec<InvitationSummary>> {
        let generation = self.authorities.refresh().await?.lineage.generation;
        let suspensions = self.suspensions.list().await?;
        let mut all = self.store.list::<Invitation>(&Range::of(KIND)).await?;
        all.sort_by_key(|invitation| std::cmp::Reverse(invitation.expires));
        let summary = |it: Invitation| {
            let state = if it.used_by.is_some() {
                "used"
            } else if it.expires <= Timestamp::now() {
                "expired"
            } else if it.generation != generation {
                "outdated"
            } else if (suspensions.iter()).any(|held| it.made_by.contains(&held.caller)) {
                "suspended"
            } else {
                "open"
            };
            InvitationSummary {
                id: public_id(KIND, &it.digest),
                state: state.into(),
                labels: it.labels,
                reusable: it.reusable,
                expires: it.expires,
                used_by: it.used_by,
                made_by: it.made_by.into_iter().next(),
            }
        };
        Ok(all.into_iter().map(summary).collect())
    }

    /// Withdraws those that a caller made, also with a token that it made, and returns their ids.
    pub(crate) async fn withdraw_all_from(&self, caller: &str) -> Result<Vec<String>> {
        let mut all = self.store.list::<Invitation>(&Range::of(KIND)).await?;
        all.retain(|invitation| invitation.made_by.iter().any(|name| name == caller));
        let ids: Vec<_> = all.iter().map(|it| public_id(KIND, &it.digest)).collect();
        let mut transaction = self.store.begin();
        ids.iter().for_each(|id| transaction.delete(&key(id)));
        transaction.commit().await.map(|_| ids)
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
            self.suspensions.check(&invitation.made_by).await?;
            let is_repeat = invitation.used_by.is_some();
            if !invitation.reusable {
                if *invitation.used_by.get_or_insert(node.clone()) != node {
                    return Err(Error::invalid(format_args!(
                        "the join token {id} has been used already"
                    )));
                }
                transaction.put(&key(&id), &invitation)?;
            }
            let earlier = transaction.get::<Enrolled>(&node_key(&node)).await?;
            if (earlier.as_ref()).is_some_and(|it| it.revoked || it.key != public_key) {
                return Err(Error::invalid(format_args!("{node} has been revoked")));
            }
            // A node must not undo a change of its labels by showing its join token again.
            let kept = earlier.filter(|_| is_repeat).map(|it| it.node.labels);
            let record = Enrolled {
                node: Node {
                    name: node.clone(),
                    labels: kept.unwrap_or(invitation.labels),
                },
                key: public_key.clone(),
                enrolled: Timestamp::now(),
                revoked: false,
                removed: false,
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
