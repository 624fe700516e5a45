//! What helps people to write a policy folder, and to judge a change to one.

mod accept;
mod approvals;
mod cases;
mod change;
mod check;
mod counterexample;
mod danger;
mod describe;
mod diff;
mod examine;
mod format;
mod gains;
mod index;
mod invariant;
mod misspelt;
mod probing;
mod prove;
mod removed;
mod sarif;
mod suggest;
mod teams;
mod view;

pub use cases::TestReport;
pub use change::{Change, Direction};
pub use counterexample::Counterexample;
pub use danger::{Danger, DangerKind};
pub use describe::{Entitlement, Summary};
pub use diff::Difference;
pub use examine::Examination;
pub use probing::{Class, Classes, Edges, HostEdge, PathEdge, Residue};
pub use removed::Removal;
pub use sarif::sarif;
pub use suggest::{Suggestion, suggest};

/// The files that `stockade policy init` writes, by their path in the folder.
pub const STARTER: [(&str, &str); 4] = [
    (
        "main.cedar",
        include_str!("../../../../policies/starter/main.cedar"),
    ),
    (
        "tasks.toml",
        include_str!("../../../../policies/starter/tasks.toml"),
    ),
    (
        "tests/main.toml",
        include_str!("../../../../policies/starter/tests/main.toml"),
    ),
    ("stockade.cedarschema", crate::cedar::SCHEMA),
];
