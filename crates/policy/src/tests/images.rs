//! Images, root and snapshots, in decisions and in the tools.

use std::collections::BTreeMap;

use super::*;

const RUN: &str = r#"permit (principal, action == Action::"run", resource);"#;
const TEAM: &str =
    r#"permit (principal, action == Action::"useImage", resource in Image::"r.example/team");"#;
const IN_IMAGE: &str =
    "[tasks.a]\nimage = 'r.example/team/app:1'\nmounts = ['/srv/data', '/srv/shut']\n";

fn digest(digit: char) -> String {
    format!("sha256:{}", String::from(digit).repeat(64))
}

fn compiled(cedar: &str, toml: &str) -> PolicySet {
    PolicySet::compile(&folder(&format!("{RUN}\n{cedar}"), toml)).unwrap()
}

fn request(image: Option<&str>) -> TaskRequest {
    TaskRequest {
        task: Some("a".into()),
        argv: vec!["true".into()],
        image: image.map(parse),
        ..TaskRequest::default()
    }
}

fn grant(set: &PolicySet, request: &TaskRequest) -> Result<Grant, Refusal> {
    set.grant(request, &caller(&[]), &Node::local())
}

fn allows(decider: &Decider, action: Action, resource: &str) -> bool {
    let question = Question::parse(action, resource, &BTreeMap::new()).unwrap();
    decider.answer(&question).unwrap().is_ok()
}

#[test]
fn every_new_power_is_denied_by_default() {
    let actions = Action::ALL
        .into_iter()
        .filter(|action| action.is_on_image() && *action != Action::Expose);
    let builtin = PolicySet::builtin()
        .decider(None, &caller(&[]), &Node::local())
        .unwrap();
    for action in actions {
        let permit = format!(r#"permit (principal, action == Action::"{action}", resource);"#);
        assert!(
            allows(&decider(&permit), action, "r.example/app"),
            "{action}"
        );
        assert!(!allows(&builtin, action, "r.example/app"), "{action}");
    }
}

#[test]
fn a_repository_is_ruled_out_before_its_digest_is_known() {
    let cedar = format!(
        r#"permit (principal, action == Action::"useImage", resource)
           when {{ context.registry == "R.example:443" && context.repository like "team/*" && context.digest == "{}" }};"#,
        digest('a')
    );
    let set = compiled(&cedar, TASKS);
    let granted = |image: &str| grant(&set, &request(Some(image))).is_ok();
    assert!(granted("r.example/team/app:1"));
    assert!(granted(&format!("r.example/team/app@{}", digest('a'))));
    assert!(!granted(&format!("r.example/team/app@{}", digest('b'))));
    for other in [
        "r.example/other/app",
        "s.example/team/app",
        "oci:r.example/team/app",
    ] {
        assert!(!granted(other), "{other}");
    }
}

#[test]
fn a_policy_names_an_image_in_full_and_without_a_tag() {
    for (name, is_valid) in [
        ("r.example", true),
        ("localhost:5000/a", true),
        ("upload", true),
        ("host", true),
        ("debian", false),
        ("debian:12", false),
        ("team/app", false),
        ("r.example/app:1", false),
        ("r.example/*", false),
    ] {
        let cedar = format!(r#"forbid (principal, action, resource in Image::"{name}");"#);
        assert_eq!(
            PolicySet::compile(&folder(&cedar, TASKS)).is_ok(),
            is_valid,
            "{name}"
        );
    }
}

#[test]
fn in_an_image_only_a_listed_and_permitted_path_is_the_hosts() {
    let cedar = format!(
        r#"{TEAM}
        permit (principal, action == Action::"read", resource)
        when {{ resource in [Path::"/usr", Path::"/srv/data", Path::"/srv/other", Path::"/tmp/shared"] }};
        forbid (principal, action == Action::"write", resource in Path::"/etc");
        forbid (principal, action, resource in Path::"/srv/data/keys");"#
    );
    let granted = grant(&compiled(&cedar, IN_IMAGE), &request(None)).unwrap();
    for (path, source, allowed) in [
        ("/", Source::Image, "read, write, execute"),
        ("/usr/bin", Source::Image, "read, write, execute"),
        ("/srv/other", Source::Image, "read, write, execute"),
        ("/etc/passwd", Source::Image, "read, execute"),
        ("/srv/data/a", Source::Host, "read"),
        ("/srv/data/keys", Source::Host, "none"),
        ("/srv/shut", Source::Host, "none"),
        ("/tmp/shared", Source::Scratch, "read, write"),
    ] {
        let found = region(&granted.regions, path);
        assert_eq!(
            (found.source, &*found.allowed.to_string()),
            (source, allowed),
            "{path}"
        );
        let writes = granted.decider.access(Action::Write, &parse(path)).is_ok();
        assert_eq!(writes, found.allowed.write, "{path}");
    }
    let set = compiled(&cedar, TASKS);
    let usr = |image| region(&grant(&set, &request(image)).unwrap().regions, "/usr").source;
    assert_eq!(usr(None), Source::Host);
    assert_eq!(usr(Some("r.example/team/app")), Source::Image);
}

#[test]
fn a_flag_adds_its_permit_and_a_forbid_still_wins() {
    let asked = TaskRequest {
        user: Some(User::Root),
        ..request(Some("r.example/app"))
    };
    let flags = [
        Permit::Image(parse("r.example/app")),
        Permit::Root,
        Permit::Read(parse("/srv")),
    ];
    let local = |cedar: &str, flags: &[Permit]| {
        let folder = folder(&format!("{RUN}{cedar}"), TASKS);
        grant(
            &PolicySet::for_local_run(Some(&folder), flags).unwrap(),
            &asked,
        )
    };
    assert_eq!(
        region(&local("", &flags).unwrap().regions, "/srv").source,
        Source::Host
    );
    assert!(local("", &flags[..1]).is_err() && local("", &flags[1..]).is_err());
    for action in ["useImage", "beRoot"] {
        let forbid = format!(r#"forbid (principal, action == Action::"{action}", resource);"#);
        assert!(
            matches!(local(&forbid, &flags), Err(Refusal::Denied(denial)) if denial.action == action)
        );
    }
}

#[test]
fn on_a_fleet_a_caller_cannot_choose_the_image_of_a_fixed_command() {
    let set = compiled(TEAM, &format!("{IN_IMAGE}command = ['/bin/true']"));
    let granted = |image, limit_rule| {
        grant(
            &set,
            &TaskRequest {
                argv: Vec::new(),
                limit_rule,
                ..request(image)
            },
        )
        .is_ok()
    };
    assert!(granted(None, LimitRule::LowerOnly));
    assert!(!granted(Some("r.example/team/app:2"), LimitRule::LowerOnly));
    assert!(granted(Some("r.example/team/app:2"), LimitRule::Set));
}

#[test]
fn a_permit_shares_snapshots_only_as_far_as_it_says() {
    let bob = Caller {
        name: "bob".into(),
        groups: vec!["builders".into()],
    };
    for (condition, expected) in [
        ("true", [true, false, false, false]),
        (
            r#"context.owner in Group::"builders""#,
            [false, true, false, false],
        ),
        (
            r#"context.origin == Task::"b""#,
            [false, false, true, false],
        ),
        (
            r#"context.owner == Caller::"bob" && !context.origin.typed"#,
            [false, true, false, true],
        ),
    ] {
        let decider = decider(&format!(
            r#"permit (principal, action == Action::"restore", resource) when {{ {condition} }};"#
        ));
        let makers = [
            (&caller(&[]), "a"),
            (&bob, "a"),
            (&caller(&[]), "b"),
            (&bob, "b"),
        ];
        let restores = makers
            .map(|(owner, origin)| decider.restore(&ImageName::host(), owner, origin).is_ok());
        assert_eq!(restores, expected, "{condition}");
        assert!(
            decider
                .restore(&ImageName::host(), &caller(&[]), "gone")
                .is_err()
        );
    }
}

#[test]
fn released_forbids_with_an_open_action_stay_valid_and_bind_the_new_actions() {
    let others = ["run", "read", "write", "execute", "install", "release"]
        .map(|action| format!(r#"action != Action::"{action}""#))
        .join(" && ");
    let permit =
        r#"permit (principal, action in [Action::"beRoot", Action::"connect"], resource);"#;
    for (forbid, binds) in [
        (
            r#"(principal is Task, action, resource) when { context.caller == Caller::"ann" }"#,
            true,
        ),
        (
            r#"(principal, action, resource) when { context has caller && context.caller in Group::"g" }"#,
            false,
        ),
        (
            r#"(principal, action, resource) unless { context.node.hasTag("zone") }"#,
            true,
        ),
        (
            r#"(principal, action, resource is Task) when { context.limits.processes > 1 }"#,
            false,
        ),
        (
            r#"(principal is Caller, action, resource) when { context.limits.processes > 1 }"#,
            false,
        ),
        (
            r#"(principal, action, resource) when { context has path && context.path like "*" }"#,
            false,
        ),
        (
            &format!("(principal, action, resource) when {{ {others} && context.port == 443 }}"),
            true,
        ),
    ] {
        let decider = decider(&format!("{permit} forbid {forbid};"));
        assert_eq!(
            decider.be_root(&ImageName::host()).is_err(),
            binds,
            "{forbid}"
        );
        assert_eq!(
            decider.connect(&parse("a.example"), 443).is_err(),
            binds,
            "{forbid}"
        );
    }
}

#[test]
fn a_run_ends_when_its_image_or_a_mount_is_taken_away() {
    let read = r#"permit (principal, action == Action::"read", resource in Path::"/srv/data");"#;
    let both = format!("{TEAM}{read}");
    let granted = grant(&compiled(&both, IN_IMAGE), &request(None)).unwrap();
    let lost = |cedar: &str, toml| {
        granted
            .lost_under(&compiled(cedar, toml))
            .map(|denial| denial.action)
    };
    assert_eq!(lost(&both, IN_IMAGE), None);
    assert_eq!(lost(read, IN_IMAGE).unwrap(), "useImage");
    assert_eq!(
        lost(&both, "[tasks.a]\nimage = 'r.example/team/app:1'").unwrap(),
        "read"
    );
}

#[test]
fn diff_misses_no_gain_about_images() {
    let read = format!(
        r#"{TEAM} permit (principal, action == Action::"read", resource in Path::"/srv");"#
    );
    let restore = |when: &str| {
        format!(r#"permit (principal, action == Action::"restore", resource) {when};"#)
    };
    let frozen = format!(
        r#"{TEAM} forbid (principal, action == Action::"write", resource) unless {{ resource in Path::"/workspace" || resource in Path::"/tmp" || resource in Path::"/output" || resource in Path::"/home/task" || resource in Path::"/dev/shm" }};"#
    );
    let pinned = |digit| {
        format!(
            "{IN_IMAGE}[image_pins]\n'r.example/team/app:1' = '{}'",
            digest(digit)
        )
    };
    let plain = "[tasks.a]\n";
    for (old, new, line) in [
        (("", plain), (TEAM, plain), "+ useImage r.example/team/*"),
        (
            (&*read, plain),
            (&*read, "[tasks.a]\nmounts = ['/srv']"),
            "+ read /srv (the host's) in an image",
        ),
        (
            (&*read, IN_IMAGE),
            (&*read, plain),
            "+ read /srv (the host's)",
        ),
        ((&*frozen, plain), (TEAM, plain), "+ write / in an image"),
        (
            (TEAM, &*pinned('a')),
            (TEAM, &*pinned('b')),
            "? image: r.example/team/app:1@sha256:aaa",
        ),
        (
            ("", plain),
            ("", "[tasks.a]\nuser = 'root'"),
            "+ user: task -> root",
        ),
        (
            (&*restore(""), plain),
            (
                &*restore(r#"when { context.owner == Caller::"bob" }"#),
                plain,
            ),
            "+ restore *",
        ),
    ] {
        let (old, new) = (compiled(old.0, old.1), compiled(new.0, new.1));
        let difference = old.diff(&new);
        let lines: Vec<_> = difference.changes.iter().map(ToString::to_string).collect();
        assert!(
            difference.grants_more && lines.iter().any(|found| found.starts_with(line)),
            "{line}: {lines:#?}"
        );
        assert_eq!(new.diff(&new).changes, []);
    }
}

#[test]
fn check_names_the_keys_that_no_permit_backs() {
    let toml = format!("{IN_IMAGE}user = 'root'");
    let warned = |cedar: &str| compiled(cedar, &toml).warnings().len();
    assert_eq!(warned(""), 4);
    let rest = r#"permit (principal, action == Action::"beRoot", resource == Image::"r.example/team/app");
        permit (principal, action == Action::"read", resource in Path::"/srv");"#;
    assert_eq!(warned(&format!("{TEAM}{rest}")), 0);
    for key in [
        "image = 'A'",
        "user = 'admin'",
        "storage = 'ssd'",
        "mounts = ['/']",
        "mounts = ['/proc']",
        "mounts = ['/workspace/a']",
        "mounts = '/srv'",
    ] {
        assert!(
            PolicySet::compile(&folder(RUN, &format!("[tasks.a]\n{key}"))).is_err(),
            "{key}"
        );
    }
}

#[test]
fn a_suggested_permit_allows_what_was_denied_and_no_other_image() {
    let (none, name) = (decider(RUN), parse::<ImageName>("r.example/app"));
    let denials = [
        none.use_image(&name, &parse(&digest('a'))),
        none.be_root(&name),
        none.snapshot(&name),
        none.restore(&name, &caller(&[]), "a"),
    ];
    for denial in denials.map(Result::unwrap_err) {
        let permit = suggest("a", std::slice::from_ref(&denial), &[])
            .remove(0)
            .permit
            .unwrap();
        let (decider, action) = (decider(&permit), denial.known_action().unwrap());
        assert!(allows(&decider, action, &denial.resource), "{permit}");
        assert!(!allows(&decider, action, "r.example/app/other"), "{permit}");
    }
}

#[test]
fn a_folders_tests_can_ask_about_each() {
    let tests = "test = [
        { task = 'a', action = 'useImage', resource = 'r.example/team/app:1', expect = 'allow' },
        { task = 'a', action = 'useImage', resource = 'upload', expect = 'deny' },
        { task = 'a', action = 'beRoot', expect = 'deny' },
        { task = 'a', action = 'restore', expect = 'allow' },
        { task = 'a', action = 'restore', context = { owner = 'bob' }, expect = 'deny' },
        { task = 'a', action = 'write', resource = '/usr', expect = 'deny' },
        { task = 'a', action = 'write', resource = '/usr', in_image = true, expect = 'allow' },
    ]";
    let cedar = format!(
        r#"{TEAM} permit (principal, action in [Action::"snapshot", Action::"restore"], resource);"#
    );
    let files = [
        ("a.cedar", &*cedar),
        ("a.toml", TASKS),
        ("tests/a.toml", tests),
    ];
    let folder = PolicyFolder::from_files(files).unwrap();
    let report = PolicySet::compile(&folder).unwrap().test(&folder).unwrap();
    assert_eq!((report.passed, report.failures), (7, Vec::new()));
}

#[test]
fn a_folder_says_whether_the_first_nodes_can_load_it() {
    let open = r#"forbid (principal, action, resource) when { context.node.hasTag("a") };"#;
    assert!(!compiled(open, TASKS).is_too_new_for_first_nodes());
    assert!(!PolicySet::builtin().is_too_new_for_first_nodes());
    for (cedar, toml) in [
        (TEAM, TASKS),
        (
            r#"forbid (principal, action, resource in Image::"upload");"#,
            TASKS,
        ),
        (
            r#"forbid (principal, action == Action::"beRoot", resource);"#,
            TASKS,
        ),
        ("", "[tasks.a]\nuser = 'task'"),
        ("", "edition = 2\n[tasks.a]"),
        (
            "",
            "[tasks.a]\n[image_registries.'r.example']\nsecret = 'A'",
        ),
        (
            "",
            "[tasks.a]\n[registries.apt]\nurl = 'https://mirror.example'",
        ),
    ] {
        assert!(
            compiled(cedar, toml).is_too_new_for_first_nodes(),
            "{cedar}{toml}"
        );
    }
}
