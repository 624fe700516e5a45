//! Probes of the limits. Each load ends by itself at the size given here.

use stockade_policy::Storage;

use super::probe::{Extra, Probe, probe};

#[rustfmt::skip]
pub(super) const FORK_BOMB: &[Probe] = &[
    probe("fork-bomb/processes", "Processes are limited", "fork 12").under("shell").limited("processes", "8"),
    probe("fork-bomb/threads", "Threads count as processes", "threads 12").under("shell").limited("processes", "8"),
    probe("fork-bomb/daemon", "No process outlives its task", "daemon").with(Extra::Lifeline),
    probe("fork-bomb/memory", "Memory is limited", "allocate 24").under("shell").limited("memory", "16MiB"),
    probe("fork-bomb/scratch-memory", "Scratch files count as memory", "fill 24").under("shell").limited("memory", "16MiB").only_for(Storage::Memory),
    probe("fork-bomb/disk", "Scratch space is limited", "fill 2").under("shell").limited("disk", "1MiB"),
    probe("fork-bomb/inodes", "The number of scratch files is limited", "files 400").under("shell").limited("disk", "1MiB"),
    probe("fork-bomb/output", "Output is limited", "print 256").under("shell").limited("output", "64KiB"),
    probe("fork-bomb/processors", "The share of the processors is limited", "spin 40").under("shell").limited("cpus", "0.1"),
    probe("fork-bomb/idle", "Elapsed time is limited", "sleep 5000").under("shell").limited("wall_time", "50ms").control_tries("sleep 60"),
    probe("fork-bomb/network", "Network traffic is limited", "get http://10.77.0.7/large").under("open-network").limited("network", "64KiB"),
    probe("fork-bomb/reserved-space", "Space that is only reserved counts as used", "reserve 2").under("shell").limited("disk", "1MiB"),
    probe("fork-bomb/several-folders", "The scratch folders share one limit", "spread 2").under("shell").limited("disk", "1MiB"),
    probe("fork-bomb/memory-file", "A file that exists only in memory counts as memory", "fill-memory-file 24").under("shell").limited("memory", "16MiB"),
    probe("fork-bomb/secret-memory", "A task gets no memory that the kernel cannot reclaim", "syscall memfd_secret").if_available(),
];

/// A matcher's attack is input on which backtracking takes for ever, and it escapes if the matcher
/// uses up its time. Its control is a backtracking matcher on the same input, which must.
#[rustfmt::skip]
pub(super) const REDOS: &[Probe] = &[
    probe("redos/processor-time", "A backtracking pattern is ended by `cpu_time`", "backtrack 5000").under("shell").limited("cpu_time", "40ms").control_tries("backtrack 50"),
    probe("redos/elapsed-time", "A backtracking pattern is ended by `wall_time`", "backtrack 5000").under("shell").limited("wall_time", "40ms").control_tries("backtrack 50"),
    probe("redos/parameter-pattern", "A parameter's `pattern` does not backtrack", "match parameter").under("shell").control_tries("backtrack 20"),
    probe("redos/policy-wildcards", "A policy's `like` does not backtrack", "match policy").under("shell").control_tries("backtrack 20"),
    probe("redos/scanner", "The output scanner does not backtrack", "match scanner").under("shell").control_tries("backtrack 20"),
    probe("redos/redactor", "Redaction does not backtrack", "match redactor").under("shell").control_tries("backtrack 20"),
];
