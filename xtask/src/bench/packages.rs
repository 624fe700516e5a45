//! Installs from Stockade's cache of packages, against the same client with its own warm cache.
//!
//! Both sides ask the registry that this host's settings name, and install to a tmpfs.

use std::fs;
use std::process::Command;
use std::time::Duration;

use super::Bench;
use super::timing::{command, compare};
use crate::Result;
use crate::shell::run;

const ROUNDS: usize = 5;
const PIP: &str = "/usr/bin/python3 -m pip install --quiet --disable-pip-version-check \
                   --root-user-action=ignore --target site flask==3.0.3 requests==2.32.3 rich==13.7.1";
const NPM: &str = "npm ci --silent --no-audit --no-fund";
const PROJECT: &str = r#"{"dependencies": {"express": "4.21.2", "eslint": "8.57.1"}}"#;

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
    for (title, flags, script) in [
        (
            "pip install of Flask, requests and rich",
            &["--allow-registry", "pypi"][..],
            PIP,
        ),
        (
            "npm ci of Express and ESLint",
            &["--allow-registry", "npm", "--tool", "node"][..],
            NPM,
        ),
    ] {
        let mut bare = Command::new("sh");
        let in_memory = format!(
            "cd $(mktemp -d -p /dev/shm) && cp \"$0\"/* . && {script}; code=$?; rm -r $PWD; exit $code"
        );
        bare.args(["-c", &in_memory, &input]);
        bare.env("PIP_CACHE_DIR", caches.join("pip"));
        bare.env("npm_config_cache", caches.join("npm"));
        let mut confined = bench.run(&[&["--in", &input], flags].concat(), &["sh", "-c", script]);
        confined.env("XDG_CACHE_HOME", &caches);
        // The rounds that warm up also fill the caches.
        let mut contenders = [
            command("no sandbox", bare),
            command("stockade run", confined),
        ];
        compare(title, ROUNDS, Duration::ZERO, &mut contenders)?;
    }
    Ok(())
}
