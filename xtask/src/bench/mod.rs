//! `cargo xtask bench`: Stockade and its peers, measured in turn within one run.

mod audit;
mod commands;
mod e2b;
mod fleet;
mod floor;
mod images;
mod local;
mod node;
mod packages;
mod peers;
mod soak;
mod suite;
mod teams;
mod timing;
mod up;
mod usual;

use std::path::PathBuf;

use crate::cargo::{DIST, build};
use crate::shell::Scratch;
use crate::{Result, apt};

/// Each benchmark's name, and whether it runs when none is named.
type Benchmark = (&'static str, bool, fn(&Bench) -> Result);

const BENCHMARKS: &[Benchmark] = &[
    ("start", true, local::start),
    ("input", true, local::input),
    ("work", true, local::work),
    ("api", true, node::latency),
    ("commands", true, commands::round_trip),
    ("e2b", true, e2b::round_trip),
    ("usual", true, usual::local_and_api),
    ("images", true, images::local),
    ("snapshots", true, images::on_a_node),
    ("throughput", true, node::throughput),
    ("overload", true, node::overload),
    ("memory", true, node::memory),
    ("fleet", true, fleet::push_and_return),
    ("teams", true, teams::one_push),
    ("suite", true, suite::pass_and_neighbour),
    ("floor", false, floor::empty_and_usual),
    ("packages", false, packages::install),
    ("storage", false, node::storage),
    ("soak", false, soak::mixed_runs),
    ("audit", false, audit::on_postgresql),
];

struct Bench {
    /// A build with the `dist` profile, or the one that `STOCKADE_BENCH_BINARY` names.
    stockade: PathBuf,
    scratch: Scratch,
}

pub fn main(names: &[&str]) -> Result {
    let known: Vec<&str> = BENCHMARKS.iter().map(|(name, ..)| *name).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(name)) {
        return Err(format!("there is no benchmark {unknown:?}; there are {known:?}").into());
    }
    apt::install(&["bubblewrap", "runc"])?;
    let stockade = match std::env::var_os("STOCKADE_BENCH_BINARY") {
        Some(binary) => std::path::absolute(binary)?,
        None => build(&["build", DIST])?.program("stockade")?,
    };
    let bench = Bench {
        stockade,
        scratch: Scratch::new("bench")?,
    };
    for (name, by_default, benchmark) in BENCHMARKS {
        if names.contains(name) || (names.is_empty() && *by_default) {
            benchmark(&bench)?;
        }
    }
    Ok(())
}
