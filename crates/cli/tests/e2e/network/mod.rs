//! The proxy, secrets and the package gateway, with real clients and servers on loopback.

mod apt;
mod cache;
mod changing_secrets;
mod clients;
mod echoes;
pub mod fleet;
mod go;
pub mod mirror;
pub mod packages;
mod postgres;
mod rules;
mod secret_flag;
mod versions;
pub mod world;
