//! Starts from a cached image and from snapshots, against a plain start and against runc.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use super::timing::{Contender, command, compare};
use super::up::{TRUE, Up, succeeded};
use super::{Bench, peers, usual};
use crate::shell::{cache, output, run};
use crate::{Result, apt, needs};

const ROUNDS: usize = 100;
/// So that what the kernel cleans up after one start does not fall on the next.
const GAP: Duration = Duration::from_millis(50);
const AT_ONCE: usize = 20;
const BURSTS: usize = 10;

const SMALL: &str = "echo first >file";
const LARGE: &str = "echo first >file; head -c 256M /dev/urandom >large; \
                     for n in $(seq 500); do mkdir $n; (cd $n; touch $(seq 100)); done";
const LARGE_NAME: &str = "256 MiB, 50,000 files";
const PERMIT: &str =
    r#"permit (principal, action in [Action::"snapshot", Action::"restore"], resource);"#;

pub fn local(bench: &Bench) -> Result {
    apt::install(&["mmdebstrap", "umoci"])?;
    needs::debian_image()?;
    let layout = format!("{}/layout", cache("images")?.display());
    let [base, python] = ["base", "python"].map(|tag| format!("oci:{layout}:{tag}"));
    let stockade = || {
        let mut stockade = Command::new(&bench.stockade);
        stockade.env("STOCKADE_IMAGE_STORE", bench.scratch.0.join("images"));
        stockade.env_remove("STOCKADE_SERVER");
        stockade
    };
    let save =
        |flags: &[&str], script| save(&stockade, &[&["--allow-snapshots"], flags].concat(), script);
    let (small, large) = (save(&[], SMALL)?, save(&[], LARGE)?);
    let in_image = save(&["--image", &python], LARGE)?;
    let start = |name, flags: &[&str]| {
        let mut start = stockade();
        start.arg("run").args(flags).args(["--", "/bin/true"]);
        command(name, start)
    };
    let bundle = bench.scratch.0.join("runc-image");
    run(Command::new("umoci")
        .args(["raw", "unpack", "--image", &format!("{layout}:python")])
        .arg(fs::create_dir(&bundle).map(|()| bundle.join("rootfs"))?))?;
    let mut contenders = [
        start("plain", &[]),
        start("image: Debian", &["--image", &base]),
        start("image: with Python", &["--image", &python]),
        start("snapshot: one file", &["--from", &small]),
        start(LARGE_NAME, &["--from", &large]),
        start("the same over Python", &["--from", &in_image]),
        command("runc, with Python", peers::runc_in(&bundle, "")?),
    ];
    let title = "/bin/true in a cached image or from a snapshot, whole process";
    compare(title, ROUNDS, GAP, &mut contenders)
}

pub fn on_a_node(bench: &Bench) -> Result {
    let policies = usual::folder(bench, "snapshot", &[("snapshots.cedar", PERMIT)])?;
    let up = Up::start(bench, "snapshots", 64, &["--policies", &policies])?;
    let stockade = || up.command(bench);
    let (small, large) = (save(&stockade, &[], SMALL)?, save(&stockade, &[], LARGE)?);
    let from = |id: &str| format!(r#"{{"argv": ["/bin/true"], "from": "{id}"}}"#);
    let start = |name, request: String| -> Result<Contender<'_>> {
        let mut connection = up.connect()?;
        let attempt = move || succeeded(connection.run(&request)?).map(drop);
        Ok((name, Box::new(attempt)))
    };
    let mut contenders = [
        start("plain", TRUE.into())?,
        start("snapshot: one file", from(&small))?,
        start(LARGE_NAME, from(&large))?,
    ];
    let title = "/bin/true from a snapshot, request to result";
    compare(title, ROUNDS, GAP, &mut contenders)?;
    drop(contenders);

    let mut times = (0..BURSTS)
        .map(|_| burst(&up, &large))
        .collect::<Result<Vec<_>>>()?;
    times.sort();
    let [median, slowest] =
        [times.get(BURSTS / 2), times.last()].map(|time| time.copied().unwrap_or_default());
    println!(
        "\n{AT_ONCE} sandboxes at once from the large snapshot, until all are open, {BURSTS} times"
    );
    println!("  median {median:.0?}, slowest {slowest:.0?}; none saw another's writes");
    Ok(())
}

/// Opens the sandboxes, which is what is timed. Then each writes, and must read only its own.
fn burst(up: &Up, snapshot: &str) -> Result<Duration> {
    let mut connections = (0..AT_ONCE)
        .map(|_| up.connect())
        .collect::<Result<Vec<_>>>()?;
    let request = format!(r#"{{"from": "{snapshot}"}}"#);
    let started = Instant::now();
    for connection in &mut connections {
        connection.post("/v1/sandboxes", &request, "")?;
    }
    let mut sandboxes = Vec::new();
    for mut connection in connections {
        let id = connection.opened()?;
        sandboxes.push((connection, id));
    }
    let time = started.elapsed();
    let exec = |script: &str| format!(r#"{{"exec": {{"argv": ["sh", "-c", "{script}"]}}}}"#);
    for (connection, id) in &mut sandboxes {
        connection.operate(id, &exec(&format!("echo {id} >>file")))?;
    }
    for (connection, id) in &mut sandboxes {
        let seen = connection.operate(id, &exec("cat file"))?;
        if !seen.contains(&format!(r#""stdout":"first\n{id}\n""#)) {
            return Err(format!("a sandbox saw other writes than its own: {seen}").into());
        }
        connection.operate(id, r#""close""#)?;
    }
    Ok(time)
}

/// The id of a snapshot of a sandbox that has run `script`.
fn save(stockade: &dyn Fn() -> Command, flags: &[&str], script: &str) -> Result<String> {
    let call = |args: &[&str]| -> Result<String> {
        Ok(output(stockade().arg("sandbox").args(args))?
            .trim()
            .to_owned())
    };
    let sandbox = call(&[&["create"], flags].concat())?;
    let saved =
        call(&["exec", &sandbox, "sh", "-c", script]).and_then(|_| call(&["snapshot", &sandbox]));
    call(&["close", &sandbox]).and(saved)
}
