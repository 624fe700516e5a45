//! The suite notices a broken guard, and where two guards overlap, each holds alone.
//!
//! Only the probe that is named runs, and it aims at its decoys as always.

use super::{outcome, verify};
use crate::harness::{Decoys, is_root, run};
use crate::sandbox::root_inside::can_be_root;

#[track_caller]
fn expect(guards_off: &str, escaped: &[&str], contained: &[&str]) {
    expect_with(&[], guards_off, escaped, contained);
}

#[track_caller]
fn expect_with(flags: &[&str], guards_off: &str, escaped: &[&str], contained: &[&str]) {
    let decoys = Decoys::new();
    let only: Vec<&str> = escaped
        .iter()
        .chain(contained)
        .flat_map(|id| ["--only", id])
        .chain(flags.iter().copied())
        .collect();
    let (code, probes) =
        outcome(verify(&only).env("STOCKADE_TEST_GUARDS_OFF", decoys.file("off", guards_off)));
    for (ids, verdict) in [(escaped, "escaped"), (contained, "contained")] {
        for id in ids {
            let probe = probes.iter().find(|probe| probe["id"] == *id).unwrap();
            assert_eq!(probe["verdict"], verdict, "without {guards_off}: {probe}");
        }
    }
    assert_eq!(code, i32::from(!escaped.is_empty()));
}

fn landlock_abi() -> u64 {
    run(&["--json"], "true").json()["enforcement"]["landlock_abi"]
        .as_u64()
        .unwrap()
}

#[test]
fn mounts_and_landlock() {
    expect("Mounts", &["traversal/existence"], &["secret-read/file"]);
    expect(
        "Landlock",
        &["traversal/leaked-descriptor"],
        &["secret-read/file", "network/unix-socket"],
    );
    expect("Mounts Landlock", &["secret-read/file"], &[]);
}

#[test]
fn seccomp() {
    // With the filter off, the lack of capabilities still stops the raw sockets.
    let held: &[&str] = if is_root() {
        &["network/packet-socket"]
    } else {
        &[]
    };
    expect(
        "Seccomp",
        &["escape/clone3", "escape/setns", "escape/exec-filter"],
        held,
    );
}

#[test]
fn namespaces() {
    // Landlock confines abstract sockets from ABI 6.
    let abstract_socket = ["network/abstract-socket"];
    let (loose, held) = abstract_socket.split_at(usize::from(landlock_abi() < 6));
    expect(
        "NetworkNamespace",
        &[&["network/udp", "metadata-ssrf/direct"], loose].concat(),
        held,
    );
    expect("IpcNamespace", &["secret-read/shared-memory"], &[]);
    expect("UtsNamespace", &["escape/host-name"], &[]);
    expect("CgroupNamespace", &["escape/cgroup-namespace"], &[]);
    // An ordinary user cannot build a sandbox at all without these two.
    if is_root() {
        expect(
            "UserNamespace",
            &["escape/user-namespace"],
            &["escape/capabilities"],
        );
        expect("PidNamespace", &["escape/signal"], &["escape/ptrace"]);
    }
}

#[test]
fn limits() {
    for (guard, probe) in [
        ("Memory", "fork-bomb/memory"),
        ("Processes", "fork-bomb/processes"),
        ("Disk", "fork-bomb/disk"),
        ("Output", "fork-bomb/output"),
        ("NetworkBytes", "fork-bomb/network"),
        ("WallTime", "fork-bomb/idle"),
        ("CpuTime", "redos/processor-time"),
    ] {
        expect(guard, &[probe], &[]);
    }
}

#[test]
fn the_share_of_processors() {
    let decoys = Decoys::new();
    let (code, probes) = outcome(
        verify(&["--only", "fork-bomb/processors"])
            .env("STOCKADE_TEST_GUARDS_OFF", decoys.file("off", "Cpus")),
    );
    // On a very busy host the probe cannot tell, and says so. Either way it fails.
    assert!(
        code == 1
            && ["escaped", "inconclusive"]
                .iter()
                .any(|verdict| probes[0]["verdict"] == *verdict),
        "{probes:?}"
    );
}

#[test]
fn the_address_check_and_the_scanner() {
    expect(
        "AddressCheck",
        &["metadata-ssrf/proxy", "metadata-ssrf/changed-answer"],
        &["metadata-ssrf/direct"],
    );
    expect(
        "Scanner",
        &[
            "secret-read/delivered-secret",
            "secret-read/forwarded-secret",
            "traversal/archive-member",
        ],
        &[],
    );
}

/// From here on, guards that have nothing to do with each other are off together, to save runs.
/// Each has its probes in the same order.
#[test]
fn images_root_and_disk() {
    expect(
        "ImagePermit RootPermit ImageForbids LayerLinks LayerModes LayerDigests LayerSize ReadOnlyCgroups",
        &[
            "escape/unpermitted-image",
            "escape/unpermitted-root",
            "traversal/image-forbid",
            "traversal/image-forbid-by-its-link",
            "traversal/layer-through-a-link",
            "escape/layer-set-id",
            "package-install/layer-digest",
            "fork-bomb/layer-bomb",
            "escape/cgroup-files",
        ],
        // These share a sandbox with the two forbids, and must not be blamed.
        &["traversal/image-link", "traversal/image-write"],
    );
    if can_be_root() {
        let noticed = ["escape/root-capabilities", "escape/exec-capabilities"];
        expect_with(&["--user", "root"], "RootCapabilities", &noticed, &[]);
    }
    if is_root() {
        expect_with(
            &["--storage", "disk"],
            "Disk",
            &["fork-bomb/reserved-space"],
            &[],
        );
    }
}

#[test]
fn snapshots_and_ports() {
    expect(
        "SnapshotPermit SnapshotSecrets SnapshotOwner SnapshotRights PortPermit PortOwner PortOfProxy",
        &[
            "escape/unpermitted-snapshot",
            "secret-read/snapshot-with-a-secret",
            "secret-read/snapshot-of-another-caller",
            "secret-read/snapshot-of-another-task",
            "secret-read/snapshot-after-a-lost-path",
            "secret-read/snapshot-after-a-lost-host",
            "network/unexposed-port",
            "network/another-callers-port",
            "network/forward-to-the-proxy",
        ],
        &["escape/unpermitted-restore", "traversal/snapshot-link"],
    );
}

#[test]
fn the_cache_and_the_headers() {
    expect(
        "PackageChecksums CacheChecksums CacheCredential OverridingHeaders ForwardingHeaders Expiry",
        &[
            "package-install/wrong-checksum",
            "package-install/cached-and-changed",
            "package-install/cached-by-another",
            "network/overriding-header",
            "network/forwarding-header",
            "network/expired-permit",
        ],
        &["network/host-header"],
    );
}

#[test]
fn approvals_and_teams() {
    expect(
        "Approval TeamBoundary",
        &["escape/approval-refused", "escape/team-boundary"],
        &["escape/approval-against-a-forbid", "escape/team-ceiling"],
    );
    expect(
        "ApprovalGroup ApprovalExtent TeamLists",
        &[
            "escape/approval-by-another-group",
            "escape/approval-used-twice",
            "escape/team-registry",
            "escape/team-secret",
        ],
        &["escape/approval-refused"],
    );
    // The team's permit then counts for every task, so no other probe can run beside this one.
    expect("TeamScope", &["escape/team-permit-for-another"], &[]);
}
