use super::*;

pub(crate) fn mistakes(cedar: &str, toml: &str) -> Vec<Mistake> {
    PolicySet::compile(&folder(cedar, toml))
        .err()
        .unwrap_or_else(|| panic!("accepted: {cedar} {toml}"))
        .list()
}

#[track_caller]
fn assert_one(found: &[Mistake], line: usize, expected: &str) {
    let [only] = found else {
        panic!("{expected}: {found:#?}")
    };
    assert!(
        only.message.contains(expected) && only.line == line && only.hint.is_some(),
        "{expected}: {only:#?}"
    );
}

#[test]
fn each_mistake_in_cedar_names_its_cause() {
    for (scope, expected) in [
        (
            r#"principal, action, resource == Path::"/a""#,
            "only on the right of `resource in`",
        ),
        (
            r#"principal, action, resource in Path::"~/.ssh""#,
            "starts with `~`",
        ),
        (
            r#"principal, action, resource in Path::"/a/*.pem""#,
            "no wildcard",
        ),
        (r#"principal, action, resource in Path::"/a/../b""#, "`..`"),
        (
            r#"principal, action, resource in Path::"/home/$USER""#,
            "variable",
        ),
        (r#"principal, action, resource in Path::"/a ""#, "space"),
        (
            "principal, action, resource in Path::\"/a\u{200b}b\"",
            "invisible",
        ),
        ("principal, action, resource in Path::“/a”", "curly quotes"),
        (
            r#"principal, action, resource in Host::"*.a.b""#,
            "wildcard",
        ),
        (
            r#"principal, action, resource in Host::"https://a.b""#,
            "is a URL",
        ),
        (
            r#"principal, action, resource in Host::"a.b:443""#,
            "holds a port",
        ),
        (
            r#"principal, action, resource in Package::"six""#,
            "registry",
        ),
        (
            r#"principal == Task::"c", action, resource"#,
            "task `c` is not defined",
        ),
        (
            r#"principal in TaskGroup::"G", action, resource"#,
            "task group `G` is not defined",
        ),
        (
            r#"principal in Group::"x", action == Action::"read", resource"#,
            "never match",
        ),
        (r#"principal, action == Action::"raed", resource"#, "raed"),
        (r#"principal == ?principal, action, resource"#, "template"),
    ] {
        assert_one(
            &mistakes(&format!("\nforbid ({scope});"), TASKS),
            2,
            expected,
        );
    }
}

#[test]
fn each_mistake_in_a_condition_names_its_cause() {
    for (action, condition, expected) in [
        (
            "read",
            r#"resource in Path::"/a" && resource in Path::"/b""#,
            "never match",
        ),
        (
            "read",
            r#"[Path::"/a"].contains(resource)"#,
            "only on the right",
        ),
        (
            "read",
            r#"resource in Path::"/proc/1""#,
            "no policy can expose",
        ),
        (
            "read",
            r#"Caller::"a" in context.caller"#,
            "cannot stand here",
        ),
        ("write", r#"!(resource in Path::"/etc")"#, "must constrain"),
        ("useSecret", r#"context.port == 443"#, "must constrain"),
        (
            "connect",
            "context.port == 80 && context.port == 443",
            "never match",
        ),
        ("connect", "context.port == 80443", "never match"),
        ("connect", "context.prot == 80", "prot"),
        (
            "request",
            r#"context.path like "admin/*""#,
            "no request has the path",
        ),
        (
            "release",
            r#"context.path == "/output/a""#,
            "no output has the path",
        ),
        (
            "install",
            r#"resource in Registry::"npm""#,
            "registry `npm` is not defined",
        ),
    ] {
        let cedar = format!(
            "permit (principal, action == Action::\"{action}\", resource)\nwhen {{ {condition} }};"
        );
        let found = mistakes(&cedar, TASKS);
        assert_one(
            &found,
            if ["never match", "must constrain"].contains(&expected) {
                1
            } else {
                2
            },
            expected,
        );
    }
    assert_one(
        &mistakes(
            "permit (principal, action, resource in Path::\"/a\") when { action == Action::\"read\" };",
            TASKS,
        ),
        1,
        "name its actions",
    );
}

#[test]
fn each_mistake_in_toml_names_its_cause() {
    for (line, expected) in [
        ("descripton = 'x'", "unknown key `descripton`"),
        ("limits = { memroy = '1G' }", "unknown key `memroy`"),
        ("limits = { memory = 'lots' }", "not a valid size"),
        ("limits = { memory = 512 }", "cannot be 512B"),
        ("limits = { wall_time = 5 }", "not a valid time"),
        ("groups = 'g'", "expected an array"),
        ("description = “x”", "curly quotes"),
        ("command = 'ls -l'", "is an array"),
        (
            "[registries.maven]\nurl = 'https://m.example'",
            "not a registry",
        ),
        ("[hosts]\napi.internal = '10.0.0.1'", "does not pin"),
    ] {
        let toml = format!("[tasks.a]\n{line}");
        assert_one(
            &mistakes("", &toml),
            if line.starts_with("[hosts") { 3 } else { 2 },
            expected,
        );
    }
}

#[test]
fn every_mistake_is_reported_with_its_excerpt() {
    let cedar = "forbid (principal, action resource);\n\nforbid (principal == Task::\"biuld\", action, resource);";
    let error = PolicySet::compile(&folder(cedar, "[tasks.build]\nlimit = {}\ngroups = [1]\n"))
        .unwrap_err();
    let mut shown = String::new();
    let handler = miette::GraphicalReportHandler::new_themed(miette::GraphicalTheme::none());
    handler
        .with_width(200)
        .render_report(&mut shown, &error)
        .unwrap();
    insta::assert_snapshot!(shown);
}

#[test]
fn another_encoding_is_refused_at_its_line() {
    let folder = PolicyFolder::from_files([("a.cedar", &b"\n// caf\xe9"[..])]).unwrap();
    assert_one(&PolicySet::compile(&folder).unwrap_err().list(), 2, "UTF-8");
}

fn forbid_when(condition: &str) -> String {
    format!("forbid (principal, action == Action::\"connect\", resource) when {{ {condition} }};")
}

#[test]
fn input_past_a_limit_is_refused_without_a_crash() {
    let nested = |open: &str, close: &str, n| format!("{}true{}", open.repeat(n), close.repeat(n));
    for condition in [
        nested("(", ")", 10_000),
        nested("if true then true else ", "", 10_000),
        nested("true || ", "", 10_000),
        nested("", ".a", 10_000),
        nested(
            "(if ",
            " then principal else principal) is Task in principal",
            30,
        ),
        format!("\"{}\" == \"\"", "a".repeat(1 << 20)),
    ] {
        assert_one(&mistakes(&forbid_when(&condition), TASKS), 1, "too large");
    }
    assert_one(
        &mistakes(&";".repeat(1 << 20), TASKS),
        1,
        "more than 20000 policies",
    );
    assert_eq!(mistakes(&"x;\n".repeat(10_000), TASKS).len(), 200);
    for toml in [
        format!("a = {}", "[".repeat(50_000)),
        format!("a{} = 1", ".a".repeat(50_000)),
        format!("a = {}", "{a=".repeat(50_000)),
    ] {
        assert_eq!(mistakes("", &toml).len(), 1);
    }
}

#[test]
fn input_at_the_limits_is_decided_on_a_small_stack() {
    let ports: Vec<_> = (1..=490)
        .map(|port| format!("context.port == {port}"))
        .collect();
    let conditions = [
        ports.join(" || "),
        format!("context.port{} == 1", " + 0".repeat(990)),
        format!(
            "{}context.port == 1{}",
            "(if true then ".repeat(31),
            " else false)".repeat(31)
        ),
    ];
    let check = move || {
        for condition in conditions {
            let decider = decider(&format!(
                "permit (principal, action == Action::\"connect\", resource); {}",
                forbid_when(&condition)
            ));
            assert!(decider.has_network() && decider.connect(&parse("a"), 1000).is_ok());
            assert!(
                decider
                    .connect(&parse("a"), 1)
                    .unwrap_err()
                    .reason
                    .contains("forbidden")
            );
        }
    };
    std::thread::Builder::new()
        .stack_size(1 << 20)
        .spawn(check)
        .unwrap()
        .join()
        .unwrap();
}

#[test]
fn a_probe_needs_two_defined_tasks() {
    let toml = |control| {
        format!("{TASKS}[probes.p]\ntask = 'a'\ncontrol = '{control}'\ncommand = ['true']")
    };
    assert_eq!(
        PolicySet::compile(&folder("", &toml("b")))
            .unwrap()
            .probes()
            .count(),
        1
    );
    assert_one(&mistakes("", &toml("c")), 6, "`c` is not defined");
    assert_one(&mistakes("", &toml("a")), 6, "never pass");
}
