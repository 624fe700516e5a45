//! Callers that pin the CA, in a fleet that the previous version founded.

use std::fs;
use std::process::Command;

use crate::fleet::namespace::Namespace;
use crate::fleet::rig::{Caller, Daemon, daemon};
use crate::harness::{Decoys, Finish, stockade};
use crate::upgrade::COMMITTED;

#[test]
fn a_caller_with_an_earlier_ca_works_until_the_rotation_is_finished() {
    let (files, host) = (Decoys::new(), Namespace::new());
    let unpack = ["-xf", COMMITTED, "-C", &files.path(""), "./sled/backup"];
    Command::new("tar").args(unpack).finish().ok();
    let (backup, data) = (files.path("sled/backup"), files.path("server"));
    let restore = ["restore", &backup, "--data", &data];
    stockade().args(restore).finish().ok();
    // Only an address beyond loopback gets TLS. Nothing leads into this namespace.
    let server = daemon(&["server", "--data", &data, "--listen", "0.0.0.0:0"]);
    let server = Daemon::start(&mut host.enter(&server), files.path("server.log"));
    let admin = Caller::from_env_file(&files.path("server/env"));
    let call = |args: &[&str]| host.enter(&admin.command(args)).finish();
    let pin = |name| files.file(name, call(&["fleet", "ca"]).stdout);
    let accepted_by = |ca: &str| {
        let mut ours = admin.command(&["fleet", "list"]);
        let mut curl = Command::new("curl");
        curl.args(["-fsS", "--noproxy", "*", "--cacert", ca]);
        curl.arg(format!("{}/healthz", server.name));
        [ours.env("STOCKADE_CA", ca), &mut curl].map(|client| host.enter(client).finish().code == 0)
    };

    let first = pin("first.pem");
    call(&["fleet", "rotate-ca"]).ok();
    let second = pin("second.pem");
    for _ in 0..3 {
        call(&["fleet", "rotate-ca"]).ok();
    }
    call(&["fleet", "rotate-ca"]).fails(125, &["unfinished", "--finish"]);
    let last = pin("last.pem");
    let written = fs::read(files.path("server/ca.pem")).unwrap();
    assert_eq!(written, fs::read(&last).unwrap());
    for ca in [&first, &second, &last] {
        assert_eq!(accepted_by(ca), [true; 2], "{ca}");
    }
    call(&["fleet", "rotate-ca", "--finish", "--force"]).ok();
    for ca in [&first, &second, &last] {
        assert_eq!(accepted_by(ca), [*ca == last; 2], "{ca}");
    }
}
