//! `--patch`.

use std::fs;
use std::process::Command;

use super::place::{Place, everywhere, listed};
use crate::harness::Finish;

/// A repository in the folder `repo`, with one commit and one ignored file that is not in it.
fn repository(place: &Place) -> String {
    let setup = r"git init -q; seq 100 >text; printf 'a\0b' >binary; echo x | tee gone mode becomes-folder tracked.log
                  mkdir old; echo y >old/file; printf '*.log\nbuild/\n' >.gitignore; ln -s text link; git add -Af
                  git -c user.name=test -c user.email=test@decoy.invalid commit -qm first; echo z >untracked.log";
    let folder = place.decoys.folder("repo");
    host(&folder, setup);
    folder
}

fn host(folder: &str, script: &str) -> String {
    let mut command = Command::new("bash");
    command
        .args(["-ec", script])
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .current_dir(folder)
        .finish()
        .ok()
        .to_owned()
}

#[test]
fn git_applies_the_patch_and_gets_the_tasks_tree() {
    everywhere("", |place| {
        let repo = repository(place);
        let edits = r"sed -i 's/^5$/five/; $d' text; head -c 999 /bin/true | tail -c 900 >>binary; rm gone becomes-folder
                      chmod +x mode; mkdir becomes-folder build; touch becomes-folder/empty; mv old new; ln -sfn mode link
                      printf 'no end' >$'odd name\n'; echo more | tee -a tracked.log untracked.log new.log >build/out
                      git add -A; git write-tree";
        let ran = place.bash(&["--in", &repo, "--patch", &place.path("patch")], edits);
        assert_eq!(host(&repo, "git status --porcelain"), "");
        assert_eq!(
            host(&repo, "git apply ../patch; git add -A; git write-tree"),
            ran.ok()
        );
        assert_eq!(
            host(
                &repo,
                "cat untracked.log; ls new.log build 2>/dev/null || true"
            ),
            "z"
        );
    });
}

#[test]
fn a_linked_worktree_keeps_edits_to_tracked_files_that_a_rule_names() {
    everywhere("", |place| {
        host(&repository(place), "git worktree add -q ../linked");
        let (linked, patch) = (place.path("linked"), place.path("patch"));
        let edits = "echo more | tee -a tracked.log new.log";
        place
            .bash(&["--in", &linked, "--patch", &patch], edits)
            .ok();
        let status = host(
            &linked,
            "git apply ../patch; git status --porcelain --ignored",
        );
        assert_eq!(status, "M tracked.log");
    });
}

#[test]
fn findings_are_withheld_file_by_file() {
    everywhere("", |place| {
        let repo = repository(place);
        let edits = "echo fine >>text; echo ls | tee .envrc >.git/hooks/pre-commit; ln -s /decoy out; cp /bin/true tool";
        let ran = place.bash(
            &["--json", "--in", &repo, "--patch", &place.path("patch")],
            edits,
        );
        assert_eq!(ran.code, 123);
        for (path, kind) in [
            (".envrc", "autorun"),
            ("out", "opaque"),
            ("tool", "executable"),
        ] {
            assert_eq!(listed(&ran.json(), path)["findings"][0]["kind"], kind);
        }
        assert_eq!(
            host(
                &repo,
                "git apply ../patch; git status --porcelain; test ! -e .git/hooks/pre-commit"
            ),
            "M text"
        );

        let run = ran.json()["id"].as_str().unwrap().to_owned();
        place
            .stockade()
            .args([
                "quarantine",
                "fetch",
                "--patch",
                &run,
                ".envrc",
                &place.path("part"),
            ])
            .finish()
            .ok();
        assert_eq!(host(&repo, "git apply ../part; cat .envrc"), "ls");
    });
}

#[test]
fn a_patch_comes_after_a_failure_or_a_timeout_and_without_inputs() {
    everywhere("", |place| {
        let patch = place.path("patch");
        for (script, limit, code) in [("exit 7", "60s", 7), ("sleep 60", "2s", 124)] {
            let ran = place.bash(
                &["--patch", &patch, "--wall-time", limit],
                &format!("echo {code} >made; {script}"),
            );
            assert_eq!(ran.code, code, "{ran:?}");
            assert!(
                fs::read_to_string(&patch)
                    .unwrap()
                    .ends_with(&format!("\n+{code}\n"))
            );
        }
        place.bash(&["--patch", &patch], "true").ok();
        assert_eq!(fs::read(&patch).unwrap(), b"");
    });
}

#[test]
fn a_forbidden_input_never_shows_in_the_patch() {
    everywhere(
        r#"forbid (principal, action, resource in Path::"/workspace/config/private");"#,
        |place| {
            place.decoys.file("in/config/private", "unseen\n");
            place.decoys.file("in/config/public", "seen\n");
            place
                .bash(
                    &["--in", &place.path("in"), "--patch", &place.path("patch")],
                    "rm -f config/*; mv config moved; true",
                )
                .ok();
            let patch = fs::read_to_string(place.path("patch")).unwrap();
            assert!(
                patch.contains("-seen") && !patch.contains("private"),
                "{patch}"
            );
        },
    );
}
