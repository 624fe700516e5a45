use super::*;

/// The lines of the diff for the task `a`, and for the whole folder.
fn lines(old: &PolicySet, new: &PolicySet) -> Vec<String> {
    let changes = old.diff(new).changes.into_iter();
    let of_a = changes.filter(|change| change.task.as_deref() != Some("b"));
    of_a.map(|change| {
        Change {
            policy: None,
            ..change
        }
        .to_string()
    })
    .collect()
}

fn diff(old: &str, new: &str) -> Vec<String> {
    lines(&set(old), &set(new))
}

fn permit(action: &str, rest: &str) -> String {
    format!("permit (principal, action == Action::\"{action}\", {rest};")
}

#[test]
fn rewording_changes_nothing() {
    let old = permit(
        "read",
        r#"resource) when { resource in [Path::"/a", Path::"/b"] }"#,
    ) + &permit(
        "connect",
        r#"resource == Host::"a.b") when { [80, 443].contains(context.port) }"#,
    );
    let new = permit(
        "connect",
        r#"resource == Host::"A.B") when { context.port == 443 || 80 == context.port }"#,
    ) + &permit("read", r#"resource in Path::"/b/")"#)
        + &permit("read", r#"resource in Path::"/a")"#)
        + &permit("read", r#"resource in Path::"/a/c")"#);
    assert_eq!(
        set(&old).diff(&set(&new)),
        Difference {
            grants_more: false,
            changes: Vec::new(),
            removed: Vec::new()
        }
    );
    assert!(set(&old).changed_tasks(&set(&new)).is_empty());
}

#[test]
fn a_wider_path_or_host_is_named_once() {
    let read = |path| permit("read", &format!("resource in Path::\"{path}\")"));
    assert_eq!(diff(&read("/srv/a"), &read("/srv")), ["+ read /srv"]);
    assert_eq!(diff(&read("/srv"), &read("/srv/a")), ["- read /srv"]);
    let connect = |test| permit("connect", &format!("resource {test} Host::\"a.b\")"));
    assert_eq!(diff(&connect("=="), &connect("in")), ["+ connect *.a.b"]);
}

#[test]
fn a_tightened_condition_is_settled() {
    let run = permit("run", "resource)");
    let ceiling = |most| {
        format!(
            "{run} forbid (principal, action == Action::\"run\", resource) when {{ context.limits.processes > {most} }};"
        )
    };
    assert_eq!(
        diff(&ceiling(9), &ceiling(5)),
        ["- run when limits.processes > 5"]
    );
    assert_eq!(
        diff(&ceiling(5), &ceiling(9)),
        ["+ run when limits.processes > 5"]
    );
    let request = |path| {
        permit(
            "request",
            &format!("resource == Host::\"10.0.0.1\") when {{ context.path like \"{path}\" }}"),
        )
    };
    assert_eq!(
        diff(&request("/a/*"), &request("/a/b/*")),
        ["- request 10.0.0.1 when path like \"/a/*\""]
    );
}

#[test]
fn a_condition_that_cannot_be_settled_counts_as_more() {
    let run = |factor| {
        let test = format!("context.limits.cpu_ms <= context.limits.wall_ms * {factor}");
        set(&permit("run", &format!("resource) when {{ {test} }}")))
    };
    let (old, new) = (run(4), run(2));
    assert!(old.diff(&new).grants_more && !old.diff(&old).grants_more);
    let lines = lines(&old, &new);
    assert!(
        lines[0].starts_with("? run when limits.cpu_ms"),
        "{lines:?}"
    );
}

/// The marks of the lines for the task `a`, when a permit's annotation or condition changes.
fn marks(action: &str, old: &str, new: &str) -> String {
    let with = |text: &str| {
        second(&match text.starts_with('@') {
            true => format!("{text} {}", permit(action, "resource)")),
            false => permit(action, &format!("resource) when {{ {text} }}")),
        })
    };
    let lines = lines(&with(old), &with(new));
    lines.iter().map(|line| &line[..1]).collect()
}

#[test]
fn addresses_times_and_versions_are_settled() {
    let range = |range: &str| format!("context.address.isInRange(ip(\"{range}\"))");
    let version = |range: &str| format!("context.version like \"{range}\"");
    let hour = |hour| format!("context.now.hour >= {hour}");
    let expires = |date: &str| format!("@expires(\"{date}\")");
    let before = |date: &str| format!("context.now.time < datetime(\"{date}\")");
    let aged = |age: &str| format!("context.age >= duration(\"{age}\")");
    for (action, wide, narrow) in [
        ("reachPrivate", range("10.0.0.0/8"), range("10.1.0.0/16")),
        (
            "reachPrivate",
            "context.address.isLoopback()".into(),
            range("127.0.0.1"),
        ),
        ("install", version(">=1.9"), version(">=1.10, <2")),
        (
            "install",
            version(">=1.3, <2"),
            version(">=1.3, <2") + " && " + &version("1.4.*"),
        ),
        (
            "install",
            version("<2"),
            "context.version == \"1.9.0\"".into(),
        ),
        ("install", aged("3d"), aged("7d")),
        ("run", hour(8), hour(9)),
        ("run", expires("2999-01-01"), expires("2998-01-01")),
        ("run", before("2999-01-01"), expires("2998-01-01")),
    ] {
        assert_eq!(marks(action, &wide, &narrow), "-", "{narrow}");
        assert!(marks(action, &narrow, &wide).starts_with('+'), "{narrow}");
    }
    let halves = range("10.0.0.0/9") + " || " + &range("10.128.0.0/9");
    for (action, one, other) in [
        ("reachPrivate", range("10.0.0.0/8"), halves),
        ("install", version(">=1.2"), version(">= 1.2.0")),
        ("install", aged("48h"), "context.age.toDays() > 1".into()),
        ("run", before("2999-01-01"), expires("2999-01-01")),
        ("run", expires("2001-01-01"), expires("2002-01-01")),
    ] {
        assert_eq!(marks(action, &one, &other), "", "{other}");
    }
}

#[test]
fn removed_tests_invariants_and_probes_are_listed() {
    let never = |name: &str, path: &str| {
        let cedar = permit("read", &format!("resource in Path::\"{path}\")"));
        format!("[[never]]\nname = '{name}'\ncedar = '{cedar}'\n")
    };
    let test = |name: &str| {
        format!(
            "[[test]]\nname = '{name}'\naction = 'run'\ntask = '{}'\nexpect = 'deny'\n",
            &name[..1]
        )
    };
    let with = |probes: &str, tests: &[String]| {
        let (toml, tests) = (format!("{TASKS}{probes}"), tests.concat());
        let files = [("a.cedar", ""), ("a.toml", &toml), ("tests/a.toml", &tests)];
        PolicySet::compile(&PolicyFolder::from_files(files).unwrap()).unwrap()
    };
    let old = with(
        "[probes.p]\ntask = 'a'\ncontrol = 'b'\ncommand = ['true']",
        &[
            never("gone", "/a"),
            never("weakened", "/b"),
            never("old name", "/c"),
            test("a"),
            test("b"),
        ],
    );
    let new = with(
        "",
        &[
            never("new name", "/c/"),
            never("weakened", "/b/c"),
            test("a, renamed"),
        ],
    );
    let difference = old.diff(&new);
    let listed: Vec<_> = difference.removed.iter().map(Removal::to_string).collect();
    let expected = [
        "! removed invariant: gone",
        "! changed invariant: weakened",
        "! removed test: b",
        "! removed probe: p",
    ];
    assert_eq!(listed, expected);
    assert!(!difference.grants_more && old.diff(&old).removed.is_empty());
}

#[test]
fn what_widens_only_outside_cedar_counts_as_more() {
    let both = r#"permit (principal, action in [Action::"read", Action::"write"], resource in Path::"/tmp/x");"#;
    assert!(diff("", both).contains(&"+ write /tmp/x (the host's)".into()));
    let install = permit("install", "resource)");
    let barred = format!(
        r#"{install} forbid (principal, action == Action::"connect", resource == Host::"10.0.0.1");"#
    );
    assert_eq!(diff(&barred, &install), ["? packages served from 10.0.0.1"]);
    let usr = permit("read", r#"resource in Path::"/usr")"#);
    let through_link = format!(
        r#"{usr} forbid (principal, action == Action::"read", resource in Path::"/bin/su");"#
    );
    assert!(diff(&through_link, &usr)[0].starts_with("? read /bin/su"));
}

#[test]
fn changed_settings_are_listed() {
    let with = |toml: &str| PolicySet::compile(&folder("", toml)).unwrap();
    let old = with("[tasks.a]\ncommand = ['cat', '{f}']\nparams.f.type = 'path'\nlimits = { memory = '1G', cpus = 4 }\nenv.A = '1'
        [hosts]\ndb = '10.0.0.1'\n[registries.npm]\nurl = 'https://a.example'\n[tasks.gone]");
    let new = with("[tasks.a]\ncommand = ['tac', '{f}']\nparams.f.type = 'string'\nlimits = { memory = '2G', cpus = 1 }
        [hosts]\ndb = '10.0.0.2'\n[registries.npm]\nurl = 'https://b.example'");
    insta::assert_snapshot!(lines(&old, &new).join("\n"));
    assert!(old.changed_tasks(&new).iter().eq(["a", "gone"]));
}
