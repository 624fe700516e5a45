//! What agents plug into: open sandboxes, the MCP server, the Python SDK and the OpenAPI document.

mod fleet;
mod open;
mod python;
