//! Random team folders beneath random tops. They are loaded as a stored revision is, so that
//! nothing relies on `check` having refused them.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

/// Actions, with tests of the resource that fit them.
const VOCABULARY: [(&str, &[&str]); 7] = [
    (
        r#"== Action::"run""#,
        &["true", "context.limits.processes > 1"],
    ),
    (r#"in [Action::"read", Action::"write"]"#, PATHS),
    (r#"== Action::"read""#, PATHS),
    (r#"== Action::"connect""#, HOSTS),
    (r#"in [Action::"connect", Action::"request"]"#, HOSTS),
    (
        r#"== Action::"useSecret""#,
        &[
            r#"resource == Secret::"WEB""#,
            r#"resource == Secret::"DATA""#,
        ],
    ),
    (
        r#"== Action::"install""#,
        &[
            "true",
            r#"resource in Registry::"npm""#,
            r#"resource == Package::"pypi/a""#,
        ],
    ),
];
const PATHS: &[&str] = &[
    r#"resource in Path::"/""#,
    r#"resource in Path::"/a""#,
    r#"resource in [Path::"/a/b", Path::"/d"]"#,
    r#"resource in Path::"/a" && !(resource in Path::"/a/b/c")"#,
];
const HOSTS: &[&str] = &[
    "true",
    "context.port == 443",
    r#"resource in Host::"corp.example""#,
    r#"resource == Host::"db.corp.example""#,
    r#"resource == Host::"web.corp.example" && context.port < 443"#,
];
const CONDITIONS: [&str; 6] = [
    "true",
    "true",
    "true",
    r#"principal in TaskGroup::"builds" || resource in TaskGroup::"builds""#,
    r#"principal in TaskGroup::"trusted" || resource in TaskGroup::"trusted""#,
    r#"context.node.hasTag("zone")"#,
];

/// Each with whether the top's table lets the team `web` have it.
const QUESTIONS: [(&str, bool); 17] = [
    ("run", true),
    ("read /", true),
    ("read /a", true),
    ("read /a/b", true),
    ("read /a/b/c/x", true),
    ("read /d", true),
    ("write /a/b", true),
    ("write /d/x", true),
    ("connect web.corp.example:80", true),
    ("connect web.corp.example:443", true),
    ("connect other.example:443", true),
    ("connect db.corp.example:443", false),
    ("request GET a.corp.example:443/", true),
    ("useSecret WEB@a.example", true),
    ("useSecret DATA@a.example", false),
    ("install npm/a@1.0.0", true),
    ("install pypi/a@1", false),
];

fn rules(effects: &'static [&'static str], most: usize) -> impl Strategy<Value = Vec<String>> {
    let rule = select(&VOCABULARY[..]).prop_flat_map(move |(action, tests)| {
        let parts = (select(effects), select(tests), select(&CONDITIONS[..]));
        parts.prop_map(move |(effect, test, condition)| match effect {
            "forbid all" => format!("forbid (principal, action, resource) when {{ {condition} }};\n"),
            _ => format!(
                "{effect} (principal, action {action}, resource) when {{ {test} }} when {{ {condition} }};\n"
            ),
        })
    });
    prop::collection::vec(rule, 0..most)
}

/// The same tasks without teams, where every rule counts as it is written.
fn flat(cedar: &str, groups: &[&str]) -> PolicySet {
    let (settings, _) = TOP_TOML.split_once("[teams.web]").unwrap();
    let groups: Vec<_> = groups.iter().filter(|group| **group == "builds").collect();
    let tasks = format!("[tasks.'web/a']\ngroups = {groups:?}\n[tasks.b]\ngroups = ['builds']");
    PolicySet::compile(&folder(cedar, &format!("{settings}{tasks}"))).unwrap()
}

fn regions(set: &PolicySet, task: &str) -> Vec<Region> {
    let decider = set.decider(Some(task), &caller(&[]), &Node::local());
    decider.unwrap().regions().to_vec()
}

#[test]
fn no_team_folder_changes_anothers_decisions_or_exceeds_its_boundary() {
    const MIXED: &[&str] = &["permit", "permit", "permit", "forbid"];
    const HOSTILE: &[&str] = &[
        "permit",
        "permit",
        "permit",
        "permit",
        "permit",
        "forbid",
        "forbid all",
    ];
    let mut runner = TestRunner::new(Config {
        cases: 120,
        rng_seed: RngSeed::Fixed(18),
        failure_persistence: None,
        ..Config::default()
    });
    let groups = subsequence(vec!["builds", "trusted", "teams/data"], 0..=3);
    let inputs = (
        rules(MIXED, 4),
        rules(&["permit"], 10),
        rules(HOSTILE, 8),
        rules(MIXED, 5),
        groups,
    );
    let (gained, clipped) = (Cell::new(0), Cell::new(0));
    let outcome = runner.run(&inputs, |(top, boundaries, web, data, groups)| {
        let marked = boundaries
            .iter()
            .map(|rule| format!("@boundary(\"*\") {rule}"));
        let (top, web, data) = (top.concat(), web.concat(), data.concat());
        let cedar = top.clone() + &marked.collect::<String>();
        let tasks = format!("[tasks.a]\ngroups = {groups:?}");
        let rest = [("top.cedar", &*cedar), ("teams/data/main.cedar", &data)];
        let own = [
            ("teams/web/main.cedar", &*web),
            ("teams/web/tasks.toml", &tasks),
        ];
        let [without, with] = [rest.to_vec(), [rest, own].concat()]
            .map(|files| PolicySet::compile_stored(&organisation(&files)).unwrap());
        for task in ["shell", "data/a"] {
            prop_assert_eq!(regions(&with, task), regions(&without, task));
            for (question, _) in QUESTIONS {
                prop_assert_eq!(ask(&with, task, question), ask(&without, task, question));
            }
        }
        let [of_top, asked, bounded] = [String::new(), web, boundaries.concat()]
            .map(|more| flat(&(top.clone() + &more), &groups));
        let kernel = regions(&with, "web/a");
        for (question, is_given) in QUESTIONS {
            let allows = |set| ask(set, "web/a", question).is_ok();
            let (is_allowed, most) = (
                allows(&with),
                is_given && allows(&asked) && allows(&bounded),
            );
            prop_assert!(most || !is_allowed, "{question} exceeds the boundary");
            // Two different actions may allow a request, one in the permit and one in the boundary.
            prop_assert!(
                is_allowed == most || question.starts_with("request"),
                "{question}"
            );
            if let Some(path) = question.strip_prefix("read ") {
                prop_assert_eq!(region(&kernel, path).allowed.read, is_allowed, "{}", path);
            }
            gained.set(gained.get() + usize::from(is_allowed && !allows(&of_top)));
            clipped.set(clipped.get() + usize::from(!is_allowed && allows(&asked)));
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(
        gained.get() > 30 && clipped.get() > 30,
        "{gained:?} {clipped:?}"
    );
}
