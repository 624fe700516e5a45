//! `context.version` under each registry's own comparison.

use super::*;

const PERMIT: &str = r#"permit (principal, action == Action::"install", resource)"#;
const FORBID: &str = r#"forbid (principal, action == Action::"install", resource)"#;

fn installs(cedar: &str, registry: &str, version: &str) -> bool {
    let resource = format!("{registry}/good@{version}");
    let context = [("binary".into(), "true".into())].into();
    let question = Question::parse(Action::Install, &resource, &context).unwrap();
    decider(cedar).answer(&question).unwrap().is_ok()
}

/// Whether `test` holds for the version in a permit, and in a forbid.
fn holds(test: &str, registry: &str, version: &str) -> [bool; 2] {
    let permit = format!("{PERMIT} when {{ {test} }};");
    let forbid = format!("{PERMIT}; {FORBID} when {{ {test} }};");
    [
        installs(&permit, registry, version),
        !installs(&forbid, registry, version),
    ]
}

#[test]
fn equal_versions_are_equal_in_every_kind_of_test() {
    for (registry, written, listed, same) in [
        ("pypi", "1.1.0", "1.1", true),
        ("pypi", "1.1", "01.1.0.0", true),
        ("pypi", "v1.0-RC.1", "1.0c1", true),
        ("pypi", "0!1.0.post1", "1.0_1", true),
        ("pypi", "not-a-version", "not-a-version", true),
        ("pypi", "1.1", "1.10", false),
        ("pypi", "1.1", "1!1.1", false),
        ("pypi", "1.1", "1.1.post0", false),
        ("pypi", "1.1+a", "1.1+b", false),
        ("npm", "1.1.0", "1.1.0+build.7", true),
        ("npm", "1.1.0-beta.1", "v1.01.0beta.01", true),
        ("npm", "1.1.0-beta", "1.1.0-BETA", false),
        ("npm", "1.1.0", "1.1.0-0", false),
        ("cargo", "1.1.0+zlib.1", "1.1.0", true),
        ("cargo", "1.1.0-1", "1.1.0-1.0", false),
        ("go", "1.2.3", "v1.2.3", true),
        ("go", "v2.0.0", "v2.0.0+incompatible", true),
        (
            "go",
            "v1.2.3",
            "v1.2.3-0.20240101000000-abcdef123456",
            false,
        ),
        ("apt", "1.2-3", "0:1.02-03", true),
        ("apt", "1.2", "1.2-0", true),
        ("apt", "1.2+dfsg-1", "1.2+dfsg0-1", true),
        ("apt", "1.2-3", "1:1.2-3", false),
        ("apt", "1.2", "1.2.0", false),
        ("apt", "1.2-3", "1.2-3+b1", false),
        ("apt", "1.2", "1.2~rc1", false),
    ] {
        for test in [
            r#"context.version == "V""#,
            r#"!("V" != context.version)"#,
            r#"["9", "V"].contains(context.version)"#,
            r#"[context.version].containsAny(["V"])"#,
            r#"context.version == (if context.binary then "V" else "9")"#,
            r#"context.version like "V""#,
        ] {
            let test = test.replace('V', written);
            assert_eq!(holds(&test, registry, listed), [same; 2], "{test} {listed}");
        }
    }
}

#[test]
fn a_pattern_fits_a_version_however_it_is_listed() {
    for (registry, pattern, listed, fits) in [
        ("pypi", "1.1.*", "1.1", true),
        ("pypi", "1.0.*", "1", true),
        ("pypi", "1.1.0*", "1.1rc1", true),
        ("pypi", "1.1rc*", "1.1.0-RC1", true),
        ("pypi", "1.1.post*", "1.1.0-2", true),
        ("pypi", "2024.01.*", "2024.1.5", true),
        ("pypi", "*rc*", "1.0c1", true),
        ("pypi", "*-beta*", "1.0-beta1", true),
        ("pypi", "1.1.*", "1.10", false),
        ("pypi", "1.1.*", "2!1.1.0", false),
        ("pypi", "1.1rc*", "1.1.5rc1", false),
        ("pypi", "*.0", "1.2.3", false),
        ("npm", "1.*", "v1.2.3", true),
        ("npm", "v*", "1.2.3", false),
        ("cargo", "1.*.3", "1.2.3+zstd.1.5", true),
        ("cargo", "1.*.3", "1.2.4", false),
        ("go", "1.2.*", "v1.2.3", true),
        ("apt", "1.2-*", "0:1.02-3", true),
        ("apt", "0:1.*", "1.2-3", true),
        ("apt", "1:1.*", "1:1.2-3", true),
        ("apt", "1.*", "1:1.2-3", false),
    ] {
        let test = format!(r#"context.version like "{pattern}""#);
        assert_eq!(holds(&test, registry, listed), [fits; 2], "{test} {listed}");
    }
}

#[test]
fn a_local_version_is_denied_with_its_public_one_and_not_allowed_with_it() {
    let test = r#"context.version == "1.1.0""#;
    assert_eq!(holds(test, "pypi", "1.1+cpu"), [false, true]);
    let only = format!("{PERMIT}; {FORBID} unless {{ {test} }};");
    assert!(installs(&only, "pypi", "1.1") && !installs(&only, "pypi", "1.1+cpu"));
    assert_eq!(
        holds(r#"context.version == "1.1.0+CPU""#, "pypi", "1.1+cpu"),
        [true; 2]
    );
}

#[test]
fn diff_sees_that_a_forbid_covered_another_spelling() {
    let permit = format!(r#"{PERMIT} when {{ context.version == "1.1" }};"#);
    for (test, covered) in [
        (r#"== "1.1.0""#, true),
        (r#"like "1.1.*""#, true),
        (r#"== "1.2""#, false),
        (r#"like "2.*""#, false),
    ] {
        let old = set(&format!(
            "{permit} {FORBID} when {{ context.version {test} }};"
        ));
        assert_eq!(old.diff(&set(&permit)).grants_more, covered, "{test}");
    }
}

/// Whether a permit with this range allows the version, in edition 2.
fn in_range(range: &str, registry: &str, version: &str) -> Decision {
    let cedar = format!(r#"{PERMIT} when {{ context.version like "{range}" }};"#);
    let set = PolicySet::compile(&folder(&cedar, "edition = 2\n[tasks.shell]")).unwrap();
    let decider = set.decider(None, &caller(&[]), &Node::local()).unwrap();
    decider.install(&parse(&format!("{registry}/a")), version, true)
}

#[test]
fn a_range_follows_the_order_of_its_registry() {
    for (registry, rising) in [
        ("pypi", "1.dev1 1a1 1rc1 1 1.post1 1.9 1.10 1!0.1"),
        (
            "npm",
            "1.0.0-alpha 1.0.0-rc.2 1.0.0-rc.10 1 1.9 1.10.0 2.0.0",
        ),
        ("cargo", "0.9.9 0.10.0+a 0.10.1"),
        (
            "go",
            "v0.0.0-20200101000000-abcdef v0.1.0 v2.0.0+incompatible",
        ),
        (
            "apt",
            "1.0~~ 1.0~rc1 1.0 1.0-1 1.0-1+deb12u1 1.0a 1.0+b 1.9 1.10 1:0.1",
        ),
    ] {
        let rising: Vec<_> = rising.split(' ').collect();
        for [low, high] in rising.array_windows() {
            let both = |range: String| [low, high].map(|v| in_range(&range, registry, v).is_ok());
            assert_eq!(both(format!("<{high}")), [true, false], "{low} {high}");
            assert_eq!(
                both(format!(">{low} <={high}")),
                [false, true],
                "{low} {high}"
            );
            assert_eq!(
                both(format!(">={low}, <= {low}")),
                [true, false],
                "{low} {high}"
            );
        }
    }
    assert!(in_range("<=2.1", "pypi", "2.1.0+cpu").is_ok());
}

#[test]
fn a_version_that_has_no_order_is_denied() {
    let reason = in_range(">=1", "go", "main").unwrap_err().reason;
    assert!(
        reason.contains("go has no order for the versions `main` and `1`"),
        "{reason}"
    );
    let set = second(&format!(
        r#"{PERMIT}; {FORBID} when {{ context.version like "<2" }};"#
    ));
    let decider = set
        .decider(Some("a"), &caller(&[]), &Node::local())
        .unwrap();
    let installs = |version| decider.install(&parse("pypi/a"), version, true).is_ok();
    assert_eq!(["2", "1.9", "2.x!"].map(installs), [true, false, false]);
}

#[test]
fn a_range_that_would_match_nothing_is_reported() {
    let found = |top: &str, test: &str| {
        let cedar = format!("{FORBID} when {{ context.version {test} }};");
        let found = folder(&cedar, top).check();
        let found = found.iter().filter(|it| it.file == "main.cedar");
        found.map(|it| it.severity).collect::<Vec<_>>()
    };
    for test in [
        r#"like "^1.2""#,
        r#"like "~=1.2""#,
        r#"like "<1.*""#,
        r#"like "<1.x""#,
        r#"like ">=1 || <0.5""#,
        r#"like "1.2, <2""#,
        r#"like "<""#,
        r#"== "<2""#,
    ] {
        assert_eq!(found("edition = 2", test), [Severity::Error], "{test}");
    }
    assert_eq!(found("edition = 2", r#"like "<2""#), []);
    assert_eq!(found("", r#"like "<2""#), [Severity::Warning]);
    assert_eq!(
        holds(r#"context.version like "<2""#, "pypi", "1"),
        [false; 2]
    );
}
