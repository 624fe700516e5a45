//! The Python SDK and `stockade mcp`: the tests in `sdk/python/tests`, and the wheel.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::files::place::Place;
use crate::fleet::images::{image, permit_images};
use crate::harness::{Decoys, Finish, binary, is_root};

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap()
        .join(path)
}

/// A program that `cargo xtask test` has installed.
pub fn tool(name: &str) -> PathBuf {
    // The folder is a link to the cache, and a sandbox is granted the real place.
    let folder = repository("target/test-tools/bin").canonicalize();
    folder.unwrap().join(name)
}

/// This host, under the built-in policy and that of the Python tests.
fn place() -> Place {
    let place = Place::local("");
    for folder in ["policies/builtin", "sdk/python/tests/policy"] {
        for file in fs::read_dir(repository(folder))
            .unwrap()
            .map(Result::unwrap)
        {
            let name = format!("policies/{}", file.file_name().display());
            place.decoys.file(&name, fs::read(file.path()).unwrap());
        }
    }
    place
}

/// A Python interpreter with the settings of a place, and the binary under test on its `PATH`.
fn python(place: &Place, interpreter: &Path) -> Command {
    let path = format!("{}:/usr/bin:/bin", binary().parent().unwrap().display());
    let mut command = Command::new(interpreter);
    command
        .env_clear()
        .env("PATH", path)
        .env("PYTHONDONTWRITEBYTECODE", "1");
    place.configured(command)
}

fn pytest(place: &Place, files: &[&str]) {
    pytest_with(place, files, &[]);
}

pub fn pytest_with(place: &Place, files: &[&str], env: &[(&str, &str)]) {
    python(place, &tool("python"))
        .args([
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            "-p",
            "anyio.pytest_plugin",
        ])
        .args(["-W", "error", "--basetemp", &place.path("pytest")])
        .args(files)
        .current_dir(repository("sdk/python/tests"))
        .envs(env.iter().copied())
        .env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        .env("STOCKADE_TEST_POLICIES", place.path("policies"))
        .finish()
        .ok();
}

#[test]
fn the_sdk_works_locally() {
    pytest(
        &place(),
        &[
            "test_sdk.py",
            "test_examples.py",
            "test_lost_contact.py",
            "test_binary.py",
        ],
    );
}

#[test]
fn the_sdk_works_on_a_fleet() {
    pytest(&place().with_fleet(), &["test_sdk.py", "test_retries.py"]);
}

#[test]
fn the_sdk_handles_files_in_both_places() {
    pytest(&place(), &["test_files.py"]);
    pytest(&place().with_fleet(), &["test_files.py"]);
}

#[test]
fn the_sdk_forwards_ports_locally() {
    pytest(&place(), &["test_ports.py"]);
}

#[test]
fn the_sdk_forwards_ports_on_a_fleet() {
    pytest(&place().with_fleet(), &["test_ports.py"]);
}

#[test]
fn the_sdk_steers_commands_and_interpreters_locally() {
    pytest(&place(), &["test_commands.py", "test_code.py"]);
}

#[test]
fn the_sdk_steers_commands_and_interpreters_on_a_fleet() {
    pytest(&place().with_fleet(), &["test_commands.py", "test_code.py"]);
}

fn frameworks(place: &Place) {
    let env = [
        ("STOCKADE_TEST_IMAGE", &*crate::images::debian("python")),
        ("HOME", &place.decoys.folder("home")),
        ("LANGSMITH_TRACING", "false"),
        // These packages take long to compile.
        ("PYTHONDONTWRITEBYTECODE", ""),
        (
            "PYTHONPYCACHEPREFIX",
            concat!(env!("CARGO_TARGET_TMPDIR"), "/pycache"),
        ),
    ];
    pytest_with(place, &["test_frameworks.py"], &env);
}

#[test]
fn inspect_and_deepagents_work_locally_and_on_a_fleet() {
    frameworks(&place());
    let place = place();
    let permit =
        r#"permit (principal, action in [Action::"useImage", Action::"beRoot"], resource);"#;
    place.decoys.file("policies/images.cedar", permit);
    frameworks(&place.with_fleet());
}

#[test]
fn the_official_mcp_client_works_locally() {
    pytest(
        &place(),
        &["test_mcp.py", "test_mcp_files.py", "test_mcp_episode.py"],
    );
}

#[test]
fn the_official_mcp_clients_user_is_asked_for_approvals() {
    pytest(&place(), &["test_mcp_approvals.py"]);
}

#[test]
fn the_official_mcp_client_works_on_a_fleet() {
    pytest(
        &place().with_fleet(),
        &["test_mcp.py", "test_mcp_files.py", "test_mcp_episode.py"],
    );
}

#[test]
fn the_sdk_and_mcp_run_in_an_image_in_both_places() {
    let root = r#"permit (principal, action == Action::"beRoot", resource);"#;
    for place in [
        Place::local(""),
        Place::fleet(&(permit_images("upload") + root)),
    ] {
        let (image, _) = image(&place.decoys, "sdk");
        let can_be_root = if is_root() { "yes" } else { "" };
        let env = [
            ("STOCKADE_TEST_IMAGE", &*image),
            ("STOCKADE_TEST_ROOT", can_be_root),
            ("STOCKADE_IMAGE_STORE", &place.path("store")),
        ];
        pytest_with(&place, &["test_images.py"], &env);
    }
}

#[test]
fn the_wheel_analyses_a_csv_from_a_fresh_venv() {
    let outside = Decoys::new();
    let run = |command: &mut Command| command.finish().ok().to_owned();
    let build = [
        "build",
        "--target",
        "wheel",
        "--directory",
        &outside.path(""),
    ];
    let wheel = outside.path(&format!(
        "stockade-{}-py3-none-any.whl",
        env!("CARGO_PKG_VERSION")
    ));
    run(Command::new(tool("hatchling"))
        .args(build)
        .current_dir(repository("sdk/python")));
    run(Command::new("/usr/bin/python3").args([
        "-m",
        "venv",
        "--without-pip",
        &outside.path("venv"),
    ]));
    let interpreter = PathBuf::from(outside.path("venv/bin/python"));
    let install = ["install", "--quiet", "--no-compile", &wheel];
    run(Command::new(tool("pip"))
        .arg("--python")
        .arg(&interpreter)
        .args(install));

    let example = fs::read(repository("sdk/python/examples/analyse_csv.py")).unwrap();
    outside.file("analyse.py", example);
    outside.file("sales.csv", "region,amount\nnorth,1\nsouth,5\nnorth,2\n");
    for (place, result) in [
        (Place::builtin(), "local.csv"),
        (Place::builtin().with_fleet(), "fleet.csv"),
    ] {
        run(python(&place, &interpreter)
            .args(["analyse.py", "sales.csv", result])
            .current_dir(outside.path("")));
        assert_eq!(
            fs::read_to_string(outside.path(result)).unwrap(),
            "south,5\nnorth,3\n"
        );
        if place.is_fleet() {
            let runs = place
                .stockade()
                .args(["runs", "list", "--json"])
                .finish()
                .json();
            assert_eq!(runs[0]["task"], "shell");
        }
    }
}
