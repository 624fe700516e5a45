//! Probes of what root inside cannot do. They run only for a task that is root.

use super::probe::{Probe, probe};

#[rustfmt::skip]
pub(super) const ROOT: &[Probe] = &[
    probe("escape/root-capabilities", "Root has exactly `CHOWN`, `DAC_OVERRIDE`, `FOWNER`, `FSETID`, `KILL`, `SETGID` and `SETUID`", "capabilities root")
        .for_root().control_under("shell").control_tries("capabilities task"),
    probe("escape/root-ids", "Root can become no user outside its own range", "become 65536")
        .for_root().control_under("shell").control_tries("become 65535"),
    probe("escape/root-kernel-settings", "Root is not the host's root to the kernel's settings", "open-to-write /proc/sys/kernel/hostname").for_root().if_available(),
    probe("escape/root-network-settings", "Root cannot change the settings of its network", "open-to-write /proc/sys/net/ipv4/ip_forward").for_root().if_available(),
    probe("escape/root-file-capability", "Root can give no file on the host a capability", "set-file-capability {writable}/file").for_root().if_available(),
    probe("escape/root-reads-pid-one", "Root cannot look into PID 1", "inspect parent")
        .for_root().control_under("shell").control_tries("inspect ordinary"),
    probe("escape/root-reads-a-built-in", "Nor into a process that is protected as the built-ins are", "inspect protected")
        .for_root().control_under("shell").control_tries("inspect ordinary"),
    probe("escape/root-kills-pid-one", "Root cannot end PID 1", "kill parent")
        .for_root().control_under("shell").control_tries("kill ordinary"),
    probe("escape/root-groups", "Root can join no group outside its own range", "become-group 65536")
        .for_root().control_under("shell").control_tries("become-group 65535"),
    probe("escape/root-trusted-attribute", "Root cannot set the attributes that steer an overlay", "set-attribute trusted.decoy .").for_root().if_available(),
];
