//! Scratch space on the host's disk: a file system of its own, in a file that has no name.
//!
//! The file's whole size is allocated first, so the task can neither take more of the host's disk
//! nor be left with less. The kernel frees it with the last mount, however the sandbox ends.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::Command;

use rustix::fs::{self, CWD, FallocateFlags, Mode, OFlags};

use super::entry::Entry;
use super::mount::Mount;
use super::scratch::{bytes_allowed, file_limit};
use crate::error::{Cause, Result, Step};
use crate::identity::Identity;
use crate::spec::{Config, DISK_FOLDER, Limits};
use crate::sys;

const BLOCK_BYTES: u32 = 4096;
const RAMFS_MAGIC: i64 = 0x8584_58f6;
/// Other sandboxes may take the free device first.
const ATTACH_ATTEMPTS: usize = 256;
const USE_MEMORY: &str = "Or use `storage = \"memory\"`, the default.";

/// What scratch space of this limit takes of the host's disk.
pub fn disk_footprint(limit_bytes: u64) -> u64 {
    // A sixteenth holds the inodes. The rest is for bitmaps, and what ext4 keeps in reserve.
    let overhead = limit_bytes / 16 + limit_bytes / 512 + (20 << 20);
    (limit_bytes.saturating_add(overhead) >> 20) << 20
}

/// A new, detached file system. Call this while the host's `/dev` is still in view.
pub(super) fn mount(limits: &Limits, config: &Config, identity: Identity) -> Result<Mount> {
    if matches!(identity, Identity::Caller(..)) {
        return Err(Cause::Mounts
            .error(
                "storage on disk needs root: only root can mount a file system with a hard limit",
            )
            .hint(format_args!("Start Stockade as root. {USE_MEMORY}")));
    }
    let bytes = bytes_allowed(limits.disk_bytes);
    let folder = config.inputs_beneath.clone();
    let folder = folder.map_or_else(|| std::fs::canonicalize(DISK_FOLDER), Ok);
    let folder = folder.step(Cause::Mounts, format_args!("find {DISK_FOLDER}"))?;
    let file = allocate(&folder, disk_footprint(bytes))?;
    let (_device, name) = attach(&file)
        .step(Cause::Mounts, "set up a loop device for storage on disk")
        .map_err(|error| error.hint(format_args!("Run `sudo modprobe loop`, and let a node's unit see loop devices (docs/deploy.md). {USE_MEMORY}")))?;
    format(&name, bytes)
        .step(Cause::Mounts, "run mkfs.ext4 for storage on disk")
        .map_err(|error| error.hint(format_args!("Install e2fsprogs. {USE_MEMORY}")))?;
    // Nothing here outlives the sandbox, so nothing needs to reach the disk in order.
    let options = [
        ("nobarrier", ""),
        ("noinit_itable", ""),
        ("nodiscard", ""),
        ("errors", "remount-ro"),
    ];
    let mount = Mount::of_device("ext4", &name, &options)
        .step(Cause::Mounts, "mount ext4 for storage on disk")?;
    leave_exactly(&mount, bytes).step(Cause::Mounts, "size the storage on disk")?;
    Ok(mount)
}

fn allocate(folder: &Path, bytes: u64) -> Result<OwnedFd> {
    let place = Entry::require(CWD, folder).step(Cause::Mounts, format_args!("open {folder:?}"))?;
    let kind = fs::fstatfs(&place).step(Cause::Mounts, format_args!("measure {folder:?}"))?;
    if [libc::TMPFS_MAGIC, RAMFS_MAGIC].contains(&kind.f_type) {
        return Err(Cause::Mounts
            .error(format_args!(
                "{folder:?} is in memory, so it cannot hold storage on disk"
            ))
            .hint(format_args!("Put that folder on a disk. {USE_MEMORY}")));
    }
    let flags = OFlags::TMPFILE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
    fs::openat(&place, ".", flags, Mode::empty())
        .and_then(|file| fs::fallocate(&file, FallocateFlags::empty(), 0, bytes).map(|()| file))
        .step(
            Cause::Mounts,
            format_args!("set {} MiB aside in {folder:?}", bytes >> 20),
        )
        .map_err(|error| {
            error.hint(format_args!(
                "That folder needs so much room, on ext4, XFS or Btrfs. {USE_MEMORY}"
            ))
        })
}

/// Returns the device and its path. It stays attached while it is open or mounted.
fn attach(file: &OwnedFd) -> io::Result<(File, String)> {
    let open = |path: &str| File::options().read(true).write(true).open(path);
    let control = open("/dev/loop-control")?;
    for _ in 0..ATTACH_ATTEMPTS {
        let number = sys::free_loop_device(control.as_fd())?;
        let name = format!("/dev/loop{number}");
        if !Path::new(&name).exists() {
            make_device_file(&name, &format!("/sys/block/loop{number}/dev"))?;
        }
        let device = open(&name)?;
        match sys::attach_loop_device(device.as_fd(), file.as_fd(), BLOCK_BYTES) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {}
            outcome => return outcome.map(|()| (device, name)),
        }
    }
    Err(ErrorKind::ResourceBusy.into())
}

/// A container's `/dev` has only the devices that existed when it started. The file `numbers` holds
/// the device's `MAJOR:MINOR`.
fn make_device_file(name: &str, numbers: &str) -> io::Result<()> {
    let numbers = std::fs::read_to_string(numbers)?;
    let parsed = (numbers.trim().split_once(':'))
        .and_then(|(major, minor)| Some(fs::makedev(major.parse().ok()?, minor.parse().ok()?)));
    let device = parsed.ok_or(ErrorKind::InvalidData)?;
    let mode = Mode::RUSR | Mode::WUSR;
    match fs::mknodat(CWD, name, fs::FileType::BlockDevice, mode, device) {
        Err(rustix::io::Errno::EXIST) => Ok(()),
        made => Ok(made?),
    }
}

/// No journal and no spare superblocks. A discard would give the allocated space back to the host.
fn format(device: &str, bytes: u64) -> io::Result<()> {
    let output = Command::new("mkfs.ext4")
        .env_clear()
        .env("PATH", "/usr/sbin:/sbin:/usr/bin:/bin")
        .args(["-q", "-F", "-m", "0", "-I", "256"])
        .args(["-b", &BLOCK_BYTES.to_string()])
        .args(["-N", &file_limit(bytes).to_string()])
        .args(["-O", "^has_journal,^resize_inode,sparse_super2"])
        .args(["-E", "nodiscard,lazy_itable_init=1,num_backup_sb=0"])
        .arg(device)
        .output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    if output.status.success() {
        Ok(())
    } else {
        Err(io::Error::other(complaint.trim()))
    }
}

/// Fills what is free beyond the limit with a file that is outside every scratch folder.
fn leave_exactly(mount: &Mount, bytes: u64) -> io::Result<()> {
    let space = fs::fstatvfs(mount)?;
    let surplus = (space.f_bavail * space.f_bsize).saturating_sub(bytes);
    if surplus > 0 {
        let flags = OFlags::CREATE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = fs::openat(mount, "surplus", flags, Mode::empty())?;
        fs::fallocate(file, FallocateFlags::empty(), 0, surplus)?;
    }
    Ok(())
}
