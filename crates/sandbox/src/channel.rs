//! Typed messages, with descriptors attached, between two processes.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Cause, Error};

const MAX_MESSAGE_BYTES: usize = 16 << 20;
const MAX_DESCRIPTORS: usize = 16;

/// A message, and the descriptors that came with it.
pub(crate) type Received<In> = (In, Vec<OwnedFd>);

/// One end of a connection that sends `Out` and receives `In`.
#[derive(Debug)]
pub(crate) struct Channel<Out, In> {
    socket: UnixStream,
    messages: PhantomData<fn(Out) -> In>,
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    pub(crate) fn pair() -> io::Result<(Self, Channel<In, Out>)> {
        let (near, far) = UnixStream::pair()?;
        Ok((OwnedFd::from(near).into(), OwnedFd::from(far).into()))
    }

    pub(crate) fn send(&self, message: &Out, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let frame = [&checked_length(body.len())?.to_le_bytes()[..], &body].concat();

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(io::Error::other("too many descriptors in one message"));
        }
        let mut rest = frame.as_slice();
        while !rest.is_empty() {
            let slices = [IoSlice::new(rest)];
            let sent = retry_on_intr(|| {
                sendmsg(&self.socket, &slices, &mut control, SendFlags::NOSIGNAL)
            })?;
            control.clear();
            rest = rest.get(sent..).unwrap_or_default();
        }
        Ok(())
    }

    /// The next message, or an error once the other end has closed.
    pub(crate) fn receive(&self) -> io::Result<Received<In>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut header = [0; 4];
        let received = retry_on_intr(|| {
            let mut slices = [IoSliceMut::new(&mut header)];
            recvmsg(
                &self.socket,
                &mut slices,
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )
        })?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        (&self.socket).read_exact(header.get_mut(received.bytes..).unwrap_or_default())?;

        let mut body = vec![0; checked_length(u32::from_le_bytes(header) as usize)? as usize];
        (&self.socket).read_exact(&mut body)?;
        Ok((
            postcard::from_bytes(&body).map_err(io::Error::other)?,
            descriptors,
        ))
    }

    /// Whether the other end has closed. Its last messages may still be unread.
    pub(crate) fn is_closed(&self) -> bool {
        self.has(PollFlags::RDHUP)
    }

    /// Whether [`Channel::receive`] would not have to wait for the other end.
    pub(crate) fn is_ready(&self) -> bool {
        self.has(PollFlags::IN)
    }

    fn has(&self, event: PollFlags) -> bool {
        let mut events = [PollFd::new(&self.socket, event)];
        retry_on_intr(|| poll(&mut events, Some(&Timespec::default()))) == Ok(1)
    }

    /// The same connection, for the messages of its next stage.
    pub(crate) fn next_stage<NextOut, NextIn>(&self) -> io::Result<Channel<NextOut, NextIn>> {
        Ok(OwnedFd::from(self.socket.try_clone()?).into())
    }

    /// Tells the other end that no more messages will come, or be taken.
    pub(crate) fn hang_up(&self, ways: Shutdown) -> io::Result<()> {
        self.socket.shutdown(ways)
    }
}

/// Whether an error of a [`Network`](crate::Network) means only that its sandbox has ended.
pub fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

pub(crate) fn out_of_turn() -> Error {
    Cause::Launcher
        .error("an answer came out of turn or without its descriptors")
        .hint("This process may have reached its limit on open files: see `ulimit -n`.")
}

fn checked_length(length: usize) -> io::Result<u32> {
    if length > MAX_MESSAGE_BYTES {
        return Err(io::Error::other("the message is larger than 16 MiB"));
    }
    Ok(length as u32)
}

impl<Out, In> From<OwnedFd> for Channel<Out, In> {
    fn from(socket: OwnedFd) -> Self {
        Self {
            socket: socket.into(),
            messages: PhantomData,
        }
    }
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl<Out, In> AsRawFd for Channel<Out, In> {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}
