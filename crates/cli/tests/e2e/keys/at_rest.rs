//! Encrypted backups, and wrapped keys.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;

use super::{age_key, plain_keys, stolen};
use crate::fleet::rig::{Daemon, Fleet, daemon, http_client};
use crate::harness::{Decoys, Finish, stockade};

#[test]
fn an_encrypted_backup_opens_only_with_a_recipients_key() {
    let mut fleet = Fleet::start(&[]);
    let (ann, files) = (fleet.admin.user("ann", &[]), Decoys::new());
    let [(key, public), (spare_key, spare), (wrong, _)] =
        ["key", "spare", "wrong"].map(|name| age_key(&files, name));
    let (backup, list) = (files.path("backup"), format!("# the safe\n{spare}\n"));
    let take = [
        "backup",
        &backup,
        "-r",
        &public,
        "-R",
        &files.file("list", list),
    ];
    fleet.admin.call(&take).ok();
    fleet.admin.await_event("backup_taken", &public);
    let bytes = fs::read(&backup).unwrap();
    assert!(!String::from_utf8_lossy(&bytes).contains("authority"));

    let restore = |file: &str, flags: &[&str]| {
        let args = ["restore", file, "--data", &files.path("restored")];
        stockade().args(args).args(flags).finish()
    };
    restore(&backup, &[]).fails(125, &["is encrypted", "--identity"]);
    restore(&backup, &["-i", &wrong]).fails(125, &["not encrypted for any"]);
    restore(&backup, &["-i", &files.path("list")]).fails(125, &["AGE-SECRET-KEY"]);
    let cut = files.file("cut", &bytes[..bytes.len() - 1]);
    restore(&cut, &["-i", &key]).fails(125, &["cut short or altered"]);
    assert!(!fs::exists(files.path("restored")).unwrap());

    // From the stopped server's folder, out through the real `age`, and back in through it.
    fleet.server.stop(Signal::SIGTERM);
    let data = fleet.files.path("server");
    stockade().args(take).args(["--data", &data]).finish().ok();
    let again = files.path("again");
    let script = format!("age -d -i {spare_key} {backup} | age -r {public} -o {again}");
    let shell = ["-o", "pipefail", "-c", &script];
    Command::new("bash").args(shell).finish().ok();
    fs::remove_dir_all(&data).unwrap();
    let restore = ["restore", &again, "--data", &data, "-i", &wrong, "-i", &key];
    stockade().args(restore).finish().ok();
    fleet.restart(Signal::SIGTERM);
    ann.call(&["runs", "list"]).ok();
}

#[test]
fn a_mistaken_request_for_encryption_gives_no_plain_backup() {
    let fleet = Fleet::start(&[]);
    let (backup, (key, public)) = (fleet.files.path("backup"), age_key(&fleet.files, "key"));
    let take = |flags: &[&str]| fleet.admin.call(&[&["backup", &backup], flags].concat());
    take(&["-r", ""]).fails(125, &["age-keygen -y"]);
    take(&["-R", &fleet.files.file("empty", "# nobody\n")]).fails(125, &["1 to 64"]);
    let private = take(&["-R", &key]);
    private.fails(125, &["not an X25519 public key"]);
    assert!(!private.stderr.contains("SECRET-KEY"));
    assert!(!fs::exists(&backup).unwrap());

    for (query, status) in [
        (format!("recipients={public}"), 200),
        (format!("recipient={public}"), 400),
        ("recipients=".into(), 422),
    ] {
        let request = http_client().get(format!("{}/v1/backup?{query}", fleet.admin.server));
        let response = request.bearer_auth(&fleet.admin.token).send().unwrap();
        assert_eq!(response.status(), status, "{query}");
    }
}

#[test]
fn a_refused_backup_or_restore_leaves_the_folder_as_it_was() {
    let (fleet, files) = (Fleet::start(&[]), Decoys::new());
    let (backup, data) = (files.path("backup"), files.path("data"));
    fleet.admin.call(&["backup", &backup]).ok();
    let restore = || {
        stockade()
            .args(["restore", &backup, "--data", &data])
            .finish()
    };
    // Version 0.1.0 kept its database in this file.
    files.file("data/store/db", "");
    restore().fails(125, &["not empty"]);
    let store = files.path("data/store");
    assert_eq!(fs::read_dir(&store).unwrap().count(), 1);

    fs::remove_dir_all(&store).unwrap();
    restore().ok();
    let copy = |name: &str| {
        stockade()
            .args(["backup", &files.path(name), "--data", &data])
            .finish()
    };
    copy("own").ok();
    if crate::harness::is_root() {
        std::os::unix::fs::chown(&store, Some(54321), None).unwrap();
        copy("another's").fails(125, &["belongs to user 54321"]);
    }
}

#[test]
fn wrapped_keys_are_in_no_backup_and_need_their_key_to_start() {
    let mut fleet = Fleet::start(&[]);
    let node = fleet.add_node("a", &[]);
    let documents = stolen(&fleet);
    let before = plain_keys(&documents);
    assert_eq!(before.len(), 3);
    assert!(!documents["fleet"].contains("signing_key"));
    let [old, new] = ["o", "n"].map(|name| fleet.files.file(name, name.repeat(32)));

    fleet.restart_with(&["--wrapping-key", &old]);
    let text = String::from_iter(stolen(&fleet).into_values());
    assert!(before.iter().all(|key| !text.contains(key)));
    fleet.admin.await_event("keys_wrapped", "by the key");
    for rotation in [
        ["fleet", "rotate-ca"],
        ["fleet", "rotate-key"],
        ["audit", "rotate-key"],
    ] {
        fleet.admin.call(&rotation).ok();
    }
    assert!(plain_keys(&stolen(&fleet)).is_empty());

    fleet.restart_with(&["--wrapping-key", &new, "--wrapping-key", &old]);
    fleet.server.stop(Signal::SIGTERM);
    let (data, absent) = (fleet.files.path("server"), fleet.files.path("absent"));
    for (flags, why) in [
        (&[][..], "which this server was not given"),
        (&["--wrapping-key", &old], "which this server was not given"),
        (&["--wrapping-key", &absent], "there is no wrapping key"),
    ] {
        let mut server = daemon(&["server", "--data", &data, "--listen", "127.0.0.1:0"]);
        let log = fleet.files.file("refused.log", "");
        Daemon::spawn(server.args(flags).env("NO_COLOR", "1"), log).fails_with(why);
    }
    fleet.restart_with(&["--wrapping-key", &new]);
    let revision = fleet.push("");
    fleet.admin.await_state(&node.name, "ready");
    assert_eq!(fleet.admin.result(&[], "true")["revision"], revision);
    fleet.admin.call(&["audit", "verify"]).ok();
}
