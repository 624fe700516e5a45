//! Times a push to a large fleet, and that fleet's return after its server is killed.
//!
//! ```text
//! fleet_benchmark STOCKADE [NODES]...      # `cargo xtask bench fleet` builds and runs it
//! ```
//!
//! Each size of fleet gets a new `STOCKADE server` on loopback. All the nodes are in this process,
//! so their signature checks and validations share the host's processors with the server.

mod node;
mod server;
#[path = "../simulated/mod.rs"]
mod simulated;

use std::{
    io::Write,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use stockade_control_plane::{Client, wire::Push};
use stockade_policy::PolicyFolder;
use tokio::{sync::Semaphore, task::JoinSet, time::timeout};

use self::{node::Node, server::Server, simulated::Result};

const SIZES: [usize; 3] = [100, 1000, 2500];
const PUSHES: usize = 5;
const POLL: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(300);

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let stockade = arguments
        .next()
        .ok_or("usage: fleet_benchmark STOCKADE [NODES]...")?;
    let mut sizes = arguments
        .map(|text| Ok(text.parse()?))
        .collect::<Result<Vec<usize>>>()?;
    if sizes.is_empty() {
        sizes.extend(SIZES);
    }
    // Each node has a socket of its own.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    println!(
        "| Nodes | Push, median of {PUSHES} | Slowest | Server's processor time a push \
         | Its peak memory | Return after a kill | Its peak memory then |\n|---|---|---|---|---|---|---|"
    );
    for nodes in sizes {
        // More threads for validation would starve those that keep the connections alive.
        tokio::runtime::Builder::new_multi_thread()
            .max_blocking_threads(std::thread::available_parallelism()?.get())
            .enable_all()
            .build()?
            .block_on(measure(Path::new(&stockade), nodes))?;
    }
    Ok(())
}

async fn measure(stockade: &Path, nodes: usize) -> Result<()> {
    let mut server = Server::start(stockade)?;
    let client = server.client()?;
    let token = simulated::invite(&client).await?;
    let (mut fleet, taken) = (JoinSet::new(), Arc::new(Semaphore::new(0)));
    for _ in 0..nodes {
        fleet.spawn(Node::enrol(&token, Arc::clone(&taken)).await?.serve());
    }
    // Asking the server costs it time, so that starts only when the last node has the revision.
    let await_rollout = async |revision| {
        let all = timeout(PATIENCE, taken.acquire_many(nodes.try_into()?));
        all.await??.forget();
        await_acknowledgements(&client, revision, nodes).await
    };
    let mut revision = 1;
    await_rollout(revision).await?;

    let (mut times, busy_before) = (Vec::new(), server.processor_time()?);
    for round in 0..PUSHES {
        let (push, began) = (push(round)?, Instant::now());
        revision = client.push(&push).await?.revision;
        await_rollout(revision).await?;
        times.push(began.elapsed());
    }
    let busy = (server.processor_time()? - busy_before) / PUSHES as u32;
    let memory = server.peak_mebibytes()?;

    times.sort();
    let (median, slowest) = times.get(PUSHES / 2).zip(times.last()).ok_or("no push")?;
    let [median, slowest, busy] = [median, slowest, &busy].map(Duration::as_millis);
    // The rest of the row can take minutes.
    print!("| {nodes} | {median} ms | {slowest} ms | {busy} ms | {memory:.0} MiB |");
    std::io::stdout().flush()?;

    let killed = Instant::now();
    server.kill_and_restart()?;
    await_acknowledgements(&server.client()?, revision, nodes).await?;
    let (seconds, memory) = (killed.elapsed().as_secs_f64(), server.peak_mebibytes()?);
    println!(" {seconds:.1} s | {memory:.0} MiB |");
    Ok(())
}

/// The built-in policy, with content that no other round has.
fn push(round: usize) -> Result<Push> {
    let mut files = PolicyFolder::builtin().files().clone();
    let cedar = format!(
        r#"forbid (principal == Caller::"round-{round}", action == Action::"run", resource);"#
    );
    files.insert("round.cedar".into(), cedar.into());
    Ok(Push {
        folder: PolicyFolder::from_files(files)?,
        base: None,
        canary: None,
        message: String::new(),
        commit: None,
    })
}

/// Waits for the server's own word that all the nodes are connected and hold the revision.
async fn await_acknowledgements(client: &Client, revision: u64, nodes: usize) -> Result<()> {
    let began = Instant::now();
    while let done = client.progress(revision).await?.done
        && done < nodes
    {
        if began.elapsed() > PATIENCE {
            return Err(format!("only {done} of {nodes} nodes hold revision {revision}").into());
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}
