//! Writing, checking and using policy folders.

mod commands;
mod folders;
mod invariants;
mod offers;
mod time;
mod tutorial;
mod typed;
