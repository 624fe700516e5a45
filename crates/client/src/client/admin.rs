//! Nodes, tokens and backups.

use std::{collections::BTreeMap, io::Write, path::Path};

use reqwest::{Method, Response, header::CONTENT_TYPE};

use super::connection::Client;
use crate::{
    error::{Context, Error, Result},
    private_file::Draft,
    wire::{
        ENCRYPTED_BACKUP, InvitationSummary, Issued, NewInvitation, NewToken, NodeSummary,
        Relabelling, Token,
    },
};

impl Client {
    /// The enrolled nodes.
    pub async fn nodes(&self) -> Result<Vec<NodeSummary>> {
        self.json(self.get(&["nodes"])).await
    }

    /// Makes a join token.
    pub async fn invite(&self, invitation: &NewInvitation) -> Result<Issued> {
        self.json(self.post(&["invitations"]).json(invitation))
            .await
    }

    /// The invitations, with the latest expiry first.
    pub async fn invitations(&self) -> Result<Vec<InvitationSummary>> {
        self.json(self.get(&["invitations"])).await
    }

    /// Changes some of a node's labels, and returns them all.
    pub async fn relabel(
        &self,
        node: &str,
        change: &Relabelling,
    ) -> Result<BTreeMap<String, String>> {
        self.json(self.post(&["nodes", node, "labels"]).json(change))
            .await
    }

    /// Revokes a node that is not connected, and takes it off the list.
    pub async fn remove_node(&self, node: &str) -> Result<()> {
        self.done(self.request(Method::DELETE, &["nodes", node]))
            .await
    }

    /// Stops giving a node tasks.
    pub async fn drain(&self, node: &str) -> Result<()> {
        self.done(self.post(&["nodes", node, "drain"])).await
    }

    /// Gives a drained node tasks again.
    pub async fn resume(&self, node: &str) -> Result<()> {
        self.done(self.post(&["nodes", node, "resume"])).await
    }

    /// Lets a node connect again that was shut out because its key had two holders.
    pub async fn readmit(&self, node: &str) -> Result<()> {
        self.done(self.post(&["nodes", node, "readmit"])).await
    }

    /// Cuts off the node, or withdraws the invitation, that has this id.
    pub async fn revoke(&self, id: &str) -> Result<()> {
        match id.starts_with("invitation-") {
            true => {
                self.done(self.request(Method::DELETE, &["invitations", id]))
                    .await
            }
            false => self.done(self.post(&["nodes", id, "revoke"])).await,
        }
    }

    /// Makes an API token.
    pub async fn create_token(&self, token: &NewToken) -> Result<Issued> {
        self.json(self.post(&["tokens"]).json(token)).await
    }

    /// The API tokens.
    pub async fn tokens(&self) -> Result<Vec<Token>> {
        self.json(self.get(&["tokens"])).await
    }

    /// Revokes the token with this id, or all with this name.
    pub async fn revoke_token(&self, id: &str) -> Result<Vec<Token>> {
        self.json(self.request(Method::DELETE, &["tokens", id]))
            .await
    }

    /// Writes a backup of the running server's store to `file`.
    pub async fn backup(&self, file: &Path) -> Result<()> {
        let draft = Draft::new(file)?;
        download(self.send(self.get(&["backup"])).await?, draft).await
    }

    /// Like [`Client::backup`], encrypted by the server for these public keys of age.
    pub async fn backup_for(&self, file: &Path, recipients: &[String]) -> Result<()> {
        let (draft, query) = (Draft::new(file)?, [("recipients", recipients.join(","))]);
        let response = self.send(self.get(&["backup"]).query(&query)).await?;
        // A server of the previous version ignores the query.
        if (response.headers().get(CONTENT_TYPE)).is_none_or(|kind| kind != ENCRYPTED_BACKUP) {
            return Err(Error::unavailable("this server cannot encrypt a backup")
                .hint("upgrade it, or take the backup with --data or --database-url"));
        }
        download(response, draft).await
    }
}

async fn download(mut response: Response, draft: Draft) -> Result<()> {
    let mut output = draft.file()?;
    while let Some(chunk) = response.chunk().await.context("the download failed")? {
        output
            .write_all(&chunk)
            .context("cannot write the backup")?;
    }
    draft.publish()
}
