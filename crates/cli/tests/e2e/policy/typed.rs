//! The built-in typed tasks, with real programs and archives.

use std::fs;
use std::process::Command;

use crate::harness::{Decoys, Finish, Ran, stockade};

fn task(files: &Decoys, name: &str, params: &[&str]) -> Ran {
    let mut command = stockade();
    command.args([
        "run",
        "--task",
        name,
        "--in",
        &files.folder("in"),
        "--out",
        &files.path("out"),
    ]);
    command.args(params.iter().flat_map(|param| ["--param", param]));
    command.env("XDG_STATE_HOME", files.path("state")).finish()
}

#[test]
fn a_value_stays_data() {
    let files = Decoys::new();
    files.file("in/-a b/$(id).txt", "one\n--version; $(id)\n");
    assert_eq!(
        task(&files, "search", &["pattern=--version"]).ok(),
        "./-a b/$(id).txt:2:--version; $(id)"
    );
    assert_eq!(task(&files, "list-files", &["depth=1"]).ok(), "./-a b");
    assert_eq!(
        task(&files, "read-file", &["path=-a b/$(id).txt"]).ok(),
        "one\n--version; $(id)"
    );
    task(&files, "list-files", &["dir=-delete"]).fails(125, &["parameter `dir`"]);
    task(&files, "read-file", &["path=../etc/passwd"]).fails(125, &["parameter `path`"]);
}

#[test]
fn scripts_run() {
    let files = Decoys::new();
    files.file("in/a.py", "print(6 * 7)");
    files.file("in/a.js", "console.log(6 * 7)");
    assert_eq!(task(&files, "python", &["script=a.py"]).ok(), "42");
    assert_eq!(task(&files, "node", &["script=a.js"]).ok(), "42");
}

fn python(files: &Decoys, script: &str) {
    Command::new("python3")
        .args(["-c", script])
        .current_dir(files.folder("in"))
        .finish()
        .ok();
}

#[test]
fn archives_unpack_without_running_their_neighbours() {
    for (format, name) in [
        ("zip", "a:b.zip"),
        ("tar", "a:b.tar"),
        ("gztar", "a:b.tar.gz"),
        ("xztar", "a:b.tar.xz"),
    ] {
        let files = Decoys::new();
        files.file("tree/d/f.txt", format);
        python(
            &files,
            &format!("import shutil; shutil.make_archive('a:b', '{format}', '../tree')"),
        );
        files.file(
            "in/zipfile.py",
            "raise SystemExit('imported from the workspace')",
        );
        task(&files, "unpack", &[&format!("archive={name}")]).ok();
        assert_eq!(
            fs::read_to_string(files.path("out/d/f.txt")).unwrap(),
            format
        );
    }
}

#[test]
fn an_archive_member_cannot_leave_the_output() {
    let files = Decoys::new();
    let decoy = files.folder("decoy");
    python(
        &files,
        &format!(
            "import io, tarfile, zipfile
with tarfile.open('a.tar', 'w') as tar, zipfile.ZipFile('a.zip', 'w') as zip:
    link = tarfile.TarInfo('link'); link.type = tarfile.SYMTYPE; link.linkname = '{decoy}'
    tar.addfile(link)
    for name in ['fine', '../decoy/a', '{decoy}/b', 'link/c']:
        tar.addfile(tarfile.TarInfo(name), io.BytesIO()); zip.writestr(name, '')"
        ),
    );
    for archive in ["archive=a.tar", "archive=a.zip"] {
        let ran = task(&files, "unpack", &[archive]);
        assert!(fs::exists(files.path("out/fine")).unwrap(), "{ran:?}");
        assert_eq!(fs::read_dir(&decoy).unwrap().count(), 0);
        fs::remove_dir_all(files.path("out")).unwrap();
    }
}
