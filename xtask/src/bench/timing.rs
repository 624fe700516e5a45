//! Times contenders in turn, so that the machine's moods fall on all alike.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::Result;

const WARM_UP_ROUNDS: usize = 2;

/// A name, and one attempt.
pub type Contender<'a> = (&'a str, Box<dyn FnMut() -> Result + 'a>);

pub fn command<'a>(name: &'a str, mut command: Command) -> Contender<'a> {
    command.stdin(Stdio::null());
    (name, Box::new(move || crate::shell::run(&mut command)))
}

/// Prints each contender's p50 and p99, and its p50 as a multiple of the first one's.
pub fn compare(
    title: &str,
    rounds: usize,
    gap: Duration,
    contenders: &mut [Contender<'_>],
) -> Result {
    let mut samples = vec![Vec::new(); contenders.len()];
    for round in 0..WARM_UP_ROUNDS + rounds {
        // What one leaves for the kernel to clean up must not always fall on the same other.
        let mut order: Vec<_> = contenders.iter_mut().zip(&mut samples).collect();
        if round % 2 == 1 {
            order.reverse();
        }
        for ((_, attempt), samples) in order {
            std::thread::sleep(gap);
            let started = Instant::now();
            attempt()?;
            samples.extend(
                (round >= WARM_UP_ROUNDS).then(|| started.elapsed().as_secs_f64() * 1000.0),
            );
        }
    }
    println!("\n{title}, {rounds} rounds");
    print(contenders.iter().map(|(name, _)| *name).zip(samples));
    Ok(())
}

/// Prints the p50 and p99 of each list of milliseconds, and its p50 as a multiple of the first one's.
pub fn print<'a>(lists: impl IntoIterator<Item = (&'a str, Vec<f64>)>) {
    let mut baseline = None;
    for (name, mut samples) in lists {
        samples.sort_by(f64::total_cmp);
        let at = |percent: usize| {
            samples
                .get(samples.len() * percent / 100)
                .copied()
                .unwrap_or(f64::NAN)
        };
        let ratio = at(50) / *baseline.get_or_insert(at(50));
        println!(
            "  {name:<24} p50 {:>8.2} ms   p99 {:>8.2} ms   {ratio:>5.2}x",
            at(50),
            at(99)
        );
    }
}

/// Compares back to back, and again with the idle gaps that an agent leaves between commands.
pub fn compare_busy_and_idle(title: &str, contenders: &mut [Contender<'_>]) -> Result {
    compare(
        &format!("{title}, back to back"),
        300,
        Duration::ZERO,
        contenders,
    )?;
    compare(
        &format!("{title}, after 50 ms idle"),
        100,
        Duration::from_millis(50),
        contenders,
    )
}
