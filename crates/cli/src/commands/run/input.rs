//! What goes to the task: the caller's standard input, signals and terminal size.

use std::io::{self, ErrorKind, Read};

use nix::sys::signal::{SigSet, Signal};
use stockade_protocol::run::{RunInput, StdinWindow};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

pub(super) use super::pause::hold_back as prepare;
use super::{pause, terminal::RawMode};

const PASSED_ON: [Signal; 6] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

/// Starts passing things on. Call this inside the runtime.
pub(super) fn start(
    has_terminal: bool,
    raw_mode: Option<RawMode>,
) -> io::Result<mpsc::Receiver<RunInput>> {
    let (sender, receiver) = mpsc::channel(2 * StdinWindow::CHUNKS);
    for passed in PASSED_ON
        .into_iter()
        .filter(|signal| *signal != Signal::SIGHUP || !is_under_nohup())
    {
        on_signal(passed, sender.clone(), move || {
            RunInput::Signal(passed as i32)
        })?;
    }
    if has_terminal {
        on_signal(Signal::SIGWINCH, sender.clone(), || {
            RunInput::Resize(super::terminal::size())
        })?;
    }
    pause::start(sender.clone(), raw_mode)?;
    // A thread, because a file or a terminal cannot be awaited without changing it for others.
    let runtime = Handle::current();
    std::thread::Builder::new().spawn(move || copy_stdin(&runtime, &sender))?;
    Ok(receiver)
}

fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| line.strip_prefix("SigIgn:\t"));
    // SIGHUP is the lowest bit.
    ignored
        .and_then(|mask| u64::from_str_radix(mask, 16).ok())
        .is_some_and(|mask| mask & 1 != 0)
}

fn is_in_background() -> bool {
    super::terminal::is_in_front(io::stdin()) == Some(false)
}

fn on_signal(
    kind: Signal,
    sender: mpsc::Sender<RunInput>,
    message: impl Fn() -> RunInput + Send + 'static,
) -> io::Result<()> {
    let mut arrivals = signal(SignalKind::from_raw(kind as i32))?;
    tokio::spawn(async move {
        while arrivals.recv().await.is_some() && sender.send(message()).await.is_ok() {}
    });
    Ok(())
}

fn copy_stdin(runtime: &Handle, sender: &mpsc::Sender<RunInput>) {
    // In the background, reading the terminal then fails, and does not stop the whole process.
    let _ = SigSet::from(Signal::SIGTTIN).thread_block();
    let window = StdinWindow::default();
    let mut buffer = vec![0; 64 << 10];
    loop {
        let turn = super::prompt::keys_for_task();
        let read = io::stdin().read(&mut buffer);
        drop(turn);
        let length = match read {
            Ok(0) => break,
            Ok(length) => length,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                super::wait::until(io::stdin(), rustix::event::PollFlags::IN);
                continue;
            }
            // After Ctrl-Z and `bg`, the input has not ended: `fg` brings it back.
            Err(_) if pause::has_paused() && is_in_background() => {
                std::thread::sleep(std::time::Duration::from_millis(100));
                continue;
            }
            Err(_) => break,
        };
        let chunk = buffer.get(..length).unwrap_or_default().to_vec();
        if sender
            .blocking_send(runtime.block_on(window.admit(chunk)))
            .is_err()
        {
            return;
        }
    }
    let _ = sender.blocking_send(RunInput::StdinClosed);
}
