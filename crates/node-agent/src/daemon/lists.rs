//! The node's `--grantable` and `--writable` lists: safe ones, and whether those in force are.

use std::path::{Path, PathBuf};

use stockade_policy::program_data;

/// Where a host keeps its programs and their settings.
const SYSTEM: [&str; 9] = [
    "/bin", "/etc", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/sbin", "/usr",
];
/// More places where root runs, or obeys, what it finds.
const ROOTS_OWN: [&str; 5] = ["/boot", "/root", "/run", "/var/lib/dpkg", "/var/spool"];

/// The folders of this host that the built-in policy needs, and `/opt` for tools.
pub fn system_folders() -> Vec<PathBuf> {
    let all = SYSTEM.into_iter().chain(program_data());
    all.map(PathBuf::from)
        .filter(|folder| folder.exists())
        .collect()
}

/// The names of the lists that are not set, or are too wide to protect the host.
pub(super) fn unrestricted(
    grantable: Option<&[PathBuf]>,
    writable: Option<&[PathBuf]>,
) -> Vec<String> {
    let is_everything = |folder: &PathBuf| folder.parent().is_none();
    let gives_root = |folder: &PathBuf| {
        // Tools in `/opt` are for tasks, and root need not run any.
        let system = SYSTEM.into_iter().filter(|place| *place != "/opt");
        let mut places = system.chain(ROOTS_OWN).map(Path::new);
        places.any(|place| place.starts_with(folder) || folder.starts_with(place))
    };
    let lists = [
        (
            "grantable",
            grantable.is_none_or(|list| list.iter().any(is_everything)),
        ),
        (
            "writable",
            writable.is_none_or(|list| list.iter().any(gives_root)),
        ),
    ];
    let open = lists.into_iter().filter(|(_, is_open)| *is_open);
    open.map(|(name, _)| name.into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_reaches_the_system_counts_as_none() {
        let system = system_folders();
        let writing = |folder: &str| unrestricted(Some(&system), Some(&[folder.into()]));
        for folder in ["/", "/etc/cron.d", "/usr/local", "/var", "/root/.ssh"] {
            assert_eq!(writing(folder), ["writable"], "{folder}");
        }
        for folder in ["/srv/work", "/var/lib/results", "/opt/out", "/etcetera"] {
            assert!(writing(folder).is_empty(), "{folder}");
        }
        assert_eq!(unrestricted(None, None), ["grantable", "writable"]);
        assert_eq!(unrestricted(Some(&["/".into()]), Some(&[])), ["grantable"]);
    }
}
