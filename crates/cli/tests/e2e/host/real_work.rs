//! Real toolchains, and CPython's own tests of the operating system.

use std::process::Command;

use crate::harness::{Decoys, Finish, bash, run, set_mode, stockade};

#[test]
fn cargo_builds_a_crate_with_the_callers_toolchain() {
    let decoys = Decoys::new();
    decoys.file(
        "Cargo.toml",
        "[package]\nname = \"hello\"\nversion = \"0.1.0\"\nedition = \"2021\"\n",
    );
    decoys.file(
        "build.rs",
        "fn main() { println!(\"cargo:rustc-env=ANSWER=42\"); }",
    );
    decoys.file("src/main.rs", "fn main() { println!(env!(\"ANSWER\")); }");
    let flags = ["--tool", "rust", "--in", &decoys.path("")];
    assert_eq!(
        run(&flags, "cargo build --offline && target/debug/hello").ok(),
        "42"
    );
}

#[test]
fn python_makes_a_virtual_environment_with_the_callers_interpreter() {
    let version = "-c 'import ssl, sqlite3, sys; print(sys.version, sys.base_prefix)'";
    let outside = Command::new("sh")
        .args(["-c", &format!("python3 {version}")])
        .current_dir("/")
        .finish();
    let script =
        format!("python3 -m venv env && env/bin/pip --version >&2 && env/bin/python {version}");
    assert_eq!(run(&["--tool", "python"], &script).ok(), outside.ok());
}

#[test]
fn a_toolchain_comes_without_its_credentials() {
    let decoys = Decoys::new();
    set_mode(decoys.folder("home"), 0o700);
    let real = decoys.file(
        "home/versions/1/bin/node",
        "#!/bin/sh\necho from-the-toolchain\n",
    );
    let shim = decoys.file("home/shims/node", format!("#!/bin/sh\necho {real}\n"));
    let settings = decoys.file("home/versions/1/etc/npmrc", "decoy-token");
    for program in [&real, &shim] {
        set_mode(program, 0o755);
    }
    let path = format!("{}:/usr/bin", decoys.path("home/shims"));
    let ran = bash(&["--tool", "node"], &format!("node; cat {settings}; true"))
        .env("PATH", path)
        .finish();
    assert_eq!(ran.ok(), "from-the-toolchain");
    bash(&["--tool", "node"], "true")
        .env("PATH", decoys.path(""))
        .finish()
        .fails(125, &["no node on your PATH"]);
}

#[test]
fn cpythons_own_tests_pass() {
    let suites = [
        "test_posix",
        "test_shutil",
        "test_tempfile",
        "test_pty",
        "test_threading",
    ];
    let ran = stockade()
        .args(["run", "--", "/usr/bin/python3", "-m", "test", "-W"])
        .args(suites)
        .finish();
    assert!(ran.ok().contains("All 5 tests OK"), "{}", ran.stdout);
}

#[test]
fn a_tampered_virtual_environment_is_neither_run_nor_followed() {
    let decoys = Decoys::new();
    let key = decoys.file("home/key", "decoy-key");
    let environment = decoys.path("project/.venv");
    Command::new("/usr/bin/python3")
        .args(["-m", "venv", "--without-pip", &environment])
        .finish()
        .ok();
    let with_tool = |script: &str| {
        bash(&["--tool", "python"], script)
            .env("PATH", format!("{environment}/bin:/usr/bin"))
            .finish()
    };

    std::fs::remove_dir_all(format!("{environment}/include")).unwrap();
    decoys.link("project/.venv/include", decoys.path("home"));
    assert_eq!(
        with_tool(&format!(
            "cat {key}; python3 -c 'import sys; print(sys.prefix)'"
        ))
        .ok(),
        environment
    );

    std::fs::remove_file(format!("{environment}/bin/python3")).unwrap();
    let marker = decoys.path("ran-on-the-host");
    set_mode(
        decoys.file(
            "project/.venv/bin/python3",
            format!("#!/bin/sh\ntouch {marker}\n"),
        ),
        0o755,
    );
    with_tool("true").fails(125, &["does not lead to an installation"]);
    assert!(!std::path::Path::new(&marker).exists());
}
