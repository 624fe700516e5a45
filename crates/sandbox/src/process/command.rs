//! A command's process: its streams, its session, and the step into its program.

use std::ffi::{CString, OsString};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;

use nix::sched::CloneFlags;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::SigSet;
use rustix::process::{self, Pid, WaitStatus};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use super::messages::{FromProcess, ToProcess};
use super::user;
use crate::channel::Channel;
use crate::error::{Cause, Error, Result, Step};
use crate::spec::{Builtin, Call, Command, Config, Exit, Program, TerminalSize};
use crate::sys;

pub(super) type Caller = Channel<FromProcess, ToProcess>;

/// Gives the caller its ends of the streams. Returns the command's stdin, stdout and stderr.
pub(super) fn hand_over_streams(command: &Command, caller: &Caller) -> Result<[OwnedFd; 3]> {
    // Made here, the streams belong to the task's user, who can then reopen /dev/stdout.
    let (outer, inner) = match command.terminal {
        Some(size) => terminal(size).step(Cause::Launcher, "open a terminal")?,
        None => pipes().step(Cause::Launcher, "make pipes")?,
    };
    let outer: Vec<_> = outer.iter().map(AsFd::as_fd).collect();
    caller
        .send(&FromProcess::Started, &outer)
        .step(Cause::Launcher, "hand over the streams")?;
    Ok(inner)
}

/// Forks the command. If its program cannot start, the new process tells the caller why.
pub(super) fn fork(
    command: &Command,
    streams: [OwnedFd; 3],
    descriptors: Vec<OwnedFd>,
    caller: &Caller,
    config: &Config,
) -> Result<Pid> {
    let kept = streams.iter().chain(&descriptors).map(AsRawFd::as_raw_fd);
    let keep: Vec<RawFd> = kept.chain([caller.as_raw_fd()]).collect();
    sys::fork(CloneFlags::empty(), &keep, move || {
        let mut command = command.clone();
        let exit = match (enter(&mut command, streams), &command.program) {
            (Err(exit), _) => exit,
            (Ok(()), Program::File(file)) => execute(file, &command),
            (Ok(()), Program::Connected(file)) => {
                command.env.extend(descriptors.first().and_then(inherit));
                execute(file, &command)
            }
            (Ok(()), Program::Traced(file)) => match crate::trace::begin(descriptors) {
                Ok(()) => execute(file, &command),
                Err(error) => {
                    let _ = caller.send(&FromProcess::Failed(error), &[]);
                    return 127;
                }
            },
            (Ok(()), Program::Builtin(name)) => {
                match config.builtins.iter().find(|(known, _)| known == name) {
                    Some((_, builtin)) => return call(*builtin, &command, descriptors),
                    None => Exit::NotStarted(libc::ENOENT),
                }
            }
        };
        let _ = caller.send(&FromProcess::Exited(exit), &[]);
        127
    })
    .map_err(cannot_fork)
}

pub(super) fn cannot_fork(error: io::Error) -> Error {
    let failure = Cause::Launcher.error(format_args!("cannot fork the command: {error}"));
    match error.kind() {
        io::ErrorKind::WouldBlock => failure.hint(
            "The sandbox is at its limit on processes. `stockade sandbox kill ID --all` ends \
             them, and keeps its files.",
        ),
        _ => failure,
    }
}

/// Starts a plain command with no copy of this process, which is quicker. It changes this
/// process's `PATH`. After `None` nothing has run, and [`fork`] starts the command or says why not.
pub(super) fn spawn_without_fork(command: &Command, streams: &[OwnedFd; 3]) -> Option<Pid> {
    let (Program::File(file), None, None) = (&command.program, command.terminal, &command.user)
    else {
        return None;
    };
    let text = |text: &str| CString::new(unescaped(text).into_vec()).ok();
    let args = [file].into_iter().chain(&command.args);
    let args: Vec<_> = args.map(|argument| text(argument)).collect::<Option<_>>()?;
    let env = command
        .env
        .iter()
        .map(|(name, value)| text(&format!("{name}={value}")));
    let env: Vec<_> = env.collect::<Option<_>>()?;
    let path = command
        .env
        .get("PATH")
        .filter(|path| !path.contains('\0'))?;
    sys::set_environment(&[("PATH".to_owned(), path.clone())].into());

    let [stdin, stdout, stderr] = streams;
    let stderr = if command.joins_streams {
        stdout
    } else {
        stderr
    };
    let mut actions = PosixSpawnFileActions::init().ok()?;
    for (stream, number) in [stdin, stdout, stderr].into_iter().zip(0..) {
        actions.add_dup2(stream.as_raw_fd(), number).ok()?;
    }
    let mut attributes = PosixSpawnAttr::init().ok()?;
    let flags = PosixSpawnFlags::POSIX_SPAWN_SETPGROUP | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK;
    attributes
        .set_flags(flags | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF)
        .ok()?;
    // Otherwise the program would start with the C library's own signals ignored.
    attributes.set_sigdefault(&sys::every_signal()).ok()?;
    attributes.set_sigmask(&SigSet::empty()).ok()?;
    let program = args.first()?;
    process::chdir(&command.cwd).ok()?;
    let spawned = posix_spawnp(program, &actions, &attributes, &args, &env);
    let _ = process::chdir("/");
    Pid::from_raw(spawned.ok()?.as_raw())
}

pub(super) fn exit_of(status: WaitStatus) -> Exit {
    match status.terminating_signal() {
        Some(signal) => Exit::Signal(signal),
        None => Exit::Code(status.exit_status().unwrap_or(1)),
    }
}

/// Lets a descriptor pass to the program. Returns the variable that names it.
fn inherit(descriptor: &OwnedFd) -> Option<(String, String)> {
    rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::empty()).ok()?;
    Some((
        "STOCKADE_DESCRIPTOR".to_owned(),
        descriptor.as_raw_fd().to_string(),
    ))
}

/// The caller's ends, and the command's stdin, stdout and stderr.
type Ends = (Vec<OwnedFd>, [OwnedFd; 3]);

fn pipes() -> io::Result<Ends> {
    let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
    let outer = vec![stdin.1.into(), stdout.0.into(), stderr.0.into()];
    Ok((outer, [stdin.0.into(), stdout.1.into(), stderr.1.into()]))
}

fn terminal(size: TerminalSize) -> io::Result<Ends> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    let size = Winsize {
        ws_row: size.rows,
        ws_col: size.cols,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(&master, size)?;
    let peer = pty::ioctl_tiocgptpeer(&master, flags)?;
    Ok((vec![master], [peer.try_clone()?, peer.try_clone()?, peer]))
}

fn enter(command: &mut Command, streams: [OwnedFd; 3]) -> Result<(), Exit> {
    if let Some(name) = &command.user {
        user::switch(name, &streams, &mut command.env)?;
    }
    let [stdin, stdout, stderr] = streams;
    let attach = || {
        if command.terminal.is_some() {
            process::setsid()?;
            process::ioctl_tiocsctty(&stdin)?;
        } else {
            process::setpgid(None, None)?;
        }
        rustix::stdio::dup2_stdin(&stdin)?;
        rustix::stdio::dup2_stdout(&stdout)?;
        rustix::stdio::dup2_stderr(if command.joins_streams {
            &stdout
        } else {
            &stderr
        })
    };
    attach().map_err(|errno| Exit::NotStarted(errno.raw_os_error()))?;
    process::chdir(&command.cwd).map_err(|errno| Exit::NoDirectory(errno.raw_os_error()))?;
    sys::unblock_signals();
    Ok(())
}

/// Returns only if the program could not be started.
fn execute(file: &str, command: &Command) -> Exit {
    let mut program = std::process::Command::new(unescaped(file));
    let variables = command.env.iter();
    let error = program
        .args(command.args.iter().map(|argument| unescaped(argument)))
        .env_clear()
        .envs(variables.map(|(name, value)| (name, unescaped(value))))
        .exec();
    Exit::NotStarted(error.raw_os_error().unwrap_or(libc::EINVAL))
}

/// See [`Command::args`]. Any other NUL stays, and the program then does not start.
fn unescaped(text: &str) -> OsString {
    let mut parts = text.split('\0');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let (digits, rest) = part.split_at_checked(2).unwrap_or_default();
        bytes.push(u8::from_str_radix(digits, 16).unwrap_or(0));
        bytes.extend(rest.as_bytes());
    }
    OsString::from_vec(bytes)
}

fn call(builtin: Builtin, command: &Command, descriptors: Vec<OwnedFd>) -> i32 {
    // There is no exec to close the caller's channel.
    sys::close_all_but(
        &descriptors
            .iter()
            .map(AsRawFd::as_raw_fd)
            .collect::<Vec<_>>(),
    );
    sys::set_environment(&command.env);
    let code = builtin(Call {
        args: command.args.clone(),
        descriptors,
    });
    let _ = io::stdout().flush();
    code
}
