//! `run --trace`.

use crate::harness::{Decoys, Finish, run, set_mode, stockade};

/// The action and resource of each denial, with the decoys' folder written as `~`.
fn denials(files: &Decoys, flags: &[&str], script: &str) -> Vec<String> {
    let script = format!(
        "{{ {}; }} 2>/dev/null; true",
        script.replace('~', &files.path(""))
    );
    let result = run(&[flags, &["--json"]].concat(), &script).json();
    assert_eq!(result["exit_code"], 0, "{result}");
    let show = |denial: &serde_json::Value| {
        format!(
            "{} {}",
            denial["action"].as_str().unwrap(),
            denial["resource"].as_str().unwrap()
        )
    };
    let listed = result["denials"].as_array().unwrap().iter();
    listed
        .map(|denial| show(denial).replace(&files.path(""), "~"))
        .collect()
}

#[test]
fn what_was_not_granted_is_reported_and_what_does_not_exist_is_not() {
    let files = Decoys::new();
    for name in ["closed/a", "closed/b", "open/c", "open/tool"] {
        set_mode(files.file(name, "#!/bin/sh\n"), 0o755);
    }
    files.folder("listed");
    let script = "cat ~/closed/a ~/closed/absent ~/open/c /etc/passwd; ls ~/listed; cd ~/open; ./tool; echo >c; echo >new
        ln -s ~/closed/b /tmp/link; cat /tmp/link; mkdir -p /tmp/d/e; python3 -c 'import json, tempfile; tempfile.mkstemp()'";
    let open = files.path("open");
    let expected = [
        "read ~/closed/a",
        "read ~/listed",
        "execute ~/open/tool",
        "write ~/open/c",
        "write ~/open",
        "read ~/closed/b",
    ];
    assert_eq!(
        denials(&files, &["--trace", "--read", &open], script),
        expected
    );
    assert_eq!(denials(&files, &["--read", &open], script), [""; 0]);
}

#[test]
fn a_file_in_the_hosts_tmp_is_reported_until_it_is_granted() {
    let files = Decoys::beneath("/tmp");
    let file = files.file("a", "");
    assert_eq!(
        denials(&files, &["--trace"], "cat ~/a; echo >~/b"),
        ["read ~/a", "write ~"]
    );
    assert_eq!(
        denials(&files, &["--trace", "--read", &file], "cat ~/a"),
        [""; 0]
    );
}

/// The C library makes a different call for this on each architecture.
#[test]
fn a_rename_is_reported_until_it_is_granted() {
    let files = Decoys::new();
    files.file("open/a", "");
    let open = files.path("open");
    let script = r#"python3 -c 'import os; os.rename("~/open/a", "~/open/b")'"#;
    let with = |grant| denials(&files, &["--trace", grant, &open], script);
    assert_eq!(with("--read"), ["write ~/open"]);
    assert_eq!(with("--write"), [""; 0]);
}

#[test]
fn a_forbid_is_named_with_its_advice() {
    let files = Decoys::new();
    let folder = files.policies(r#"@id("no-env") @advice("Ask.") forbid (principal, action, resource in Path::"/workspace/.env");"#);
    let ran = run(
        &[
            "--trace",
            "--policies",
            &folder,
            "--in",
            &files.file("in/.env", "A=1"),
        ],
        "cat .env",
    );
    assert!(
        ran.stderr
            .contains("read /workspace/.env is denied: it is forbidden by `no-env`\nhint: Ask."),
        "{ran:?}"
    );
}

#[test]
fn the_command_itself_is_reported() {
    let files = Decoys::new();
    let tool = files.file("tool", "#!/bin/sh\n");
    let ran = stockade().args(["run", "--trace", "--", &tool]).finish();
    ran.fails(127, &[&format!("execute {tool} is denied")]);
}
