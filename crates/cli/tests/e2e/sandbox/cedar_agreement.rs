//! The kernel allows what Cedar allows, and no more: random policies over a real tree, with
//! Cedar's own authorizer as the judge.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs;
use std::path::Path;

use cedar_policy::{
    Authorizer, Context, Decision, Entities, Entity, EntityUid, PolicySet, Request,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::harness::{Decoys, run, set_mode};

const FILES: [&str; 9] = [
    "f", "a/f", "a/g", "a/b/f", "a/b/c/f", "a/d/f", "e/f", "e/h/f", "e/h/g",
];
const LINKS: [(&str, &str); 4] = [
    ("to-b", "a/b"),
    ("a/up", "../e"),
    ("e/to-file", "../a/g"),
    ("a/d/far", "../../e/h"),
];
const THROUGH_LINKS: [&str; 5] = ["to-b/f", "to-b/c/f", "a/up/h/f", "e/to-file", "a/d/far/g"];
const FOLDERS: [&str; 11] = [
    "", "", "", "a", "a", "a/b", "a/b/c", "a/d", "e", "e/h", "absent",
];
const ACTIONS: [&str; 3] = ["read", "write", "execute"];

#[derive(Debug, Clone)]
struct Rule {
    permit: bool,
    actions: Vec<&'static str>,
    path: &'static str,
}

fn rule(permit: bool) -> impl Strategy<Value = Rule> {
    let others = FILES
        .into_iter()
        .chain(LINKS.map(|(name, _)| name))
        .chain(["to-b/c", "a/up/h"]);
    let folders = if permit { &FOLDERS[..] } else { &FOLDERS[3..] };
    let path = prop_oneof![2 => prop::sample::select(folders), 1 => prop::sample::select(Vec::from_iter(others))];
    (
        prop::sample::subsequence(&ACTIONS[..], 1..=3),
        path,
        prop::bool::weighted(0.7),
    )
        .prop_map(move |(mut actions, path, with_read)| {
            if permit && with_read && actions[0] != "read" {
                actions.push("read");
            }
            Rule {
                permit,
                actions,
                path,
            }
        })
}

fn cedar(rule: &Rule, path: &str) -> String {
    let actions: Vec<_> = rule
        .actions
        .iter()
        .map(|action| format!("Action::\"{action}\""))
        .collect();
    let effect = if rule.permit { "permit" } else { "forbid" };
    format!(
        "{effect} (principal, action in [{}], resource in Path::\"{path}\");\n",
        actions.join(", ")
    )
}

/// Cedar's answers as letters, where writing and executing count only with reading.
fn answer(policies: &str, path: &str) -> String {
    let uid = |kind: &str, id: &str| format!("{kind}::\"{id}\"").parse::<EntityUid>().unwrap();
    let above = Path::new(path)
        .ancestors()
        .skip(1)
        .map(|above| uid("Path", above.to_str().unwrap()));
    let entity = Entity::new_no_attrs(uid("Path", path), HashSet::from_iter(above));
    let entities = Entities::from_entities([entity], None).unwrap();
    let policies: PolicySet = policies.parse().unwrap();
    let allows = |action: &&str| {
        let (task, action, path) = (
            uid("Task", "shell"),
            uid("Action", action),
            uid("Path", path),
        );
        let request = Request::new(task, action, path, Context::empty(), None).unwrap();
        Authorizer::new()
            .is_authorized(&request, &policies, &entities)
            .decision()
            == Decision::Allow
    };
    ACTIONS
        .into_iter()
        .filter(|_| allows(&"read"))
        .filter(allows)
        .map(|action| &action[..1])
        .collect()
}

fn plant() -> Decoys {
    let decoys = Decoys::new();
    for file in FILES {
        set_mode(decoys.file(&format!("tree/{file}"), "#!/bin/true\n"), 0o777);
    }
    for (name, target) in LINKS {
        decoys.link(&format!("tree/{name}"), target);
    }
    decoys
}

#[test]
fn a_task_can_do_what_cedar_allows_and_no_more() {
    let decoys = plant();
    let at = |name: &str| decoys.path(&format!("tree/{name}"));
    let real = |name: &str| {
        fs::canonicalize(at(name)).map_or(at(name), |path| path.to_str().unwrap().into())
    };
    let names: Vec<&str> = FILES.into_iter().chain(THROUGH_LINKS).collect();
    let script = format!(
        "for f in {}; do {{ read <$f && printf r; test -e $f && : >>$f && printf w; $f && printf e; }} 2>/dev/null; echo .; done",
        names
            .iter()
            .map(|name| at(name))
            .collect::<Vec<_>>()
            .join(" ")
    );
    let (compared, granted) = (Cell::new(0), Cell::new(0));

    let cases = std::env::var("STOCKADE_TEST_CASES").map_or(200, |cases| cases.parse().unwrap());
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..Config::default()
    };
    let rules = (
        prop::collection::vec(rule(true), 1..5),
        prop::collection::vec(rule(false), 0..4),
    );
    let outcome = TestRunner::new(config).run(&rules, |(permits, forbids)| {
        let written: String = permits
            .iter()
            .chain(&forbids)
            .map(|rule| cedar(rule, &at(rule.path)))
            .collect();
        // A forbid also holds under the name that its links lead to.
        let meant = written.clone()
            + &String::from_iter(forbids.iter().map(|rule| cedar(rule, &real(rule.path))));
        let ran = run(&["--policies", &decoys.policies(&written)], &script);

        if let Some(refused) = ran
            .stderr
            .strip_prefix("stockade: grant: cannot protect \"")
        {
            let path = Path::new(refused.split('"').next().unwrap());
            prop_assert!(
                !path.symlink_metadata().is_ok_and(|found| found.is_dir()),
                "{ran:?}"
            );
            prop_assert!(
                answer(&meant, path.parent().unwrap().to_str().unwrap()).contains('w'),
                "{ran:?}"
            );
            return Ok(());
        }
        prop_assert_eq!(
            (ran.code, ran.stdout.lines().count()),
            (0, names.len()),
            "{:?}",
            ran
        );
        for (name, line) in names.iter().zip(ran.stdout.lines()) {
            let (could, allowed) = (line.trim_end_matches('.'), answer(&meant, &real(name)));
            if FILES.contains(name) {
                prop_assert_eq!(could, &allowed, "{} under\n{}", name, written);
            } else {
                prop_assert!(
                    could.is_empty() || could == allowed,
                    "{name}: {could} under\n{written}"
                );
            }
            granted.set(granted.get() + usize::from(!could.is_empty()));
        }
        compared.set(compared.get() + 1);
        Ok(())
    });
    outcome.unwrap();
    assert!(
        compared.get() > cases / 2 && granted.get() > cases as usize,
        "{compared:?} {granted:?}"
    );
}
