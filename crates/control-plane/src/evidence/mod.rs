//! Passes of the suite on demand, and signed reports of the passes in the audit log.

mod inquiries;
mod members;
mod report;
mod service;
mod verify;

pub(crate) use self::service::Evidence;
