//! Invitations, and their exchange for a certificate.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_policy::Node;
use stockade_protocol::{
    Blob,
    link::Enrolment,
    pki::{JoinToken, NodeKey},
};

use super::{Enrolled, node_key};
use crate::{
    auth::{
        check_name, expiry,
        token::{public_id, random_secret},
    },
    error::{Error, Result},
    plane::Plane,
    store::Range,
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
}

fn key(id: &str) -> String {
    format!("{KIND}/{id}")
}

pub(crate) async fn invite(plane: &Plane, new: NewInvitation) -> Result<Issued> {
    if new.labels.len() > MAX_LABELS {
        return Err(Error::invalid(format_args!(
            "a node can have at most {MAX_LABELS} labels"
        )));
    }
    for (name, value) in &new.labels {
        check_name("a label's name", name)?;
        check_name("a label's value", value)?;
    }
    let token = JoinToken {
        servers: plane.config.advertise.clone(),
        authority: plane.authority.certificate().clone(),
        secret: random_secret(),
    };
    let invitation = Invitation {
        digest: Blob::sha256(&token.secret.0),
        labels: new.labels,
        expires: expiry(new.lifetime_seconds)?,
        reusable: new.reusable,
        used_by: None,
    };
    let id = public_id(KIND, &invitation.digest);
    let mut transaction = plane.store.begin();
    transaction.put(&key(&id), &invitation)?;
    transaction.commit().await?;
    Ok(Issued {
        id,
        token: token.to_string(),
        expires: invitation.expires,
    })
}

pub(crate) async fn withdraw_invitation(plane: &Plane, id: &str) -> Result<()> {
    let found = plane.store.get::<Invitation>(&key(id)).await?;
    found.ok_or_else(|| Error::not_found("there is no invitation with this id"))?;
    let mut transaction = plane.store.begin();
    transaction.delete(&key(id));
    transaction.commit().await.map(drop)
}

pub(crate) async fn prune_invitations(plane: &Plane, cutoff: Timestamp) -> Result<()> {
    let mut transaction = plane.store.begin().lazily();
    for (key, invitation) in plane.store.scan::<Invitation>(&Range::of(KIND)).await? {
        if invitation.expires < cutoff {
            transaction.delete(&key);
        }
    }
    transaction.commit().await.map(drop)
}

/// Admits the holder of a key. The same key may use its invitation again, since the answer may
/// have been lost.
pub(super) async fn enrol(plane: &Plane, secret: &Blob, request: &Blob) -> Result<Enrolment> {
    let public_key = NodeKey::from_request(request).map_err(Error::invalid)?;
    let (node, digest) = (public_key.node_id(), Blob::sha256(&secret.0));
    let id = public_id(KIND, &digest);
    loop {
        let mut transaction = plane.store.begin();
        let invitation = transaction.get::<Invitation>(&key(&id)).await?;
        let invitation = invitation.filter(|invitation| invitation.digest == digest);
        let mut invitation =
            invitation.ok_or_else(|| Error::invalid("the join token is unknown"))?;
        if invitation.expires <= Timestamp::now() {
            return Err(Error::invalid(format_args!(
                "the join token {id} has expired"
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
        if transaction.commit().await? {
            break;
        }
    }
    plane.record("node_enrolled", &node, &id).await;
    Ok(Enrolment {
        certificate: plane
            .authority
            .issue_node(&public_key, plane.config.certificate_lifetime)?,
        signing_key: plane.refresh().await?.state.signing_key()?.public(),
    })
}
