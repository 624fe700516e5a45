//! The names under which the control plane's own events appear in the audit log.

use std::fmt::{self, Display};

use serde::Serialize;

/// Something that an administrator, an author or the control plane itself did.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    ApprovalDenied,
    ApprovalExpired,
    ApprovalGiven,
    ApprovalRequested,
    /// An agreement for a time answered a later run's question.
    ApprovalReused,
    ApprovalWithdrawn,
    AuditKeyRotated,
    BackupTaken,
    Blocked,
    CaRotated,
    CaRotationFinished,
    FilesKept,
    FleetVerified,
    InvitationCreated,
    InvitationWithdrawn,
    KeptFilesFetched,
    KeptFilesRemoved,
    KeysWrapped,
    NodeCloned,
    NodeDrained,
    NodeEnrolled,
    /// A node had been silent for so long that its record was removed.
    NodeForgotten,
    NodeLabelled,
    NodeReadmitted,
    NodeRemoved,
    NodeResumed,
    NodeRevoked,
    PolicyPushed,
    PolicyRolledBack,
    /// A revision went to the whole fleet with no person's order. Stored logs fix the name.
    #[serde(rename = "policy_released")]
    PolicyWentLive,
    Reinstated,
    RunCancelled,
    RunFrozen,
    RunThawed,
    SecretEnded,
    SecretRemoved,
    SecretSet,
    SecretsKeyRotated,
    SignedIn,
    SigningKeyRotated,
    SnapshotExpired,
    SnapshotRemoved,
    SnapshotSaved,
    StoreRestored,
    Suspended,
    TokenCreated,
    TokenRevoked,
    Unblocked,
    WebhookDropped,
    WithheldFileFetched,
}

/// Who or what the control plane turned away.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) enum Rejected {
    #[serde(rename = "caller_refused")]
    Caller,
    #[serde(rename = "node_refused")]
    Node,
    #[serde(rename = "run_refused")]
    Run,
}

impl Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
