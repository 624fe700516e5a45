//! A fleet's evidence report. Nothing here does I/O.
//!
//! A [`Timeline`] turns one node's passes of the suite into its part of a [`Report`]. [`Signed`] is
//! a report under the audit log's key, as JSON or as a page.

#[cfg(test)]
mod fixtures;
mod page;
mod questions;
mod report;
mod signed;
mod timeline;

pub use self::{
    questions::count_by_question,
    report::{
        Departure, Finding, Node, Period, Probe, Report, Revision, Software, Span, State, Summary,
        Topic, length,
    },
    signed::{Flaw, MAX_FILE_BYTES, Signed},
    timeline::{Member, Timeline},
};
