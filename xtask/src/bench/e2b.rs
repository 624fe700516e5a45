//! Create, one command and kill, through E2B's Python SDK and `stockade e2b`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use super::timing::{Contender, command, compare_busy_and_idle};
use super::up::{Daemon, Up};
use super::{Bench, peers};
use crate::Result;

/// Does one round for each line of input. It never starts without the addresses on loopback.
const ROUNDS: &str = r#"
import os, sys
from e2b import Sandbox
assert all(os.environ[f"E2B_{name}_URL"].startswith("http://127.0.0.1:") for name in ("API", "SANDBOX"))
for _ in sys.stdin:
    sandbox = Sandbox.create()
    sandbox.commands.run("true")
    assert sandbox.kill()
    print(flush=True)
"#;

pub fn round_trip(bench: &Bench) -> Result {
    let up = Up::start(bench, "e2b", 64, &[])?;
    let mut local = Command::new(&bench.stockade);
    local.env_remove("STOCKADE_SERVER");
    compare_busy_and_idle(
        "Create, one command and kill, through E2B's Python SDK",
        &mut [
            command("bubblewrap", peers::bubblewrap()),
            contender(bench, "on this host", local)?,
            contender(bench, "in front of a fleet", up.command(bench))?,
        ],
    )
}

fn contender<'a>(bench: &Bench, name: &'a str, mut stockade: Command) -> Result<Contender<'a>> {
    let mut server = stockade
        .args(["e2b", "--listen", "127.0.0.1:0", "--log", "error", "--data"])
        .arg(bench.scratch.0.join(name))
        .stdout(Stdio::piped())
        .spawn()?;
    let exports = BufReader::new(server.stdout.take().ok_or("no output")?).lines();
    let server = Daemon(server);
    let exports = exports.take(3).collect::<std::io::Result<Vec<_>>>()?;
    let token = stockade
        .get_envs()
        .filter(|(name, _)| *name == "STOCKADE_TOKEN");
    let mut sdk = Command::new("sh")
        .args([
            "-c",
            &format!("{}\nexec \"$0\" -c \"$1\"", exports.join("\n")),
        ])
        .arg(crate::e2b::install()?.join("current/bin/python"))
        .arg(ROUNDS)
        .env_clear()
        .envs(token.filter_map(|(name, value)| Some((name, value?))))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut orders = sdk.stdin.take().ok_or("no input")?;
    let mut reports = BufReader::new(sdk.stdout.take().ok_or("no output")?).lines();
    let processes = (Daemon(sdk), server);
    let round = move || {
        let _kept = &processes;
        orders.write_all(b"\n")?;
        reports.next().ok_or("a round failed")??;
        Ok(())
    };
    Ok((name, Box::new(round)))
}
