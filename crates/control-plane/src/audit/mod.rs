//! The audit log: one chain of records in the store, which every replica extends.
//!
//! | Keys | Hold |
//! |---|---|
//! | `audit/SEQ` | a record's exact line, unless it is in a table; see `records` |
//! | `audit-start`, `audit-end`, `audit-checkpoint/SEQ` | signed checkpoints |
//! | `audit-key`, `audit-successions` | see `signer` |
//! | `audit-source/NODE/BOOT` | how far a node's events are in the log; see `numbering` for the server's own |
//! | `audit-index/`, `audit-block/`, `audit-terms/`, `audit-indexed`, `audit-reindexed` | see `index` |
//! | `audit-minute/`, `audit-hour/` | see `tally` |

mod action;
mod acts;
mod append;
mod attest;
mod backlog;
mod direction;
mod export;
mod filter;
#[cfg(test)]
mod filter_tests;
mod index;
mod intake;
mod keys;
mod log;
mod numbering;
mod query;
mod records;
mod refusals;
mod retention;
mod rotated_export;
mod signer;
mod source;
mod summary;
#[cfg(test)]
mod table_tests;
mod tally;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    action::{Action, Rejected},
    intake::collect,
    log::Log,
    source::{keep_source, with_source},
};
