//! A whole episode on a real project, with packages from this host's own index.

use std::fs;
use std::process::Command;

use super::python::{pytest_with, repository, tool};
use crate::files::place::Place;
use crate::harness::{Decoys, Finish};

const PROJECT: &str = "bottle-0.13.4";
/// pip's own answer, with this host's settings.
const INDEX: &str = "from pip._internal.commands import create_command
print(create_command('install').parse_args([])[0].index_url)";

/// This host under the coding-agent example, for any caller and with a real index.
fn place(index: &str) -> Place {
    let place = Place::local("");
    fs::remove_dir_all(place.path("policies")).unwrap();
    for name in ["main.cedar", "tasks.toml"] {
        let text = fs::read_to_string(repository("policies/examples/coding-agent").join(name));
        let text = text
            .unwrap()
            .replace(r#"principal in Group::"developers""#, "principal");
        let text = text.replace("https://mirror.example.com/simple", index);
        place.decoys.file(&format!("policies/{name}"), text);
    }
    place
}

#[test]
fn an_agent_mends_a_real_project_locally_and_on_a_fleet() {
    let downloads = Decoys::new();
    Command::new(tool("pip"))
        .args(["download", "--quiet", "--no-deps", "--no-binary", "bottle"])
        .args(["--dest", &downloads.path(""), &PROJECT.replace('-', "==")])
        .finish()
        .ok();
    let index = Command::new(tool("python")).args(["-c", INDEX]).finish();
    let certificates = std::env::var("SSL_CERT_FILE").ok();
    for place in [place(index.ok()), place(index.ok()).with_fleet()] {
        let archive = downloads.path(&format!("{PROJECT}.tar.gz"));
        Command::new("tar")
            .args(["-xf", &archive, "-C", &place.path("")])
            .finish()
            .ok();
        let (project, cache) = (place.path(PROJECT), place.path("cache"));
        let mut env = vec![
            ("STOCKADE_TEST_PROJECT", &*project),
            ("XDG_CACHE_HOME", &cache),
        ];
        env.extend(certificates.as_deref().map(|file| ("SSL_CERT_FILE", file)));
        pytest_with(&place, &["test_episode.py"], &env);
    }
}
