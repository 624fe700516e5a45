//! This node's withheld files, and an administrator's questions about them.

use std::{io, path::Path};

use bytes::Bytes;
use stockade_protocol::{
    frame::{FrameError, Message},
    quarantine::{Inquiry, Reply},
    quic::Channel,
    transfer::next_chunk,
};
use stockade_runner::Quarantine;
use tokio::task::block_in_place;

use super::privileges::AGENT_HOME;

pub(super) fn of_node() -> Quarantine {
    Quarantine::on_node(&Path::new(AGENT_HOME).join("quarantine"))
}

pub(super) async fn answer(inquiry: Inquiry, mut channel: Channel) -> Result<(), FrameError> {
    let (quarantine, mut content) = (of_node(), None);
    let reply = block_in_place(|| -> io::Result<Reply> {
        Ok(match inquiry {
            Inquiry::Runs => Reply::Runs(quarantine.runs()?),
            Inquiry::Files(run) => Reply::Files(quarantine.files(run)?),
            Inquiry::Fetch(run, file) => {
                content = quarantine.open(run, &file.path, file.patch)?;
                content
                    .as_ref()
                    .map_or(Reply::Absent, |content| Reply::Found(content.limit()))
            }
        })
    });
    channel
        .send(reply.unwrap_or_else(|error| Reply::Failed(error.to_string())))
        .await?;
    let Some(content) = content else {
        return Ok(());
    };
    let bytes = content.limit();
    send_content(channel, content, bytes, Reply::More).await
}

/// Sends `left` bytes of a file, each chunk as the message that `more` makes of it.
pub(super) async fn send_content<M: Message>(
    mut channel: Channel,
    mut content: impl io::Read,
    mut left: u64,
    more: fn(Bytes) -> M,
) -> Result<(), FrameError> {
    while left > 0 {
        let chunk = block_in_place(|| next_chunk(&mut content, &mut left))?;
        channel.send(more(chunk)).await?;
    }
    Ok(())
}
