use super::*;

fn with_invariant(cedar: &str, top: &str, never: &str, keys: &str) -> PolicyFolder {
    let toml = format!("edition = 2\n{top}\n{TASKS}");
    let tests = format!("[[never]]\nname = 'n'\n{keys}\ncedar = '''\n{never}'''");
    let files = [
        ("main.cedar", cedar),
        ("tasks.toml", &toml),
        ("tests/t.toml", &tests),
    ];
    PolicyFolder::from_files(files).unwrap()
}

pub(super) fn examine(cedar: &str, top: &str, never: &str, keys: &str) -> Examination {
    let folder = with_invariant(cedar, top, never, keys);
    PolicySet::compile(&folder)
        .unwrap()
        .examine(&folder)
        .unwrap()
}

/// A policy for every task, from `EFFECT ACTION: CONDITION`.
fn policy(short: &str) -> String {
    let (head, condition) = short.split_once(": ").unwrap();
    let (effect, action) = head.rsplit_once(' ').unwrap();
    format!(
        "{effect} (principal, action == Action::\"{action}\", resource) when {{ {condition} }};\n"
    )
}

/// The request that breaks the invariant; `None` if it is proved.
fn breach(policies: &[&str], never: &str) -> Option<Counterexample> {
    let cedar: String = policies.iter().map(|short| policy(short)).collect();
    let top = "time_zone = 'Asia/Kolkata'\nhosts.db = '10.0.0.5'";
    let mut found = examine(&cedar, top, &policy(&format!("permit {never}")), "");
    assert_eq!(
        found.proved.len() + found.counterexamples.len(),
        1,
        "{never} {found:?}"
    );
    assert_eq!(found.report.failures.len(), found.counterexamples.len());
    found.counterexamples.pop()
}

/// A policy, an invariant that it keeps, and one that it breaks.
const CASES: &[[&str; 3]] = &[
    [
        r#"permit read: resource in Path::"/srv" && !(resource in Path::"/srv/pay")"#,
        r#"read: resource in Path::"/srv/pay/2027""#,
        r#"read: resource in Path::"/srv/payroll""#,
    ],
    [
        r#"permit run: context.limits.millicpus <= 4000 || principal in Group::"ml""#,
        r#"run: context.limits.millicpus > 4000 && !(principal in Group::"ml")"#,
        r#"run: context.limits.millicpus > 4000 && context.limits.wall_ms == 7 && principal == Caller::"o'k""#,
    ],
    [
        r#"permit connect: resource in Host::"a.example" && context.port >= 80 && context.port <= 81"#,
        "connect: ![80, 81].contains(context.port)",
        r#"request: resource != Host::"a.example" && context.port != 80"#,
    ],
    [
        r#"permit connect: context.node.hasTag("a\"b") && context.node.getTag("a\"b") like "eu-*""#,
        r#"connect: context.node.hasTag("a\"b") && context.node.getTag("a\"b") like "us*""#,
        r#"connect: context.node.hasTag("a\"b") && context.node.getTag("a\"b") like "*-2""#,
    ],
    [
        r#"permit request: context.path like "/v1/*/a" && context.method != "get""#,
        r#"request: context.path like "/v2*" || context.path like "*/b" || context.method == "GET""#,
        r#"request: context.path like "*/admin/*" && context.query like "*k=*""#,
    ],
    [
        r#"permit reachPrivate: context.address.isInRange(ip("10.0.0.0/8"))"#,
        r#"reachPrivate: !context.address.isInRange(ip("10.0.0.0/9")) && !context.address.isInRange(ip("10.128.0.0/9"))"#,
        r#"reachPrivate: context.address.isInRange(ip("10.7.0.0/16")) && context.address != ip("10.7.0.1")"#,
    ],
    [
        r#"permit reachPrivate: resource == Host::"db" || resource == Host::"10.0.0.6""#,
        "reachPrivate: context.address.isLoopback()",
        r#"reachPrivate: context.address == ip("10.0.0.5")"#,
    ],
    [
        "permit reachPrivate: true",
        r#"reachPrivate: context.address.isInRange(ip("169.254.0.0/16"))"#,
        "reachPrivate: context.address.isIpv6()",
    ],
    [
        r#"permit useSecret: resource == Secret::"K" && context.host in Host::"a.example""#,
        r#"useSecret: !(context.host in Host::"example")"#,
        r#"useSecret: context.host != Host::"a.example""#,
    ],
    [
        r#"permit install: context.version like ">=2.31, <3" && context.binary"#,
        r#"install: context.version like "<2.4" || context.version == "2.30.1" || context.version like "4.*""#,
        r#"install: resource == Package::"pypi/six" && context.version like ">2.31.4""#,
    ],
    [
        r#"permit install: context.age >= duration("7d")"#,
        "install: context.age.toHours() < 168",
        "install: context.age.toHours() <= 168",
    ],
    [
        r#"permit release: resource != Finding::"secret" && context.path like "*.csv""#,
        r#"release: resource == Finding::"secret" || context.path like "*.sh""#,
        r#"release: context.path like "reports/*""#,
    ],
    [
        r#"permit useImage: resource in Image::"r.example/team""#,
        r#"useImage: context.registry != "r.example" || !(context.repository like "team*")"#,
        r#"useImage: resource != Image::"r.example/team""#,
    ],
    [
        r#"permit useImage: context.registry == "r.example""#,
        r#"useImage: !(resource in Image::"r.example")"#,
        r#"useImage: !(resource in Image::"r.example/team")"#,
    ],
    [
        "permit release: !context.introduced",
        r#"release: context.introduced || resource == Finding::"secret""#,
        "release: true",
    ],
    [
        "permit expose: context.port > 1023",
        "expose: context.port == 22",
        r#"expose: resource == Image::"host" && context.port < 2000"#,
    ],
    [
        r#"permit beRoot: resource != Image::"host""#,
        r#"beRoot: resource == Image::"host""#,
        r#"beRoot: resource != Image::"upload""#,
    ],
    [
        r#"permit restore: principal == Task::"b""#,
        r#"restore: context.origin in TaskGroup::"g" || (context.owner in Group::"x" && !(context.caller in Group::"x"))"#,
        r#"restore: context.owner == Caller::"ann""#,
    ],
    [
        r#"permit restore: context.owner in Group::"x" && context.origin in TaskGroup::"g""#,
        r#"restore: context.origin == Task::"b""#,
        "restore: context.caller != context.owner && context.origin != principal",
    ],
    [
        r#"permit run: context.now.hour >= 9 && context.now.hour < 17 && context.now.weekday != "Sun""#,
        r#"run: context.now.hour == 17 || context.now.weekday like "su*""#,
        r#"run: context.now.weekday == "saturday" && context.now.minute == 59"#,
    ],
    [
        r#"@expires("2999-01-01") permit run: true"#,
        r#"run: context.now.time >= datetime("2999-01-01")"#,
        r#"run: context.now.time >= datetime("2998-12-31T23:59:00Z")"#,
    ],
];

#[test]
fn each_kind_of_condition_is_proved_or_broken() {
    for [policy, kept, broken] in CASES {
        assert_eq!(breach(&[policy], kept), None, "{kept}");
        assert!(breach(&[policy], broken).is_some(), "{broken}");
    }
}

#[test]
fn a_counterexample_names_the_whole_request() {
    let cedar = format!(
        "@id(\"wide\") {}",
        policy(r#"permit connect: context.caller in Group::"o'k""#)
    );
    let never = policy(
        r#"permit connect: resource in Host::"x.example" && context.port < 23 && context.node.hasTag("z")"#,
    );
    let found = examine(&cedar, "", &never, "");
    let [failure] = &found.report.failures[..] else {
        panic!("{found:?}");
    };
    assert_eq!(
        failure.to_string(),
        "tests/t.toml:1:1: the invariant `n` is broken: for the task `a`, `connect unnamed.x.example:22` is allowed by `wide`"
    );
    let command = r"explain DIR connect unnamed.x.example:22 --task=a --caller=anyone --group='o'\''k' --label=z=other";
    assert!(
        failure.hint.as_ref().unwrap().ends_with(command),
        "{failure:?}"
    );
}

#[test]
fn only_a_forbid_that_denies_for_good_protects() {
    let breach = |annotation: &str| {
        let forbid = format!("{annotation} forbid run: true");
        breach(&["permit run: true", &forbid], "run: true")
    };
    assert_eq!(breach(""), None);
    assert!(breach("@shadow").is_some());
    let later = breach(r#"@expires("2999-01-01")"#).unwrap();
    assert_eq!(later.context["now"], "2999-01-01T00:00:00Z");
    let expired = r#"@expires("2001-01-01") permit run: true"#;
    assert_eq!(self::breach(&[expired], "run: true"), None);
}

#[test]
fn what_cannot_be_told_fails() {
    let cedar = policy("permit run: context.limits.cpu_ms <= context.limits.wall_ms * 2");
    let never = policy("permit run: context.limits.cpu_ms > context.limits.wall_ms * 3");
    let found = examine(&cedar, "", &never, "");
    assert!(found.proved.is_empty() && found.counterexamples.is_empty());
    let message = &found.report.failures[0].message;
    assert!(
        message.starts_with("cannot tell") && message.contains("wall_ms"),
        "{message}"
    );
    let guarded = cedar + &never.replace("permit", "forbid");
    assert_eq!(examine(&guarded, "", &never, "").proved, ["n"]);
}

#[test]
fn a_tasks_own_files_count_unless_the_invariant_is_about_the_host() {
    let holds = |cedar: &str, path: &str, keys| {
        let never = policy(&format!("permit write: resource in Path::\"{path}\""));
        let found = examine(cedar, "", &never, keys);
        assert_eq!(
            found.proved.len() + found.counterexamples.len(),
            1,
            "{found:?}"
        );
        found.report.failures.is_empty()
    };
    let images = policy("permit useImage: true");
    for (cedar, path) in [("", "/home"), ("", "/var/tmp/a"), (&*images, "/usr")] {
        assert!(
            !holds(cedar, path, "") && holds(cedar, path, "host_only = true"),
            "{path}"
        );
    }
    let on_usr = |action| policy(&format!("permit {action}: resource in Path::\"/usr/x\""));
    assert!(holds(&on_usr("write"), "/usr", ""));
    assert!(!holds(
        &(on_usr("write") + &on_usr("read")),
        "/usr",
        "host_only = true"
    ));
}

#[test]
fn many_forbids_that_have_no_bearing_do_not_stop_a_proof() {
    let mut policies = vec!["permit run: true".to_owned()];
    let pair = |one: &str, other: &str| format!(r#"forbid run: {one} && {other}"#);
    let group = |name: &str| format!(r#"!(principal in Group::"{name}")"#);
    policies
        .extend((0..100).map(|nth| pair(&group(&format!("a{nth}")), &group(&format!("b{nth}")))));
    let policies = |more: &[String]| [&policies[..], more].concat();
    let is_broken = |all: Vec<String>| {
        let all: Vec<_> = all.iter().map(String::as_str).collect();
        breach(&all, "run: true").is_some()
    };
    assert!(is_broken(policies(&[])));
    let signs = [["", ""], ["", "!"], ["!", ""], ["!", "!"]];
    let closed =
        signs.map(|[x, y]| pair(&format!("{x}{}", group("x")), &format!("{y}{}", group("y"))));
    assert!(!is_broken(policies(&closed)));
}

#[test]
fn a_faulty_invariant_is_a_mistake_with_its_line() {
    let run = policy("permit run: true");
    for (never, line, message) in [
        (policy("forbid run: true"), 5, "is a `permit`"),
        (
            format!("@expires(\"2001-01-01\") {run}"),
            5,
            "no annotations",
        ),
        (format!("{run}{run}"), 1, "exactly one"),
        (String::new(), 1, "exactly one"),
        (
            policy("permit run:  \n resource == Task::\"c\""),
            6,
            "not defined",
        ),
        (policy("permit run: context.port == 1"), 5, "port"),
        (
            policy("permit connect: context.port > 70000"),
            5,
            "never match",
        ),
    ] {
        let found = with_invariant(&run, "", &never, "").check();
        let [found] = &found[..] else {
            panic!("{never} {found:?}");
        };
        assert!(
            found.line == line && found.message.contains(message),
            "{found}"
        );
    }
    let open = "permit (principal, action, resource in Path::\"/root\");";
    assert_eq!(examine(&run, "", open, "").proved, ["n"]);
}
