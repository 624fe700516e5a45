//! One module for each command.

pub(crate) mod doctor;
pub(crate) mod run;
