//! Fills a server's audit log as a fleet would, then times queries through its API.
//!
//! ```text
//! stockade server --data /tmp/bench &      # a new one: the events are made up, and stay
//! . /tmp/bench/env
//! cargo run --release -p stockade-control-plane --example audit_benchmark [EVENTS [NODES [LOADED]]]
//! ```
//!
//! Each node enrols and speaks QUIC like a real one, and the nodes are shared among the replicas.
//! Before that, LOADED events go straight into the PostgreSQL of `STOCKADE_DATABASE_URL`.
//! The runs are spread over the last 30 days.

mod load;
#[path = "../simulated/mod.rs"]
mod simulated;

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use jiff::Timestamp;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use stockade_control_plane::{Client, wire::AuditQuery};
use stockade_protocol::{
    audit::{
        Asked, Batch, Decided, Ended, Event, Granted, GrantedPath, Spooled, Started, Stored, What,
    },
    link::{Call, NodeStatus},
    pki::JoinToken,
    quic::Channel,
    run::{RunId, RunResult, Status},
};
use tokio::task::JoinSet;

use self::simulated::{Identity, Result};

const DAY: Duration = Duration::from_secs(86_400);
const EVENTS_PER_RUN: u64 = 5;
const REPEATS: usize = 21;

#[tokio::main]
async fn main() -> Result<()> {
    let argument = |nth, default| {
        std::env::args()
            .nth(nth)
            .map_or(Ok(default), |text| text.parse())
    };
    let (events, nodes) = (argument(1, 1_000_000)?, argument(2, 1000)?);
    let client = Client::required()?;
    if !client.nodes().await?.is_empty() {
        return Err("this server has nodes; the benchmark needs a new one".into());
    }
    let loaded = argument(3, 0)? / EVENTS_PER_RUN;
    let runs = loaded + events / EVENTS_PER_RUN;
    if loaded > 0 {
        let on_a_node = |nth: u64| {
            let node = Some(format!("node-{:012x}", nth % nodes.max(1)));
            run(nth, runs).map(|event| Event {
                node: node.clone(),
                ..event
            })
        };
        let url = std::env::var("STOCKADE_DATABASE_URL")?;
        load::load(&url, (0..loaded).flat_map(on_a_node)).await?;
    }
    fill(&client, loaded..runs, nodes).await?;
    // The index is extended every two seconds.
    tokio::time::sleep(Duration::from_secs(10)).await;
    println!("| Query | Records | First | Median | Slowest |\n|---|---|---|---|---|");
    for (name, query) in queries(&client).await? {
        let (mut times, mut records) = (Vec::new(), 0);
        for _ in 0..REPEATS {
            let began = Instant::now();
            records = client.audit(&mut query.clone()).await?.records.len();
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
        let first = times.first().copied();
        times.sort_by(f64::total_cmp);
        let cells = [first, times.get(REPEATS / 2).copied(), times.pop()];
        let cells = cells.map(|time| format!("{:.1} ms", time.unwrap_or(f64::NAN)));
        println!("| {name} | {records} | {} |", cells.join(" | "));
    }
    Ok(())
}

async fn queries(client: &Client) -> Result<Vec<(&'static str, AuditQuery)>> {
    let (any, text) = (AuditQuery::default, |text: &str| Some(text.to_owned()));
    let days_ago = |days| Some(Timestamp::now() - DAY * days);
    let old = client
        .audit(&mut AuditQuery {
            until: days_ago(25),
            ..any()
        })
        .await?
        .records
        .pop();
    let Event { run, node, .. } = old.ok_or("the log has no old event")?.event;
    Ok(vec![
        ("no filter", any()),
        ("one old run", AuditQuery { run, ..any() }),
        (
            "node",
            AuditQuery {
                node: node.clone(),
                ..any()
            },
        ),
        (
            "caller and kind",
            AuditQuery {
                caller: text("caller-7"),
                kind: text("denial"),
                ..any()
            },
        ),
        (
            "task, on a day three weeks ago",
            AuditQuery {
                task: text("task-3"),
                since: days_ago(21),
                until: days_ago(20),
                ..any()
            },
        ),
        (
            "task, caller and kind",
            AuditQuery {
                task: text("task-4"),
                caller: text("caller-8"),
                kind: text("denial"),
                ..any()
            },
        ),
        (
            "task, caller and node",
            AuditQuery {
                task: text("task-4"),
                caller: text("caller-8"),
                node,
                ..any()
            },
        ),
        (
            "two frequent values that never meet",
            AuditQuery {
                task: text("task-1"),
                kind: text("denial"),
                ..any()
            },
        ),
        (
            "three kinds",
            AuditQuery {
                kind: text("denial,finding,shadow"),
                ..any()
            },
        ),
        (
            "a kind that never occurs",
            AuditQuery {
                kind: text("limit"),
                ..any()
            },
        ),
        (
            "before a time 25 days ago",
            AuditQuery {
                until: days_ago(25),
                ..any()
            },
        ),
        (
            "kind, 1,000 to the page",
            AuditQuery {
                kind: text("run_started"),
                limit: Some(1000),
                ..any()
            },
        ),
    ])
}

async fn fill(client: &Client, runs: Range<u64>, nodes: u64) -> Result<()> {
    let mut token = simulated::invite(client).await?;
    let mut fleet = Vec::new();
    for _ in 0..nodes {
        fleet.push(Node::join(&token).await?);
        token.servers.rotate_left(1);
    }
    let (next, began) = (Arc::new(AtomicU64::new(runs.start)), Instant::now());
    let reporting: JoinSet<_> = fleet
        .into_iter()
        .map(|node| node.report(Arc::clone(&next), runs.end))
        .collect();
    reporting
        .join_all()
        .await
        .into_iter()
        .collect::<Result<()>>()?;
    let (events, seconds) = (
        (runs.end - runs.start) * EVENTS_PER_RUN,
        began.elapsed().as_secs_f64(),
    );
    println!(
        "{nodes} nodes stored {events} events in {seconds:.0} s: {:.0} a second\n",
        events as f64 / seconds
    );
    Ok(())
}

struct Node {
    _link: Channel,
    audit: Channel,
}

impl Node {
    async fn join(token: &JoinToken) -> Result<Self> {
        let (identity, _) = Identity::enrol(token).await?;
        let (connection, link) = identity.connect(NodeStatus::default()).await?;
        let mut audit = Channel::accept(&connection).await?;
        match audit.reader.expect().await? {
            Call::Audit => Ok(Self { _link: link, audit }),
            _ => Err("the server did not ask for events".into()),
        }
    }

    /// Sends one run at a time, so that the nodes' events are finely mixed.
    async fn report(mut self, next: Arc<AtomicU64>, runs: u64) -> Result<()> {
        while let nth = next.fetch_add(1, Ordering::Relaxed)
            && nth < runs
        {
            let numbered = (nth * EVENTS_PER_RUN..).zip(run(nth, runs));
            let batch = numbered.map(|(number, event)| Spooled {
                boot: 0,
                number,
                event,
            });
            self.audit.send(Batch(batch.collect())).await?;
            let Stored = self.audit.reader.expect().await?;
        }
        Ok(())
    }
}

/// A run of one of 50 tasks for one of 200 callers. Only tasks with even numbers are ever denied.
fn run(nth: u64, runs: u64) -> [Event; EVENTS_PER_RUN as usize] {
    let time = Timestamp::now() - (DAY * 30).mul_f64(1.0 - nth as f64 / runs as f64);
    let mut random = StdRng::seed_from_u64(nth);
    let (id, task, caller) = (
        RunId::generate(),
        random.random_range(0..50),
        random.random_range(0..200),
    );
    let decided = |host: &str, reason: Option<&str>| Decided {
        shadowed: Vec::new(),
        revision: None,
        action: "connect".into(),
        resource: format!("{host}.example:443"),
        context: Default::default(),
        policies: reason.map_or(vec!["approved-hosts".into()], |_| Vec::new()),
        reason: reason.map(Into::into),
        count: 1,
    };
    let result = RunResult {
        exit_code: Some(0),
        ..RunResult::new(id, "", "", 1, Status::Exited)
    };
    [
        What::RunStarted(started(nth).into()),
        What::Decision(decided("api", None)),
        What::Decision(decided("files", None)),
        match task % 2 {
            0 => What::Denial(decided("paste", Some("no policy permits it"))),
            _ => What::Decision(decided("docs", None)),
        },
        What::RunEnded(Ended::new(&result, Some(random.random_range(3000..9000))).into()),
    ]
    .map(|what| Event {
        time,
        ..Event::of_run(
            id,
            &format!("task-{task}"),
            &format!("caller-{caller}"),
            what,
        )
    })
}

fn started(nth: u64) -> Started {
    let path = |path: &str| GrantedPath {
        in_image: false,
        path: path.into(),
        access: "read, execute".into(),
        policies: vec!["system".into()],
    };
    Started {
        request: Asked {
            node_verdict: None,
            environment: Default::default(),
            revision: 1,
            groups: vec!["engineers".into()],
            via: None,
            labels: Default::default(),
            argv: vec!["python3".into(), format!("job-{nth}.py")],
            env: Vec::new(),
            limits: Default::default(),
        },
        grant: Granted {
            environment: Default::default(),
            policies: vec!["engineers-run".into()],
            limits: Default::default(),
            paths: [
                "/bin",
                "/etc/ssl",
                "/lib",
                "/lib64",
                "/output",
                "/tmp",
                "/usr",
                "/workspace",
            ]
            .map(path)
            .into(),
            paths_omitted: 0,
        },
        policy_hash: "0".repeat(64),
        node_version: env!("CARGO_PKG_VERSION").into(),
        suite: None,
        trace_id: None,
    }
}
