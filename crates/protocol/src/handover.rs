//! How a connected node moves to the fleet's new CA.
//!
//! A connection that was made under the old CA stays open, so that its runs go on. The replica
//! shows on it that it holds the new CA's key, which whoever stole the old one cannot.

use quinn::Connection;
use serde::{Deserialize, Serialize};

use crate::blob::Blob;
use crate::frame::Message;
use crate::pki::{self, Authority, PkiError};

const PURPOSE: &[u8] = b"EXPORTER stockade handover 1";

/// The fleet's CA, and the node's certificate under it.
#[derive(Debug, Deserialize, Serialize)]
pub struct Handover {
    /// The CA's certificate.
    pub authority: Blob,
    /// A certificate for the key that the node has.
    pub certificate: Blob,
    /// The SHA-256 of each earlier CA's certificate. The node may have missed some of them.
    #[serde(default)]
    pub replaced: Vec<Blob>,
    proof: Blob,
}

impl Handover {
    /// A handover that is good on one connection only.
    pub fn new(
        authority: &Authority,
        certificate: Blob,
        binding: &Binding,
    ) -> Result<Self, PkiError> {
        Ok(Self {
            authority: authority.certificate().clone(),
            certificate,
            replaced: Vec::new(),
            proof: authority.sign(&binding.0)?,
        })
    }

    /// Whether a holder of the CA's key made it for this connection.
    pub fn is_proven(&self, binding: &Binding) -> bool {
        pki::is_signed_by(&binding.0, &self.proof, &self.authority)
            && pki::is_issued_by(&self.certificate.0, &self.authority)
    }
}

/// Bytes that the two ends of one connection share, and nobody else knows.
pub struct Binding(Vec<u8>);

impl Binding {
    /// The binding of a connection whose handshake is over.
    pub fn of(connection: &Connection) -> Option<Self> {
        let mut secret = [0; 32];
        let exported = connection.export_keying_material(&mut secret, PURPOSE, b"");
        exported.ok().map(|()| Self([PURPOSE, &secret].concat()))
    }
}

/// A node's word that a [`Handover`]'s CA is on its disk, and the only one that it trusts.
#[derive(Debug, Deserialize, Serialize)]
pub struct Followed;

impl Message for Followed {}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::pki::NodeKey;

    #[test]
    fn only_the_cas_holder_can_make_one_and_only_for_one_connection() {
        let [ours, theirs] =
            [(); 2].map(|()| Authority::load(&Authority::generate().unwrap()).unwrap());
        let request = NodeKey::request(&NodeKey::generate_private().unwrap()).unwrap();
        let key = NodeKey::from_request(&request).unwrap();
        let by = |authority: &Authority| authority.issue_node(&key, Duration::MAX).unwrap();
        let (here, there) = (Binding(vec![1]), Binding(vec![2]));

        let genuine = Handover::new(&ours, by(&ours), &here).unwrap();
        assert!(genuine.is_proven(&here) && !genuine.is_proven(&there));
        let claimed = Handover {
            authority: ours.certificate().clone(),
            ..Handover::new(&theirs, by(&ours), &here).unwrap()
        };
        assert!(!claimed.is_proven(&here));
        let useless = Handover::new(&ours, by(&theirs), &here).unwrap();
        assert!(!useless.is_proven(&here));
    }
}
