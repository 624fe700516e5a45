//! The run that people really make: a policy folder with a forbid, a network permit and an output file.

use std::fs;

use super::timing::{Contender, command, compare_busy_and_idle};
use super::up::{Connection, Up};
use super::{Bench, peers};
use crate::Result;
use crate::shell::repository;

/// Added to the built-in policy. The task does not connect: the permit's cost is in the start.
const RULES: &str = r#"
forbid (principal, action == Action::"read", resource in Path::"/usr/share/doc");
permit (principal, action == Action::"connect", resource == Host::"api.example.com")
when { context.port == 443 };
"#;
pub const SCRIPT: &str = "echo 42 >/output/answer.txt";

/// The policy folder.
pub fn policies(bench: &Bench) -> Result<String> {
    folder(bench, "usual", &[("usual.cedar", RULES)])
}

/// A policy folder with the built-in policy, and `more` files.
pub fn folder(bench: &Bench, name: &str, more: &[(&str, &str)]) -> Result<String> {
    let policies = bench.scratch.0.join(format!("{name}-policy"));
    fs::create_dir_all(&policies)?;
    for file in fs::read_dir(repository().join("policies/builtin"))? {
        let file = file?;
        fs::copy(file.path(), policies.join(file.file_name()))?;
    }
    for (name, text) in more {
        fs::write(policies.join(name), text)?;
    }
    Ok(policies.to_string_lossy().into())
}

/// One such run, on a fleet that has [`policies`].
pub fn run(connection: &mut Connection<'_>) -> Result {
    match connection.run(&format!(r#"{{"argv": ["sh", "-c", "{SCRIPT}"]}}"#))? {
        (200, result) if result.contains(r#""released":true"#) => Ok(()),
        other => Err(format!("a run failed: {other:?}").into()),
    }
}

pub fn local_and_api(bench: &Bench) -> Result {
    let (policies, out) = (policies(bench)?, bench.scratch.0.join("usual-out"));
    let out_flag = out.to_string_lossy();
    let flags = ["--policies", &policies, "--out", &out_flag];
    let (_, mut start) = command("", bench.run(&flags, &["sh", "-c", SCRIPT]));
    // Removing the file also shows that it was delivered.
    let local = Box::new(|| start().and_then(|()| Ok(fs::remove_file(out.join("answer.txt"))?)));
    compare_busy_and_idle(
        "The usual run, whole process",
        &mut [
            command("bubblewrap", peers::bubblewrap()),
            ("stockade run", local),
        ],
    )?;

    let up = Up::start(bench, "usual", 64, &["--policies", &policies])?;
    let mut connection = up.connect()?;
    let api: Contender<'_> = ("POST /v1/runs", Box::new(|| run(&mut connection)));
    compare_busy_and_idle(
        "The usual run, request to result",
        &mut [command("bubblewrap", peers::bubblewrap()), api],
    )
}
