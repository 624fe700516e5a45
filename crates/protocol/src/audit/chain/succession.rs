//! Rotations of the key that signs checkpoints.

use jiff::Timestamp;
use ring::signature::{ED25519, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use super::Position;
use crate::blob::Blob;

/// The most rotations that one log may have.
pub const MAX_SUCCESSIONS: usize = 1000;

/// A key's last statement: where the log ended, and which key signs it from there on.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Succession {
    /// The next key, in hex.
    pub successor: String,
    /// The end of the log at the rotation.
    pub at: Position,
    /// When it was signed.
    pub time: Timestamp,
    /// The key that retires, in hex.
    pub key: String,
    pub(super) signature: Blob,
}

impl Succession {
    /// Whether a checkpoint by `key` at record `seq` can have been made before this rotation.
    pub fn covers(&self, key: &str, seq: u64) -> bool {
        self.key.eq_ignore_ascii_case(key) && seq <= self.at.seq
    }

    /// Whether these rotations, oldest first, are genuine and lead from the key `from` to `to`.
    pub fn lead(rotations: &[Self], from: &str, to: &str) -> bool {
        let mut previous = None;
        let mut rest = (rotations.iter()).skip_while(|it| !it.key.eq_ignore_ascii_case(from));
        rest.all(|next| next.follows(previous.replace(next)))
            && previous.is_some_and(|last| last.successor.eq_ignore_ascii_case(to))
    }

    /// Whether its own key signed it, and that key is the one that `previous` named.
    pub(super) fn follows(&self, previous: Option<&Self>) -> bool {
        let key = UnparsedPublicKey::new(&ED25519, hex::decode(&self.key).unwrap_or_default());
        let signed = key.verify(self.message().as_bytes(), &self.signature.0);
        let continues = |last: &Self| last.successor == self.key && last.at.seq <= self.at.seq;
        signed.is_ok() && previous.is_none_or(continues)
    }

    pub(super) fn message(&self) -> String {
        let (successor, Position { seq, hash }, time) = (&self.successor, &self.at, self.time);
        format!("stockade audit succession 1 {successor} {seq} {hash} {time}")
    }
}
