//! Installs from a node's cache of packages and from a local run's, against the same client with its own warm cache.
//!
//! Both sides ask the registry that this host's settings name, and install to a tmpfs.

use std::fs;
use std::process::Command;
use std::time::Duration;

use super::timing::{command, compare};
use super::up::Up;
use super::{Bench, usual};
use crate::Result;
use crate::shell::{output, run};

const ROUNDS: usize = 5;
const PIP: &str = "/usr/bin/python3 -m pip install --quiet --disable-pip-version-check \
                   --root-user-action=ignore --target site flask==3.0.3 requests==2.32.3 rich==13.7.1";
const NPM: &str = "npm ci --silent --no-audit --no-fund";
const PROJECT: &str = r#"{"dependencies": {"express": "4.21.2", "eslint": "8.57.1"}}"#;
const PERMIT: &str = r#"permit (principal, action == Action::"install", resource);"#;

pub fn install(bench: &Bench) -> Result {
    let [project, caches] = ["project", "caches"].map(|name| bench.scratch.0.join(name));
    fs::create_dir(&project)?;
    fs::write(project.join("package.json"), PROJECT)?;
    run(Command::new("npm")
        .args([
            "install",
            "--silent",
            "--no-audit",
            "--package-lock-only",
            "--cache",
        ])
        .arg(caches.join("npm"))
        .current_dir(&project))?;
    let input = project.to_string_lossy();
    let files = [
        ("install.cedar", PERMIT),
        ("registries.toml", &registries()?),
    ];
    let policies = usual::folder(bench, "packages", &files)?;
    let up = Up::start(bench, "packages", 64, &["--policies", &policies])?;
    for (title, script) in [
        ("pip install of Flask, requests and rich", PIP),
        ("npm ci of Express and ESLint", NPM),
    ] {
        let mut bare = Command::new("sh");
        let in_memory = format!(
            "cd $(mktemp -d -p /dev/shm) && cp \"$0\"/* . && {script}; code=$?; rm -r $PWD; exit $code"
        );
        bare.args(["-c", &in_memory, &input]);
        bare.env("PIP_CACHE_DIR", caches.join("pip"));
        bare.env("npm_config_cache", caches.join("npm"));
        // A sandbox would not search there either.
        bare.env_remove("PIP_FIND_LINKS");
        let mut on_node = up.command(bench);
        on_node.args(["run", "--in", &input, "--", "sh", "-c", script]);
        let mut local = bench.run(
            &["--in", &input, "--policies", &policies],
            &["sh", "-c", script],
        );
        local.env("XDG_CACHE_HOME", &caches);
        // The rounds that warm up also fill the caches.
        let mut contenders = [
            command("no sandbox", bare),
            command("on a node", on_node),
            command("in a local run", local),
        ];
        compare(title, ROUNDS, Duration::ZERO, &mut contenders)?;
    }
    Ok(())
}

/// The policy's settings for the registries that this host's clients use.
fn registries() -> Result<String> {
    let ask = |script| output(Command::new("sh").args(["-c", script]));
    // pip's help gives the index in force, wherever that is set.
    let help = ask("COLUMNS=1000 /usr/bin/python3 -m pip install --help")?;
    let line = help.split_once("--index-url").unwrap_or_default().1;
    let index = line.split_once("(default ").unwrap_or_default().1;
    let (pypi, _) = index.split_once(')').ok_or("pip names no index")?;
    let npm = ask("npm config get registry")?;
    let (pypi, npm) = (pypi.trim(), npm.trim());
    Ok(format!(
        "[registries.pypi]\nurl = {pypi:?}\n[registries.npm]\nurl = {npm:?}\n"
    ))
}
