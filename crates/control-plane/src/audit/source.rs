//! The address that the present request came from, for the records that it causes.
//!
//! It goes with the task, so that no service has to pass it on and none can forget to.

use std::net::IpAddr;

tokio::task_local! {
    static SOURCE: Option<IpAddr>;
}

/// Does `work` for whoever is at `address`.
pub(crate) fn with_source<F: Future>(address: IpAddr, work: F) -> impl Future<Output = F::Output> {
    SOURCE.scope(Some(address.to_canonical()), work)
}

/// Lets `work` keep the present address in a task of its own.
pub(crate) fn keep_source<F: Future>(work: F) -> impl Future<Output = F::Output> {
    SOURCE.scope(current(), work)
}

pub(super) fn current() -> Option<IpAddr> {
    SOURCE.try_with(|source| *source).ok().flatten()
}
