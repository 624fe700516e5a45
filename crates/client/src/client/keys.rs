//! The fleet's keys, and their rotation.

use super::connection::Client;
use crate::{error::Result, wire::Keys};

impl Client {
    /// The keys in force, and the nodes that still trust an earlier CA.
    pub async fn keys(&self) -> Result<Keys> {
        self.json(self.get(&["keys"])).await
    }

    /// Replaces the fleet's CA. Nodes follow afterwards.
    pub async fn rotate_ca(&self) -> Result<Keys> {
        self.json(self.post(&["keys", "ca"])).await
    }

    /// Stops serving whoever trusts only an earlier CA. Only with `force` may that be a node.
    pub async fn finish_ca_rotation(&self, force: bool) -> Result<Keys> {
        let request = self.post(&["keys", "ca", "finish"]);
        self.json(request.query(&[("force", force)])).await
    }

    /// Replaces the key that signs the audit log.
    pub async fn rotate_audit_key(&self) -> Result<Keys> {
        self.json(self.post(&["keys", "audit"])).await
    }

    /// Replaces `secrets.key`.
    pub async fn rotate_secrets_key(&self) -> Result<Keys> {
        self.json(self.post(&["keys", "secrets"])).await
    }
}
