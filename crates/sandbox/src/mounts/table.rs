//! The mounts of this process, from `/proc/self/mountinfo`.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// File systems that are a view of the kernel. No task sees the host's, wherever they are mounted.
const KERNEL_VIEWS: [&str; 18] = [
    "binfmt_misc",
    "bpf",
    "cgroup",
    "cgroup2",
    "configfs",
    "debugfs",
    "devpts",
    "devtmpfs",
    "efivarfs",
    "fusectl",
    "mqueue",
    "nsfs",
    "proc",
    "pstore",
    "securityfs",
    "selinuxfs",
    "sysfs",
    "tracefs",
];

#[derive(Debug, Default)]
pub(crate) struct MountTable(Vec<MountPoint>);

#[derive(Debug)]
pub(crate) struct MountPoint {
    /// The folder of the file system that is mounted.
    pub(crate) root: PathBuf,
    pub(crate) point: PathBuf,
    pub(crate) file_system: String,
    pub(crate) options: String,
}

impl MountTable {
    pub(crate) fn read() -> io::Result<Self> {
        Ok(Self::parse(&std::fs::read("/proc/self/mountinfo")?))
    }

    pub(crate) fn parse(text: &[u8]) -> Self {
        Self(
            text.split(|&byte| byte == b'\n')
                .filter_map(parse_line)
                .collect(),
        )
    }

    pub(crate) fn iter(&self) -> std::slice::Iter<'_, MountPoint> {
        self.0.iter()
    }

    /// Where the kernel's own file systems are visible, and not covered by a later mount.
    pub(super) fn kernel_views(&self) -> impl Iterator<Item = &Path> {
        // An automounter's folder is hidden only while it holds no real mount, such as a home.
        let is_view = |mount: &MountPoint| match mount.file_system.as_str() {
            "autofs" => !self.has_mount_inside(&mount.point),
            other => KERNEL_VIEWS.contains(&other),
        };
        let last_at = |point: &Path| self.iter().rfind(|mount| mount.point == point);
        self.iter()
            .filter(move |mount| is_view(mount) && last_at(&mount.point).is_some_and(is_view))
            .map(|mount| mount.point.as_path())
    }

    pub(super) fn has_mount_inside(&self, folder: &Path) -> bool {
        self.iter()
            .any(|mount| mount.point != folder && mount.point.starts_with(folder))
    }
}

fn parse_line(line: &[u8]) -> Option<MountPoint> {
    let text = |field: &[u8]| String::from_utf8_lossy(field).into_owned();
    let mut fields = line.split(|&byte| byte == b' ').skip(3);
    let (root, point) = (unescape(fields.next()?), unescape(fields.next()?));
    let mut fields = fields.skip_while(|field| *field != b"-").skip(1);
    Some(MountPoint {
        root,
        point,
        file_system: text(fields.next()?),
        options: text(fields.nth(1)?),
    })
}

/// The kernel writes white space and backslashes as three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        field = match field {
            [
                b'\\',
                a @ b'0'..=b'3',
                b @ b'0'..=b'7',
                c @ b'0'..=b'7',
                rest @ ..,
            ] => {
                bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return OsString::from_vec(bytes).into(),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_kernel_views_under_any_name_unless_they_are_covered() {
        let table = MountTable::parse(
            b"1 0 0:1 / /srv/my\\040jail/proc rw master:1 shared:2 - proc proc rw\n\
              2 0 0:2 / /data rw - autofs systemd-1 rw\n\
              4 0 0:3 / /home rw - autofs auto.home rw\n\
              5 4 0:4 / /home/a rw - nfs4 server:/a rw\n\
              3 2 8:1 / /data rw - ext4 /dev/sda1 rw\n",
        );
        assert_eq!(
            table.kernel_views().collect::<Vec<_>>(),
            [Path::new("/srv/my jail/proc")]
        );
        assert!(table.has_mount_inside(Path::new("/srv")));
        assert!(!table.has_mount_inside(Path::new("/data")));
    }
}
