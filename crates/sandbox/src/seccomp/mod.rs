//! The system call filter. `rules` is the data; `program` turns it into BPF.

mod program;
mod rules;

pub(crate) use program::notifying;

use crate::error::{Cause, Result};
use crate::switches::{Guard, is_on};

/// Installs the filter on this process and all that it starts.
pub(crate) fn enforce(writes_to_host: bool) -> Result<()> {
    if !is_on(Guard::Seccomp) {
        return Ok(());
    }
    let mut rules = rules::always();
    if writes_to_host {
        rules.extend(rules::with_writable_host_grant());
    }
    seccompiler::apply_filter(&program::compile(&rules)).map_err(|error| {
        Cause::Seccomp
            .error(format_args!("cannot install the filter: {error}"))
            .hint("Use a kernel that is built with CONFIG_SECCOMP_FILTER.")
    })
}
