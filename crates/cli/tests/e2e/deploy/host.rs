//! The systemd units and the AppArmor profile.

use std::fs;
use std::process::Command;

use super::in_repository;
use crate::harness::{Decoys, Finish, binary};

#[test]
fn systemd_knows_every_setting_and_finds_the_units_hardened() {
    let folder = Decoys::new();
    // Exposure, from 0 to 100. A unit with no hardening has 96.
    for (name, exposure) in [
        ("stockade-server.service", 15),
        ("stockade-node.service", 65),
    ] {
        let unit = fs::read_to_string(in_repository("deploy/systemd").join(name)).unwrap();
        let unit = unit.replace("/usr/bin/stockade", binary().to_str().unwrap());
        let unit = folder.file(name, unit);
        let analyze = |args: &[&str]| {
            Command::new("systemd-analyze")
                .args(args)
                .arg(&unit)
                .finish()
        };
        let verified = analyze(&["verify"]);
        verified.ok();
        assert!(!verified.stderr.contains(name), "{}", verified.stderr);
        analyze(&[
            "security",
            "--offline=true",
            &format!("--threshold={exposure}"),
        ])
        .ok();
    }
}

#[test]
fn apparmor_compiles_the_profile() {
    let compile = |profile: &str| {
        let folder = Decoys::new();
        Command::new("/sbin/apparmor_parser")
            .args(["--skip-kernel-load", "--skip-cache"])
            .arg(folder.file("profile", profile))
            .finish()
    };
    let profile = fs::read_to_string(in_repository("deploy/apparmor/stockade-server")).unwrap();
    compile(&profile).ok();
    compile(&profile.replace(" rwlk,", " rwlq,")).fails(1, &["syntax error"]);
}
