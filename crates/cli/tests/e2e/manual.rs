//! The README and the docs are true.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::harness::{Decoys, Finish, binary, stockade};

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

#[test]
fn the_readmes_commands_work() {
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    let files = Decoys::new();
    files.file("README.md", &readme);
    files.folder("bin");
    files.link("bin/stockade", binary());
    let blocks = readme
        .split("```sh\n")
        .skip(1)
        .map(|block| block.split("```").next().unwrap());
    let lines = blocks
        .flat_map(str::lines)
        .map(|line| line.replace("cargo run --", "stockade"));
    let (ours, cargos): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with("stockade"));
    // One builds what is being tested, and the other is running this test.
    assert!(
        cargos
            .iter()
            .all(|line| line.starts_with("cargo install") || line.starts_with("cargo xtask test"))
    );
    assert!(ours.len() > 5);

    for line in ours {
        let promised = |word: &str| {
            line.split_once(word)
                .and_then(|(_, rest)| rest.split([':', ',']).next())
        };
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &line])
            .current_dir(files.path(""))
            .stdin(Stdio::null())
            .env_clear();
        let ran = shell
            .env("PATH", format!("{}:/usr/bin:/bin", files.path("bin")))
            .env("HOME", files.path(""))
            .finish();
        assert_eq!(
            ran.code.to_string(),
            promised("# exits ").unwrap_or("0"),
            "{line}: {ran:?}"
        );
        assert!(
            promised("# prints ").is_none_or(|text| ran.stdout.trim() == text),
            "{line}: {ran:?}"
        );
    }
    assert!(fs::exists(files.path("README.md")).unwrap());
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let docs = fs::read_dir(repository().join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for page in docs
        .filter(|path| path.extension().is_some_and(|kind| kind == "md"))
        .chain(["README.md", "CONTRIBUTING.md", "SECURITY.md"].map(|name| repository().join(name)))
    {
        let text = fs::read_to_string(&page).unwrap();
        let targets = text
            .split("](")
            .skip(1)
            .map(|rest| rest.split([')', '#']).next().unwrap());
        for target in targets.filter(|target| !target.is_empty() && !target.contains("://")) {
            assert!(
                page.with_file_name(target).exists(),
                "{page:?} links to {target:?}"
            );
        }
    }
}

/// With `STOCKADE_UPDATE_DOCS` set, this writes the page.
#[test]
fn the_command_reference_is_the_binarys_own_help() {
    let mut page = "# Commands\n\nThis page is generated from `--help`. To renew it, run \
                    `STOCKADE_UPDATE_DOCS=1 cargo test --test e2e manual`.\n"
        .to_owned();
    describe(&[], &mut page);
    let file = repository().join("docs/cli.md");
    if std::env::var_os("STOCKADE_UPDATE_DOCS").is_some() {
        fs::write(&file, &page).unwrap();
    }
    assert!(
        fs::read_to_string(file).unwrap() == page,
        "docs/cli.md is out of date; it says how to renew it"
    );
}

fn describe(command: &[&str], page: &mut String) {
    let ran = stockade().env_clear().args(command).arg("-h").finish();
    let help = ran.ok();
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next());
    let names: Vec<&str> = names.filter(|name| *name != "help").collect();
    if names.is_empty() || command.is_empty() {
        let lines: Vec<&str> = help
            .lines()
            .map(str::trim_end)
            .filter(|line| !line.contains("-h, --help") && line.trim() != "Print help")
            .collect();
        let title = [&["stockade"], command].concat().join(" ");
        *page += &format!(
            "\n## {title}\n\n```text\n{}\n```\n",
            lines.join("\n").trim_end_matches("\nOptions:").trim_end()
        );
    }
    for name in names {
        describe(&[command, &[name]].concat(), page);
    }
}
