//! Names that come from outside, and the one that the control plane uses for itself.

use crate::error::{Error, Result};

/// Stands in for a person's name when the control plane acts by itself.
pub(crate) const AUTOMATIC: &str = "(stockade)";

const MAX_NAME_BYTES: usize = 256;
const MAX_GROUPS: usize = 1000;

/// Checks a name that comes from outside, and that policies, logs and terminals will see.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.chars().any(char::is_control) {
        let message =
            format!("{what} must have 1 to {MAX_NAME_BYTES} bytes and no control character");
        return Err(Error::invalid(message));
    }
    Ok(())
}

/// Checks a caller's name and groups.
pub(crate) fn check_caller(name: &str, groups: &[String]) -> Result<()> {
    if groups.len() > MAX_GROUPS {
        return Err(Error::invalid(format_args!(
            "a caller can have at most {MAX_GROUPS} groups"
        )));
    }
    check_name("a caller's name", name)?;
    groups
        .iter()
        .try_for_each(|group| check_name("a group's name", group))
}

/// The names that a filter may mean. Spaces around it are stray, unless a name really has them.
pub(crate) fn spellings(name: &str) -> Vec<String> {
    let mut names = vec![name.to_owned(), name.trim().to_owned()];
    names.dedup();
    names
}
