//! The actions of the schema.

use std::fmt;
use std::str::FromStr;

use crate::invalid::{Invalid, choices, quote};

/// Something that a policy can permit or forbid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    /// Start a task.
    Run,
    /// Read a path.
    Read,
    /// Change a path.
    Write,
    /// Run the program at a path.
    Execute,
    /// Exchange any bytes with a host and port.
    Connect,
    /// Make one HTTP request.
    Request,
    /// Reach a host at a private address.
    ReachPrivate,
    /// Have the proxy add a secret to a request.
    UseSecret,
    /// Fetch a package.
    Install,
    /// Deliver an output that has a finding.
    Release,
    /// Run in an image.
    UseImage,
    /// Be root inside the sandbox.
    BeRoot,
    /// Save an open sandbox's files.
    Snapshot,
    /// Start from saved files.
    Restore,
    /// Let an open sandbox's owner reach a port inside.
    Expose,
}

impl Action {
    /// Every action.
    pub const ALL: [Self; 15] = [
        Self::Run,
        Self::Read,
        Self::Write,
        Self::Execute,
        Self::Connect,
        Self::Request,
        Self::ReachPrivate,
        Self::UseSecret,
        Self::Install,
        Self::Release,
        Self::UseImage,
        Self::BeRoot,
        Self::Snapshot,
        Self::Restore,
        Self::Expose,
    ];

    pub(crate) const ON_PATHS: [Self; 3] = [Self::Read, Self::Write, Self::Execute];

    /// The name in policies.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Read => "read",
            Self::Write => "write",
            Self::Execute => "execute",
            Self::Connect => "connect",
            Self::Request => "request",
            Self::ReachPrivate => "reachPrivate",
            Self::UseSecret => "useSecret",
            Self::Install => "install",
            Self::Release => "release",
            Self::UseImage => "useImage",
            Self::BeRoot => "beRoot",
            Self::Snapshot => "snapshot",
            Self::Restore => "restore",
            Self::Expose => "expose",
        }
    }

    /// Whether its resource is an `Image`. Version 0.1 has none of these actions.
    pub fn is_on_image(self) -> bool {
        self >= Self::UseImage
    }

    /// The keys of its context, apart from `caller` and `node`.
    pub(crate) fn context_keys(self) -> &'static [&'static str] {
        match self {
            Self::Run => &["limits"],
            Self::Read | Self::Write | Self::Execute => &[],
            Self::Connect | Self::Expose => &["port"],
            Self::Request => &["port", "method", "path", "query"],
            Self::ReachPrivate => &["port", "address"],
            Self::UseSecret => &["host", "port", "method", "path"],
            Self::Install => &["version", "binary"],
            Self::Release => &["path", "introduced"],
            Self::UseImage => &["registry", "repository", "digest"],
            Self::BeRoot | Self::Snapshot => &[],
            Self::Restore => &["owner", "origin"],
        }
    }
}

impl FromStr for Action {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let named = |action: &Self| action.as_str() == text;
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            Invalid::new(
                format!("{} is not an action", quote(text)),
                choices(text, "actions", Self::ALL.map(Self::as_str)),
            )
        })
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
