//! What AI agents plug into: an MCP server and open sandboxes, on this host or a fleet.
