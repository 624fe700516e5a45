//! What a node and a replica say to each other.
//!
//! The node opens one stream, its *link*, with a [`Preface`] and a [`Greeting`]. Everything that
//! concerns one run has a stream of its own, which the replica opens with a [`Call`].

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use stockade_policy::{ImageRef, Storage, Task, User};
use utoipa::ToSchema;

use crate::blob::Blob;
use crate::bundle::{PublicKey, Seal, SignedBundle};
use crate::frame::Message;
pub use crate::requester::Requester;
use crate::run::{Enforcement, RunEvent, RunId, RunRequest, RunResult};

/// The version of these messages.
pub const PROTOCOL: u32 = 1;
/// The oldest version that a replica accepts: that of Stockade's previous version, if any.
pub const OLDEST_PROTOCOL: u32 = 1;

/// Room for a policy folder, or for a result that lists very many files.
const LARGE_FRAME_BYTES: usize = 64 << 20;

/// A node's first message. It is the same in every version.
#[derive(Debug, Deserialize, Serialize)]
pub struct Preface {
    /// The node's [`PROTOCOL`].
    pub protocol: u32,
}

impl Message for Preface {
    const MAX_BYTES: usize = 1024;
}

/// Why a node has connected.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Greeting {
    /// To join the fleet. The answer is an [`Enrolment`].
    Enrol {
        /// The join token's secret.
        secret: Blob,
        /// A certificate request for the node's key.
        request: Blob,
    },
    /// To serve. [`ToReplica`] and [`ToNode`] follow.
    Hello(NodeFacts),
}

impl Message for Greeting {
    const MAX_BYTES: usize = 4096;
}

/// What a node gets for a valid invitation.
#[derive(Debug, Deserialize, Serialize)]
pub struct Enrolment {
    /// The node's certificate.
    pub certificate: Blob,
    /// The key that signs bundles.
    pub signing_key: PublicKey,
}

impl Message for Enrolment {}

/// What a node says of itself. None of it reaches Cedar.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
pub struct NodeFacts {
    /// The host's name.
    pub hostname: String,
    /// Stockade's version.
    pub version: String,
    /// The kernel's version, as `uname -r` prints it.
    pub kernel: String,
    /// The guards that the host applies.
    pub enforcement: Enforcement,
    /// The most tasks that it runs at once.
    pub capacity: u32,
    /// What it can do beyond a plain run: `image`, `root`, `disk`, `snapshots`, `ports`. Ignore other names.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schema(value_type = Vec<String>, required = false)]
    pub features: BTreeSet<String>,
    /// Which of its lists, `grantable` and `writable`, are not set or are too wide to protect its
    /// host. A node of an earlier version does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unrestricted: Option<Vec<String>>,
}

impl NodeFacts {
    /// Whether the node lists this feature.
    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(feature.as_str())
    }
}

/// Something that a run may need, and that a node of an earlier version lacks.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Feature {
    /// Running in an image.
    Image,
    /// Root inside.
    Root,
    /// Files on disk.
    Disk,
    /// Taking and restoring snapshots.
    Snapshots,
    /// The file operations beyond `write`, `read`, `list`, `remove` and `diff`.
    Files,
    /// Signing its passes of the suite, and running one when it is asked.
    Evidence,
    /// Forwarding connections to an open sandbox.
    Ports,
    /// Live input, terminals, interpreters and more time in an open sandbox.
    Interaction,
    /// Passing its runs' questions on to approvers.
    Approvals,
    /// Changing or ending the secrets of a running task.
    Secrets,
    /// Following a rotation of the fleet's CA.
    Rotation,
    /// Freezing a run, and keeping its files.
    Freeze,
}

impl Feature {
    /// Every feature that this version knows.
    pub const ALL: [Self; 12] = [
        Self::Image,
        Self::Root,
        Self::Disk,
        Self::Snapshots,
        Self::Files,
        Self::Evidence,
        Self::Ports,
        Self::Interaction,
        Self::Approvals,
        Self::Secrets,
        Self::Rotation,
        Self::Freeze,
    ];

    /// Its name in [`NodeFacts::features`].
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Image => "image",
            Self::Root => "root",
            Self::Disk => "disk",
            Self::Snapshots => "snapshots",
            Self::Files => "files",
            Self::Evidence => "evidence",
            Self::Ports => "ports",
            Self::Interaction => "interaction",
            Self::Approvals => "approvals",
            Self::Secrets => "secrets",
            Self::Rotation => "rotation",
            Self::Freeze => "freeze",
        }
    }

    /// What a node needs for this request, whose task is `task`.
    pub fn needed_by(request: &RunRequest, task: Option<&Task>) -> Vec<Self> {
        let image = request.image.is_some() || task.is_some_and(|task| task.image.is_some());
        let user = request.user.or(task.map(|task| task.user));
        let storage = request.storage.or(task.map(|task| task.storage));
        let needs = [
            image,
            user == Some(User::Root),
            storage == Some(Storage::Disk),
            request.from.is_some(),
        ];
        let all = Self::ALL.into_iter().zip(needs);
        all.filter_map(|(feature, needed)| needed.then_some(feature))
            .collect()
    }
}

/// From a node, on its link.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[expect(
    clippy::large_enum_variant,
    reason = "the large one is also the usual one"
)]
pub enum ToReplica {
    /// Sent first, and whenever it changes.
    Status(NodeStatus),
    /// A bundle was not activated.
    Rejected {
        /// The revision that the bundle claimed.
        revision: u64,
        /// Why not.
        reason: String,
    },
    /// A result whose own stream was lost. It is sent until a replica has [`ToNode::Recorded`] it.
    Finished(Box<RunResult>),
}

impl Message for ToReplica {
    const MAX_BYTES: usize = LARGE_FRAME_BYTES;
}

/// A node's state, as one replica needs it.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default)]
pub struct NodeStatus {
    /// The revision that is stored and active.
    pub seal: Option<Seal>,
    /// The edition of the last [`Directive`] from this replica that has taken effect.
    pub edition: u64,
    /// Runs without a recorded result that did not come over this connection.
    pub other_runs: BTreeSet<RunId>,
    /// The outcome of the last [`Trial`].
    pub verdict: Option<TrialVerdict>,
    /// What the suite has found. Until it has run, the node takes no tasks.
    pub health: Option<Health>,
    /// Whether its audit spool is full. Until that has drained, the node takes no tasks.
    pub spool_full: bool,
    /// Whether it has been told to stop, and only finishes its tasks.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stopping: bool,
    /// The images that it has used last, each by its digest and by its tags. It is only a hint.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub images: BTreeSet<String>,
    /// Random bytes that the node's process made at its start. They are on no disk, so a copy of the
    /// node's folder cannot know them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<Blob>,
}

/// The latest verdicts of the adversarial suite on a node.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
pub struct Health {
    /// When the last pass ended.
    #[schema(value_type = String, format = DateTime)]
    pub time: jiff::Timestamp,
    /// A probe escaped under the built-in grant, and no pass has been clean since.
    // The node is fenced. This has nothing to do with the quarantine of withheld files: the name
    // stays because it is exported and serialised.
    pub quarantined: bool,
    /// The revision under which it ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u64>,
    /// The first tasks that the node does not run, each with the id of the probe that stopped it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stopped: BTreeMap<String, String>,
    /// The first of what the probes did not try.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<crate::suite::LeftOut>,
    /// The verdicts for the built-in grant and for every task's.
    #[serde(flatten)]
    pub suite: crate::audit::Suite,
}

/// Asks a canary whether a revision is safe.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Trial {
    /// The revision. Its number alone could mean another after a restore.
    pub seal: Seal,
    /// The tasks whose grants it changes.
    pub tasks: Vec<String>,
    /// The team that pushed it. No other team's own probes judge it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
}

/// A canary's answer.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct TrialVerdict {
    /// The revision. Its number alone could mean another after a restore.
    pub seal: Seal,
    /// Why it must not go further.
    pub failure: Option<String>,
}

/// From a replica, on a node's link.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ToNode {
    /// Sent first, and whenever it changes.
    Directive(Directive),
    /// The revision that the node should hold.
    Bundle(SignedBundle),
    /// A new certificate for the same key.
    Certificate(Blob),
    /// A result is in the store. This also ends the stream of a [`Call::Start`].
    Recorded(RunId),
}

impl Message for ToNode {
    const MAX_BYTES: usize = LARGE_FRAME_BYTES;

    fn data(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::Bundle(bundle) => Some(&mut bundle.content),
            Self::Directive(_) | Self::Certificate(_) | Self::Recorded(_) => None,
        }
    }
}

/// A replica's standing orders for one node.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default)]
pub struct Directive {
    /// That of the fleet's state, which rises with each change. A new edition alone is not sent.
    pub edition: u64,
    /// The labels of the node's invitation.
    pub labels: BTreeMap<String, String>,
    /// Runs to end, and not to start.
    pub blocks: BTreeSet<Block>,
    /// Set while the node is a canary that owes its verdict.
    pub trial: Option<Trial>,
}

/// An emergency stop.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Block {
    /// Of a caller's runs, and those that it starts for others.
    Caller(String),
    /// Of a task's runs.
    Task(String),
}

impl Block {
    /// The message for a run that this block stops, if it does.
    pub fn stops(&self, requester: &Requester, task: &str) -> Option<String> {
        let stops = match self {
            Self::Caller(name) => *name == requester.name || name == requester.owner(),
            Self::Task(name) => name == task,
        };
        stops.then(|| format!("an administrator has blocked the {self}"))
    }
}

impl std::fmt::Display for Block {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Caller(name) => write!(f, "caller `{name}`"),
            Self::Task(name) => write!(f, "task `{name}`"),
        }
    }
}

/// The first message of a stream that a replica opens.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// Starts a run. [`RunFrame`]s come back, as fast as they are read and none left out.
    Start(Box<Assignment>),
    /// Asks for what the node has kept of a run's output, and all that follows, as [`RunFrame`]s.
    Follow(RunId),
    /// [`RunInput`](crate::run::RunInput)s follow. The node ends the stream when it has passed
    /// all of them on, after a [`RunFrame::Declined`] if the run is over.
    Input(RunId),
    /// Asks which of these contents the run's caller need not upload. They come back.
    Held(RunId, crate::transfer::Digests),
    /// An [`Operation`](crate::open::Operation) for the run's open sandbox follows, then its input.
    Operate(RunId),
    /// Asks for the node's audit events. Each [`Batch`](crate::audit::Batch) that comes back is
    /// answered with [`Stored`](crate::audit::Stored).
    Audit,
    /// Asks a node with [`Feature::Approvals`] for its [`News`](crate::approval::News) of questions.
    /// Each [`Ruled`](crate::approval::Ruled) that follows answers one.
    Approvals,
    /// Gives a node with [`Feature::Rotation`] the fleet's CA. It answers
    /// [`Followed`](crate::handover::Followed), or else ends the stream.
    Handover(Box<crate::handover::Handover>),
    /// Asks a node with [`Feature::Evidence`] about its passes of the suite.
    Evidence(crate::evidence::Ask),
    /// Asks about withheld files. [`Reply`](crate::quarantine::Reply)s come back.
    Quarantine(crate::quarantine::Inquiry),
    /// Only for a node with [`Feature::Freeze`]. [`Reply`](crate::suspect::Reply)s come back.
    Suspect(crate::suspect::Order),
    /// Asks a node with [`Feature::Image`] to fetch a task's image. It ends the stream once it has
    /// the image, or after a [`RunFrame::Declined`].
    Fetch(Box<Fetch>),
    /// Saves or discards a snapshot. Only for a node with [`Feature::Snapshots`].
    Snapshot(Box<crate::snapshot::Errand>),
    /// Opens the exchange of [`crate::secrets`]. Only for a node with [`Feature::Secrets`].
    Secrets,
    /// Asks for a sign of life. The node ends the stream.
    Ping,
}

impl Message for Call {}

/// An image that runs are going to need.
#[derive(Debug, Deserialize, Serialize)]
pub struct Fetch {
    /// The task that names it.
    pub task: String,
    /// The image. The node declines unless its own revision has the same for that task.
    pub image: ImageRef,
    /// The value of the secret for its registry.
    pub secret: Option<Blob>,
}

/// A run that a replica gives to a node.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Assignment {
    /// The run's id.
    pub id: RunId,
    /// What the caller asked for.
    pub request: RunRequest,
    /// Who asked.
    pub requester: Requester,
    /// The revision below which the node must decline.
    pub revision: u64,
    /// The values of the secrets that the run may use. A node keeps them in memory only.
    #[serde(default)]
    pub secrets: BTreeMap<String, Blob>,
    /// The version of each of those values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secret_versions: BTreeMap<String, jiff::Timestamp>,
    /// The W3C `traceparent` of the replica's span for the run.
    pub traceparent: Option<String>,
    /// Whether input will come by [`Call::Input`]. If not, it ends after the request's `stdin`.
    pub streams_input: bool,
    /// Whether the node keeps the output for a while after the run has ended.
    pub keep_output: bool,
    /// The snapshot that the request names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<crate::snapshot::Origin>,
}

/// A run's progress: from the node to the replica, and on to a caller that streams.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RunFrame {
    /// The node has not started the run, or does not know it. Nothing follows.
    Declined(String),
    /// The node has taken the run, which can now be given input.
    Started(RunId),
    /// Output.
    Event(RunEvent),
    /// The result, without the output that came as events. Nothing follows.
    Finished(Box<RunResult>),
}

impl Message for RunFrame {
    const MAX_BYTES: usize = LARGE_FRAME_BYTES;

    fn data(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::Event(event) => event.data(),
            Self::Declined(_) | Self::Started(_) | Self::Finished(_) => None,
        }
    }
}
