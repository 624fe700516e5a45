//! Recognises the host, to name it and to choose the fix for a guard that has failed.
//!
//! Nothing here decides whether a guard works. Only the kernel's answer to the real call does.
//! `docs/hosts.md` has the source of each fact.

mod fixes;

use std::fs;
use std::path::Path;

pub(crate) use fixes::LandlockLack;

/// What a host says about itself. What cannot be read is empty.
#[derive(Debug, Default)]
pub(crate) struct Facts {
    kernel_release: String,
    os_release: String,
    in_container: bool,
    is_root: bool,
    has_systemd: bool,
    lacks_user_namespaces: bool,
}

/// Whose kernel this is, where that changes a fix.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Platform {
    Wsl1,
    Wsl2,
    DockerDesktop,
    AmazonLinux2023,
    /// RHEL 9, CentOS Stream 9 and their rebuilds.
    EnterpriseLinux9,
    Ubuntu2204,
    Other,
}

impl Facts {
    pub(crate) fn gather() -> Self {
        let mut places = ["/etc/os-release", "/usr/lib/os-release"].into_iter();
        let os_release = places.find_map(|path| fs::read_to_string(path).ok());
        Self {
            os_release: os_release.unwrap_or_default(),
            ..Self::gather_from_the_kernel()
        }
    }

    /// Opens files only in `/proc`, so it is safe in a task's root, where any other may be a trap.
    pub(crate) fn gather_from_the_kernel() -> Self {
        let exists = |path: &str| Path::new(path).symlink_metadata().is_ok();
        Self {
            kernel_release: sysctl("kernel.osrelease").unwrap_or_default(),
            os_release: String::new(),
            in_container: exists("/.dockerenv") || exists("/run/.containerenv"),
            is_root: rustix::process::geteuid().is_root(),
            has_systemd: exists("/run/systemd/system"),
            lacks_user_namespaces: exists("/proc/self/ns/mnt") && !exists("/proc/self/ns/user"),
        }
    }

    /// Such as "Ubuntu 24.04 LTS on WSL 2, Linux 6.6.87.2-microsoft-standard-WSL2".
    pub(crate) fn describe(&self) -> String {
        let name = self.os("PRETTY_NAME").unwrap_or("An unknown distribution");
        let container = if self.in_container {
            " in a container"
        } else {
            ""
        };
        let beneath = match self.platform() {
            Platform::Wsl1 => " on WSL 1",
            Platform::Wsl2 => " on WSL 2",
            Platform::DockerDesktop => " on Docker Desktop",
            _ => "",
        };
        format!("{name}{container}{beneath}, Linux {}", self.kernel_release)
    }

    /// The kernel's release comes first, because a container's `os-release` is only its image's.
    fn platform(&self) -> Platform {
        let has = |part| self.kernel_release.contains(part);
        let distribution = (self.os("ID"), self.os("VERSION_ID"));
        if self.kernel_release.ends_with("-Microsoft") {
            Platform::Wsl1
        } else if has("-microsoft-standard") {
            Platform::Wsl2
        } else if has("-linuxkit") {
            Platform::DockerDesktop
        } else if has(".amzn2023.") {
            Platform::AmazonLinux2023
        } else if has(".el9") {
            Platform::EnterpriseLinux9
        } else if !self.in_container && distribution == (Some("ubuntu"), Some("22.04")) {
            Platform::Ubuntu2204
        } else {
            Platform::Other
        }
    }

    fn os(&self, key: &str) -> Option<&str> {
        let mut lines = self.os_release.lines().rev();
        let value = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix('='))?;
        Some(value.trim().trim_matches(['"', '\'']))
    }
}

/// A kernel setting's value, by the name that `sysctl` gives it.
pub(crate) fn sysctl(name: &str) -> Option<String> {
    let value = fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")));
    Some(value.ok()?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) const JAMMY: &str =
        "PRETTY_NAME=\"Ubuntu 22.04.5 LTS\"\nVERSION_ID=\"22.04\"\nID=ubuntu\nID_LIKE=debian\n";

    pub(super) fn host(kernel_release: &str, os_release: &str) -> Facts {
        Facts {
            kernel_release: kernel_release.into(),
            os_release: os_release.into(),
            ..Facts::default()
        }
    }

    pub(super) fn container(kernel_release: &str) -> Facts {
        Facts {
            in_container: true,
            ..host(kernel_release, JAMMY)
        }
    }

    #[test]
    fn the_kernel_counts_before_the_distribution() {
        for (release, expected) in [
            ("4.4.0-19041-Microsoft", Platform::Wsl1),
            ("4.19.128-microsoft-standard", Platform::Wsl2),
            ("5.15.90.1-microsoft-standard-WSL2", Platform::Wsl2),
            ("6.10.14-linuxkit", Platform::DockerDesktop),
            ("6.1.61-85.141.amzn2023.aarch64", Platform::AmazonLinux2023),
            ("5.14.0-570.79.1.el9_6.x86_64", Platform::EnterpriseLinux9),
            ("5.14.0-643.el9.x86_64", Platform::EnterpriseLinux9),
            ("5.15.0-91-generic", Platform::Ubuntu2204),
        ] {
            assert_eq!(host(release, JAMMY).platform(), expected, "{release}");
        }
    }

    #[test]
    fn a_similar_host_is_not_taken_for_a_known_one() {
        for facts in [
            container("5.15.0-91-generic"),
            host("5.15.0-91-generic", "ID=ubuntu\nVERSION_ID=\"20.04\""),
            host("5.15.0", "ID_LIKE=ubuntu\nID=pop\nVERSION_ID='22.04'"),
            host("5.10.176-157.645.amzn2.x86_64", ""),
            host("4.18.0-553.el8_10.x86_64", "ID\n=\n"),
            Facts::default(),
        ] {
            assert_eq!(facts.platform(), Platform::Other, "{facts:?}");
        }
    }

    #[test]
    fn the_description_says_what_is_beneath() {
        assert_eq!(
            container("6.10.14-linuxkit").describe(),
            "Ubuntu 22.04.5 LTS in a container on Docker Desktop, Linux 6.10.14-linuxkit"
        );
        assert_eq!(
            host("6.1.0", "").describe(),
            "An unknown distribution, Linux 6.1.0"
        );
    }
}
