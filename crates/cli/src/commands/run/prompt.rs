//! Asks the user at the controlling terminal about what a local run needs approved.
//!
//! The task writes to the same screen, and may be given the same keys. So while a question is shown
//! its output is held back and it gets no input, and a yes is a code that it has never seen. A
//! question that the task has drawn itself, or keys typed ahead, therefore approve nothing.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{LocalModes, QueueSelector, tcflush, tcgetattr};
use stockade_protocol::approval::{Extent, Pending, Ruling};
use tokio::sync::mpsc::UnboundedReceiver;

/// Undoes what the task's output may have left: colours, line drawing, insertion, a scrolling
/// region, no wrapping, a held display, and text below the cursor.
const PLAIN_SCREEN: &str =
    "\x18\x1b7\x1b[r\x1b8\x1b[0m\x1b(B\x0f\x1b[4l\x1b[?7h\x1b[?25h\x1b[?2026l\r\n\x1b[J";

const LONGEST_ANSWER: usize = 64;
const GLANCE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};

static SCREEN: Mutex<()> = Mutex::new(());
static KEYBOARD: Mutex<()> = Mutex::new(());

/// Hold this while writing the task's output.
pub(super) fn screen() -> MutexGuard<'static, ()> {
    SCREEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits until standard input has keys that are meant for the task. Hold this while reading them.
pub(super) fn keys_for_task() -> Option<MutexGuard<'static, ()>> {
    let stdin = io::stdin();
    while stdin.is_terminal() && is_in_front(&stdin) {
        super::wait::until(&stdin, PollFlags::IN);
        let turn = keyboard();
        if has_input(&stdin, &Timespec::default()) {
            return Some(turn);
        }
    }
    None
}

/// Puts each question to the user, one at a time.
pub(super) async fn attend(mut questions: UnboundedReceiver<Pending>) {
    while let Some(pending) = questions.recv().await {
        let answer = move || {
            let absent = |_| Ruling::Unasked("there is no terminal at which to ask".into());
            let ruling = ask(&pending).unwrap_or_else(absent);
            pending.answer(ruling);
        };
        tokio::task::spawn_blocking(answer).await.ok();
    }
}

fn ask(pending: &Pending) -> io::Result<Ruling> {
    let mut terminal = File::options().read(true).write(true).open("/dev/tty")?;
    let _turns = (keyboard(), screen());
    if pending.is_over() {
        return Ok(Ruling::Unanswered);
    }
    if !is_in_front(&terminal) {
        return Err(io::ErrorKind::NotConnected.into());
    }
    let code = rand::random_range(1000..10_000).to_string();
    tcflush(&terminal, QueueSelector::IFlush)?;
    terminal.write_all(question(pending, &code).as_bytes())?;
    let line = read_line(&mut terminal, pending)?;
    let (ruling, outcome) = match line.map(|line| extent(&line, &code)) {
        Some(Some(extent)) => (pending.agreement(extent), "approved"),
        Some(None) => (Ruling::No("the user said no".into()), "denied"),
        None => {
            // Half an answer must not reach the task.
            tcflush(&terminal, QueueSelector::IFlush)?;
            (Ruling::Unanswered, "no longer waiting")
        }
    };
    write!(terminal, "\r\nstockade: {outcome}\r\n")?;
    Ok(ruling)
}

fn question(pending: &Pending, code: &str) -> String {
    let left = pending.time_left();
    let choices = [
        format!(
            "Type {code} to agree once, `{code} run` for this run, or `{code} 10m` for a time."
        ),
        format!("Anything else denies it, as does no answer within {left}: "),
    ];
    let lines = [pending.lines(), choices.into()];
    format!("{PLAIN_SCREEN}{}", lines.concat().join("\r\n"))
}

/// How far the answer agrees, if it does.
fn extent(line: &str, code: &str) -> Option<Extent> {
    match Vec::from_iter(line.split_whitespace())[..] {
        [typed] if typed == code => Some(Extent::Once),
        [typed, "run"] if typed == code => Some(Extent::Run),
        [typed, time] if typed == code => Extent::lasting(time.parse().ok()?),
        _ => None,
    }
}

/// `None` once it is too late. The terminal's modes stay as they are, so it may be raw.
fn read_line(terminal: &mut File, pending: &Pending) -> io::Result<Option<String>> {
    let echoes = tcgetattr(&*terminal)?
        .local_modes
        .contains(LocalModes::ECHO);
    let mut line = String::new();
    while !pending.is_over() {
        if !has_input(&*terminal, &GLANCE) {
            continue;
        }
        if !is_in_front(&*terminal) {
            return Err(io::ErrorKind::NotConnected.into());
        }
        let mut key = [0];
        let echo = match (rustix::io::read(&*terminal, &mut key)?, key) {
            (1, [b'\r' | b'\n']) => return Ok(Some(line)),
            // The end of input, Ctrl-C and Ctrl-D.
            (0, _) | (_, [0x03 | 0x04]) => return Ok(Some(String::new())),
            (_, [0x08 | 0x7f]) => line.pop().map(|_| "\x08 \x08".to_owned()),
            (_, [key @ b' '..=b'~']) if line.len() < LONGEST_ANSWER => {
                line.push(key.into());
                Some(char::from(key).to_string())
            }
            _ => None,
        };
        if let Some(echo) = echo.filter(|_| !echoes) {
            terminal.write_all(echo.as_bytes())?;
        }
    }
    Ok(None)
}

fn keyboard() -> MutexGuard<'static, ()> {
    KEYBOARD.lock().unwrap_or_else(PoisonError::into_inner)
}

fn is_in_front(terminal: impl AsFd) -> bool {
    super::terminal::is_in_front(terminal) == Some(true)
}

fn has_input(terminal: impl AsFd, within: &Timespec) -> bool {
    let mut watched = [PollFd::new(&terminal, PollFlags::IN)];
    poll(&mut watched, Some(within)).is_ok_and(|ready| ready > 0)
}
