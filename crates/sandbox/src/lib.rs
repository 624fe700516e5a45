//! Confines a process with namespaces, Landlock, seccomp and cgroups.
