//! Permits with `@approval`: on a fleet, at the terminal, and for pushes.

mod fleet;
mod kinds;
mod pushes;
pub mod rig;
mod terminal;
pub mod webhook;
