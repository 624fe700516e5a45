//! Stores policies, pushes them to nodes and serves the HTTP API.
