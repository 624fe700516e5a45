//! An operation on a connection of its own, over which frames go both ways.

use reqwest::{
    Version,
    header::{CONNECTION, UPGRADE},
};
use stockade_protocol::{
    frame::Reader,
    open::{self, Operation},
    run::{RunEvent, RunId, RunInput, RunResult},
};
use tokio::sync::mpsc;

use super::connection::Client;
use crate::{
    error::{Context, Result},
    wire::CHANNEL,
};

impl Client {
    pub(super) async fn operate_on_channel(
        &self,
        sandbox: RunId,
        operation: Operation,
        input: mpsc::Receiver<RunInput>,
        events: mpsc::Sender<RunEvent>,
    ) -> Result<RunResult> {
        let request = self
            .post(&["sandboxes", &sandbox.to_string(), "channel"])
            .version(Version::HTTP_11)
            .header(CONNECTION, "upgrade")
            .header(UPGRADE, CHANNEL);
        let upgraded = self.send(request).await?.upgrade().await;
        let (reader, writer) = tokio::io::split(upgraded.context("cannot open a channel")?);
        open::ask(Reader::new(reader), writer, operation, input, events)
            .await
            .context("the connection to the server failed")
    }
}
