//! What a block stops, and how far it got.

use serde::{Deserialize, Serialize};
use stockade_protocol::{
    link::{Block, Requester},
    run::RunId,
};
use utoipa::ToSchema;

/// What a block stops.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BlockTarget {
    /// A caller's runs, and those that it starts for others.
    Caller(String),
    /// A task's runs.
    Task(String),
    /// The runs of a group's members.
    Group(String),
}

impl BlockTarget {
    /// The block that nodes are sent. They know of no groups: the control plane ends those runs.
    pub fn for_nodes(&self) -> Option<Block> {
        match self {
            Self::Caller(name) => Some(Block::Caller(name.clone())),
            Self::Task(name) => Some(Block::Task(name.clone())),
            Self::Group(_) => None,
        }
    }

    /// The message for a run that this block stops, if it does.
    pub fn stops(&self, requester: &Requester, task: &str) -> Option<String> {
        match self {
            Self::Group(name) => (requester.groups.contains(name))
                .then(|| format!("an administrator has blocked the {self}")),
            _ => self.for_nodes()?.stops(requester, task),
        }
    }
}

impl From<Block> for BlockTarget {
    fn from(block: Block) -> Self {
        match block {
            Block::Caller(name) => Self::Caller(name),
            Block::Task(name) => Self::Task(name),
        }
    }
}

impl std::fmt::Display for BlockTarget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Caller(name) => write!(f, "caller `{name}`"),
            Self::Task(name) => write!(f, "task `{name}`"),
            Self::Group(name) => write!(f, "group `{name}`"),
        }
    }
}

/// How far a block got.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Reach {
    /// The number of nodes that confirmed it.
    pub confirmed: usize,
    /// The nodes that did not. They apply it when they next connect.
    pub unreached: Vec<String>,
}

/// How far a block got, and what became of the runs that it stops.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[non_exhaustive]
pub struct BlockOutcome {
    /// A node has confirmed only if it has also reported the end of each such run.
    #[serde(flatten)]
    pub reach: Reach,
    /// The number of runs that have ended. A server that does not count them leaves it out.
    #[serde(default)]
    pub ended: Option<usize>,
    /// The runs whose end no node has reported. Their tasks may still be running.
    #[serde(default)]
    pub unconfirmed: Vec<RunId>,
    /// True when no policy, token, run or audit record has the name, which may be misspelt.
    #[serde(default)]
    pub never_seen: bool,
}

impl BlockOutcome {
    /// An outcome that says nothing about runs yet.
    pub fn new(reach: Reach) -> Self {
        Self {
            reach,
            ended: None,
            unconfirmed: Vec::new(),
            never_seen: false,
        }
    }
}
