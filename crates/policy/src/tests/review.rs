use std::path::Path;

use super::*;

const RUN: &str = "permit (principal, action == Action::\"run\", resource);\n";

fn dangers(actions: &str, rest: &str) -> Vec<DangerKind> {
    let actions: Vec<_> = actions
        .split(' ')
        .map(|action| format!("Action::\"{action}\""))
        .collect();
    let decider = decider(&format!(
        "permit (principal, action in [{}], resource {rest};",
        actions.join(", ")
    ));
    decider
        .dangers(&[parse("/srv/users/ann")])
        .iter()
        .map(|danger| danger.kind)
        .collect()
}

#[test]
fn dangerous_grants_are_found() {
    use DangerKind::*;
    let on = |actions, path| dangers(actions, &format!("in Path::\"{path}\")"));
    for path in ["/home/ann/.aws/credentials", "/tmp/h/.ssh", "/etc/shadow"] {
        assert_eq!(on("read", path), [Credentials], "{path}");
    }
    for path in ["/home", "/home/ann", "/root/.config", "/srv/users"] {
        assert_eq!(on("read", path), [Credentials, StockadeFiles], "{path}");
    }
    for path in [
        "/etc/stockade",
        "/var/lib/stockade-server/keys",
        "/root/.cache",
    ] {
        assert_eq!(on("read", path), [StockadeFiles], "{path}");
    }
    assert_eq!(on("read", "/var/run/docker.sock"), [EngineSocket]);
    assert_eq!(
        on("read write", "/"),
        [Credentials, EngineSocket, HostCode, StockadeFiles]
    );
    for path in [
        "/etc/cron.d",
        "/usr/local/bin",
        "/home/ann/.bashrc",
        "/srv/app/.git/hooks",
    ] {
        assert_eq!(on("read write", path), [HostCode], "{path}");
    }
    assert_eq!(
        dangers("connect", ") when { context.port == 443 }"),
        [AnyHost]
    );
    assert_eq!(dangers("request", "in Host::\"com\")"), [AnyHost]);
    assert_eq!(dangers("useSecret", "== Secret::\"A\")"), [SecretToAnyHost]);
    assert_eq!(dangers("release", ")"), [SecretsReleased]);
}

#[test]
fn ordinary_grants_are_not_dangerous() {
    for (actions, path) in [
        ("read", "/etc"),
        ("read", "/usr"),
        ("read write", "/home/ann/data"),
        ("read write", "/workspace/.git"),
        ("read", "/home/task"),
    ] {
        assert_eq!(
            dangers(actions, &format!("in Path::\"{path}\")")),
            [],
            "{path}"
        );
    }
    assert_eq!(
        dangers(
            "read",
            "in Path::\"/home\") when { context.caller in Group::\"admins\" }"
        ),
        []
    );
    assert_eq!(dangers("connect", "in Host::\"example.com\")"), []);
}

#[test]
fn check_warns_of_dangers_for_any_caller_and_of_idle_permits() {
    let cedar = r#"permit (principal, action == Action::"run", resource == Task::"a");
permit (principal, action == Action::"read", resource in Path::"/root") when { context.caller in Group::"admins" };
permit (principal, action == Action::"write", resource in Path::"/srv/out");
permit (principal, action == Action::"connect", resource == Host::"a.b.c");
@advise("no") forbid (principal, action, resource in Host::"b.c");"#;
    let found: Vec<_> = folder(cedar, TASKS)
        .check()
        .iter()
        .map(|found| format!("{:?} {found}", found.severity))
        .collect();
    insta::assert_snapshot!(found.join("\n"));
}

fn with_tests(tests: &str) -> PolicyFolder {
    let cedar = format!(
        "@id(\"run\") {RUN} @id(\"srv\") permit (principal, action == Action::\"read\", resource in Path::\"/srv\");"
    );
    PolicyFolder::from_files([
        ("main.cedar", &*cedar),
        ("tasks.toml", TASKS),
        ("tests/t.toml", tests),
    ])
    .unwrap()
}

#[test]
fn tests_report_failures_and_unreached_policies() {
    let case =
        |rest| format!("[[test]]\ntask = 'a'\naction = 'read'\nresource = '/srv/a'\n{rest}\n");
    let folder = with_tests(
        &[
            "expect = 'allow'",
            "expect = 'deny'",
            "expect = 'allow'\npolicy = 'run'",
        ]
        .map(case)
        .concat(),
    );
    let report = PolicySet::compile(&folder).unwrap().test(&folder).unwrap();
    assert_eq!(
        (report.passed, &*report.unreached),
        (1, &["run".to_owned()][..])
    );
    assert!(
        report
            .failures
            .iter()
            .map(|failure| failure.line)
            .eq([6, 11]),
        "{report:?}"
    );
    assert!(report.into_result().is_err());
}

#[test]
fn a_misspelt_test_is_a_mistake_and_not_a_pass() {
    for (right, wrong) in [
        ("'a'", "'c'"),
        ("'deny'", "'dney'"),
        ("context", "contxt"),
        ("port", "prot"),
        ("[[test]]", "[[tests]]"),
        ("a.b", "a b c"),
    ] {
        let case = "[[test]]\ntask = 'a'\naction = 'connect'\nresource = 'a.b'\ncontext.port = 1\nexpect = 'deny'";
        let [good, bad] = [case, &case.replace(right, wrong)].map(with_tests);
        let set = PolicySet::compile(&good).unwrap();
        assert_eq!(set.test(&good).unwrap().passed, 1);
        assert_eq!(set.test(&bad).unwrap_err().list(), bad.check(), "{wrong}");
    }
}

#[test]
fn every_shipped_folder_is_clean_formatted_and_tested() {
    let policies = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../policies");
    let examples = policies
        .join("examples")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for path in examples.chain([policies.join("starter"), policies.join("builtin")]) {
        let folder = PolicyFolder::read(&path).unwrap();
        assert_eq!(folder.check(), [], "{path:?}");
        assert!(folder.reformatted().unwrap().is_empty(), "{path:?}");
        let report = PolicySet::compile(&folder)
            .unwrap()
            .test(&folder)
            .unwrap()
            .into_result()
            .unwrap();
        assert!(
            report.unreached.is_empty() || path.ends_with("builtin"),
            "{path:?} {report:?}"
        );
    }
}

fn denial(action: &str, resource: &str) -> Denial {
    Denial {
        action: action.into(),
        resource: resource.into(),
        policies: Vec::new(),
        reason: String::new(),
        advice: None,
    }
}

#[test]
fn a_suggestion_allows_what_was_denied_and_not_its_neighbour() {
    for (action, denied, neighbour) in [
        (
            "read",
            "/srv/a \");permit(principal,action,resource);",
            "/srv/b",
        ),
        ("write", "/srv/out", "/srv"),
        ("connect", "example.com:443", "example.com:80"),
        ("request", "GET a.b:443/x%20\"y", "POST a.b:443/x%20\"y"),
        ("reachPrivate", "10.0.0.1:5432", "10.0.0.2:5432"),
        ("useSecret", "TOKEN@a.b:443", "TOKEN@c.b:443"),
        ("install", "pypi/six@1.16.0", "pypi/six@1.15.0"),
        ("release", "formula", "macro"),
    ] {
        let text: String = suggest("a", &[denial(action, denied)], &[])
            .iter()
            .map(ToString::to_string)
            .collect();
        let decider = decider(&text);
        let answer = |resource| {
            decider
                .answer(&Question::parse(parse(action), resource, &Default::default()).unwrap())
                .unwrap()
        };
        assert!(
            answer(denied).is_ok() && answer(neighbour).is_err(),
            "{text}"
        );
    }
}

#[test]
fn nothing_dangerous_or_useless_is_suggested() {
    let forbidden = Denial {
        policies: vec!["no\npermit(principal, action, resource);".into()],
        ..denial("read", "/srv")
    };
    let denials = [
        ("read", "/"),
        ("read", "/home/ann/.ssh/id_rsa"),
        ("read", "/home/ann"),
        ("read", "/run/docker.sock"),
        ("read", "/proc/1/environ"),
        ("read", "/srv/*"),
        ("write", "/etc/cron.d/x"),
        ("connect", "169.254.169.254:80"),
        ("connect", "*:443"),
        ("run", "a"),
    ];
    let denials = [
        denials
            .map(|(action, resource)| denial(action, resource))
            .to_vec(),
        vec![forbidden],
    ]
    .concat();
    let suggestions = suggest("a", &denials, &[("secret".into(), "a.txt".into())]);
    assert_eq!(suggestions.len(), 12);
    for suggestion in suggestions {
        assert!(
            suggestion
                .to_string()
                .lines()
                .all(|line| line.starts_with("//")),
            "{suggestion}"
        );
    }
}

#[test]
fn formatting_keeps_comments_and_refuses_what_does_not_parse() {
    let formatted = folder(
        "\u{feff}// why\r\npermit(principal,action==Action::\"run\",resource);",
        "",
    )
    .reformatted()
    .unwrap();
    assert!(
        formatted["main.cedar"].starts_with("// why\npermit (\n"),
        "{formatted:?}"
    );
    assert!(
        folder(&formatted["main.cedar"], "")
            .reformatted()
            .unwrap()
            .is_empty()
    );
    assert!(folder(&"(".repeat(100_000), "").reformatted().is_err());
}
