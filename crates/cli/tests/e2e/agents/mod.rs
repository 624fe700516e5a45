//! What agents plug into: open sandboxes, the MCP server, the Python SDK and the OpenAPI document.

mod bad_operations;
mod commands;
mod e2b;
mod episode;
mod files;
mod fleet;
mod mcp;
pub mod open;
mod openapi;
pub mod ports;
pub mod python;
mod tokens;
