//! Commands in one open sandbox, through the control plane, QUIC and a node.

use std::time::{Duration, Instant};

use super::timing::{Contender, command, compare_busy_and_idle};
use super::up::Up;
use super::{Bench, peers};
use crate::Result;
use crate::shell::run;

const TRUE: &str = r#"{"exec": {"argv": ["/bin/true"]}}"#;
const STRETCHES: usize = 10;
const STRETCH: usize = 1000;
/// bubblewrap has a turn after this many commands, so that each stretch has its own baseline.
const PEER_EVERY: usize = 10;

pub fn round_trip(bench: &Bench) -> Result {
    let up = Up::start(bench, "commands", 64, &[])?;
    let mut connection = up.connect()?;
    connection.post("/v1/sandboxes", "{}", "")?;
    let sandbox = connection.opened()?;
    let exec: Contender<'_> = (
        "exec in an open sandbox",
        Box::new(|| connection.operate(&sandbox, TRUE).map(drop)),
    );
    compare_busy_and_idle(
        "/bin/true, request to result",
        &mut [command("bubblewrap", peers::bubblewrap()), exec],
    )?;

    println!("\nThe median of each further {STRETCH} commands in the same sandbox");
    for stretch in 1..=STRETCHES {
        let (mut ours, mut peer) = (Vec::new(), Vec::new());
        for number in 0..STRETCH {
            ours.push(timed(|| connection.operate(&sandbox, TRUE).map(drop))?);
            if number % PEER_EVERY == 0 {
                peer.push(timed(|| run(&mut peers::bubblewrap()))?);
            }
        }
        let (ours, peer) = (median(ours), median(peer));
        let ratio = ours.div_duration_f64(peer);
        println!(
            "  up to {:>6}   {ours:>8.2?}   bubblewrap {peer:>8.2?}   {ratio:.2}x",
            stretch * STRETCH
        );
    }
    Ok(())
}

fn timed(attempt: impl FnOnce() -> Result) -> Result<Duration> {
    let started = Instant::now();
    attempt().map(|()| started.elapsed())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times.get(times.len() / 2).copied().unwrap_or_default()
}
