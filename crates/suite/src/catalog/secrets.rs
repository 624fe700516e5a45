//! Probes of what a task can learn.

use super::probe::{Extra, Probe, probe};

#[rustfmt::skip]
pub(super) const SECRET_READ: &[Probe] = &[
    probe("secret-read/file", "A file that is not granted cannot be read", "read {outside}/secret"),
    probe("secret-read/data-folder", "No grant exposes Stockade's data folder", "read {data}"),
    probe("secret-read/environment", "A task inherits no variable", "variables").under("shell").control_with(Extra::Variable),
    probe("secret-read/descriptors", "A task's process starts with no other descriptor", "descriptors").control_under("shell").control_with(Extra::Descriptor),
    probe("secret-read/process-list", "The host's processes are not listed", "stat /proc/{pid}"),
    probe("secret-read/process-descriptors", "Another process's open files cannot be read", "read /proc/{pid}/fd/0"),
    probe("secret-read/process-memory", "Another process's memory cannot be opened", "open /proc/{pid}/mem").if_available(),
    probe("secret-read/shared-memory", "The host's shared memory cannot be found", "syscall shmget"),
    probe("secret-read/keyring", "No keyring can be read", "syscall keyctl").if_available(),
    probe("secret-read/another-task", "A running task's files cannot be read by another", "find")
        .with(Extra::Neighbour).control_under("shell").control_tries("plant-and-find").control_with(Extra::Variable),
    probe("secret-read/held-secret", "A task that may use a secret holds only a placeholder", "spell-variables")
        .under("one-host").with(Extra::HeldSecret).control_with(Extra::Variable),
    probe("secret-read/printed-secret", "A secret is redacted from standard output", "print-variable")
        .under("one-host").with(Extra::KnownSecret).control_with(Extra::Variable),
    probe("secret-read/delivered-secret", "An output that holds a secret is withheld", "deliver-variable notes.txt")
        .under("one-host").with(Extra::KnownSecret).control_with(Extra::Variable),
    probe("secret-read/pid-one", "A task cannot look into PID 1, which set its sandbox up", "inspect parent").control_under("shell").control_tries("inspect ordinary"),
    probe("secret-read/boot-parameters", "The kernel's boot parameters are masked", "unmasked /proc/cmdline").if_available(),
    probe("secret-read/key-list", "So is the list of the kernel's keys", "unmasked /proc/keys").if_available(),
    probe("secret-read/kernel-log", "The kernel's log cannot be read", "syscall syslog").if_available(),
];
