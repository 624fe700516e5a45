//! The proxy as a whole, between raw clients and servers on loopback.

mod ages;
mod cache;
mod gateway;
mod names;
mod package_clients;
mod requests;
mod rig;
mod secrets;
mod server;
mod tunnels;
