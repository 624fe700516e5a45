//! Runs through the control plane, QUIC and a node.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::timing::{Contender, command, compare_busy_and_idle};
use super::up::{Connection, TRUE, Up, eventually, mebibytes, succeeded};
use super::{Bench, peers, usual};
use crate::Result;
use crate::shell::{output, run};

/// Longer than a prepared sandbox is kept.
pub const SETTLE: Duration = Duration::from_secs(12);

pub fn latency(bench: &Bench) -> Result {
    let up = Up::start(bench, "latency", 64, &[])?;
    let mut connection = up.connect()?;
    let api: Contender<'_> = ("POST /v1/runs", Box::new(|| connection.run_true()));
    compare_busy_and_idle(
        "/bin/true, request to result",
        &mut [command("bubblewrap", peers::bubblewrap()), api],
    )
}

pub fn throughput(bench: &Bench) -> Result {
    let empty = Up::start(bench, "throughput", 64, &[])?;
    runs_a_second("Runs of /bin/true", empty, |it| it.run_true())?;
    let flags = ["--policies", &usual::policies(bench)?];
    let up = Up::start(bench, "usual-throughput", 64, &flags)?;
    runs_a_second("Usual runs", up, usual::run)
}

fn runs_a_second(what: &str, up: Up, one: fn(&mut Connection<'_>) -> Result) -> Result {
    const RUNS: usize = 500;
    const TURNS: usize = 3;
    println!("\n{what} in a second, over {TURNS} turns of {RUNS} each");
    for concurrency in [2, 32] {
        let (mut peer, mut ours) = (Duration::ZERO, Duration::ZERO);
        for _ in 0..TURNS {
            peer += in_parallel(
                concurrency,
                RUNS,
                || Ok(peers::bubblewrap()),
                |command, _| run(command),
            )?;
            ours += in_parallel(
                concurrency,
                RUNS,
                || up.connect(),
                |connection, _| one(connection),
            )?;
        }
        let [peer, ours] = [peer, ours].map(|time| (RUNS * TURNS) as f64 / time.as_secs_f64());
        println!(
            "  {concurrency:>2} at once: bubblewrap {peer:.0}, POST /v1/runs {ours:.0}, {:.2}x",
            ours / peer
        );
    }
    Ok(())
}

/// Ten times a node's capacity, with no queue.
pub fn overload(bench: &Bench) -> Result {
    const CAPACITY: usize = 8;
    let up = Up::start(bench, "overload", CAPACITY, &["--queue-length", "0"])?;
    let answers = std::sync::Mutex::new(Vec::new());
    let ask = |connection: &mut super::up::Connection<'_>, _| {
        let asked = Instant::now();
        let (status, body) = connection.run(r#"{"argv": ["sleep", "2"]}"#)?;
        let answer = (status, body.contains(r#""exit_code":0"#), asked.elapsed());
        answers
            .lock()
            .map_err(|error| error.to_string())?
            .push(answer);
        Ok(())
    };
    in_parallel(10 * CAPACITY, 10 * CAPACITY, || up.connect(), ask)?;
    let answers = answers.into_inner().map_err(|error| error.to_string())?;
    let refused: Vec<_> = answers
        .iter()
        .filter(|(status, ..)| *status == 429)
        .map(|(.., time)| time)
        .collect();
    let finished = answers.iter().filter(|(_, finished, _)| *finished).count();
    println!(
        "\n{} requests at once to a node that takes {CAPACITY}",
        answers.len()
    );
    println!(
        "  {finished} finished; {} got 429, the slowest in {:.1?}",
        refused.len(),
        refused.iter().max().ok_or("none")?
    );
    Ok(())
}

pub fn memory(bench: &Bench) -> Result {
    const SANDBOXES: usize = 500;
    let up = Up::start(bench, "memory", SANDBOXES, &[])?;
    std::thread::sleep(SETTLE);
    println!(
        "\nMemory\n  an idle node agent: {:.1} MiB resident",
        up.node.memory("VmRSS")?
    );
    let before = mebibytes("/proc/meminfo", "MemAvailable")?;
    let mut connections = Vec::new();
    for _ in 0..SANDBOXES {
        connections.push(up.connect()?);
        connections
            .last_mut()
            .ok_or("no connection")?
            .send(r#"{"argv": ["sleep", "300"]}"#)?;
    }
    eventually("all have started", || {
        (task_cgroups().ok()? >= SANDBOXES).then_some(())
    })?;
    std::thread::sleep(SETTLE);
    let each = (before - mebibytes("/proc/meminfo", "MemAvailable")?) / SANDBOXES as f64;
    println!(
        "  each of {SANDBOXES} tasks that sleep: {each:.2} MiB of the host's available memory, both daemons included"
    );
    Ok(())
}

/// What runs add to the server's embedded store, in blocks of its disk.
pub fn storage(bench: &Bench) -> Result {
    const STEP: usize = 5000;
    let up = Up::start(bench, "storage", 64, &[])?;
    let kibibytes = || -> Result<f64> {
        let store = bench.scratch.0.join("storage/server/store");
        let said = output(std::process::Command::new("du").arg("-sk").arg(store))?;
        Ok(said.split_whitespace().next().unwrap_or_default().parse()?)
    };
    let empty = kibibytes()?;
    println!("\nThe server's store, with the built-in policy and an idempotency key for each run");
    for done in (STEP..=4 * STEP).step_by(STEP) {
        let one = |connection: &mut Connection<'_>, number| {
            succeeded(connection.run_with_key(TRUE, &format!("{done}-{number}"))?).map(drop)
        };
        in_parallel(4, STEP, || up.connect(), one)?;
        std::thread::sleep(SETTLE);
        let each = (kibibytes()? - empty) / done as f64;
        println!("  after {done:>6} runs: {each:.2} KiB a run");
    }
    runs_during_a_backup(bench, &up)
}

fn runs_during_a_backup(bench: &Bench, up: &Up) -> Result {
    let (file, mut connection) = (bench.scratch.0.join("backup"), up.connect()?);
    let mut timed = || -> Result<Duration> {
        let started = Instant::now();
        connection.run_true().map(|()| started.elapsed())
    };
    let (mut backup, mut during) = (up.command(bench), Vec::new());
    let mut backup = backup.arg("backup").arg(&file).spawn()?;
    while backup.try_wait()?.is_none() {
        during.push(timed()?);
    }
    let megabytes = fs::metadata(&file)?.len() / 1_000_000;
    let after = during.iter().map(|_| timed()).collect::<Result<Vec<_>>>()?;
    let [during_it, after_it] = [&during, &after].map(|all| all.iter().max().copied());
    println!(
        "  the slowest of {} runs during a backup of {megabytes} MB: {:.0?}; of as many after it: {:.0?}",
        during.len(),
        during_it.unwrap_or_default(),
        after_it.unwrap_or_default(),
    );
    Ok(())
}

/// How long `workers` threads take for `total` steps.
pub fn in_parallel<T>(
    workers: usize,
    total: usize,
    prepare: impl Fn() -> Result<T> + Sync,
    step: impl Fn(&mut T, usize) -> Result + Sync,
) -> Result<Duration> {
    let (next, started) = (AtomicUsize::new(0), Instant::now());
    let work = || -> Result {
        let mut state = prepare()?;
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        numbers
            .take_while(|number| *number < total)
            .try_for_each(|number| step(&mut state, number))
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().map_err(|_| "a worker panicked")?)
    })?;
    Ok(started.elapsed())
}

/// The sandboxes on this host, counted in the hierarchy that limits processes.
pub fn task_cgroups() -> Result<usize> {
    let top = if fs::exists("/sys/fs/cgroup/pids")? {
        "/sys/fs/cgroup/pids"
    } else {
        "/sys/fs/cgroup"
    };
    let found = std::process::Command::new("find")
        .args([top, "-name", "stockade-task-*", "-prune"])
        .output()?;
    Ok(String::from_utf8_lossy(&found.stdout).lines().count())
}
