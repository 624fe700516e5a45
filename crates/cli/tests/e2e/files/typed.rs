//! The built-in typed tasks, with honest and with hostile parameters.

use std::process::Command;

use super::place::{Place, tree};
use crate::harness::{Finish, Ran};

fn with_builtin_policy(test: impl Fn(&Place)) {
    for place in [Place::builtin(), Place::builtin().with_fleet()] {
        place.decoys.file("outside", "host");
        place.decoys.file("in/docs/a.txt", "one\n--two $(id)\n");
        place.decoys.file("in/-n", "dash");
        place.decoys.link("in/inside", "docs/a.txt");
        place.decoys.link("in/system", "/usr");
        place.decoys.link("in/docs/up", "../../etc");
        place.decoys.link("in/host", place.path("outside"));
        test(&place);
    }
}

fn task(place: &Place, name: &str, more: &[&str]) -> Ran {
    place
        .stockade()
        .args(["run", "--in", &place.path("in"), "--task", name])
        .args(more)
        .finish()
}

#[test]
fn the_builtin_tasks_do_their_work() {
    with_builtin_policy(|place| {
        let with = |name, param: &str| {
            task(
                place,
                name,
                &["--param", param, "--out", &place.path("out")],
            )
        };
        assert_eq!(
            with("search", r"pattern=--two \$\(id").ok(),
            "./docs/a.txt:2:--two $(id)"
        );
        assert!(with("list-files", "dir=docs").ok().contains("docs/a.txt"));
        assert_eq!(with("read-file", "path=inside").ok(), "one\n--two $(id)");
        assert_eq!(with("read-file", "path=-n").ok(), "dash");
        for (name, script) in [("python", "print(6 * 7)"), ("node", "console.log(6 * 7)")] {
            place.decoys.file("in/script", script);
            assert_eq!(with(name, "script=script").ok(), "42");
        }
        let pack = "tar czf a.tgz docs/a.txt; zip -q a.zip script";
        Command::new("sh")
            .args(["-ec", pack])
            .current_dir(place.path("in"))
            .finish()
            .ok();
        with("unpack", "archive=a.tgz").ok();
        with("unpack", "archive=a.zip").ok();
        assert_eq!(tree(place.path("out")), ["docs/a.txt", "script"]);
    });
}

#[test]
fn a_hostile_parameter_is_refused_by_name() {
    with_builtin_policy(|place| {
        let long = format!("pattern={}", "a".repeat(1001));
        for (name, param) in [
            ("read-file", "path=../outside"),
            ("read-file", "path=/etc/passwd"),
            ("read-file", "path=host"),
            ("read-file", "path=system/bin/env"),
            ("read-file", "path=docs/up/passwd"),
            ("list-files", "dir=system/"),
            ("list-files", "dir=-delete"),
            ("list-files", "depth=1 -exec id ;"),
            ("list-files", "depth=-1"),
            ("python", "script=system/lib/os-release"),
            ("search", &long),
            ("list-files", "unknown=1"),
        ] {
            let ran = task(place, name, &["--param", param]);
            ran.fails(125, &[&format!("`{}`", param.split('=').next().unwrap())]);
            assert_eq!(ran.stdout, "");
        }
    });
}

#[test]
fn a_typed_task_takes_no_command_variable_or_folder_from_its_caller() {
    with_builtin_policy(|place| {
        task(place, "list-files", &[]).ok();
        for flags in [["--", "id"], ["--env", "LD_PRELOAD=x"], ["--cwd", "/usr"]] {
            let ran = task(place, "list-files", &flags);
            assert_eq!((ran.code, ran.stdout.as_str()), (125, ""), "{flags:?}");
        }
    });
}
