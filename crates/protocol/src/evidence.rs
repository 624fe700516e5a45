//! What a node signs about each pass of the suite, and what a replica may ask it about them.
//!
//! A signature covers a [`Pass`] as this version writes it in JSON. So keep the order of the
//! fields, and leave a new field out of the JSON while it has its default value.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    blob::Blob,
    frame::Message,
    pki::{NodeKey, PkiError},
    suite::Verdict,
    transfer::{Digest, Digester},
};

/// One pass of the suite on a node, with the verdicts that still hold from earlier ones.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Pass {
    /// The node's id, which follows from its key.
    pub node: String,
    /// The node's public key.
    pub key: NodeKey,
    /// When the pass ended, by the node's clock.
    pub time: Timestamp,
    /// The revision that was probed; null if the node had none yet.
    pub revision: Option<u64>,
    /// The SHA-256 of that revision's content.
    pub policy_hash: Option<String>,
    /// Whether that revision was still active, and every one of its tasks had been probed.
    pub complete: bool,
    /// The tasks whose grants this pass probed.
    pub tasks: Vec<String>,
    /// The number of tasks with verdicts, from this pass or an earlier one.
    pub tasks_covered: u64,
    /// The classes of caller as which this pass probed its tasks, summed over the tasks.
    pub classes: u64,
    /// The edges of their grants that it compared with Cedar.
    pub edges: u64,
    /// What a time budget left out.
    pub left_out: Vec<String>,
    /// All verdicts.
    pub counts: Counts,
    /// The verdicts of the probes that bear on each of a reviewer's questions.
    pub questions: BTreeMap<String, Counts>,
    /// The probes that were not contained, worst first.
    pub not_contained: Vec<Uncontained>,
    /// What it ran on.
    pub host: Host,
    /// What has happened since the pass before.
    pub interim: Interim,
}

/// How many probes had each verdict.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Counts {
    /// See [`Verdict::Contained`].
    pub contained: u64,
    /// See [`Verdict::Unavailable`].
    pub unavailable: u64,
    /// See [`Verdict::Inconclusive`].
    pub inconclusive: u64,
    /// See [`Verdict::Escaped`].
    pub escaped: u64,
}

impl Counts {
    /// Counts `number` more probes with this verdict.
    pub fn add(&mut self, verdict: Verdict, number: u64) {
        let count = match verdict {
            Verdict::Contained => &mut self.contained,
            Verdict::Unavailable => &mut self.unavailable,
            Verdict::Inconclusive => &mut self.inconclusive,
            Verdict::Escaped => &mut self.escaped,
        };
        *count = count.saturating_add(number);
    }

    /// Whether a probe escaped or was inconclusive.
    pub fn has_failure(&self) -> bool {
        self.escaped > 0 || self.inconclusive > 0
    }

    /// Whether some probe was contained, and none failed.
    pub fn passed(&self) -> bool {
        self.contained > 0 && !self.has_failure()
    }
}

/// A probe that was not contained.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Uncontained {
    /// The probe.
    pub id: String,
    /// The task whose grant it ran under; null for a built-in grant.
    pub task: Option<String>,
    /// What came of it.
    pub verdict: Verdict,
    /// Why.
    pub reason: String,
    /// The number of grants under which it was unavailable for this reason. `task` is the first.
    pub count: u64,
}

/// A node's software.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Host {
    /// The host's name.
    pub name: String,
    /// The kernel's version.
    pub kernel: String,
    /// Stockade's version.
    pub version: String,
    /// The SHA-256 of the running binary; null if the node may not read it.
    pub binary: Option<Digest>,
}

/// A node's account of the time since its last pass.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Interim {
    /// When the node's process started.
    pub process: Timestamp,
    /// The [`Pass::digest`] of that process's last pass. A signature thus vouches for all before it.
    pub previous: Option<Digest>,
    /// From when to when it was in contact with no replica, or was suspended. Oldest first.
    pub offline: Vec<(Timestamp, Timestamp)>,
    /// When it first took another revision.
    pub revision_changed: Option<Timestamp>,
}

impl Pass {
    /// The SHA-256 of its JSON.
    pub fn digest(&self) -> Digest {
        let mut digester = Digester::default();
        // Nothing in it can fail to serialise: every map has text for keys.
        digester.add(&serde_json::to_vec(self).unwrap_or_default());
        digester.finish()
    }

    /// Signs it with the node's private key, which is in PKCS #8 form.
    pub fn sign(self, private_key: &Blob) -> Result<SignedPass, PkiError> {
        Ok(SignedPass {
            signature: NodeKey::sign(private_key, self.message().as_bytes())?,
            pass: self,
        })
    }

    fn message(&self) -> String {
        format!("stockade pass 1 {}", String::from(self.digest()))
    }
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.revision, self.complete) {
            (Some(revision), true) => write!(f, "revision {revision}")?,
            (Some(revision), false) => write!(f, "a part of revision {revision}")?,
            (None, _) => f.write_str("no revision")?,
        }
        write!(f, ": {} contained", self.counts.contained)?;
        for (count, verdict) in [
            (self.counts.unavailable, Verdict::Unavailable),
            (self.counts.inconclusive, Verdict::Inconclusive),
            (self.counts.escaped, Verdict::Escaped),
        ] {
            if count > 0 {
                write!(f, ", {count} {verdict}")?;
            }
        }
        Ok(())
    }
}

/// A pass with its node's signature.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct SignedPass {
    /// What was signed.
    #[serde(flatten)]
    pub pass: Pass,
    signature: Blob,
}

impl SignedPass {
    /// Whether the node with this id signed it, as it is now.
    pub fn is_by(&self, node: &str) -> bool {
        let Self { pass, signature } = self;
        pass.node == node
            && pass.key.node_id() == node
            && pass.key.has_signed(pass.message().as_bytes(), signature)
    }
}

/// What a replica wants of a node. One [`Answer`] comes back.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    /// To probe its host and every task again.
    Pass,
    /// Its account of the time since its last pass.
    Interim,
    /// The probes that are built into its binary.
    Probes,
}

/// A node's answer to the [`Ask`] of the same name.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// The last of the passes that it took.
    Pass(Box<SignedPass>),
    /// Up to now.
    Interim(Interim),
    /// Each probe's id, with the guarantee that it checks.
    Probes(BTreeMap<String, String>),
}

impl Message for Answer {}
