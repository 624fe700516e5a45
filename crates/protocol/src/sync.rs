//! A node's side of policy sync, free of I/O: verify, validate, store, and only then activate.

use std::sync::Arc;

use stockade_policy::PolicySet;

use crate::bundle::{BundleError, PublicKey, Seal, SignedBundle, VerifiedBundle};

/// The revision under which a node decides.
#[derive(Clone)]
pub struct ActivePolicy {
    /// Its number and digest, signed.
    pub seal: Seal,
    /// Its policies.
    pub policies: Arc<PolicySet>,
}

/// What a node trusts, and the revision below which it never goes.
pub struct PolicySync {
    trusted: PublicKey,
    held: Option<Seal>,
}

impl PolicySync {
    /// A node that has just enrolled.
    pub fn new(trusted: PublicKey) -> Self {
        Self {
            trusted,
            held: None,
        }
    }

    /// A node that restarts with the bundle and key that it stored.
    ///
    /// A bundle that no longer verifies or validates is not activated, and its revision still
    /// bounds what the node accepts.
    pub fn resume(
        trusted: PublicKey,
        stored: SignedBundle,
    ) -> (Self, Result<ActivePolicy, BundleError>) {
        let mut sync = Self::new(trusted);
        let seal = stored.seal.clone();
        let active = stored
            .verify(&sync.trusted)
            .and_then(|bundle| activate(&bundle));
        sync.held = Some(seal);
        (sync, active)
    }

    /// Judges a bundle. `store` must have made it durable when it returns `Ok`.
    ///
    /// The held revision is accepted again, since every replica offers it.
    pub fn offer(
        &mut self,
        bundle: SignedBundle,
        store: impl FnOnce(&VerifiedBundle) -> Result<(), String>,
    ) -> Result<ActivePolicy, BundleError> {
        let verified = bundle.verify(&self.trusted)?;
        let seal = &verified.signed().seal;
        if let Some(held) = &self.held
            && seal.revision <= held.revision
            && seal != held
        {
            return Err(BundleError::Replayed(held.revision));
        }
        let active = activate(&verified)?;
        store(&verified).map_err(BundleError::NotStored)?;
        self.trusted = verified.signer().clone();
        self.held = Some(seal.clone());
        Ok(active)
    }
}

fn activate(bundle: &VerifiedBundle) -> Result<ActivePolicy, BundleError> {
    Ok(ActivePolicy {
        seal: bundle.signed().seal.clone(),
        policies: Arc::new(bundle.compile()?),
    })
}

#[cfg(test)]
mod tests {
    use stockade_policy::PolicyFolder;

    use super::*;
    use crate::{Blob, bundle::SigningKey};

    fn key() -> SigningKey {
        SigningKey::load(&SigningKey::generate().unwrap()).unwrap()
    }

    fn sign(key: &SigningKey, revision: u64, content: Vec<u8>) -> SignedBundle {
        SignedBundle {
            seal: key.seal(revision, Blob::sha256(&content)),
            successions: Vec::new(),
            content: content.into(),
        }
    }

    fn bundle(key: &SigningKey, revision: u64) -> SignedBundle {
        let content = serde_json::to_vec(&PolicyFolder::builtin()).unwrap();
        sign(key, revision, content)
    }

    fn offer(sync: &mut PolicySync, bundle: SignedBundle) -> Result<u64, BundleError> {
        let active = sync.offer(bundle, |_| Ok(()))?;
        Ok(active.seal.revision)
    }

    #[test]
    fn altered_replayed_and_foreign_bundles_are_refused() {
        let (ours, theirs) = (key(), key());
        let mut sync = PolicySync::new(ours.public());
        assert_eq!(offer(&mut sync, bundle(&ours, 5)), Ok(5));

        let mut altered = bundle(&ours, 6);
        altered.content = [&altered.content[..], b" "].concat().into();
        let mut renumbered = bundle(&ours, 4);
        renumbered.seal.revision = 6;
        let mut self_endorsed = bundle(&theirs, 6);
        self_endorsed.successions = vec![theirs.hand_over(theirs.public())];
        for (bundle, error) in [
            (altered, BundleError::Altered),
            (renumbered, BundleError::Signature),
            (bundle(&theirs, 6), BundleError::Signature),
            (self_endorsed, BundleError::Signature),
            (bundle(&ours, 4), BundleError::Replayed(5)),
            (sign(&ours, 5, b"{}".into()), BundleError::Replayed(5)),
        ] {
            assert_eq!(offer(&mut sync, bundle), Err(error));
        }
        let invalid = offer(&mut sync, sign(&ours, 6, b"7".into()));
        assert!(matches!(invalid, Err(BundleError::Invalid(_))));
        assert_eq!(offer(&mut sync, bundle(&ours, 5)), Ok(5));
        assert_eq!(offer(&mut sync, bundle(&ours, 6)), Ok(6));
    }

    #[test]
    fn a_node_follows_rotations_and_then_distrusts_the_old_keys() {
        let (first, second, third) = (key(), key(), key());
        let mut sync = PolicySync::new(first.public());
        let mut rotated = bundle(&third, 3);
        rotated.successions = vec![
            first.hand_over(second.public()),
            second.hand_over(third.public()),
        ];
        assert_eq!(offer(&mut sync, rotated), Ok(3));
        for old in [&first, &second] {
            assert_eq!(
                offer(&mut sync, bundle(old, 4)),
                Err(BundleError::Signature)
            );
        }
    }

    #[test]
    fn a_bundle_that_cannot_be_stored_changes_nothing() {
        let key = key();
        let mut sync = PolicySync::new(key.public());
        let full = sync.offer(bundle(&key, 2), |_| Err("the disk is full".into()));
        assert!(matches!(full, Err(BundleError::NotStored(_))));
        assert_eq!(offer(&mut sync, bundle(&key, 1)), Ok(1));
    }

    #[test]
    fn a_damaged_stored_bundle_is_inactive_and_still_bounds_the_revision() {
        let key = key();
        let mut stored = bundle(&key, 5);
        stored.content.truncate(3);
        let (mut sync, active) = PolicySync::resume(key.public(), stored);
        assert_eq!(active.err(), Some(BundleError::Altered));
        assert_eq!(
            offer(&mut sync, bundle(&key, 4)),
            Err(BundleError::Replayed(5))
        );
        assert_eq!(offer(&mut sync, bundle(&key, 5)), Ok(5));
    }
}
