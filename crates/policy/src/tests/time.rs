use std::collections::BTreeMap;

use jiff::Timestamp;

use super::*;

const CONNECT: &str = r#"(principal, action == Action::"connect", resource in Host::"a.example")"#;
const READ: &str = r#"(principal, action == Action::"read", resource in Path::"/srv")"#;
const INSTALL: &str = r#"(principal, action == Action::"install", resource)"#;
const END: &str = r#"@expires("2999-01-31")"#;

fn of(set: &PolicySet) -> Decider {
    set.decider(Some("a"), &caller(&[]), &Node::local())
        .unwrap()
}

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn connects(decider: &Decider, at: &str) -> bool {
    decider
        .at(time(at))
        .connect(&parse("a.example"), 443)
        .is_ok()
}

#[test]
fn a_rule_holds_until_it_expires() {
    let (last, end) = ("2999-01-30T23:59:59.999Z", "2999-01-31T00:00:00Z");
    let set = second(&format!("{END} permit {CONNECT}; {END} permit {READ};"));
    let decider = of(&set);
    assert!(connects(&decider, last) && !connects(&decider, end));
    for (at, allowed) in [(last, true), (end, false)] {
        let then = decider.at(time(at));
        assert_eq!(region(&then.regions(), "/srv").allowed.read, allowed);
        assert_eq!(then.may_reach(&parse("a.example"), 443).is_ok(), allowed);
        assert_eq!(then.has_network(), allowed);
    }
    assert_eq!(decider.next_change(Timestamp::now()), Some(time(end)));
    assert_eq!(decider.next_change(time(end)), None);
    let lifted = of(&second(&format!(
        "permit {CONNECT}; {END} forbid {CONNECT};"
    )));
    assert!(!connects(&lifted, last) && connects(&lifted, end));
}

#[test]
fn the_hour_and_the_weekday_are_those_of_the_folders_zone() {
    let cedar = format!(
        r#"permit {CONNECT} when {{ context.now.hour == 0 && ["Mon"].contains(context.now.weekday) }};"#
    );
    let toml = format!("edition = 2\ntime_zone = 'europe/berlin'\n{TASKS}");
    let decider = of(&PolicySet::compile(&folder(&cedar, &toml)).unwrap());
    for (at, allowed) in [
        ("2027-01-03T22:59:59Z", false),
        ("2027-01-03T23:00:00Z", true),
        ("2027-01-04T23:00:00Z", false),
        ("2027-07-04T22:00:00Z", true),
        ("2027-07-04T23:00:00Z", false),
    ] {
        assert_eq!(connects(&decider, at), allowed, "{at}");
        assert_eq!(decider.at(time(at)).has_network(), allowed, "{at}");
    }
    assert!(connects(&of(&second(&cedar)), "2027-01-04T00:30:00Z"));
    let next = decider.next_change(time("2027-01-04T00:30:10Z"));
    assert_eq!(next, Some(time("2027-01-04T00:31:00Z")));
}

#[test]
fn every_action_has_the_time() {
    let cedar = r#"forbid (principal, action, resource) when { context.now.time >= datetime("2999-01-01") };"#;
    let set = second(&format!("{cedar} permit {READ};"));
    assert_eq!(set.remarks, []);
    let reads = |at| {
        of(&set)
            .at(time(at))
            .access(Action::Read, &parse("/srv"))
            .is_ok()
    };
    assert!(reads("2998-12-31T23:59:59Z") && !reads("2999-01-01T00:00:00Z"));
}

#[test]
fn mistakes_about_time_are_errors() {
    let when = |test: &str| format!("permit {CONNECT} when {{ {test} }};");
    let expires = |date: &str| format!("@expires(\"{date}\") permit {CONNECT};");
    for (cedar, top, message) in [
        (
            format!("{END} permit {};", READ.replace("/srv", "/tmp/data")),
            "edition = 2",
            "beneath /tmp cannot expire",
        ),
        (expires("01/02/2027"), "edition = 2", "not a date"),
        (expires("2027-02-30"), "edition = 2", "not a date"),
        (expires("2027-01-31T12:00"), "edition = 2", "not a date"),
        (
            format!("@shadow permit {CONNECT};"),
            "edition = 2",
            "only on a forbid",
        ),
        (
            format!("@shadow(\"false\") forbid {CONNECT};"),
            "edition = 2",
            "no value",
        ),
        (
            when("context.now.weekday == \"munday\""),
            "edition = 2",
            "not a weekday",
        ),
        (when("context.now.hour == 24"), "edition = 2", "never match"),
        (
            when("context.now.hour > 21 && context.now.hour < 6"),
            "edition = 2",
            "never match",
        ),
        (when("context.now.hour == 9"), "", "needs edition 2"),
        (when("true"), "time_zone = 'Berlin'", "not a time zone"),
    ] {
        let found = PolicySet::compile(&folder(&cedar, top))
            .unwrap_err()
            .to_string();
        assert!(found.contains(message), "{found}");
    }
    let first = decider(&when("!(context has now)"));
    assert!(connects(&first, "2027-01-01T00:00:00Z"));
}

#[test]
fn an_unknown_age_is_never_old_enough() {
    let cedar =
        format!(r#"permit {INSTALL}; forbid {INSTALL} when {{ context.age < duration("7d") }};"#);
    let decider = of(&second(&cedar)).at(time("2027-01-08T00:00:00Z"));
    let package = parse("pypi/six");
    let installs = |published: Option<&str>| {
        decider
            .published(published.map(time))
            .install(&package, "1", true)
    };
    assert!(installs(Some("2027-01-01T00:00:00Z")).is_ok());
    for (published, reason) in [
        (Some("2027-01-01T00:00:01Z"), "(it is 6d old)"),
        (Some("2028-01-01T00:00:00Z"), "(it is less than a day old)"),
        (None, "(its age is not known)"),
    ] {
        assert!(installs(published).unwrap_err().reason.ends_with(reason));
    }
    assert!(decider.reads_age(&package) && decider.may_install(&package).is_ok());
    assert!(decider.may_install_version(&package, "1", true).is_ok());
    for (age, allowed) in [("7d", true), ("167h", false)] {
        let context = BTreeMap::from([("age".into(), age.into())]);
        for resource in ["pypi/six@1", "pypi/six"] {
            let question = Question::parse(Action::Install, resource, &context).unwrap();
            assert_eq!(decider.answer(&question).unwrap().is_ok(), allowed);
        }
    }
}

#[test]
fn a_shadow_forbid_denies_nothing_and_is_named() {
    let decider = of(&second(&format!(
        r#"permit {CONNECT}; permit {READ};
        @id("port") @shadow forbid {CONNECT} when {{ context.port == 80 }};
        @id("post") @shadow forbid (principal, action == Action::"request", resource) when {{ context.method == "POST" }};
        @id("pay") @shadow forbid (principal, action, resource) when {{ resource in [Path::"/srv/pay", Path::"/srv/pay/a", Path::"/opt"] }};"#
    )));
    let host = parse("a.example");
    let shadowed = |port, method| {
        decider
            .request(&host, port, method, &parse("/"), "")
            .unwrap()
            .shadowed
    };
    assert!(shadowed(443, "GET").is_empty());
    assert_eq!(shadowed(80, "POST"), ["port", "post"]);
    assert!(decider.may_tunnel(&host, 443));
    assert_eq!(decider.shadows_in_tunnel(&host, 443), ["post"]);
    assert!(region(&decider.regions(), "/srv/pay").allowed.read);
    assert_eq!(
        decider
            .access(Action::Read, &parse("/srv/pay/b"))
            .unwrap()
            .shadowed,
        ["pay"]
    );
    assert_eq!(
        decider.shadowed_paths(),
        [(Action::Read, parse("/srv/pay"), vec!["pay".into()])]
    );
}

#[test]
fn a_test_can_name_its_time_and_an_expired_permit_stops_no_server() {
    let test = |context: &str| {
        format!(
            "[[test]]\ntask = 'a'\naction = 'read'\nresource = '/srv'\nexpect = 'allow'\n{context}\n"
        )
    };
    let files = [
        (
            "main.cedar",
            format!("@expires(\"2001-01-31\") permit {READ};"),
        ),
        ("tasks.toml", format!("edition = 2\n{TASKS}")),
        (
            "tests/t.toml",
            ["context.now = 2001-01-30", "context.now = '2001-01-31'", ""]
                .map(test)
                .concat(),
        ),
    ];
    let folder = PolicyFolder::from_files(files).unwrap();
    let set = PolicySet::compile(&folder).unwrap();
    let counts = |report: TestReport| (report.passed, report.failures.len());
    assert_eq!(counts(set.test(&folder).unwrap()), (1, 2));
    assert_eq!(counts(set.test_at_any_time(&folder).unwrap()), (1, 1));
}
