//! A pass of the adversarial suite: its time, and what it costs a task that starts beside it.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::up::{Connection, Up};
use super::{Bench, timing};
use crate::Result;
use crate::shell::run;

const ROUNDS: usize = 5;
const IDLE_STARTS: usize = 60;
/// The pause before each start, as an agent leaves one between its commands.
const GAP: Duration = Duration::from_millis(50);

pub fn pass_and_neighbour(bench: &Bench) -> Result {
    let mut alone = Vec::new();
    for _ in 0..ROUNDS {
        let mut verify = Command::new(&bench.stockade);
        let started = Instant::now();
        run(verify.arg("verify").stdout(Stdio::null()))?;
        alone.push(milliseconds(started));
    }
    println!("\nA pass of the built-in probes, {ROUNDS} rounds");
    timing::print([("stockade verify", alone)]);

    let up = Up::start(bench, "suite", 64, &[])?;
    let mut connection = up.connect()?;
    let mut verify = up.command(bench);
    verify.args(["fleet", "verify"]).stdout(Stdio::null());
    // This also waits for the passes that the node runs when it starts.
    run(&mut verify)?;
    let (mut idle, mut beside) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        for _ in 0..IDLE_STARTS {
            idle.push(start(&mut connection)?);
        }
        let mut pass = verify.spawn()?;
        while pass.try_wait()?.is_none() {
            beside.push(start(&mut connection)?);
        }
        if !pass.wait()?.success() {
            return Err("the node did not pass; `stockade verify` says why".into());
        }
    }
    println!(
        "\n/bin/true through the API after 50 ms idle: {} runs with no pass, {} during one",
        idle.len(),
        beside.len()
    );
    timing::print([("with no pass", idle), ("during a pass", beside)]);
    Ok(())
}

fn start(connection: &mut Connection<'_>) -> Result<f64> {
    std::thread::sleep(GAP);
    let started = Instant::now();
    connection.run_true()?;
    Ok(milliseconds(started))
}

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1000.0
}
