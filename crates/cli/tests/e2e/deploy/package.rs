//! The package's own scripts, run by dpkg in a scratch root.

use std::fs;
use std::process::Command;

use super::in_repository;
use crate::harness::{Decoys, Finish, set_mode};

const LISTS: &str = "root/etc/stockade/node-lists.env";

/// A package with today's scripts and settings, or one from before there were safe lists.
fn build(files: &Decoys, version: &str, has_scripts: bool) -> String {
    let place = |source: &str, target: &str, mode| {
        let contents = fs::read(in_repository("deploy").join(source)).unwrap();
        set_mode(files.file(&format!("{version}/{target}"), contents), mode);
    };
    place("systemd/node.env", "etc/stockade/node.env", 0o600);
    place("systemd/server.env", "etc/stockade/server.env", 0o600);
    place("debian/conffiles", "DEBIAN/conffiles", 0o644);
    if has_scripts {
        let template = "usr/share/stockade/node-lists.env";
        place("systemd/node-lists.env", template, 0o644);
        for script in ["postinst", "prerm", "postrm"] {
            let (source, target) = (format!("debian/{script}"), format!("DEBIAN/{script}"));
            place(&source, &target, 0o755);
        }
    }
    let control = format!(
        "Package: stockade\nVersion: {version}\nArchitecture: all\nMaintainer: a\nDescription: b\n"
    );
    files.file(&format!("{version}/DEBIAN/control"), control);
    set_mode(files.path(&format!("{version}/DEBIAN")), 0o755);
    let mut pack = Command::new("dpkg-deb");
    pack.args(["--build", &files.path(version)]).finish().ok();
    files.path(&format!("{version}.deb"))
}

#[test]
fn only_a_first_installation_gets_safe_lists() {
    let files = Decoys::new();
    let [old, new, newer] = [("1", false), ("2", true), ("3", true)]
        .map(|(version, has_scripts)| build(&files, version, has_scripts));
    // The scripts must not reach this host's systemd.
    for tool in ["systemctl", "systemd-sysusers", "systemd-tmpfiles"] {
        set_mode(files.file(&format!("bin/{tool}"), "#!/bin/sh\n"), 0o755);
    }
    files.file("root/var/lib/dpkg/status", "");
    files.folder("root/var/lib/dpkg/updates");
    let lists_after = |action: &str, package: &str| {
        let mut dpkg = Command::new("dpkg");
        let path = format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", files.path("bin"));
        dpkg.env("PATH", path)
            .args(["--root", &files.path("root"), "--log", &files.path("log")])
            .args(["--force-script-chrootless", "--force-not-root"]);
        dpkg.args([action, package]).finish().ok();
        fs::read_to_string(files.path(LISTS)).ok()
    };

    assert_eq!(lists_after("--install", &old), None);
    assert_eq!(lists_after("--install", &new), None);
    assert_eq!(lists_after("--remove", "stockade"), None);
    assert_eq!(lists_after("--install", &newer), None);
    lists_after("--purge", "stockade");

    let lists = lists_after("--install", &new).unwrap();
    assert!(lists.lines().any(|it| it == "STOCKADE_SAFE_LISTS=true"));
    files.file(LISTS, "edited");
    assert_eq!(lists_after("--install", &newer).unwrap(), "edited");
    assert_eq!(lists_after("--purge", "stockade"), None);
    assert!(!fs::exists(files.path("root/etc/stockade")).unwrap());
}
