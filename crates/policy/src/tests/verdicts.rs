//! The node's verdict and its age, in the context of `run`.

use super::proofs::examine;
use super::*;

const RUN: &str = r#"permit (principal, action == Action::"run", resource);"#;

/// Lets a task run only where `condition` holds.
fn demanding(condition: &str) -> String {
    format!(
        r#"{RUN} @id("fresh") forbid (principal, action == Action::"run", resource) unless {{ {condition} }};"#
    )
}

fn fresh(age: &str) -> String {
    demanding(&format!(
        r#"context.verdict == "contained" && context.verdict_age <= duration("{age}")"#
    ))
}

fn on_a_node(set: &PolicySet) -> Decider {
    let node = Node {
        name: "node-1".into(),
        ..Node::local()
    };
    set.decider(Some("a"), &caller(&[]), &node).unwrap()
}

fn verdict(verdict: &str, age_ms: u64) -> NodeVerdict {
    let verdict = verdict.into();
    NodeVerdict { verdict, age_ms }
}

#[test]
fn a_task_can_demand_a_fresh_pass() {
    let set = second(&fresh("1m"));
    let may_run = |decider: Decider| decider.admit(&TaskRequest::default()).is_ok();
    let node = on_a_node(&set);
    assert!(may_run(node.with_verdict(verdict("contained", 60_000))));
    assert!(!may_run(node.with_verdict(verdict("contained", 60_001))));
    assert!(!may_run(node.with_verdict(verdict("escaped", 0))));
    assert!(!may_run(node.clone()));
    assert!(may_run(node.with_any_verdict()));
    let local = set.decider(Some("a"), &caller(&[]), &Node::local());
    assert!(!may_run(local.unwrap().with_any_verdict()));
}

#[test]
fn a_running_task_keeps_the_verdict_that_it_started_with() {
    let decider = on_a_node(&second(&fresh("1m"))).with_verdict(verdict("contained", 30_000));
    let request = TaskRequest {
        open: true,
        ..TaskRequest::default()
    };
    let grant = decider.grant(&request).unwrap();
    assert_eq!(grant.lost_under(&second(&fresh("40s"))), None);
    assert!(grant.lost_under(&second(&fresh("20s"))).is_some());
}

#[test]
fn a_folder_of_the_first_edition_sees_no_verdict() {
    let cedar = format!(
        r#"{RUN} forbid (principal, action, resource)
        when {{ context has verdict || context has verdict_age.x || context.node.hasTag("x") }};"#
    );
    let decider = on_a_node(&set(&cedar)).with_verdict(verdict("escaped", 0));
    assert!(decider.admit(&TaskRequest::default()).is_ok());

    let refusal = |cedar: &str, top: &str| {
        let mistakes = PolicySet::compile(&folder(cedar, &format!("{top}{TASKS}")));
        format!("{:?}", mistakes.unwrap_err())
    };
    assert!(refusal(&fresh("1m"), "").contains("needs edition 2"));
    let misspelt = demanding(r#"context.verdict != "escape""#);
    assert!(refusal(&misspelt, "edition = 2\n").contains("is not a verdict"));
}

#[test]
fn a_question_takes_a_verdict_and_its_age() {
    let decider = on_a_node(&second(&fresh("1m")));
    let ask = |pairs: &[(&str, &str)]| {
        let context = pairs.iter().map(|(k, v)| (k.to_string(), v.to_string()));
        let question = Question::parse(Action::Run, "a", &context.collect()).ok()?;
        Some(decider.answer(&question).unwrap().is_ok())
    };
    let contained = ("verdict", "contained");
    assert_eq!(ask(&[]), Some(false));
    assert_eq!(ask(&[contained]), Some(true));
    assert_eq!(ask(&[contained, ("verdict_age", "2m")]), Some(false));
    assert_eq!(ask(&[("verdict_age", "2m")]), None);
    assert_eq!(ask(&[("verdict", "fine")]), None);
}

#[test]
fn diff_compares_ages_and_verdicts_by_effect() {
    let grants_more = |old: &str, new: &str| second(old).diff(&second(new)).grants_more;
    assert!(grants_more(&fresh("1h"), &fresh("61m")));
    assert!(!grants_more(&fresh("1h"), &fresh("59m")));
    let others = r#"!["unavailable", "inconclusive", "escaped", "none"].contains(context.verdict)"#;
    let contained = demanding(r#"context.verdict == "contained""#);
    assert!(!grants_more(&contained, &demanding(others)));
    let not_escaped = demanding(r#"context.verdict != "escaped""#);
    assert!(grants_more(&contained, &not_escaped));
}

#[test]
fn the_prover_knows_verdicts_and_their_ages() {
    let breach = |cedar: &str, never: &str| {
        let never = RUN.replace(';', &format!(" when {{ {never} }};"));
        let mut found = examine(cedar, "", &never, "");
        assert_eq!(found.proved.len() + found.counterexamples.len(), 1);
        found.counterexamples.pop().map(|example| example.context)
    };
    let stale = "context.verdict_age.toMinutes() >= 61";
    assert_eq!(breach(&fresh("1h"), stale), None);
    let context = breach(&fresh("2h"), stale).unwrap();
    assert_eq!(context["verdict"], "contained");
    assert!(context.contains_key("verdict_age"));

    let recent = demanding(r#"context.verdict_age < duration("1h")"#);
    assert_eq!(breach(&recent, r#"context.verdict == "none""#), None);
    assert!(breach(&recent, r#"context.verdict == "escaped""#).is_some());
    assert!(breach(RUN, r#"context.verdict == "none""#).is_some());
}
