//! The client's calls about suspect runs, and the files that were kept of them.

use std::io::Write;

use reqwest::{Method, header::ETAG};
use stockade_protocol::{
    run::RunId,
    suspect::{FrozenSurvey, Kept, KeptListing, KeptSurvey, LiveRun},
    transfer::Digester,
};

use super::connection::Client;
use crate::error::{Context, Error, Result};

impl Client {
    /// How a run that is under way stands.
    pub async fn live_run(&self, id: RunId) -> Result<LiveRun> {
        self.json(self.get(&["runs", &id.to_string(), "live"]))
            .await
    }

    /// Holds every process of a run still.
    pub async fn freeze(&self, id: RunId) -> Result<LiveRun> {
        self.json(self.post(&["runs", &id.to_string(), "freeze"]))
            .await
    }

    /// Lets a frozen run go on.
    pub async fn thaw(&self, id: RunId) -> Result<LiveRun> {
        self.json(self.post(&["runs", &id.to_string(), "thaw"]))
            .await
    }

    /// The frozen runs, and the nodes that gave no answer.
    pub async fn frozen_runs(&self) -> Result<FrozenSurvey> {
        self.json(self.get(&["frozen"])).await
    }

    /// Copies a run's files into an archive on its node. That can take minutes.
    pub async fn keep_files(&self, id: RunId) -> Result<Kept> {
        let response = self
            .send(self.post(&["runs", &id.to_string(), "keep"]))
            .await?;
        response
            .json()
            .await
            .context("cannot read the server's answer")
    }

    /// The archives of runs' files, and the nodes that gave no answer.
    pub async fn kept(&self) -> Result<KeptSurvey> {
        self.json(self.get(&["kept"])).await
    }

    /// One archive, with all that it lists.
    pub async fn kept_listing(&self, id: RunId) -> Result<KeptListing> {
        self.json(self.get(&["kept", &id.to_string()])).await
    }

    /// Writes an archive to `target`, and returns its SHA-256. It fails if the node made it with another.
    pub async fn fetch_kept(&self, id: RunId, mut target: impl Write) -> Result<String> {
        let mut response = self
            .send(self.get(&["kept", &id.to_string(), "archive"]))
            .await?;
        let tag = response
            .headers()
            .get(ETAG)
            .and_then(|tag| tag.to_str().ok());
        let expected = tag
            .and_then(|tag| tag.split('"').nth(1))
            .unwrap_or("unknown")
            .to_owned();
        let mut digester = Digester::default();
        while let Some(chunk) = response.chunk().await.context("the download failed")? {
            digester.add(&chunk);
            target.write_all(&chunk).context("cannot write the file")?;
        }
        match String::from(digester.finish()) {
            found if found == expected => Ok(found),
            found => Err(Error::conflict(format_args!(
                "archive {id} has changed: its SHA-256 is {found}, and was {expected}"
            ))),
        }
    }

    /// Removes an archive from its node.
    pub async fn remove_kept(&self, id: RunId) -> Result<()> {
        self.done(self.request(Method::DELETE, &["kept", &id.to_string()]))
            .await
    }
}
