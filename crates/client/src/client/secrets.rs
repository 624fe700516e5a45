//! The client's calls about secrets.

use reqwest::Method;

use super::connection::Client;
use crate::{
    error::Result,
    wire::{NewSecret, Secret, SecretEnded},
};

impl Client {
    /// Sets a secret's value.
    pub async fn set_secret(&self, name: &str, value: String) -> Result<Secret> {
        self.json(
            self.request(Method::PUT, &["secrets", name])
                .json(&NewSecret { value }),
        )
        .await
    }

    /// The secrets, without their values.
    pub async fn secrets(&self) -> Result<Vec<Secret>> {
        self.json(self.get(&["secrets"])).await
    }

    /// Removes a secret, and ends its use by running tasks.
    pub async fn end_secret(&self, name: &str) -> Result<SecretEnded> {
        self.json(self.post(&["secrets", name, "end"])).await
    }

    /// Removes a secret. Runs that have started keep it.
    pub async fn remove_secret(&self, name: &str) -> Result<()> {
        self.done(self.request(Method::DELETE, &["secrets", name]))
            .await
    }
}
