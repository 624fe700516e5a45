//! The system calls that no library wraps safely. All of Stockade's unsafe code is in this module.
#![expect(
    unsafe_code,
    reason = "raw system calls; each block states its invariant"
)]

mod kernel;
mod loop_device;
mod notify;
mod probe;
mod process;
pub(crate) mod ptrace;
mod reader;
mod timer;

pub(crate) use kernel::{
    landlock_abi, raise_interface, set_interface_address, set_mount_attributes,
};
pub(crate) use loop_device::{attach_loop_device, free_loop_device};
pub(crate) use notify::{listen_to_filter, resume_call, stopped_call};
pub(crate) use probe::{create_decoy_segment, probe_syscall, trace};
pub(crate) use process::{
    close_all_but, erase_environment, every_signal, fork, reap_children_automatically,
    reset_signals, set_environment, signal_group, unblock_signals,
};
pub(crate) use reader::STOCKADE_READER;
pub(crate) use timer::ContinueTimer;
