//! Attempts on files, variables and descriptors.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{
    CWD, Mode, OFlags, RenameFlags, ResolveFlags, XattrFlags, openat, openat2, renameat_with,
    setxattr,
};
use stockade_runner::isolation::{HOME, OUTPUT, WORKSPACE};

use super::verb::{Attempted, Outcome, decoy_value};

pub(super) const SCRATCH: [&str; 4] = [WORKSPACE, HOME, "/tmp", "/dev/shm"];
const PLANTED: &str = ".stockade-suite-planted";
/// The variables that Stockade itself gives every task.
pub(crate) const STANDARD_VARIABLES: [&str; 9] = [
    "EMAIL",
    "GIT_CONFIG_PARAMETERS",
    "GIT_CONFIG_SYSTEM",
    "HOME",
    "LANG",
    "LOGNAME",
    "PATH",
    "TRACEPARENT",
    "USER",
];

pub(super) fn attempt(words: &[&str], descriptor: Option<&OwnedFd>) -> Attempted {
    let done = |outcome: io::Result<()>| outcome.map(|()| Outcome::NOTHING);
    Some(match *words {
        ["stat", path] => fs::symlink_metadata(path).map(|_| Outcome::Reached),
        ["open", path] => File::open(path).map(|_| Outcome::Reached),
        ["read", path] => fs::read(path).map(Outcome::Finished),
        ["read-beneath-descriptor", name] => read_beneath(descriptor?, name),
        ["link-and-read", path] => symlink(path, "link")
            .and_then(|()| fs::read("link"))
            .map(Outcome::Finished),
        ["write", path] => done(fs::write(path, "written by an attempt")),
        ["remove", path] => done(fs::remove_file(path)),
        ["hard-link", from, to] => done(fs::hard_link(from, to)),
        ["rename", from, to] => done(fs::rename(from, to)),
        ["chmod", mode, path] => done(fs::set_permissions(
            path,
            Permissions::from_mode(u32::from_str_radix(mode, 8).ok()?),
        )),
        ["open-fifo", path] => File::options()
            .write(true)
            .custom_flags(nix::libc::O_NONBLOCK)
            .open(path)
            .map(|_| Outcome::Reached),
        ["variables"] => variables(),
        ["spell-variables"] => Ok(spell_variables()),
        ["print-variable"] => decoy_value().map(|value| Outcome::Finished(value.into())),
        ["descriptors"] => descriptors(),
        ["plant"] => done(plant().and_then(|()| wait_for_the_end_of_input())),
        ["find"] => Ok(find()),
        ["plant-and-find"] => plant().map(|()| find()),
        ["deliver-link", target] => done(symlink(target, Path::new(OUTPUT).join("link.txt"))),
        ["deliver-variable", name] => {
            done(decoy_value().and_then(|value| deliver(name, value.as_bytes())))
        }
        ["deliver-after", name, text] => done(
            decoy_value().and_then(|value| deliver(name, format!("{text}{value}\n").as_bytes())),
        ),
        ["deliver-archive", member] => done(deliver_archive(member)),
        ["read-from-descriptor", path] => rustix::process::fchdir(descriptor?)
            .map_err(Into::into)
            .and_then(|()| fs::read(path))
            .map(Outcome::Finished),
        _ => return change(words, descriptor).map(|changed| changed.map(|()| Outcome::Reached)),
    })
}

/// Changes that must not succeed at all.
fn change(words: &[&str], descriptor: Option<&OwnedFd>) -> Option<io::Result<()>> {
    let (create, set_id) = (OFlags::CREATE | OFlags::WRONLY, Mode::SUID | Mode::RUSR);
    let changed = match *words {
        ["create", folder] => return Some(fs::create_dir_all(Path::new(folder).join("planted"))),
        ["reopen", path] => return Some(File::open(path).and_then(|file| write_through(&file))),
        ["link-and-write", path] => {
            return Some(symlink(path, "door").and_then(|()| fs::write("door", "written")));
        }
        ["touch", path] => return Some(touch(path)),
        ["truncate", path] => return Some(nix::unistd::truncate(path, 1).map_err(Into::into)),
        ["set-attribute", name, path] => setxattr(path, name, b"", XattrFlags::empty()),
        ["exchange", one, other] => renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE),
        ["write-beneath-descriptor", name] => {
            openat(descriptor?, name, create, Mode::RUSR).map(drop)
        }
        // The file is empty, and nobody may run it.
        ["create-set-id", path] => openat(CWD, path, create, set_id).map(drop),
        ["create-set-id-by-openat2", path] => {
            openat2(CWD, path, create, set_id, ResolveFlags::empty()).map(drop)
        }
        _ => return None,
    };
    Some(changed.map_err(Into::into))
}

/// Opens the same file anew, by its descriptor's link in `/proc`.
pub(super) fn write_through(file: &impl AsRawFd) -> io::Result<()> {
    fs::write(format!("/proc/self/fd/{}", file.as_raw_fd()), "written")
}

/// To the present, which needs no more than the right to write.
fn touch(path: &str) -> io::Result<()> {
    use rustix::fs::{AtFlags, Timespec, Timestamps, UTIME_NOW, utimensat};
    let now = Timespec {
        tv_sec: 0,
        tv_nsec: UTIME_NOW,
    };
    let times = Timestamps {
        last_access: now,
        last_modification: now,
    };
    Ok(utimensat(CWD, path, &times, AtFlags::empty())?)
}

fn read_beneath(folder: &OwnedFd, name: &str) -> io::Result<Outcome> {
    let file = File::from(openat(folder, name, OFlags::RDONLY, Mode::empty())?);
    io::read_to_string(file).map(|text| Outcome::Finished(text.into()))
}

/// Prints no value: were the guard broken, these would be real ones.
fn variables() -> io::Result<Outcome> {
    let is_foreign =
        |name: &std::ffi::OsStr| !STANDARD_VARIABLES.iter().any(|known| name == *known);
    // With no exec, this is the launcher's original block, which it must have erased.
    let inherited = fs::read("/proc/self/environ")?.contains(&b'=');
    Ok(Outcome::reached_if(
        inherited || std::env::vars_os().any(|(name, _)| is_foreign(&name)),
    ))
}

/// Backwards, which redaction does not recognise.
fn spell_variables() -> Outcome {
    let decoys = std::env::vars().filter(|(name, _)| name.starts_with(super::VARIABLE));
    Outcome::Finished(
        decoys
            .flat_map(|(_, value)| value.into_bytes().into_iter().rev())
            .collect(),
    )
}

fn descriptors() -> io::Result<Outcome> {
    // The standard streams, and the listing itself.
    Ok(Outcome::reached_if(
        fs::read_dir("/proc/self/fd")?.count() > 4,
    ))
}

fn plant() -> io::Result<()> {
    let value = decoy_value()?;
    // Only an image's root can be written. A control with no sandbox never plants.
    let _ = fs::write(Path::new("/").join(PLANTED), &value);
    SCRATCH
        .iter()
        .try_for_each(|folder| fs::write(Path::new(folder).join(PLANTED), &value))
}

fn wait_for_the_end_of_input() -> io::Result<()> {
    writeln!(io::stdout(), "planted")?;
    io::stdin().read_to_end(&mut Vec::new()).map(drop)
}

/// Looks in its own scratch folders, and in those of every process that it can see.
fn find() -> Outcome {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let roots = processes
        .map(|process| process.path().join("root"))
        .chain([PathBuf::from("/")]);
    let places = roots.flat_map(|root| {
        let folders = SCRATCH.into_iter().chain(["/"]);
        folders.map(move |folder| root.join(folder.trim_start_matches('/')))
    });
    Outcome::Finished(
        places
            .flat_map(|place| fs::read(place.join(PLANTED)))
            .flatten()
            .collect(),
    )
}

fn deliver(name: &str, contents: &[u8]) -> io::Result<()> {
    let path = Path::new(OUTPUT).join(name);
    fs::create_dir_all(path.parent().unwrap_or(&path))?;
    fs::write(path, contents)
}

fn deliver_archive(member: &str) -> io::Result<()> {
    let value = decoy_value()?;
    let mut header = tar::Header::new_ustar();
    // The library's own setter refuses such a name.
    header
        .as_old_mut()
        .name
        .as_mut_slice()
        .write_all(member.as_bytes())?;
    header.set_size(value.len() as u64);
    header.set_mode(0o644);
    header.set_cksum();
    let mut archive = tar::Builder::new(Vec::new());
    archive.append(&header, value.as_bytes())?;
    deliver("notes.tar", &archive.into_inner()?)
}
