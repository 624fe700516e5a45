//! The sandbox's guarantees. These tests run as root and as an ordinary user, on every kernel.

mod cedar_agreement;
pub mod command_line;
mod disk;
mod files;
mod freezing;
mod host_files;
mod hosts;
pub mod image;
mod inputs;
mod isolation;
mod kept_paths;
pub mod leftovers;
mod limits;
mod open;
mod ordinary_work;
mod ports;
mod proxy;
mod recording;
pub mod root_inside;
mod shared_memory;
pub mod stopped;
mod streams;
mod sys;
mod trace;
mod up;
mod var_tmp;
