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
            changes: Vec::new()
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
    let reach = |range| {
        permit(
            "reachPrivate",
            &format!("resource) when {{ context.address.isInRange(ip(\"{range}\")) }}"),
        )
    };
    let (old, new) = (set(&reach("10.0.0.0/8")), set(&reach("10.1.0.0/16")));
    assert!(old.diff(&new).grants_more && !old.diff(&old).grants_more);
    assert!(
        lines(&old, &new)[0]
            .starts_with("? reachPrivate * when address.isInRange(ip(\"10.1.0.0/16"),
        "{:?}",
        lines(&old, &new)
    );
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
