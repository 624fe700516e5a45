//! Typed operations in and scanned outputs out. Most tests run both locally and on a fleet.

mod harmful;
mod outputs;
mod pages;
mod patch;
pub mod place;
mod secrets;
mod typed;
mod uploads;
