//! The framing of every stream, on QUIC and in streamed HTTP bodies.
//!
//! A frame is two big-endian 32-bit lengths, then that many bytes of JSON, then that many bytes of
//! data. JSON lets a peer skip fields that a later version adds; bulk data is never encoded.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::run::{RunEvent, RunInput, RunRequest};

/// The most bytes in a frame, unless its type says otherwise.
pub const MAX_FRAME_BYTES: usize = 4 << 20;

const PREFIX_BYTES: usize = 8;

/// A value that can be sent as a frame.
pub trait Message: Serialize + DeserializeOwned {
    /// The most bytes of JSON and data together.
    const MAX_BYTES: usize = MAX_FRAME_BYTES;

    /// The field that travels as the frame's data. It is marked `#[serde(skip)]`.
    fn data(&mut self) -> Option<&mut Bytes> {
        None
    }
}

impl Message for RunRequest {}

impl Message for RunInput {
    fn data(&mut self) -> Option<&mut Bytes> {
        RunInput::data(self)
    }
}

impl Message for RunEvent {
    fn data(&mut self) -> Option<&mut Bytes> {
        RunEvent::data(self)
    }
}

/// Why a frame could not be sent or received.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    /// The stream failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The stream ended where a frame, or the rest of one, was due.
    #[error("the stream ended early")]
    Truncated,
    /// The frame is above its type's limit.
    #[error("a message of {bytes} bytes exceeds the limit of {limit}")]
    TooLarge {
        /// The frame's size.
        bytes: usize,
        /// The limit.
        limit: usize,
    },
    /// The JSON is not a message of the expected type.
    #[error("a message is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
    /// The frame has data, and its message has no place for any.
    #[error("a message came with data that it does not take")]
    UnexpectedData,
}

/// The bytes of a message's frame.
pub fn encode<M: Message>(mut message: M) -> Result<Bytes, FrameError> {
    let data = message.data().map(std::mem::take).unwrap_or_default();
    let json = serde_json::to_vec(&message)?;
    let bytes = checked_size::<M>(json.len(), data.len())?;
    let mut frame = BytesMut::with_capacity(PREFIX_BYTES + bytes);
    frame.put_u32(json.len() as u32);
    frame.put_u32(data.len() as u32);
    frame.put_slice(&json);
    frame.put_slice(&data);
    Ok(frame.freeze())
}

/// Sends one message, waiting for as long as the peer does not read.
pub async fn write<M: Message>(
    stream: &mut (impl AsyncWrite + Unpin),
    message: M,
) -> Result<(), FrameError> {
    stream.write_all(&encode(message)?).await?;
    // TLS keeps what the socket had no room for.
    Ok(stream.flush().await?)
}

fn checked_size<M: Message>(json: usize, data: usize) -> Result<usize, FrameError> {
    let (bytes, limit) = (json.saturating_add(data), M::MAX_BYTES);
    if bytes > limit {
        return Err(FrameError::TooLarge { bytes, limit });
    }
    Ok(bytes)
}

/// Reads messages from a stream. It reads only when asked, so a slow reader slows the sender.
pub struct Reader<R> {
    stream: R,
    buffer: BytesMut,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    /// Starts at a frame's first byte.
    pub fn new(stream: R) -> Self {
        let buffer = BytesMut::new();
        Self { stream, buffer }
    }

    /// The next message, or `None` at the stream's end. Dropping the future loses nothing.
    pub async fn next<M: Message>(&mut self) -> Result<Option<M>, FrameError> {
        loop {
            if let Some(message) = self.take_buffered()? {
                return Ok(Some(message));
            }
            // Memory follows the bytes that arrive, never the length that a peer claims.
            self.buffer.reserve(self.buffer.len().max(4096));
            match self.stream.read_buf(&mut self.buffer).await? {
                0 if self.buffer.is_empty() => return Ok(None),
                0 => return Err(FrameError::Truncated),
                _ => {}
            }
        }
    }

    /// The next message, where the stream must have one.
    pub async fn expect<M: Message>(&mut self) -> Result<M, FrameError> {
        self.next().await?.ok_or(FrameError::Truncated)
    }

    fn take_buffered<M: Message>(&mut self) -> Result<Option<M>, FrameError> {
        let Some(&[a, b, c, d, e, f, g, h]) = self.buffer.first_chunk::<PREFIX_BYTES>() else {
            return Ok(None);
        };
        let json_bytes = u32::from_be_bytes([a, b, c, d]) as usize;
        let data_bytes = u32::from_be_bytes([e, f, g, h]) as usize;
        let total = PREFIX_BYTES + checked_size::<M>(json_bytes, data_bytes)?;
        if self.buffer.len() < total {
            return Ok(None);
        }
        let mut json = self.buffer.split_to(total).split_off(PREFIX_BYTES);
        let data = json.split_off(json_bytes).freeze();
        let mut message: M = serde_json::from_slice(&json)?;
        match message.data() {
            Some(place) => *place = data,
            None if data.is_empty() => {}
            None => return Err(FrameError::UnexpectedData),
        }
        Ok(Some(message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_as_documented() {
        let frame = encode(RunEvent::Stdout("hi".into())).unwrap();
        assert_eq!(&frame[..], b"\0\0\0\x08\0\0\0\x02\"stdout\"hi");
    }

    #[tokio::test]
    async fn messages_survive_a_stream_that_passes_three_bytes_at_a_time() {
        let messages = [
            RunInput::Stdin(vec![0xff; 10_000].into()),
            RunInput::Signal(2),
            RunInput::Stdin(Bytes::new()),
            RunInput::StdinClosed,
        ];
        let (mut near, far) = tokio::io::duplex(3);
        let sent = messages.clone();
        tokio::spawn(async move {
            for message in sent {
                write(&mut near, message).await.unwrap();
            }
        });
        let mut reader = Reader::new(far);
        for message in messages {
            assert_eq!(reader.expect::<RunInput>().await.unwrap(), message);
        }
        assert_eq!(reader.next::<RunInput>().await.unwrap(), None);
    }

    #[tokio::test]
    async fn bad_frames_are_errors() {
        for (bytes, error) in [
            (&b"\0\0\0\x07\xff\xff\xff\xff"[..], "exceeds the limit"),
            (b"\0\0\0\x07\0\0\0\x02\"stdin\"h", "ended early"),
            (b"\0\0\0\x03\0\0\0\0\"x\"", "malformed"),
            (b"\0\0\0\x0e\0\0\0\x01\"stdin_closed\"x", "does not take"),
        ] {
            let actual = Reader::new(bytes).next::<RunInput>().await.unwrap_err();
            assert!(actual.to_string().contains(error), "{actual}");
        }
    }
}
