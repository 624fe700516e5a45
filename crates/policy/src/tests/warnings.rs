use jiff::{SignedDuration, Timestamp};

use super::*;

const RUN: &str = "permit (principal, action == Action::\"run\", resource);\n";

/// What `check` says of a folder in which anyone may run the task `a`.
fn warnings(cedar: &str, toml: &str) -> Vec<String> {
    let toml = format!("edition = 2\n{toml}\n[tasks.a]");
    let found = folder(&format!("{RUN}{cedar}"), &toml).check();
    assert!(
        found.iter().all(|it| it.severity == Severity::Warning),
        "{found:?}"
    );
    found.into_iter().map(|it| it.message).collect()
}

#[track_caller]
fn assert_one(found: &[String], part: &str) {
    assert!(matches!(found, [only] if only.contains(part)), "{found:?}");
}

#[test]
fn every_port_of_the_host_is_a_danger() {
    let reach = |rest: &str| {
        let actions = r#"action in [Action::"connect", Action::"reachPrivate"]"#;
        warnings(
            &format!("permit (principal, {actions}, resource {rest};"),
            "",
        )
    };
    assert_one(
        &reach(r#"== Host::"localhost")"#),
        "every port of the host itself: localhost",
    );
    assert_one(
        &reach(r#"== Host::"::1") when { context.port != 22 }"#),
        "every port",
    );
    assert!(reach(r#"== Host::"localhost") when { context.port == 5432 }"#).is_empty());
    assert!(reach(r#"== Host::"db.example")"#).is_empty());
}

#[test]
fn a_task_whose_limits_the_ceiling_refuses_is_named() {
    let ceiling = r#"@id("ceiling") forbid (principal, action == Action::"run", resource)
        when { context.limits.processes > 1000 }"#;
    let big = "[tasks.big]\nlimits.processes = 1001";
    let found = warnings(&format!("{ceiling};"), big);
    assert_one(
        &found,
        "task `big` with its own limits: `ceiling` forbids them",
    );
    assert!(
        warnings(
            &format!("{ceiling} unless {{ principal in Group::\"ml\" }};"),
            big
        )
        .is_empty()
    );
    let accepted = format!("# accept limits-refused: callers choose\n{big}");
    assert!(warnings(&format!("{ceiling};"), &accepted).is_empty());
}

#[test]
fn a_name_in_a_forbid_that_is_nearly_another_is_suspect() {
    let found = |test: &str, right: &str, written: &str| {
        let rule = |effect, name| {
            let test = test.replace("NAME", name);
            format!(
                r#"{effect} (principal, action == Action::"useSecret", resource) when {{ {test} }}
                when {{ context.host == Host::"{effect}.example" && resource in [Secret::"API_TOKEN", Secret::"S_{effect}"] }};"#
            )
        };
        warnings(&(rule("permit", right) + &rule("forbid", written)), "")
    };
    let (group, label) = (
        r#"context.caller in Group::"NAME""#,
        r#"context.node.hasTag("NAME")"#,
    );
    assert_one(
        &found(group, "contractors", "contracters"),
        "group `contracters`",
    );
    assert_one(&found(group, "ops", "Ops"), "group `Ops`");
    assert_one(&found(label, "zone", "zoen"), "label `zoen`");
    assert_one(
        &found(r#"resource != Secret::"NAME""#, "DEPLOY_KEY", "DEPLOYKEY"),
        "secret `DEPLOYKEY`",
    );
    for (right, written) in [
        ("staff", "staff"),
        ("team1", "team2"),
        ("sales-eu", "sales-us"),
        ("dev", "ops"),
    ] {
        assert!(found(group, right, written).is_empty(), "{written}");
    }
}

#[test]
fn check_warns_two_weeks_before_a_rule_expires() {
    let expiring = |days: i64| {
        let end = Timestamp::now() + SignedDuration::from_hours(24 * days);
        warnings(&format!("@expires(\"{end}\") {RUN}"), "")
    };
    assert!(expiring(15).is_empty());
    assert_one(&expiring(13), "this permit expires at");
    assert_one(&expiring(-1), "and allows nothing");
}

#[test]
fn a_comment_accepts_one_kind_of_warning_for_the_rule_below_it() {
    let anywhere = "@id(\"web\")\npermit (principal, action == Action::\"connect\", resource);";
    let found = |comment: &str| warnings(&format!("{comment}\n{anywhere}"), "");
    assert_one(
        &found("// Accept connections: all of them"),
        "allows any host",
    );
    assert!(found("// accept any-host: it is a crawler\n// See SEC-12.").is_empty());
    for (comment, problem) in [
        ("// accept any-host", "gives no reason"),
        ("// accept any-hots: x", "no warning is called"),
        ("// accept credentials: x", "no `credentials` warning here"),
    ] {
        let found = found(comment);
        assert!(found.len() == 2 && found[0].contains(problem), "{found:?}");
    }
    assert_one(
        &found(&format!(
            "// accept no-effect: x\n{}",
            RUN.replace("run", "write")
                .replace("resource", "resource in Path::\"/srv\"")
        )),
        "allows any host",
    );
}
