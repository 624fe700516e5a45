//! `--out`, Cedar's `release`, and the quarantine.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use super::place::{Place, everywhere, listed, tree};
use crate::harness::{Finish, Ran};

const FORMULA: &str = r"printf 'a,b\n1,=1+1\n'";

#[test]
fn ordinary_files_are_delivered_and_listed() {
    everywhere("", |place| {
        let script = r"cd /output; mkdir -p a/b empty; printf 'n,phone\n-5,+1 555 010 0199\n' >a/b/t.csv
                       seq 200000 >big; : >nothing; echo hi >$'new\nline\e'; echo x >$'\xff'";
        let ran = place.bash(&["--json", "--out", &place.path("out")], script);
        ran.ok();
        assert_eq!(
            tree(place.path("out")),
            [
                "a/b/t.csv",
                "big",
                "empty/",
                "new\nline\x1b",
                "nothing",
                "\u{fffd}"
            ]
        );
        let sum = Command::new("sha256sum")
            .arg(place.path("out/big"))
            .finish();
        assert_eq!(
            listed(&ran.json(), "big"),
            json!({"path": "big", "bytes": 1_288_895, "sha256": sum.ok()[..64], "released": true, "findings": []})
        );
    });
}

#[test]
fn each_kind_of_finding_is_withheld_until_a_permit_releases_it() {
    let script = format!(
        "cd /output; echo fine >fine; {FORMULA} >formula.csv; echo '<svg onload=a>' >script; cp /bin/true executable
         python3 -c 'import pickle; pickle.dump([1], open(\"pickle\", \"wb\"))'; echo ls >.envrc
         printf 'ghp_%s' $(seq 1000 1008 | tr -d '\n') >secret; seq 999 | gzip | head -c 99 >opaque
         cp /workspace/macro.xlsm macro"
    );
    let workbook = concat!(env!("CARGO_MANIFEST_DIR"), "/../scan/fixtures/macro.xlsm");
    let place = Place::local("");
    let run = |flags: &[&str]| {
        place.bash(
            &[
                &["--json", "--in", workbook, "--out", &place.path("out")],
                flags,
            ]
            .concat(),
            &script,
        )
    };
    let ran = run(&[]);
    assert_eq!((ran.code, &ran.json()["status"]), (123, &json!("exited")));
    assert_eq!(tree(place.path("out")), ["fine"]);
    let kinds = [
        "secret",
        "formula",
        "script",
        "macro",
        "executable",
        "autorun",
        "pickle",
        "opaque",
    ];
    for kind in kinds {
        let path = match kind {
            "formula" => "formula.csv",
            "autorun" => ".envrc",
            _ => kind,
        };
        let finding = &listed(&ran.json(), path)["findings"][0];
        assert_eq!(finding["kind"], kind);
        assert!(
            finding["advice"]
                .as_str()
                .unwrap()
                .contains(&format!("Finding::\"{kind}\"")),
            "{finding}"
        );
    }
    run(&kinds.map(|kind| ["--release", kind]).concat()).ok();
    assert_eq!(tree(place.path("out")).len(), 9);
}

#[test]
fn cedar_decides_each_finding_by_its_path() {
    let cedar = r#"
        permit (principal, action == Action::"release", resource == Finding::"formula") when { context.path like "sheets/*" };
        @advice("Never payroll.")
        forbid (principal, action == Action::"release", resource) when { context.path like "*payroll*" };"#;
    everywhere(cedar, |place| {
        let script = format!(
            "cd /output; mkdir sheets; {FORMULA} | tee other.csv sheets/payroll.csv >sheets/a.csv"
        );
        let ran = place.bash(&["--out", &place.path("out")], &script);
        ran.fails(
            123,
            &[
                "withheld other.csv: formula",
                "line 2, column 2",
                "Never payroll.",
            ],
        );
        assert_eq!(tree(place.path("out")), ["sheets/a.csv"]);
        assert_eq!(place.bash(&[], &format!("{script}; exit 3")).code, 3);
    });
}

#[test]
fn an_administrator_fetches_a_withheld_file() {
    everywhere("", |place| {
        let result = place
            .bash(
                &["--json"],
                &format!("({FORMULA}; seq 99999) >/output/t.csv"),
            )
            .json();
        let (run, copy) = (result["id"].as_str().unwrap(), place.path("copy"));
        let quarantine =
            |arguments: &[&str]| place.stockade().arg("quarantine").args(arguments).finish();
        assert!(quarantine(&["list"]).ok().contains(run));
        assert_eq!(
            quarantine(&["list", run, "--json"]).json(),
            result["outputs"]
        );
        quarantine(&["fetch", run, "other", &copy]).fails(125, &["does not hold"]);
        quarantine(&["fetch", run, "t.csv", &copy]).ok();
        assert_eq!(
            Command::new("sha256sum").arg(&copy).finish().ok()[..64],
            result["outputs"][0]["sha256"]
        );
        if place.is_fleet() {
            let token = place
                .stockade()
                .args(["token", "create", "caller", "--role", "run"])
                .finish();
            let mut fetch = place.stockade();
            fetch.env("STOCKADE_TOKEN", token.ok()).args([
                "quarantine",
                "fetch",
                run,
                "t.csv",
                &copy,
            ]);
            fetch.finish().fails(125, &["needs the role `admin`"]);
        }
    });
}

#[test]
fn links_fifos_and_deep_trees_neither_hang_nor_escape() {
    everywhere("", |place| {
        let decoy = place.decoys.file("decoy", "host");
        let script = format!(
            "cd /output; ln -s {decoy} link; ln -s / root; mkfifo fifo; mkdir locked; echo kept >locked/file
             python3 -c 'import os\nfor _ in range(3000): os.mkdir(\"d\"); os.chdir(\"d\")'; chmod 0 locked/file locked ."
        );
        let ran = place.bash(&["--out", &place.path("out")], &script);
        ran.fails(
            123,
            &[
                "link: opaque: a symbolic link",
                "fifo: opaque: a FIFO",
                "128 levels",
            ],
        );
        assert_eq!(tree(place.path("out")), ["locked/file"]);
    });
}

#[test]
fn nothing_is_written_through_a_link_in_the_output_folder() {
    let place = Place::local("");
    let (decoy, out) = (
        place.decoys.file("outside/decoy", "host"),
        place.decoys.folder("out"),
    );
    place.decoys.link("out/folder", place.path("outside"));
    place.decoys.link("out/file", &decoy);
    let ran = place.bash(
        &["--out", &out],
        "cd /output; mkdir folder; echo task | tee file folder/decoy later",
    );
    ran.fails(125, &["folder/decoy", "as a file or a link"]);
    assert_eq!(fs::read_to_string(decoy).unwrap(), "host");
    assert_eq!(
        ["file", "later"].map(|name| fs::read_to_string(format!("{out}/{name}")).unwrap()),
        ["task\n"; 2]
    );
}

#[test]
fn only_a_released_program_may_run_and_none_is_setuid() {
    everywhere(
        r#"permit (principal, action == Action::"release", resource == Finding::"executable");"#,
        |place| {
            place
                .bash(
                    &["--out", &place.path("out")],
                    "cd /output; cp /bin/true program; echo ls >text; chmod 6777 *",
                )
                .ok();
            let mode = |name| fs::metadata(place.path(name)).unwrap().permissions().mode() & 0o7100;
            assert_eq!([mode("out/program"), mode("out/text")], [0o100, 0]);
        },
    );
}

#[test]
fn the_output_limit_covers_streams_and_files_by_their_apparent_size() {
    everywhere("", |place| {
        let run = |script| -> Ran {
            place.bash(&["--output", "100KiB", "--out", &place.path("out")], script)
        };
        run("head -c 60K /dev/zero >/output/fits").ok();
        run("head -c 60K /dev/zero | tee /output/second")
            .fails(137, &["output limit of 100KiB", "withheld second"]);
        run("truncate -s 1T /output/hole; echo a >/output/small").fails(137, &["withheld hole"]);
        assert_eq!(tree(place.path("out")), ["fits", "small"]);
    });
}

#[test]
fn outputs_are_read_only_once_every_process_is_dead() {
    let place = Place::local("");
    let script = format!("cd /output; {FORMULA} >/tmp/bad; echo 1,2 >/tmp/good; cp /tmp/good t.csv
                          (while :; do cp /tmp/bad /tmp/next; mv /tmp/next t.csv; cp /tmp/good t.csv; done) & sleep 0.05");
    for _ in 0..5 {
        let result = place
            .bash(&["--json", "--out", &place.path("out")], &script)
            .json();
        assert_eq!(result["status"], "exited");
        assert!(
            !fs::read_to_string(place.path("out/t.csv"))
                .unwrap_or_default()
                .contains('=')
        );
    }
}

#[test]
fn a_wrong_destination_is_refused_before_the_task_starts() {
    let place = Place::local("");
    let file = place.decoys.file("file", "");
    for flags in [
        ["--out", &file],
        ["--patch", &place.path("absent/patch")],
        ["--patch", &place.path("")],
    ] {
        let ran = place.bash(&flags, "echo started");
        ran.fails(125, &["cannot write"]);
        assert_eq!(ran.stdout, "");
    }
}

#[test]
fn a_terminal_shows_progress() {
    everywhere("", |place| {
        place.decoys.file("in/big", vec![b'a'; 2 << 20]);
        let mut command =
            place.wrapped(&["python3", "-c", "import pty, sys; pty.spawn(sys.argv[1:])"]);
        command.env("TERM", "xterm").args([
            "run",
            "--in",
            &place.path("in"),
            "--out",
            &place.path("out"),
            "--",
            "cp",
            "big",
            "/output",
        ]);
        let shown = command.finish().stdout;
        assert!(
            shown.contains("receiving") && shown.contains("/2.00 MiB"),
            "{shown:?}"
        );
        assert_eq!(shown.contains("sending"), place.is_fleet(), "{shown:?}");
    });
}

#[test]
fn an_output_larger_than_the_agents_memory_streams_through() {
    const MEBIBYTES: u64 = 100;
    let peak = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True)\n\
                print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)";
    let place = Place::builtin();
    let script = format!("cd /output; truncate -s {MEBIBYTES}M big; seq 2000 | split -l 1 -a 4");
    let mut command = place.wrapped(&["python3", "-c", peak]);
    let ran = command
        .args([
            "run",
            "--out",
            &place.path("out"),
            "--",
            "sh",
            "-c",
            &script,
        ])
        .finish();
    assert!(ran.ok().parse::<u64>().unwrap() < MEBIBYTES, "{ran:?}");
    assert_eq!(tree(place.path("out")).len(), 2001);
    assert_eq!(
        fs::metadata(place.path("out/big")).unwrap().len(),
        MEBIBYTES << 20
    );
}
