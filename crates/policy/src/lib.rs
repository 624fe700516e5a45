//! Policy folders, their validation, and the grants and decisions that follow from them.

mod denial;
mod folder;
mod invalid;
mod limits;
mod name;
mod party;
mod quantity;

pub use denial::{Denial, Refusal};
pub use folder::PolicyFolder;
pub use invalid::Invalid;
pub use limits::{LimitOverrides, LimitRule, Limits};
pub use name::{
    FindingKind, HostName, PackageName, Registry, RequestPath, SandboxPath, canonical_address,
};
pub use party::{Caller, Node};
pub use quantity::{ByteSize, Count, Cpus, TimeSpan};
