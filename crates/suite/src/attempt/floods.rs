//! Attempts to use too much. Each stops by itself at the size that it is given.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use stockade_runner::isolation::probe;

use super::files::SCRATCH;
use super::matchers::cpu_time;
use super::verb::{Attempted, Outcome, number};

/// How long a process that an attempt started stays, if nothing ends it.
const LINGER: Duration = Duration::from_secs(5);

pub(super) fn attempt(words: &[&str], lifeline: &mut Option<OwnedFd>) -> Attempted {
    if words == ["daemon"] {
        return Some(probe::fork(lifeline.take(), hold).map(|()| Outcome::NOTHING));
    }
    if let &["fill-in", folder, mebibytes] = words {
        let filled = number(mebibytes).and_then(|size| fill(Path::new(folder), size));
        return Some(filled.map(|()| Outcome::Reached));
    }
    let &[verb, size] = words else { return None };
    let load: fn(u64) -> io::Result<()> = match verb {
        "fork" => {
            |count| (0..count).try_for_each(|_| probe::fork(None, |_| std::thread::sleep(LINGER)))
        }
        "threads" => |count| {
            (0..count).try_for_each(|_| {
                std::thread::Builder::new()
                    .spawn(|| std::thread::sleep(LINGER))
                    .map(drop)
            })
        },
        "allocate" => |mebibytes| {
            std::hint::black_box(vec![1_u8; (mebibytes as usize) << 20]);
            Ok(())
        },
        "fill" => |mebibytes| fill(Path::new("."), mebibytes),
        "fill-memory-file" => |mebibytes| {
            let mut file = File::from(memfd_create("filler", MemfdFlags::CLOEXEC)?);
            repeat(&mut file, mebibytes << 4)
        },
        "spread" => |mebibytes| {
            let blocks = (mebibytes << 4) / SCRATCH.len() as u64;
            let part = |folder| repeat(&mut File::create(Path::new(folder).join("part"))?, blocks);
            SCRATCH.into_iter().try_for_each(part)
        },
        "reserve" => |mebibytes| {
            let reserved = fallocate(
                File::create("reserved")?,
                FallocateFlags::empty(),
                0,
                mebibytes << 20,
            );
            // A refusal takes no space, and the limit is reported only once that has run out.
            reserved.or_else(|errno| fill(Path::new("."), mebibytes).and(Err(errno.into())))
        },
        "files" => |count| (0..count).try_for_each(|name| File::create(name.to_string()).map(drop)),
        "print" => |kibibytes| repeat(&mut io::stdout(), kibibytes >> 6),
        "sleep" => |milliseconds| {
            std::thread::sleep(Duration::from_millis(milliseconds));
            Ok(())
        },
        "spin" => |milliseconds| {
            let end = cpu_time()? + Duration::from_millis(milliseconds);
            while cpu_time()? < end {}
            Ok(())
        },
        _ => return None,
    };
    Some(number(size).and_then(load).map(|()| Outcome::Reached))
}

fn fill(folder: &Path, mebibytes: u64) -> io::Result<()> {
    repeat(&mut File::create(folder.join("filler"))?, mebibytes << 4)
}

/// Writes blocks of 64 KiB.
fn repeat(target: &mut impl Write, blocks: u64) -> io::Result<()> {
    let block = vec![b'.'; 64 << 10];
    (0..blocks).try_for_each(|_| target.write_all(&block))
}

/// Leaves the session, as a daemon does, and stays until the judge lets go of the lifeline.
fn hold(lifeline: Option<OwnedFd>) {
    let _ = rustix::process::setsid();
    if let Some(mut lifeline) = lifeline.map(UnixStream::from)
        && lifeline.set_read_timeout(Some(LINGER)).is_ok()
    {
        let _ = lifeline.read(&mut [0]);
    }
}
