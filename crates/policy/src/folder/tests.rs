use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::*;
use crate::{PolicySet, Severity};

fn write(root: &Path, name: &str, text: &str) {
    let path = root.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[test]
fn only_policy_files_are_read() {
    let root = tempfile::tempdir().unwrap();
    let wanted = ["A.CEDAR", "a/b/é c.cedar", "tasks.toml", "tests/t.toml"];
    for name in wanted.iter().chain(&["README.md", "a/x.toml", "._a.cedar"]) {
        write(root.path(), name, "x");
    }
    symlink("..", root.path().join("a/loop")).unwrap();
    let folder = PolicyFolder::read(root.path()).unwrap();
    assert!(folder.files().keys().eq(wanted));
}

#[test]
fn a_config_map_reads_like_a_plain_folder() {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), "..2026_01_01.1/main.cedar", "x");
    symlink("..2026_01_01.1", root.path().join("..data")).unwrap();
    symlink("..data/main.cedar", root.path().join("main.cedar")).unwrap();
    let plain = PolicyFolder::from_files([("main.cedar", "x")]);
    assert_eq!(PolicyFolder::read(root.path()), plain);
}

#[test]
fn a_file_is_never_dropped_in_silence() {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), "forbids.cedar.txt", "x");
    assert!(PolicyFolder::read(root.path()).is_err());
    let root = tempfile::tempdir().unwrap();
    symlink("gone", root.path().join("forbids")).unwrap();
    assert!(PolicyFolder::read(root.path()).is_err());
}

#[test]
fn a_folder_from_the_network_is_checked() {
    let folder = PolicyFolder::from_files([("a.cedar", [0xff, 0xfe])]).unwrap();
    let json = serde_json::to_string(&folder).unwrap();
    assert_eq!(serde_json::from_str::<PolicyFolder>(&json).unwrap(), folder);
    for name in ["../a.cedar", "/a.cedar", "a.sh"] {
        assert!(serde_json::from_str::<PolicyFolder>(&json.replace("a.cedar", name)).is_err());
    }
    let huge = vec![b' '; PolicyFolder::MAX_BYTES + 1];
    assert_eq!(
        PolicyFolder::from_files([("a.cedar", huge)]),
        Err(too_large())
    );
}

const RUN: &str = "permit (principal, action == Action::\"run\", resource);";
const FORBID: &str = "// ours\nforbid (principal, action, resource in Path::\"/srv\");";
const TEST: &str = "[[test]]\naction = 'run'\nexpect = 'deny'";

/// A clean folder whose settings begin with `top`, with these files too.
fn on_disk(top: &str, files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), "main.cedar", RUN);
    write(root.path(), "tasks.toml", &format!("{top}\n[tasks.shell]"));
    for (name, text) in files {
        write(root.path(), name, text);
    }
    root
}

fn findings(root: &Path) -> Vec<(Severity, String)> {
    let found = PolicyFolder::read(root).unwrap().check().into_iter();
    found.map(|found| (found.severity, found.file)).collect()
}

#[test]
fn a_stray_file_is_a_warning_and_in_edition_2_an_error() {
    let clean = PolicyFolder::read(on_disk("", &[]).path()).unwrap();
    for (name, text) in [
        ("web/tasks.toml", "[tasks.web]"),
        ("web/tasks.toml", "[task.web]"),
        ("web/tasks.toml", ""),
        ("web/tests/t.toml", TEST),
        ("teams/tasks.toml", "[tasks.web]"),
        ("teams/web/more/tasks.toml", "[tasks.web]"),
        ("test/t.toml", TEST),
        ("ceiling.ceder", ""),
        ("a/ceiling.CDEAR", ""),
        ("more.tml", ""),
        ("ceiling.cedar.off", ""),
        ("ceiling.cedar.json", "{}"),
        ("ceiling.cedar~", ""),
        ("tasks.yaml", "tasks:"),
        ("ceiling", FORBID),
        ("ceiling_cedar", "\u{feff}@id(\"a\")\r\nforbid"),
        ("ceiling.policy", FORBID),
        ("web.conf", "# ours\n[tasks.web]"),
        ("tests/t.toml.off", TEST),
    ] {
        let root = on_disk("", &[(name, text)]);
        assert_eq!(findings(root.path()), [(Severity::Warning, name.into())]);
        assert_eq!(
            PolicyFolder::read(root.path()).unwrap().hash(),
            clean.hash()
        );
        let refusal = PolicyFolder::read(on_disk("edition = 2", &[(name, text)]).path());
        assert!(refusal.unwrap_err().message.contains(name), "{name}");
    }
}

#[test]
fn other_tools_files_are_left_alone() {
    let files = [
        ("README.md", "# Policy\n\nWe write:\n\nforbid (principal"),
        ("stockade.cedarschema", crate::SCHEMA),
        ("main.cedar~", RUN),
        ("main.cedar.orig", RUN),
        (".main.cedar.swp", RUN),
        ("#tasks.toml#", "[tasks.shell]"),
        ("index.html", "<p>"),
        ("kustomization.yaml", "resources:"),
        ("tools/pyproject.toml", "[project]\nname = 'a'"),
        (".cargo/config.toml", "[registries.ours]"),
        ("tests/run.sh", "#!/bin/sh\nstockade policy test ."),
    ];
    for top in ["", "edition = 2"] {
        let root = on_disk(top, &files);
        let _socket = std::os::unix::net::UnixListener::bind(root.path().join("socket")).unwrap();
        assert_eq!(findings(root.path()), []);
    }
}

#[test]
fn an_emptied_file_is_a_warning() {
    for (name, text) in [
        ("ceiling.cedar", ""),
        (
            "ceiling.cedar",
            "\u{feff}\r\n // forbid (principal, action, resource);\r\n",
        ),
        ("more.toml", "# [tasks.web]"),
        ("tests/t.toml", "\n"),
    ] {
        for top in ["", "edition = 2"] {
            let root = on_disk(top, &[(name, text)]);
            assert_eq!(findings(root.path()), [(Severity::Warning, name.into())]);
        }
    }
}

#[test]
fn nested_tests_run_and_travel_only_in_edition_2() {
    let nested = ("tests/web/t.toml", TEST);
    let failures = |root: &Path| {
        let json = serde_json::to_string(&PolicyFolder::read(root).unwrap()).unwrap();
        let folder: PolicyFolder = serde_json::from_str(&json).unwrap();
        let set = PolicySet::compile(&folder).unwrap();
        (
            folder.files().len(),
            set.test(&folder).unwrap().failures.len(),
        )
    };
    let (first, second) = (on_disk("", &[nested]), on_disk("edition = 2", &[nested]));
    assert_eq!(
        findings(first.path()),
        [(Severity::Warning, nested.0.into())]
    );
    assert_eq!(failures(first.path()), (2, 0));
    assert_eq!(findings(second.path()), []);
    assert_eq!(failures(second.path()), (3, 1));

    assert!(PolicyFolder::from_files([nested]).is_err());
    // A draft with a mistake further down is still of its edition, so the mistake can be shown.
    assert!(PolicyFolder::from_files([nested, ("a.toml", "edition = 2\n[tasks")]).is_ok());
}

#[test]
fn an_edition_that_is_not_known_is_an_error() {
    for top in ["edition = 1", "edition = 3", "edition = '2'", "editon = 2"] {
        let root = on_disk(top, &[]);
        assert_eq!(
            findings(root.path()),
            [(Severity::Error, "tasks.toml".into())]
        );
    }
}

#[test]
fn a_link_never_discloses_a_file_that_is_no_policy() {
    for (link, target, text) in [
        ("a.cedar", "outside/key", "hunter2\n"),
        ("a.cedar", "outside/a.cedar", "// x\n\"hunter2\";"),
        ("a.cedar", "outside/key", "hunter2\0\0"),
        ("a.toml", "outside/a.toml", "hunter2 = 1"),
        (
            "a.toml",
            "outside/a.toml",
            "[registries.npm]\ntoken = 'hunter2'",
        ),
        ("a.toml", "inside/.env", "KEY=hunter2"),
        ("tests/a.toml", "outside/a.toml", "token = 'hunter2'"),
        ("tests/a.toml", "outside/a.toml", "test = 'hunter2'"),
    ] {
        let (root, outside) = (on_disk("", &[("tests/t.toml", TEST)]), on_disk("", &[]));
        let home = if target.starts_with("inside") {
            &root
        } else {
            &outside
        };
        write(home.path(), target, text);
        symlink(home.path().join(target), root.path().join(link)).unwrap();
        assert_eq!(findings(root.path()), [(Severity::Error, link.into())]);
        let folder = PolicyFolder::read(root.path()).unwrap();
        let shown = format!("{:?} {:?}", folder.check(), folder.reformatted());
        let sent = folder.files().values().map(|b| String::from_utf8_lossy(b));
        assert!(
            !(shown + &sent.collect::<String>()).contains("hunter2"),
            "{text}"
        );
        // Tests play no part in a run.
        assert_eq!(
            PolicySet::compile(&folder).is_ok(),
            link.starts_with("tests/")
        );
    }
}

#[test]
fn links_to_valid_files_outside_still_count() {
    let probe = "[probes.p]\ntask = 'shell'\ncontrol = 'web'\ncommand = ['true']\n[tasks.web]";
    let files = [
        ("ceiling.cedar", FORBID),
        ("web.toml", probe),
        ("tests/t.toml", TEST),
    ];
    let (linked, plain) = (on_disk("", &[]), on_disk("", &files));
    for name in ["ceiling.cedar", "web.toml", "tests"] {
        symlink(plain.path().join(name), linked.path().join(name)).unwrap();
    }
    assert_eq!(
        PolicyFolder::read(linked.path()),
        PolicyFolder::read(plain.path())
    );
    assert_eq!(findings(linked.path()), []);
}

#[test]
fn a_teams_files_count_only_in_edition_2_and_only_if_it_is_defined() {
    let files = [("teams/web/tasks.toml", "[tasks.a]")];
    let found = |top| findings(on_disk(top, &files).path());
    assert_eq!(found(""), [(Severity::Warning, files[0].0.into())]);
    assert_eq!(found("edition = 2"), [(Severity::Error, files[0].0.into())]);
    assert_eq!(found("edition = 2\n[teams.web]"), []);

    // Rules in such a folder were always the top's, and stay so in the first edition alone.
    for name in ["teams/web/a.cedar", "teams/a.cedar", "Teams/data/a.cedar"] {
        let found = |top| findings(on_disk(top, &[(name, FORBID)]).path());
        assert_eq!(found(""), []);
        let refusal = [(Severity::Error, name.into())];
        assert_eq!(found("edition = 2\n[teams.data]"), refusal);
    }
}

#[test]
fn a_link_in_a_teams_folder_cannot_take_over_anothers_files() {
    for (link, target, is_allowed) in [
        ("teams/web/mine", "../../tests", false),
        ("teams/web/mine", "../zoo", false),
        ("teams/web/b.cedar", "../../main.cedar", false),
        ("teams/api", "../tests", false),
        ("teams/web/b.cedar", "a.cedar", true),
    ] {
        let files = [
            ("tests/t.toml", TEST),
            ("teams/web/a.cedar", FORBID),
            ("teams/zoo/a.cedar", FORBID),
        ];
        let root = on_disk("edition = 2\n[teams.web]\n[teams.zoo]", &files);
        symlink(target, root.path().join(link)).unwrap();
        match PolicyFolder::read(root.path()) {
            Ok(folder) => assert!(is_allowed && folder.files().contains_key(link), "{target}"),
            Err(refusal) => assert!(!is_allowed && refusal.message.contains(link), "{refusal}"),
        }
    }
}
