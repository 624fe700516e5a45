//! Writing, checking and using policy folders.

mod commands;
mod tutorial;
mod typed;
