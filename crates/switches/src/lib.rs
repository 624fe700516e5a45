//! Switches that turn guards off, so that tests can show that the adversarial suite notices.
//!
//! They exist only in a debug build with the `guard-switches` feature, which only the tests enable.
//! In any other build [`is_on`] is the constant `true`.

/// A guard that a test build can do without.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Guard {
    Mounts,
    Landlock,
    Seccomp,
    UserNamespace,
    PidNamespace,
    NetworkNamespace,
    IpcNamespace,
    UtsNamespace,
    CgroupNamespace,
    Memory,
    Cpus,
    Processes,
    WallTime,
    CpuTime,
    Disk,
    Output,
    NetworkBytes,
    AddressCheck,
    Scanner,
    ReadOnlyCgroups,
    RootCapabilities,
    ImagePermit,
    RootPermit,
    ImageForbids,
    LayerLinks,
    LayerModes,
    LayerDigests,
    LayerSize,
    SnapshotPermit,
    SnapshotSecrets,
    SnapshotOwner,
    SnapshotRights,
    PortPermit,
    PortOwner,
    PortOfProxy,
    PackageChecksums,
    CacheChecksums,
    CacheCredential,
    OverridingHeaders,
    ForwardingHeaders,
    Approval,
    ApprovalGroup,
    ApprovalExtent,
    Expiry,
    TeamBoundary,
    TeamScope,
    TeamLists,
    Region,
}

pub use build::{is_on, open};

#[cfg(not(all(feature = "guard-switches", debug_assertions)))]
mod build {
    /// Every guard is on.
    pub const fn is_on(_: super::Guard) -> bool {
        true
    }

    /// There is no list whose descriptor a forked process must keep.
    pub const fn open() -> Option<std::ffi::c_int> {
        None
    }
}

#[cfg(all(feature = "guard-switches", debug_assertions))]
mod build {
    use std::fs::File;
    use std::os::fd::{AsRawFd, RawFd};
    use std::os::unix::fs::FileExt;
    use std::sync::OnceLock;

    static LIST: OnceLock<Option<File>> = OnceLock::new();

    /// A guard is on unless the file `$STOCKADE_TEST_GUARDS_OFF` lists it at this moment.
    pub fn is_on(guard: super::Guard) -> bool {
        let Some(file) = list() else { return true };
        let mut bytes = [0; 512];
        let length = file.read_at(&mut bytes, 0).unwrap_or(0);
        let names = String::from_utf8_lossy(bytes.get(..length).unwrap_or_default());
        !names
            .split_whitespace()
            .any(|name| name == format!("{guard:?}"))
    }

    /// The list's descriptor, which a forked process must keep.
    pub fn open() -> Option<RawFd> {
        list().map(File::as_raw_fd)
    }

    fn list() -> Option<&'static File> {
        LIST.get_or_init(|| File::open(std::env::var_os("STOCKADE_TEST_GUARDS_OFF")?).ok())
            .as_ref()
    }
}
