//! Quotas, and sharing a fleet that is full.

use std::process::{Child, Stdio};

use serde_json::{Value, json};

use super::{Organisation, TEAMS};
use crate::fleet::database::TestDatabase;
use crate::fleet::rig::{Caller, Fleet, own_address, release};
use crate::harness::{Finish, Ran, wait_until};

#[test]
fn pushes_and_quotas_hold_through_two_replicas() {
    let database = TestDatabase::start();
    let (url, addresses) = (database.create("teams"), [own_address(), own_address()]);
    let flags = ["--database-url", &url, "--advertise", &addresses.join(",")];
    let replicas = addresses.map(|address| Fleet::start_at(address, &flags));
    let [first, second] = &replicas;
    let org = Organisation::found(first, "max_runs = 3\nmax_memory = '200MiB'");
    let node = first.add_node("a", &[]);
    let through = |nth: usize, caller: &Caller| {
        let mut caller = caller.clone();
        caller.server = replicas[nth % 2].admin.server.clone();
        caller
    };

    std::thread::scope(|scope| {
        for (nth, team) in TEAMS.into_iter().enumerate() {
            let (org, author, through) = (&org, org.author(team), &through);
            scope.spawn(move || {
                for round in 0..3 {
                    let file = format!("{round}.toml");
                    let author = through(nth + round, &author);
                    org.push(&author, team, &[(&file, "[tasks.new]")], &[]).ok();
                }
            });
        }
    });
    let mut added = org.live_files();
    added.retain(|name| name.ends_with(".toml") && !name.ends_with("s.toml"));
    assert_eq!(
        added,
        ["data", "ops", "web"].map(|team| format!("teams/{team}/2.toml"))
    );

    for replica in &replicas {
        replica.admin.await_state(&node.name, "ready");
    }
    let start = |nth: usize, task: &str, memory: &str| {
        let limits = json!({"memory": memory});
        let request = json!({"task": task, "argv": ["sleep", "300"], "limits": limits});
        through(nth, &first.admin).post("/v1/runs?mode=background", &[], &request)
    };
    let burst = std::thread::scope(|scope| {
        let starts = [0, 1, 2, 3, 4, 5, 6, 7].map(|nth| {
            let start = &start;
            scope.spawn(move || start(nth, "web/job", "48MiB"))
        });
        starts.map(|start| start.join().unwrap())
    });
    let (started, refused): (Vec<_>, Vec<_>) = burst.iter().partition(|(status, _)| *status == 202);
    assert_eq!(started.len(), 3, "{burst:?}");
    let says = |(status, answer): &(u16, Value), text: &str| {
        assert!(
            *status == 429 && answer["message"].as_str().unwrap().contains(text),
            "{answer}"
        );
    };
    refused
        .iter()
        .for_each(|answer| says(answer, "the team `web` has 3 runs"));
    assert_eq!(start(0, "data/job", "48MiB").0, 202);

    second
        .admin
        .call(&["runs", "cancel", started[0].1["id"].as_str().unwrap()])
        .ok();
    says(&start(0, "web/other", "128MiB"), "hold 96MiB of its 200MiB");
    assert_eq!(start(1, "web/other", "256MiB").0, 422);
    assert_eq!(start(1, "web/other", "100MiB").0, 202);
}

#[test]
fn a_busy_team_gets_neither_the_whole_queue_nor_the_next_free_place() {
    let fleet = Fleet::start(&["--queue-length", "8", "--queue-time", "5m"]);
    let _org = Organisation::found(&fleet, "");
    let (_node, admin) = (fleet.add_node("a", &["--capacity", "2"]), &fleet.admin);
    // Starts runs until one finds no place in the queue. The others wait there.
    let crowd = |task: &str, count: usize| {
        let spawn = |_| {
            let mut run = admin.bash(&["--task", task], "cat");
            run.stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped());
            run.spawn().unwrap()
        };
        let mut runs: Vec<Child> = (0..count).map(spawn).collect();
        let mut ended = None;
        wait_until("one is turned away", || {
            ended = runs
                .iter_mut()
                .position(|run| run.try_wait().unwrap().is_some());
            ended.is_some()
        });
        let refused = Ran::from(runs.remove(ended.unwrap()).wait_with_output().unwrap());
        refused.fails(125, &["its share of the queue"]);
        runs
    };
    let [first, second] = [(); 2].map(|()| admin.hold(&["--task", "web/job"]));
    let mut waiting = crowd("web/job", 5);
    waiting.extend(crowd("data/job", 3));

    release(first);
    let runs = || admin.json(&["runs", "list"]).as_array().unwrap().clone();
    wait_until("the place is taken", || runs().len() == 3);
    let running = runs().into_iter().filter(|run| run["result"].is_null());
    let mut tasks: Vec<_> = running.map(|run| run["task"].to_string()).collect();
    tasks.sort();
    assert_eq!(tasks, ["\"data/job\"", "\"web/job\""]);

    waiting.iter_mut().for_each(|run| drop(run.stdin.take()));
    waiting.into_iter().chain([second]).for_each(release);
    admin.bash(&["--task", "ops/job"], "true").finish().ok();
}
