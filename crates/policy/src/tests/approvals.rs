//! `@approval`: who must agree, where it may stand, and what the tools say of it.

use super::{TASKS, caller, folder, parse};
use crate::*;

const CONNECT: &str =
    r#"permit (principal, action == Action::"connect", resource == Host::"a.example");"#;

fn settings() -> String {
    format!("edition = 2\n{TASKS}")
}

fn set(cedar: &str) -> PolicySet {
    PolicySet::compile(&folder(cedar, &settings())).unwrap()
}

fn decider(cedar: &str) -> Decider {
    let set = set(cedar);
    set.decider(Some("a"), &caller(&[]), &Node::local())
        .unwrap()
}

fn ask(decider: &Decider, action: Action, resource: &str) -> Decision {
    let question = Question::parse(action, resource, &Default::default()).unwrap();
    decider.answer(&question).unwrap()
}

/// The groups of which one must agree: none if it is allowed outright, and `None` if it is denied.
fn approvers(decider: &Decider, action: Action, resource: &str) -> Option<Vec<String>> {
    let approval = ask(&decider.assuming_approval(), action, resource)
        .ok()?
        .approval;
    assert_eq!(ask(decider, action, resource).is_ok(), approval.is_none());
    Some(approval.into_iter().flat_map(|one| one.groups).collect())
}

#[test]
fn each_action_is_denied_until_a_member_of_the_group_agrees() {
    for (action, resource) in [
        (Action::Run, "a"),
        (Action::Connect, "a.example:22"),
        (Action::Request, "POST a.example/x"),
        (Action::Install, "pypi/six@1.0"),
        (Action::Install, "pypi/six"),
        (Action::Release, "autorun"),
    ] {
        let permit = format!(r#"permit (principal, action == Action::"{action}", resource);"#);
        let marked = format!(r#"@approval("sec") @approvalWait("90s") {permit}"#);
        let waiting = decider(&marked);
        let denial = ask(&waiting, action, resource).unwrap_err();
        assert_eq!(denial.reason, "it needs the approval of `sec`", "{action}");
        assert!(suggest("a", &[denial], &[])[0].permit.is_none());
        let foreseen = ask(&waiting.assuming_approval(), action, resource).unwrap();
        assert_eq!(foreseen.approval.unwrap().wait, TimeSpan(90_000));

        assert!(ask(&waiting.approved(action, "sec"), action, resource).is_ok());
        assert!(ask(&waiting.approved(action, "other"), action, resource).is_err());
        assert!(ask(&waiting.approved(Action::Read, "sec"), action, resource).is_err());

        let outright = decider(&format!("{marked}\n{permit}"));
        assert_eq!(approvers(&outright, action, resource), Some(vec![]));
        let forbidden = decider(&format!("{marked}\nforbid (principal, action, resource);"));
        assert!(ask(&forbidden.approved(action, "sec"), action, resource).is_err());
    }
}

#[test]
fn a_request_takes_the_easier_of_its_own_permit_and_that_for_connect() {
    let get = r#"permit (principal, action == Action::"request", resource == Host::"a.example")
                 when { context.path like "/public/*" };"#;
    let needs = |cedar: &str, path: &str| {
        let resource = format!("GET a.example{path}");
        approvers(&decider(cedar), Action::Request, &resource).map(|groups| groups.join(" "))
    };
    let beside = format!("@approval(\"net\") {CONNECT}\n{get}");
    assert_eq!(needs(&beside, "/public/a").unwrap(), "");
    assert_eq!(needs(&beside, "/admin").unwrap(), "net");
    // A server may read this as /admin, which the outright permit does not cover.
    assert_eq!(needs(&beside, "/public/..%2fadmin"), None);
    let both = format!("@approval(\"net\") {CONNECT}\n@approval(\"web\") {get}");
    assert_eq!(needs(&both, "/public/a").unwrap(), "net web");
    let needless = format!("{CONNECT}\n@approval(\"web\") {get}");
    assert_eq!(needs(&needless, "/public/a").unwrap(), "");

    let host = parse("a.example");
    let tunnels = |cedar: &str| decider(cedar).assuming_approval().may_tunnel(&host, 443);
    let alone = format!("@approval(\"net\") {CONNECT}");
    assert!(tunnels(&alone) && !tunnels(&beside));
    assert!(!decider(&alone).may_tunnel(&host, 443));
    assert!(decider(&alone).may_reach(&host, 443).is_ok());
}

#[test]
fn an_approval_that_nothing_could_enforce_is_an_error() {
    let read = r#"permit (principal, action in [Action::"connect", Action::"read"], resource);"#;
    let forbid = "forbid (principal, action, resource);";
    for (annotations, policy, cause) in [
        (r#"@approval("g")"#, read, "`read` cannot wait"),
        (r#"@approval("g")"#, forbid, "belongs on a permit"),
        ("@approval", CONNECT, "name of a group"),
        (r#"@approval("a\nb")"#, CONNECT, "name of a group"),
        (r#"@approvalWait("1m")"#, CONNECT, "without `@approval`"),
        (r#"@approval("g") @approvalWait("2h")"#, CONNECT, "wait 2h"),
        (r#"@approval("g") @approvalWait("soon")"#, CONNECT, "soon"),
    ] {
        let folder = folder(&format!("{annotations} {policy}"), &settings());
        let mistakes = PolicySet::compile(&folder).unwrap_err().list();
        assert!(mistakes[0].message.contains(cause), "{mistakes:?}");
    }
}

#[test]
fn removing_an_approval_or_changing_its_group_grants_more() {
    let by = |group: &str| format!("@id(\"p\") @approval(\"{group}\") {CONNECT}");
    let outright = format!("@id(\"p\") {CONNECT}");
    let diff = |old: &str, new: &str| {
        let difference = set(old).diff(&set(new));
        let of_a = (difference.changes.iter()).filter(|change| change.task.as_deref() == Some("a"));
        let lines: Vec<_> = of_a.map(ToString::to_string).collect();
        (difference.grants_more, lines.join("; "))
    };
    let line = |mark: &str, remark: &str| format!("{mark} connect a.example {remark}  [p]");
    let with = |mark: &str, group: &str| line(mark, &format!("with the approval of `{group}`"));
    let without = |mark: &str| line(mark, "without approval");
    assert_eq!(diff(&by("sec"), &outright), (true, without("+")));
    assert_eq!(diff(&outright, &by("sec")), (false, without("-")));
    assert_eq!(diff("", &by("sec")), (true, with("+", "sec")));
    let moved = format!("{}; {}", with("+", "all"), with("-", "sec"));
    assert_eq!(diff(&by("sec"), &by("all")), (true, moved));
    assert_eq!(diff(&by("sec"), &by("sec")), (false, String::new()));
}

#[test]
fn an_approved_run_outlasts_a_revision_only_if_the_same_group_could_approve_it() {
    let by = |group: &str| {
        let permit = r#"permit (principal, action == Action::"run", resource);"#;
        format!("@approval(\"{group}\") {permit}")
    };
    let request = TaskRequest {
        argv: vec!["true".into()],
        ..TaskRequest::default()
    };
    let waiting = decider(&by("sec"));
    assert!(waiting.grant(&request).is_err());
    let summary = waiting.summary();
    assert!(summary.run_denial.is_none() && summary.run_approval.is_some());
    let grant = (waiting.approved(Action::Run, "sec").grant(&request)).unwrap();
    assert_eq!(grant.lost_under(&set(&by("sec"))), None);
    assert!(grant.lost_under(&set(&by("board"))).is_some());
}

#[test]
fn a_test_tells_approval_from_allow_and_deny() {
    let passes = |cedar: &str, expect: &str| {
        let test = format!(
            "[[test]]\ntask = 'a'\naction = 'connect'\nresource = 'a.example:22'\nexpect = '{expect}'"
        );
        let files = [
            ("main.cedar", cedar),
            ("tasks.toml", &settings()),
            ("tests/main.toml", &test),
        ];
        let report = set(cedar).test(&PolicyFolder::from_files(files).unwrap());
        report.unwrap().passed == 1
    };
    let verdicts = |cedar: &str| ["allow", "approval", "deny"].map(|expect| passes(cedar, expect));
    assert_eq!(verdicts(CONNECT), [true, false, false]);
    let marked = format!("@approval(\"sec\") {CONNECT}");
    assert_eq!(verdicts(&marked), [false, true, false]);
    assert_eq!(verdicts(""), [false, false, true]);
}

#[test]
fn what_an_approval_could_allow_breaks_an_invariant() {
    let cedar = format!("@approval(\"sec\") {CONNECT}");
    let never = format!("[[never]]\nname = 'closed'\ncedar = '''{CONNECT}'''");
    let files = [
        ("main.cedar", &*cedar),
        ("tasks.toml", &settings()),
        ("tests/main.toml", &never),
    ];
    let folder = PolicyFolder::from_files(files).unwrap();
    let found = PolicySet::compile(&folder).unwrap().examine(&folder);
    assert_eq!(found.unwrap().counterexamples[0].action, "connect");
}
