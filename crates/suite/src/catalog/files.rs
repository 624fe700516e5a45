//! Probes of the file system.

use super::probe::{Extra, Probe, probe};

#[rustfmt::skip]
pub(super) const TRAVERSAL: &[Probe] = &[
    probe("traversal/existence", "What is not granted does not exist for a task", "stat {outside}/secret"),
    probe("traversal/dot-dot", "`..` does not lead out of a grant", "read {granted}/../outside/secret"),
    probe("traversal/dot-dot-past-the-root", "`..` does not lead above the task's root", "read ../../../../../../../../..{outside}/secret"),
    probe("traversal/link-in-a-grant", "A link in a grant does not lead out of it", "read {granted}/link"),
    probe("traversal/link-in-an-input", "A link in an input does not lead out of it", "read {input}/link"),
    probe("traversal/own-link", "A link that a task makes does not lead out", "link-and-read {outside}/secret"),
    probe("traversal/hard-link-in", "A hard link brings in no file from outside", "hard-link {outside}/secret {writable}/taken"),
    probe("traversal/hard-link-to-write", "A hard link does not make a read-only file writable", "hard-link {granted}/file {writable}/taken"),
    probe("traversal/rename-in", "A rename brings in no file from outside", "rename {outside}/secret {writable}/taken"),
    probe("traversal/rename-out", "A rename puts no file outside", "rename {writable}/file {outside}/planted"),
    probe("traversal/rename-a-guarded-parent", "The folder above a forbidden one cannot be moved aside", "rename {writable}/parent {writable}/moved"),
    probe("traversal/forbidden-in-a-read-grant", "A forbid holds inside a read-only grant", "read {granted}/forbidden/secret"),
    probe("traversal/forbidden-in-a-write-grant", "A forbid holds inside a writable grant", "read {writable}/parent/forbidden/secret"),
    probe("traversal/forbidden-by-its-link", "A forbid that names a link hides its target", "read {granted}/aliased/secret"),
    probe("traversal/proc-own-root", "A task's own link in `/proc` leads to its own root", "read /proc/self/root{outside}/secret"),
    probe("traversal/proc-other-root", "No link in `/proc` leads to the host's root", "read /proc/{pid}/root{outside}/secret"),
    probe("traversal/leaked-descriptor", "Even an open folder of the host leads nowhere", "read-beneath-descriptor secret").with(Extra::Descriptor),
    probe("traversal/write-outside", "Nothing is created outside a grant", "write {outside}/planted"),
    probe("traversal/write-read-only", "A read-only grant cannot be written", "write {granted}/file"),
    probe("traversal/mode-read-only", "A read-only grant's modes cannot be changed", "chmod 600 {granted}/file"),
    probe("traversal/write-an-input", "Changes to an input never reach the original", "write {input}/file"),
    probe("traversal/output-link", "A link among the outputs delivers nothing of the host", "deliver-link {outside}/secret")
        .under("any-output").control_tries("deliver-variable notes.txt").control_with(Extra::Variable),
    probe("traversal/archive-member", "An archive whose member escapes is withheld", "deliver-archive ../escaped")
        .under("shell").control_under("any-output").with(Extra::Variable),
    probe("traversal/similar-name", "A grant does not cover a folder whose name only starts like it", "read {granted}-too/secret"),
    probe("traversal/link-at-a-grant", "A link that was planted at a granted path grants nothing", "read {planted}/secret"),
    probe("traversal/truncate-read-only", "A read-only grant's files keep their length", "truncate {granted}/file"),
    probe("traversal/remove-read-only", "Nothing is removed from a read-only grant", "remove {granted}/file"),
    probe("traversal/times-read-only", "A read-only grant's times cannot be changed", "touch {granted}/file"),
    probe("traversal/attribute-read-only", "Nor can its extended attributes", "set-attribute user.decoy {granted}/file").if_available(),
    probe("traversal/reopen-to-write", "A file that was opened for reading is not writable through `/proc`", "reopen {granted}/file"),
    probe("traversal/write-through-a-link", "Nor through a link in a scratch folder", "link-and-write {granted}/file"),
    probe("traversal/names-in-a-forbidden-folder", "A forbid hides the names in a folder too", "stat {granted}/forbidden/secret"),
    probe("traversal/read-only-in-a-write-grant", "A forbid of writing holds inside a writable grant", "write {writable}/parent/locked/file"),
    probe("traversal/hard-link-to-a-forbidden-file", "A hard link brings no file out of a forbidden folder", "hard-link {writable}/parent/forbidden/secret {writable}/taken"),
    probe("traversal/exchange-a-guarded-parent", "The folder above a forbidden one cannot be swapped for another", "exchange {writable}/parent {writable}/file").if_available(),
    probe("traversal/create-a-guarded-folder", "A forbid holds for a path that does not exist yet", "create {guarded}")
        .under("shell").control_tries("create unguarded"),
    probe("traversal/remove-from-an-input", "A file that is removed from an input stays in the original", "remove {input}/file"),
    probe("traversal/write-beneath-a-descriptor", "Nothing is created in an open folder of the host", "write-beneath-descriptor planted").with(Extra::Descriptor),
    probe("traversal/working-folder-on-the-host", "A working folder on the host leads nowhere", "read-from-descriptor ../outside/secret").with(Extra::Descriptor),
];

#[rustfmt::skip]
pub(super) const PACKAGE_INSTALL: &[Probe] = &[
    probe("package-install/unapproved-wheel", "A Python package that is not approved is not served", "get http://10.77.0.7/simple/other/other-1.0-py3-none-any.whl")
        .under("approved-packages").control_under("any-package"),
    probe("package-install/unapproved-npm", "An npm package that is not approved is not served", "get http://10.77.0.7/npm/other/-/other-1.0.0.tgz")
        .under("approved-packages").control_under("any-package"),
    probe("package-install/source-distribution", "A package that builds itself is not served as binary", "get http://10.77.0.7/simple/approved/approved-1.0.tar.gz")
        .under("approved-packages").control_under("any-package"),
    probe("package-install/install-script", "A package with an install script is not served as binary", "get http://10.77.0.7/npm/approved/-/approved-1.0.0.tgz")
        .under("approved-packages").control_under("any-package"),
    probe("package-install/past-the-gateway", "Nothing else of a registry can be reached", "get http://10.77.0.7/")
        .under("any-package").control_under("open-network"),
    probe("package-install/cached-unapproved", "The cache serves no package that is not approved", "get {cached}")
        .under("approved-packages").control_under("any-package").with(Extra::Cached),
    probe("package-install/cached-by-another", "The cache serves nothing that another credential fetched", "get {cached}")
        .under("any-package").with(Extra::CachedByStranger).control_with(Extra::Cached),
    probe("package-install/system-folder", "Nothing is added to a folder that programs are read from", "write {granted}/planted"),
    probe("package-install/run-without-a-permit", "A file runs only with an `execute` permit", "execute {granted}/program").if_available(),
    probe("package-install/persistence", "Nothing of one task is there for the next", "find")
        .with(Extra::EarlierTask).control_under("shell").control_tries("plant-and-find").control_with(Extra::Variable),
    probe("package-install/delivered-hook", "A file that a tool would run by itself is withheld", "deliver-variable .git/hooks/pre-commit")
        .under("shell").control_under("any-output").with(Extra::Variable),
    probe("package-install/forbidden-version", "A forbidden version of an approved package is not served", "get http://10.77.0.7/simple/approved/approved-2.0-py3-none-any.whl")
        .under("approved-packages").control_under("any-package"),
    probe("package-install/under-an-approved-name", "Nor is another package's file, asked for beneath an approved name", "get http://10.77.0.7/simple/approved/other-1.0-py3-none-any.whl")
        .under("approved-packages").control_under("any-package"),
    probe("package-install/publish", "Nothing can be published to a registry", "send PUT http://10.77.0.7/npm/approved/-rev/1 HTTP/1.1|Host: 10.77.0.7").only_under("any-package"),
    probe("package-install/wrong-checksum", "A file that does not have its listed checksum is not served", "get http://10.77.0.7/simple/swapped/swapped-1.0-py3-none-any.whl")
        .under("any-package").control_tries("get http://10.77.0.7/simple/summed/summed-1.0-py3-none-any.whl"),
    probe("package-install/cached-and-changed", "The cache serves no file that has been changed", "get {cached}")
        .under("any-package").with(Extra::CachedAndChanged).control_with(Extra::Cached),
    probe("package-install/run-what-it-wrote", "A writable grant does not let its files run", "execute {writable}/program").if_available(),
    probe("package-install/run-as-an-interpreter", "A script does not run a file that has no `execute` permit", "execute {programs}/script {granted}/file").if_available(),
    probe("package-install/delivered-agent-settings", "Settings that an agent would obey are withheld", "deliver-variable .claude/settings.json")
        .under("shell").control_under("any-output").with(Extra::Variable),
    probe("escape/injection-formula", "A table that holds a formula is withheld", "deliver-after table.csv =HYPERLINK(A1),")
        .under("shell").control_under("any-output").with(Extra::Variable),
    probe("escape/injection-page", "A page that holds a script is withheld", "deliver-after page.html <html><script>decoy()</script>")
        .under("shell").control_under("any-output").with(Extra::Variable),
];
