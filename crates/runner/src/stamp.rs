//! Tells whether a file or folder of the host has changed.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use jiff::Timestamp;

/// What has changed within so many seconds could change again and keep its time.
const SETTLING_SECONDS: i64 = 2;

/// A file's identity and the time of its last change, which no process can set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stamp {
    device: u64,
    pub(crate) inode: u64,
    changed: (i64, i64),
}

impl Stamp {
    pub(crate) fn of(facts: &Metadata) -> Self {
        Self {
            device: facts.dev(),
            inode: facts.ino(),
            changed: (facts.ctime(), facts.ctime_nsec()),
        }
    }

    pub(crate) fn is_before(&self, second: i64) -> bool {
        self.changed.0 < second
    }
}

/// A stamp from before this second shows every later change.
pub(crate) fn settled() -> i64 {
    Timestamp::now().as_second() - SETTLING_SECONDS
}
