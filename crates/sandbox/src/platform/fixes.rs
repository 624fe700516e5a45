//! The fix for each failed guard on each known host, or the plain statement that there is none.

use super::{Facts, Platform};

const NO_FIX_ON_WSL1: &str = "There is no fix on WSL 1, which has no Linux kernel. \
    Move to WSL 2: in Windows, run `wsl --set-version DISTRIBUTION 2`.";
const PRIVILEGED: &str = "In a container, Stockade needs to create namespaces and cgroups: \
    run it privileged (`docker run --privileged`).";

/// Why the kernel's Landlock will not do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LandlockLack {
    Absent,
    SwitchedOff,
    TooOld,
}

impl Facts {
    pub(crate) fn landlock_fix(&self, lack: LandlockLack) -> String {
        let fix = match (self.platform(), lack) {
            (Platform::Wsl1, _) => return NO_FIX_ON_WSL1.to_owned(),
            (Platform::DockerDesktop, _) => {
                return "Update Docker Desktop, which brings its own kernel. If its latest version \
                        fails too, there is no fix in it: use a Linux virtual machine."
                    .to_owned();
            }
            (Platform::Wsl2, LandlockLack::SwitchedOff) => {
                "In %UserProfile%\\.wslconfig, add `landlock` to the `lsm=` list of \
                 `kernelCommandLine`, or remove that list. Then run `wsl --shutdown` in Windows."
            }
            (Platform::Wsl2, _) => {
                "In Windows, run `wsl --update` and then `wsl --shutdown`. Remove any `kernel=` \
                 line from %UserProfile%\\.wslconfig first."
            }
            (_, LandlockLack::SwitchedOff) => {
                "Add `landlock` to the list in the kernel's `lsm=` boot parameter, and reboot."
            }
            (Platform::Ubuntu2204, LandlockLack::TooOld) => {
                "Ubuntu 22.04 also offers Linux 6.8. Run \
                 `sudo apt install --install-recommends linux-generic-hwe-22.04`, and reboot."
            }
            (Platform::AmazonLinux2023, _) => {
                "Amazon Linux has Landlock from release 2023.8.20250804. Run \
                 `sudo dnf upgrade --releasever=latest`, or name a release since then, and reboot."
            }
            (Platform::EnterpriseLinux9, _) => {
                "Use the kernel of release 9.6 or later: run `sudo dnf upgrade`, and reboot."
            }
            _ => {
                "There is no fix on this kernel. Use Linux 5.19 or later, built with \
                 CONFIG_SECURITY_LANDLOCK."
            }
        };
        match (self.in_container, lack) {
            (false, _) => fix.to_owned(),
            (true, LandlockLack::Absent) => format!(
                "The container's seccomp profile may hide Landlock: try it privileged. \
                 If that fails, the cause is its host's kernel. {fix}"
            ),
            (true, _) => format!("A container has its host's kernel. {fix}"),
        }
    }

    /// `setting` looks a sysctl up, and `program` is the path of this binary.
    pub(crate) fn namespace_fix(
        &self,
        setting: impl Fn(&str) -> Option<String>,
        program: &str,
    ) -> String {
        if self.platform() == Platform::Wsl1 {
            return NO_FIX_ON_WSL1.to_owned();
        }
        if self.lacks_user_namespaces {
            return "There is no fix on this kernel. Use one that is built with CONFIG_USER_NS."
                .to_owned();
        }
        match (setting_fix(setting, program), self.in_container) {
            (Some(fix), false) => fix,
            (Some(fix), true) => format!("{PRIVILEGED} If it is, change its host. {fix}"),
            (None, _) => PRIVILEGED.to_owned(),
        }
    }

    /// For a cgroup that this user may not write. `otherwise` is the fix on an ordinary host.
    pub(crate) fn delegation_fix(&self, otherwise: &str) -> String {
        match self.platform() {
            _ if self.in_container => format!("{PRIVILEGED} {otherwise}"),
            Platform::Wsl2 if !self.is_root => format!(
                "On WSL 2, an ordinary user needs systemd and cgroup v2. Put `systemd=true` under \
                 `[boot]` in /etc/wsl.conf. Then, in Windows, run `wsl --update` and \
                 `wsl --shutdown`. Or else: {otherwise}"
            ),
            _ => otherwise.to_owned(),
        }
    }

    /// For a v2 cgroup that lacks one of the controllers.
    pub(crate) fn controller_fix(&self) -> &'static str {
        if self.has_systemd && !self.is_root {
            "systemd before 252, as in Ubuntu 22.04, does not give users `cpu`. Run \
             `sudo mkdir -p /etc/systemd/system/user@.service.d && \
             printf '[Service]\\nDelegate=cpu memory pids\\n' | \
             sudo tee /etc/systemd/system/user@.service.d/stockade.conf`, and reboot."
        } else {
            "Enable cpu, memory and pids in the parent's cgroup.subtree_control, and remove any \
             `cgroup_disable=` from the kernel's boot parameters."
        }
    }
}

/// The fix for the first kernel setting that forbids a namespace.
fn setting_fix(setting: impl Fn(&str) -> Option<String>, program: &str) -> Option<String> {
    let is = |name: &str, value: &str| setting(name).is_some_and(|found| found == value);
    let set = |assignment: &str| {
        format!(
            "Run `sudo sysctl -w {assignment}`. To keep it after a reboot, put that setting in \
             /etc/sysctl.d, in place of any that turns it off."
        )
    };
    let mut limits = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"]
        .into_iter()
        .map(|kind| format!("user.max_{kind}_namespaces"));
    if let Some(limit) = limits.find(|limit| is(limit, "0")) {
        Some(set(&format!("{limit}=65536")))
    } else if is("kernel.unprivileged_userns_clone", "0") {
        Some(set("kernel.unprivileged_userns_clone=1"))
    } else if is("kernel.apparmor_restrict_unprivileged_userns", "1") {
        Some(format!(
            "AppArmor limits user namespaces (kernel.apparmor_restrict_unprivileged_userns). \
             Write `abi <abi/4.0>, profile stockade \"{program}\" flags=(unconfined) {{ userns, }}` \
             to /etc/apparmor.d/stockade, then run `sudo apparmor_parser -r /etc/apparmor.d/stockade`."
        ))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{JAMMY, container, host};
    use super::LandlockLack::{Absent, SwitchedOff, TooOld};
    use super::*;

    const WSL2: &str = "5.15.90.1-microsoft-standard-WSL2";

    #[test]
    fn each_host_gets_its_own_way_to_landlock() {
        for (release, lack, expected) in [
            ("5.15.0-91-generic", TooOld, "linux-generic-hwe-22.04"),
            ("6.8.0-40-generic", SwitchedOff, "`lsm=` boot parameter"),
            ("6.8.0-custom", Absent, "no fix on this kernel"),
            ("6.1.61-85.141.amzn2023.x86_64", Absent, "2023.8.20250804"),
            ("5.14.0-427.el9.x86_64", Absent, "9.6"),
            (WSL2, TooOld, "wsl --update"),
            (WSL2, SwitchedOff, "kernelCommandLine"),
            ("4.4.0-19041-Microsoft", Absent, "no fix on WSL 1"),
            ("5.15.49-linuxkit", Absent, "Update Docker Desktop"),
        ] {
            let fix = host(release, JAMMY).landlock_fix(lack);
            assert!(fix.contains(expected), "{release}: {fix}");
        }
    }

    #[test]
    fn a_container_is_not_told_to_install_a_kernel() {
        let fix = container("5.15.0-91-generic").landlock_fix(TooOld);
        assert!(fix.contains("host's") && !fix.contains("apt"), "{fix}");
        let fix = container("6.8.0-40-generic").landlock_fix(Absent);
        assert!(fix.contains("seccomp profile"), "{fix}");
    }

    #[test]
    fn the_fix_names_the_setting_in_the_way() {
        let apparmor = "kernel.apparmor_restrict_unprivileged_userns";
        for (name, value, expected) in [
            ("user.max_user_namespaces", "0", "user_namespaces=65536"),
            ("user.max_net_namespaces", "0", "net_namespaces=65536"),
            ("kernel.unprivileged_userns_clone", "0", "userns_clone=1"),
            (apparmor, "1", "stockade \"/opt/s\""),
            (apparmor, "0", "container"),
        ] {
            let setting = |asked: &str| (asked == name).then(|| value.to_owned());
            let fix = Facts::default().namespace_fix(setting, "/opt/s");
            assert!(fix.contains(expected), "{name}: {fix}");
            let fix = container("6.8.0").namespace_fix(setting, "/opt/s");
            assert!(
                fix.starts_with(PRIVILEGED) && fix.contains(expected),
                "{fix}"
            );
        }
    }

    #[test]
    fn no_setting_gives_namespaces_to_a_kernel_without_them() {
        let without = Facts {
            lacks_user_namespaces: true,
            ..Facts::default()
        };
        for facts in [without, host("4.4.0-19041-Microsoft", "")] {
            let fix = facts.namespace_fix(|_| Some("0".into()), "");
            assert!(fix.starts_with("There is no fix"), "{fix}");
        }
    }

    #[test]
    fn the_way_to_a_cgroup_depends_on_who_would_delegate_it() {
        assert_eq!(host("6.1.0", JAMMY).delegation_fix("usual"), "usual");
        assert!(host(WSL2, "").delegation_fix("").contains("systemd=true"));
        assert!(container(WSL2).delegation_fix("").contains("--privileged"));
        for (has_systemd, is_root, delegates) in [
            (true, false, true),
            (true, true, false),
            (false, false, false),
        ] {
            let facts = Facts {
                has_systemd,
                is_root,
                ..Facts::default()
            };
            assert_eq!(facts.controller_fix().contains("Delegate=cpu"), delegates);
        }
    }
}
