//! A task's only way to the network: the proxy, secret injection and the package gateway.
