//! Random policies, and every question over their vocabulary.

use std::cell::Cell;
use std::collections::BTreeSet;

use cedar_policy as cedar;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use super::*;

/// Each action with resources and conditions that fit it.
const VOCABULARY: [(&str, &[&str], &[&str]); 5] = [
    (
        r#"== Action::"run""#,
        &[r#"== Task::"a""#, r#"in TaskGroup::"g""#],
        &[
            r#"principal in Group::"x""#,
            "resource.typed",
            "context.limits.processes > 512",
            "context.limits.processes * 18000000000000000 > 0",
        ],
    ),
    (
        r#"in [Action::"read", Action::"write"]"#,
        &[
            r#"in Path::"/""#,
            r#"in Path::"/a""#,
            r#"in Path::"/a/b""#,
            r#"in Path::"/workspace/c""#,
        ],
        &[
            r#"resource in [Path::"/a/b/c", Path::"/d"]"#,
            r#"resource in Path::"/a""#,
        ],
    ),
    (
        r#"== Action::"read""#,
        &[
            r#"in Path::"/a""#,
            r#"in Path::"/a/b/c""#,
            r#"in Path::"/d""#,
        ],
        &[r#"resource in Path::"/a/b""#],
    ),
    (
        r#"== Action::"connect""#,
        &[
            r#"in Host::"b.c""#,
            r#"== Host::"a.b.c""#,
            r#"== Host::"b.c""#,
        ],
        &[
            "context.port == 80",
            "context.port < 443",
            "443 <= context.port",
            "context.port - 1 == 79",
            r#"resource in Host::"a.b.c""#,
        ],
    ),
    (
        r#"== Action::"request""#,
        &[r#"in Host::"b.c""#, r#"== Host::"a.b.c""#],
        &[
            "[80, 81].contains(context.port)",
            r#"context.path like "/a*""#,
            r#"context.path like "/a/*""#,
            r#"context.path == "/a""#,
        ],
    ),
];

const OF_TASKS: [&str; 4] = [
    r#"context.caller in Group::"x""#,
    r#"principal == Task::"b""#,
    r#"principal in TaskGroup::"g""#,
    r#"(context.node.hasTag("z") && context.node.getTag("z") == "1")"#,
];

fn policy() -> impl Strategy<Value = String> {
    let text = select(&VOCABULARY[..]).prop_flat_map(|(action, resources, tests)| {
        let (principals, shared): (&[&str], &[&str]) = match action.contains("run") {
            true => (&["", r#"in Group::"x""#], &[]),
            false => (&["", "", r#"== Task::"a""#, r#"in TaskGroup::"g""#], &OF_TASKS),
        };
        let condition = select([tests, tests, shared].concat()).prop_map(String::from).prop_recursive(2, 4, 3, |inner| {
            (0..4, [inner.clone(), inner.clone(), inner]).prop_map(|(form, [a, b, c])| match form {
                0 => format!("({a} && {b})"),
                1 => format!("({a} || {b})"),
                2 => format!("!({a})"),
                _ => format!("(if {a} then {b} else {c})"),
            })
        });
        let scope = (select(&["permit", "permit", "forbid"][..]), select(principals), select([resources, &[""]].concat()));
        (scope, prop::option::of(condition)).prop_map(move |((effect, principal, resource), condition)| {
            let when = condition.map(|condition| format!("when {{ {condition} }}")).unwrap_or_default();
            format!("{effect} (principal {principal}, action {action}, resource {resource}) {when};\n")
        })
    });
    text.prop_filter("a mistake", |text| {
        PolicySet::compile(&folder(text, TASKS)).is_ok()
    })
}

fn check<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&strategy, |value| {
        test(value);
        Ok(())
    });
    outcome.unwrap();
}

/// An action, a resource, and the number and path of its context.
type Case = (Action, &'static str, u16, &'static str);

fn cases() -> Vec<Case> {
    let mut cases = vec![(Action::Run, "", 512, ""), (Action::Run, "", 513, "")];
    for path in [
        "/",
        "/a",
        "/ab",
        "/a/b/x",
        "/a/b/c/x",
        "/d",
        "/workspace/x",
        "/workspace/c",
    ] {
        cases.extend([(Action::Read, path, 0, ""), (Action::Write, path, 0, "")]);
    }
    for host in ["b.c", "a.b.c", "x.a.b.c", "x.b.c", "ab.c"] {
        for port in [80, 81, 443] {
            cases.push((Action::Connect, host, port, ""));
            cases.extend(["/a", "/a/b", "/b"].map(|path| (Action::Request, host, port, path)));
        }
    }
    cases
}

fn deciders(set: &PolicySet) -> Vec<Decider> {
    let labelled = Node {
        labels: [("z".into(), "1".into())].into(),
        ..Node::local()
    };
    let parties = [
        (caller(&[]), Node::local()),
        (caller(&["x"]), Node::local()),
        (caller(&[]), labelled),
    ];
    let for_task = |task| {
        parties
            .iter()
            .map(move |(caller, node)| set.decider(Some(task), caller, node).unwrap())
    };
    ["a", "b"].into_iter().flat_map(for_task).collect()
}

/// Stockade's answer. For a path it is the one that the sandbox gets.
fn allowed(decider: &Decider, (action, resource, number, path): Case) -> bool {
    match action {
        Action::Run => decider
            .run(&Limits {
                processes: number.into(),
                ..Limits::default()
            })
            .is_ok(),
        Action::Connect => decider.connect(&parse(resource), number).is_ok(),
        Action::Request => decider
            .request(&parse(resource), number, "GET", &parse(path), "")
            .is_ok(),
        _ => region(&decider.regions(), resource)
            .allowed
            .actions()
            .any(|allowed| allowed == action),
    }
}

/// Cedar's own authorizer over the whole, unchanged text.
struct Plain<'a> {
    policies: &'a cedar::PolicySet,
    entities: cedar::Entities,
    task: &'a str,
}

impl<'a> Plain<'a> {
    fn new(policies: &'a cedar::PolicySet, decider: &'a Decider) -> Self {
        let uid = |kind: &str, id: &str| json!({ "type": kind, "id": id });
        let entity = |uid: Value, parents: Vec<Value>| json!({ "uid": uid, "parents": parents, "attrs": { "typed": false } });
        let ((caller, node), task) = (decider.parties(), decider.task());
        let mut entities = vec![
            entity(
                uid("Caller", "ann"),
                caller
                    .groups
                    .iter()
                    .map(|group| uid("Group", group))
                    .collect(),
            ),
            entity(
                uid("Task", &task.name),
                task.groups
                    .iter()
                    .map(|group| uid("TaskGroup", group))
                    .collect(),
            ),
            json!({ "uid": uid("Node", "local"), "parents": [], "attrs": {}, "tags": node.labels }),
        ];
        for name in cases().iter().map(|case| case.1).collect::<BTreeSet<_>>() {
            entities.push(match name.starts_with('/') {
                true => entity(
                    uid("Path", name),
                    parse::<SandboxPath>(name)
                        .ancestors()
                        .skip(1)
                        .map(|up| uid("Path", up))
                        .collect(),
                ),
                false => entity(
                    uid("Host", name),
                    name.match_indices('.')
                        .map(|(at, _)| uid("Host", &name[at + 1..]))
                        .collect(),
                ),
            });
        }
        Self {
            policies,
            entities: cedar::Entities::from_json_value(entities.into(), None).unwrap(),
            task: &task.name,
        }
    }

    /// Whether it is allowed with no error, and whether a forbid or an error stands against it.
    fn ask(&self, (action, resource, number, path): Case) -> (bool, bool) {
        let uid = |kind: &str, id: &str| {
            cedar::EntityUid::from_json(json!({ "type": kind, "id": id })).unwrap()
        };
        let (task, caller) = (uid("Task", self.task), uid("Caller", "ann"));
        let (principal, resource) = match action {
            Action::Run => (caller.clone(), task),
            _ => (
                task,
                uid(
                    if resource.starts_with('/') {
                        "Path"
                    } else {
                        "Host"
                    },
                    resource,
                ),
            ),
        };
        let long = || cedar::RestrictedExpression::new_long(number.into());
        let context = cedar::Context::from_pairs([
            (
                "caller".into(),
                cedar::RestrictedExpression::new_entity_uid(caller),
            ),
            (
                "node".into(),
                cedar::RestrictedExpression::new_entity_uid(uid("Node", "local")),
            ),
            ("port".into(), long()),
            (
                "path".into(),
                cedar::RestrictedExpression::new_string(path.into()),
            ),
            (
                "limits".into(),
                cedar::RestrictedExpression::new_record([("processes".into(), long())]).unwrap(),
            ),
        ]);
        let request = cedar::Request::new(
            principal,
            uid("Action", action.as_str()),
            resource,
            context.unwrap(),
            None,
        );
        let response = cedar::Authorizer::new().is_authorized(
            &request.unwrap(),
            self.policies,
            &self.entities,
        );
        let (allow, failed) = (
            response.decision() == cedar::Decision::Allow,
            response.diagnostics().errors().count() > 0,
        );
        (
            allow && !failed,
            failed || (!allow && response.diagnostics().reason().count() > 0),
        )
    }

    fn allowed(&self, case: Case) -> bool {
        let (allowed, forbidden) = self.ask(case);
        let as_action = |action| self.ask((action, case.1, case.2, case.3));
        match case.0 {
            Action::Write => allowed && as_action(Action::Read).0,
            Action::Request => {
                let (connects, barred) = as_action(Action::Connect);
                (allowed || connects) && !forbidden && !barred
            }
            _ => allowed,
        }
    }
}

#[test]
fn sliced_evaluation_agrees_with_plain_cedar() {
    const SCRATCH: &str = r#"permit (principal, action in [Action::"read", Action::"write"], resource in Path::"/workspace");"#;
    check(24, prop::collection::vec(policy(), 4..14), |policies| {
        let text = policies.concat();
        let whole = format!("{text}{SCRATCH}").parse().unwrap();
        for decider in deciders(&set(&text)) {
            let plain = Plain::new(&whole, &decider);
            for case in cases() {
                assert_eq!(
                    allowed(&decider, case),
                    plain.allowed(case),
                    "{case:?} for {:?}",
                    decider.parties()
                );
            }
        }
    });
}

#[test]
fn open_questions_never_contradict_a_whole_one() {
    check(24, prop::collection::vec(policy(), 4..14), |policies| {
        for decider in deciders(&set(&policies.concat())) {
            for case in cases().into_iter().filter(|case| case.0 == Action::Request) {
                let (host, port) = (parse(case.1), case.2);
                match allowed(&decider, case) {
                    true => assert!(
                        decider.has_network() && decider.may_reach(&host, port).is_ok(),
                        "{case:?}"
                    ),
                    false => assert!(!decider.may_tunnel(&host, port), "{case:?}"),
                }
            }
        }
    });
}

#[test]
fn diff_misses_no_widening() {
    let (widenings, all_clears) = (Cell::new(0), Cell::new(0));
    let some = |count| prop::collection::vec(policy(), count);
    check(
        48,
        (some(3..9), some(0..3), some(0..3), any::<bool>()),
        |(kept, removed, added, regrouped)| {
            let tasks = if regrouped {
                TASKS.replace("[tasks.b]", "[tasks.b]\ngroups = ['g']")
            } else {
                TASKS.into()
            };
            let first = set(&(kept.concat() + &removed.concat()));
            let second =
                PolicySet::compile(&folder(&(added.concat() + &kept.concat()), &tasks)).unwrap();
            let answers = |set| {
                deciders(set)
                    .iter()
                    .flat_map(|decider| {
                        cases().into_iter().map(move |case| {
                            (decider.task().name.clone(), case, allowed(decider, case))
                        })
                    })
                    .collect::<Vec<_>>()
            };
            let (first, second) = ((&first, answers(&first)), (&second, answers(&second)));
            for ((old, before), (new, after)) in [(&first, &second), (&second, &first)] {
                let difference = old.diff(new);
                all_clears.set(all_clears.get() + usize::from(!difference.grants_more));
                for (_, (task, case, _)) in before
                    .iter()
                    .zip(after)
                    .filter(|(before, after)| !before.2 && after.2)
                {
                    widenings.set(widenings.get() + 1);
                    let reports = |change: &Change| {
                        let covered =
                            case.0 == Action::Request && change.what.starts_with("connect");
                        let about = covered || change.what.starts_with(case.0.as_str());
                        about
                            && change.direction != Direction::Less
                            && change.task.as_ref() == Some(task)
                    };
                    assert!(
                        difference.grants_more && difference.changes.iter().any(reports),
                        "{task} {case:?} {difference:#?}"
                    );
                }
            }
        },
    );
    // Neither "always more" nor "nothing ever widens" could pass.
    assert!(
        widenings.get() > 100 && all_clears.get() > 10,
        "{widenings:?} {all_clears:?}"
    );
}

#[test]
fn the_prover_agrees_with_trying_every_request() {
    let (proved, broken) = (Cell::new(0), Cell::new(0));
    let some = |count| prop::collection::vec(policy(), count);
    let plain = |text: &String| !text.contains(" * ") && !text.contains(" - ");
    check(40, (some(4..14), some(4..5)), |(policies, described)| {
        let text = policies.concat();
        let ours = set(&text);
        for described in described.iter().filter(|text| plain(text)) {
            let permit = described.replacen("forbid", "permit", 1);
            let found = super::proofs::examine(&text, "", &permit, "");
            // Plain Cedar, with the invariant as its only policy, says what that describes.
            let alone = permit.parse().unwrap();
            let is_broken = deciders(&ours).iter().any(|decider| {
                let invariant = Plain::new(&alone, decider);
                let breaks = |case| allowed(decider, case) && invariant.ask(case).0;
                cases().into_iter().any(breaks)
            });
            let (holds, example) = (found.proved.len() == 1, found.counterexamples.first());
            assert!(!(holds && is_broken), "{text}{permit}");
            assert!(
                holds || example.is_some() || !policies.iter().all(plain),
                "{text}{permit}{found:?}"
            );
            proved.set(proved.get() + usize::from(holds));
            broken.set(broken.get() + usize::from(is_broken));
        }
    });
    assert!(
        proved.get() > 20 && broken.get() > 20,
        "{proved:?} {broken:?}"
    );
}
