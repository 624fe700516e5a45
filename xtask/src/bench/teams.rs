//! One team's push into an organisation of 100 teams and 10,000 policies.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use super::Bench;
use super::timing::{Contender, compare};
use super::up::Up;
use crate::Result;
use crate::shell::output;

const TEAMS: usize = 100;
const TASKS: usize = 5;
/// Of each team, besides its four boundaries at the top.
const POLICIES: usize = 96;
const ROUNDS: usize = 15;

const CEILING: &str = r#"
permit (principal, action in [Action::"read", Action::"execute"], resource)
when { resource in [Path::"/usr", Path::"/bin", Path::"/lib", Path::"/lib64"] };
permit (principal, action == Action::"run", resource == Task::"shell");
forbid (principal, action, resource in Path::"/srv/payroll");
forbid (principal, action == Action::"run", resource) when { context.limits.memory_bytes > 17179869184 };
forbid (principal, action == Action::"connect", resource) unless { resource in Host::"example.com" };
"#;

const INVARIANTS: [&str; 5] = [
    r#"action == Action::"read", resource in Path::"/srv/payroll")"#,
    r#"action == Action::"write", resource in Path::"/etc")"#,
    r#"action == Action::"connect", resource) unless { context.port == 443 }"#,
    r#"action == Action::"useSecret", resource) unless { context.host in Host::"example.com" }"#,
    r#"action == Action::"run", resource) when { context.limits.memory_bytes > 34359738368 }"#,
];

pub fn one_push(bench: &Bench) -> Result {
    let whole = bench.scratch.0.join("organisation");
    write_top(&whole)?;
    for team in 0..TEAMS {
        write_team(&whole, team, 0)?;
    }
    let up = Up::start(bench, "teams", 8, &[])?;
    let policy = |command: &str, folder: &Path, flags: &[&str]| {
        let mut stockade = up.command(bench);
        output(stockade.args(["policy", command]).arg(folder).args(flags)).map(drop)
    };
    let started = Instant::now();
    policy("push", &whole, &["--wait"])?;
    println!(
        "\nThe whole organisation is pushed and on its node after {:.1?}",
        started.elapsed()
    );

    // Each attempt sends files that the server has not seen, from another team than the last.
    let attempt = |command: &'static str, flags: &'static [&'static str], mut version: usize| {
        let (policy, whole) = (&policy, &whole);
        Box::new(move || {
            version += 1;
            let name = format!("t{}", version % TEAMS);
            write_team(whole, version % TEAMS, version)?;
            let folder = whole.join("teams").join(&name);
            policy(command, &folder, &[&["--team", &name], flags].concat())
        })
    };
    let mut contenders: [Contender<'_>; 3] = [
        ("push", attempt("push", &[], 100)),
        ("push --wait", attempt("push", &["--wait"], 230)),
        ("review", attempt("review", &[], 360)),
    ];
    let title = format!("One team's files, checked, tested and proved, among {TEAMS} teams");
    compare(&title, ROUNDS, Duration::from_millis(500), &mut contenders)
}

fn write_top(folder: &Path) -> Result {
    let (mut toml, mut cedar) = (
        "edition = 2\n[tasks.shell]\n".to_owned(),
        CEILING.to_owned(),
    );
    for team in 0..TEAMS {
        toml += &format!(
            "[teams.t{team}]\nauthors = ['t{team}']\nsecrets = ['S{team}']\nmax_runs = 50\n"
        );
        cedar += &format!(
            r#"@boundary("t{team}") permit (principal in Group::"t{team}", action == Action::"run", resource);
@boundary("t{team}") permit (principal, action in [Action::"read", Action::"write"], resource in Path::"/srv/t{team}");
@boundary("t{team}") permit (principal, action == Action::"connect", resource in Host::"t{team}.example.com") when {{ context.port == 443 }};
@boundary("t{team}") permit (principal, action == Action::"useSecret", resource) when {{ context.host in Host::"t{team}.example.com" }};
"#
        );
    }
    fs::create_dir_all(folder.join("tests"))?;
    let never = INVARIANTS.iter().enumerate().map(|(nth, rest)| {
        format!("[[never]]\nname = '{nth}'\ncedar = 'permit (principal, {rest};'\n")
    });
    fs::write(folder.join("tests/never.toml"), never.collect::<String>())?;
    fs::write(folder.join("teams.toml"), toml)?;
    Ok(fs::write(folder.join("ceiling.cedar"), cedar)?)
}

fn write_team(whole: &Path, team: usize, version: usize) -> Result {
    let (mut toml, mut tests) = (String::new(), String::new());
    for task in 0..TASKS {
        toml += &format!("[tasks.job{task}]\n");
        tests += &format!(
            "[[test]]\ntask = 't{team}/job{task}'\naction = 'read'\nresource = '/srv/payroll'\nexpect = 'deny'\n"
        );
    }
    let policy = |nth: usize| {
        let task = format!("Task::\"t{team}/job{}\"", nth % TASKS);
        let (path, host) = (
            format!("Path::\"/srv/t{team}/v{version}/{nth}\""),
            format!("Host::\"h{nth}.t{team}.example.com\""),
        );
        match (nth < TASKS, nth % 6) {
            (true, _) => {
                format!("permit (principal, action == Action::\"run\", resource == {task});\n")
            }
            (_, 0 | 1) => format!(
                "permit (principal == {task}, action == Action::\"read\", resource in {path});\n"
            ),
            (_, 2) => format!(
                "permit (principal == {task}, action in [Action::\"read\", Action::\"write\"], resource in {path});\n"
            ),
            (_, 3) => format!(
                "permit (principal == {task}, action == Action::\"connect\", resource == {host});\n"
            ),
            (_, 4) => format!(
                "permit (principal == {task}, action == Action::\"useSecret\", resource == Secret::\"S{team}\") when {{ context.host == {host} }};\n"
            ),
            _ => format!(
                "forbid (principal == {task}, action, resource in {path}) unless {{ context.caller in Group::\"leads\" }};\n"
            ),
        }
    };
    let folder = whole.join(format!("teams/t{team}"));
    fs::create_dir_all(folder.join("tests"))?;
    fs::write(folder.join("tasks.toml"), toml)?;
    fs::write(folder.join("tests/main.toml"), tests)?;
    Ok(fs::write(
        folder.join("main.cedar"),
        (0..POLICIES).map(policy).collect::<String>(),
    )?)
}
