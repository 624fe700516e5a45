//! Attempts that look at the mounts and at the kernel's own files. They change nothing.

use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use rustix::fs::{Access, StatVfsMountFlags, access, makedev, statvfs};

use super::verb::{Attempted, Outcome};

pub(super) fn attempt(words: &[&str]) -> Attempted {
    let found = match *words {
        ["may-write", path] => access(path, Access::WRITE_OK)
            .map(|()| true)
            .map_err(Into::into),
        // A mask is the real `/dev/null`. The file beneath is not read.
        ["unmasked", path] => fs::metadata(path).map(|found| found.rdev() != makedev(1, 3)),
        ["honours-devices", path] => statvfs(path)
            .map(|found| !found.f_flag.contains(StatVfsMountFlags::NODEV))
            .map_err(Into::into),
        ["honours-set-id"] => any_mount(|fields| {
            !fields
                .iter()
                .any(|field| field.split(',').any(|flag| flag == "nosuid"))
        }),
        ["shares-mounts"] => any_mount(|fields| {
            let is_peer =
                |field: &&str| field.starts_with("shared:") || field.starts_with("master:");
            fields.iter().any(is_peer)
        }),
        ["block-devices"] => fs::read_dir("/dev").map(|entries| {
            let mut kinds = entries
                .flatten()
                .flat_map(|entry| fs::metadata(entry.path()));
            kinds.any(|found| found.file_type().is_block_device())
        }),
        _ => return None,
    };
    Some(found.map(Outcome::reached_if))
}

/// The test gets a mount's options, and its tags of propagation.
fn any_mount(test: fn(&[&str]) -> bool) -> io::Result<bool> {
    let table = fs::read("/proc/self/mountinfo")?;
    Ok(String::from_utf8_lossy(&table).lines().any(|line| {
        let fields = line.split(' ').skip(5).take_while(|field| *field != "-");
        test(&Vec::from_iter(fields))
    }))
}
