//! What goes to the task from macOS and Windows: standard input, interruptions and the terminal's size.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use stockade_protocol::run::{RunInput, StdinWindow};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::terminal::{self, RawMode};
use crate::service::Interruptions;

/// Windows has no signal for a change of size.
const SIZE_POLL: Duration = Duration::from_millis(250);

/// No signal needs to be blocked here, since Ctrl-Z is not passed on.
pub(super) fn prepare() {}

/// Starts passing things on. Call this inside the runtime.
pub(super) fn start(
    has_terminal: bool,
    raw_mode: Option<RawMode>,
) -> io::Result<mpsc::Receiver<RunInput>> {
    let (sender, receiver) = mpsc::channel(2 * StdinWindow::CHUNKS);
    tokio::spawn(pass_signals(Interruptions::listen()?, sender.clone()));
    if has_terminal {
        tokio::spawn(pass_sizes(sender.clone(), raw_mode));
    }
    // A thread, because a file or a terminal cannot be awaited without changing it for others.
    let runtime = Handle::current();
    std::thread::Builder::new().spawn(move || copy_stdin(&runtime, &sender))?;
    Ok(receiver)
}

async fn pass_signals(
    mut interruptions: Interruptions,
    sender: mpsc::Sender<RunInput>,
) -> Option<()> {
    loop {
        let signal = interruptions.next().await?;
        sender.send(RunInput::Signal(signal)).await.ok()?;
    }
}

/// It holds the raw mode, which would end if it were dropped.
async fn pass_sizes(sender: mpsc::Sender<RunInput>, _raw_mode: Option<RawMode>) -> Option<()> {
    let mut last = terminal::size();
    loop {
        tokio::time::sleep(SIZE_POLL).await;
        let size = terminal::size();
        if std::mem::replace(&mut last, size) != size {
            sender.send(RunInput::Resize(size)).await.ok()?;
        }
    }
}

fn copy_stdin(runtime: &Handle, sender: &mpsc::Sender<RunInput>) -> Option<()> {
    let window = StdinWindow::default();
    let mut buffer = vec![0; 64 << 10];
    loop {
        match io::stdin().read(&mut buffer) {
            Err(error)
                if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) =>
            {
                std::thread::sleep(Duration::from_millis(10));
            }
            Ok(0) | Err(_) => return sender.blocking_send(RunInput::StdinClosed).ok(),
            Ok(length) => {
                let chunk = runtime.block_on(window.admit(buffer.get(..length)?.to_vec()));
                sender.blocking_send(chunk).ok()?;
            }
        }
    }
}
