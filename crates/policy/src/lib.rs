//! Policy folders, their validation, and the grants and decisions that follow from them.
//!
//! A [`PolicyFolder`] compiles to a [`PolicySet`], which turns a [`TaskRequest`] into a [`Grant`]:
//! a command, limits, the [`Region`]s of its file system, and a [`Decider`] for all that is asked
//! while it runs. Only [`PolicyFolder::read`] does I/O.

mod action;
mod approval;
mod builtin;
mod cedar;
mod consistency;
mod decider;
mod decision;
mod environment;
mod folder;
mod grant;
mod invalid;
mod limits;
mod mistake;
mod name;
mod party;
mod permit;
mod proposal;
mod quantity;
mod question;
mod regions;
mod report;
mod review;
mod set;
mod settings;
mod slice;
mod source;
mod table;
mod teams;
#[cfg(test)]
mod tests;
mod time;
mod toml_syntax;
mod typed;
mod var_tmp;
mod verdict;
mod witness;

pub use action::Action;
pub use approval::Approval;
pub use builtin::program_data;
pub use cedar::SCHEMA;
pub use decider::Decider;
pub use decision::{Allowed, Decision, Denial, Refusal};
pub use environment::{Storage, User};
pub use folder::{FileChange, PolicyFolder};
pub use grant::{Grant, TaskRequest};
pub use invalid::Invalid;
pub use limits::{LimitOverrides, LimitRule, Limits};
pub use mistake::{Excerpt, Mistake, Mistakes, Severity};
pub use name::{
    AddressClass, FindingKind, HostName, ImageDigest, ImageName, ImageRef, PackageName, Registry,
    RequestPath, SandboxPath, canonical_address, classify, escape_bytes, is_metadata_name,
    team_in_name, unwrap_ipv4,
};
pub use party::{Caller, Node};
pub use permit::Permit;
pub use proposal::Proposal;
pub use quantity::{ByteSize, Count, Cpus, TimeSpan};
pub use question::Question;
pub use regions::{Access, Region, Source};
pub use review::{
    Change, Counterexample, Danger, DangerKind, Difference, Direction, Entitlement, Examination,
    Removal, STARTER, Suggestion, Summary, TestReport, sarif, suggest,
};
pub use review::{Class, Classes, Edges, HostEdge, PathEdge, Residue};
pub use set::PolicySet;
pub use settings::{Companion, Probe, Task, Team, Upstream};
pub use typed::{Command, Param, ParamType};
pub use verdict::NodeVerdict;
pub use witness::{Answer, Witness};
