//! Ownership: what a team's files can and cannot do.

mod proposals;
mod random;

use std::collections::BTreeMap;

use super::*;

const TOP_TOML: &str = r#"edition = 2
[tasks.shell]
groups = ["trusted"]
[registries.pypi]
url = "https://mirror.example/simple"
secret = "MIRROR"
[registries.npm]
url = "https://mirror.example/npm"
[image_registries."images.example"]
secret = "IMAGES"
[hosts]
"web.corp.example" = "10.0.0.1"
"db.corp.example" = "10.0.0.2"
[teams.web]
authors = ["web-leads"]
viewers = ["web"]
groups = ["builds"]
secrets = ["WEB"]
registries = ["npm"]
hosts = ["web.corp.example"]
[teams.data]
groups = ["builds"]
secrets = ["DATA"]
"#;

const TOP_CEDAR: &str = r#"
@id("runs") permit (principal, action == Action::"run", resource);
@id("ceiling") forbid (principal, action, resource in Path::"/srv/web/keys");
@id("web-files") @boundary("web")
permit (principal, action in [Action::"read", Action::"write"], resource)
when { resource in [Path::"/srv/web", Path::"/tmp"] } unless { resource in Path::"/srv/web/audit" };
@id("hosts") @boundary("web, data")
permit (principal, action == Action::"connect", resource in Host::"corp.example") when { context.port == 443 };
@id("given") @boundary("*")
permit (principal, action in [Action::"useSecret", Action::"install", Action::"useImage"], resource);
"#;

/// The top, the tasks `web/a` and `data/a`, and these files, which may replace those.
fn organisation(files: &[(&str, &str)]) -> PolicyFolder {
    let mut all = BTreeMap::from([
        ("top.toml", TOP_TOML),
        ("top.cedar", TOP_CEDAR),
        ("teams/web/tasks.toml", "[tasks.a]\ngroups = ['builds']"),
        ("teams/data/tasks.toml", "[tasks.a]\ngroups = ['builds']"),
    ]);
    all.extend(files.iter().copied());
    PolicyFolder::from_files(all).unwrap()
}

fn with_web_rules(cedar: &str) -> PolicyFolder {
    organisation(&[("teams/web/main.cedar", cedar)])
}

fn permit(action: &str, resource: &str) -> String {
    format!("permit (principal, action == Action::\"{action}\", resource {resource});")
}

/// `question` is an action and a resource.
fn ask(set: &PolicySet, task: &str, question: &str) -> Decision {
    let (action, resource) = question.split_once(' ').unwrap_or((question, ""));
    let question = Question::parse(parse(action), resource, &BTreeMap::new()).unwrap();
    let decider = set.decider(Some(task), &caller(&[]), &Node::local());
    decider.unwrap().answer(&question).unwrap()
}

#[track_caller]
fn assert_refused(folder: &PolicyFolder, file: &str, line: usize, text: &str) {
    let found = folder.check();
    let is_it = |m: &Mistake| {
        (m.severity, &*m.file, m.line) == (Severity::Error, file, line) && m.message.contains(text)
    };
    assert!(found.iter().any(is_it), "{text}: {found:#?}");
}

#[test]
fn a_boundary_grants_nothing_and_adds_its_conditions_to_the_teams_permits() {
    let bare = PolicySet::compile(&organisation(&[])).unwrap();
    let cedar = [
        "@id(\"files\")".into(),
        permit("read", r#"in Path::"/srv/web""#),
        permit("connect", r#"== Host::"api.corp.example""#),
        permit("request", r#"== Host::"docs.corp.example""#),
    ];
    let folder = with_web_rules(&cedar.join("\n"));
    assert_eq!(folder.check(), []);
    let set = PolicySet::compile(&folder).unwrap();
    for (question, is_allowed) in [
        ("read /srv/web/a", true),
        ("read /srv/web/audit/a", false),
        ("read /srv/web/keys/a", false),
        ("write /srv/web/a", false),
        ("connect api.corp.example:443", true),
        ("connect api.corp.example:22", false),
        ("request GET docs.corp.example:443/", true),
        ("request GET docs.corp.example:80/", false),
    ] {
        assert_eq!(
            ask(&set, "web/a", question).is_ok(),
            is_allowed,
            "{question}"
        );
        for (set, task) in [(&bare, "web/a"), (&set, "data/a"), (&set, "shell")] {
            assert!(ask(set, task, question).is_err(), "{task} {question}");
        }
    }
    assert_eq!(
        ask(&set, "web/a", "read /srv/web").unwrap().policies,
        ["web/files"]
    );

    let changes = bare.diff(&set).changes;
    assert!(
        changes
            .iter()
            .all(|change| change.task.as_deref() == Some("web/a"))
    );
    let lines: Vec<_> = changes.iter().map(ToString::to_string).collect();
    let connect = "+ connect api.corp.example when port == 443  [teams/web/main.cedar:3]";
    assert!(lines.iter().any(|line| line == connect), "{lines:#?}");
    assert!(
        !lines.iter().any(|line| line.contains("audit")),
        "{lines:#?}"
    );
}

#[test]
fn a_rule_that_reaches_outside_is_an_error_at_its_line() {
    for (rule, text) in [
        (
            permit("read", r#"in Path::"/srv""#),
            "`read` on `/srv` lies outside",
        ),
        (permit("read", ""), "with an open resource lies outside"),
        (permit("execute", r#"in Path::"/srv/web""#), "`execute` on"),
        (
            permit("read", r#"in Path::"/tmp/x""#),
            "the host's `/tmp/x`",
        ),
        (permit("connect", r#"in Host::"example""#), "lies outside"),
        (permit("run", ""), "`run` lies outside"),
        (
            permit(
                "connect",
                r#"== Host::"a.corp.example") when { context.port == 22 }"#,
            )
            .replace("});", "};"),
            "lies outside",
        ),
        (
            permit("connect", r#"== Host::"db.corp.example""#),
            "not given the pinned host",
        ),
        (
            permit("useSecret", r#"== Secret::"DATA""#),
            "not given the secret `DATA`",
        ),
        (
            permit("install", r#"== Package::"pypi/six""#),
            "not given the registry `pypi`",
        ),
        (
            permit("useImage", r#"in Image::"images.example/a""#),
            "not given the registry",
        ),
        (
            r#"forbid (principal, action, resource == Task::"data/a");"#.into(),
            "`data/a` is not a task of the team `web`",
        ),
        (
            r#"forbid (principal == Task::"shell", action, resource);"#.into(),
            "not a task of",
        ),
        (
            r#"forbid (principal == Task::"web/b", action, resource);"#.into(),
            "not defined",
        ),
        (
            r#"forbid (principal in TaskGroup::"teams/data", action, resource);"#.into(),
            "not given the task group",
        ),
        (
            format!("@boundary(\"web\") {}", permit("read", "")),
            "only the top",
        ),
    ] {
        let folder = with_web_rules(&format!("// ours\n{rule}"));
        assert_refused(&folder, "teams/web/main.cedar", 2, text);
    }
}

#[test]
fn a_teams_settings_and_tests_concern_only_its_own_tasks() {
    let probe = "[probes.p]\ncommand = ['true']\ncontrol = 'web/a'\ntask = 'data/a'";
    let test = "[[test]]\naction = 'run'\nexpect = 'allow'";
    let (settings, tests) = ("teams/web/more.toml", "teams/web/tests/deep/t.toml");
    for (file, text, line, message) in [
        (
            settings,
            "[tasks.b]\ngroups = [\n'builds',\n'trusted']",
            4,
            "not given the task group",
        ),
        (
            settings,
            "[tasks.b]\ngroups = ['teams/data']",
            2,
            "not given the task group",
        ),
        (
            settings,
            "[tasks.b]\nimage = 'images.example/a:1'",
            1,
            "not given the registry",
        ),
        (settings, "[tasks.'data/b']", 1, "cannot define `data/b`"),
        (settings, "[tasks.'web/a']", 1, "defined twice"),
        (
            settings,
            "[teams.web]\nsecrets = ['DATA']",
            1,
            "only the top",
        ),
        (
            settings,
            "[hosts]\n'a.corp.example' = '10.0.0.2'",
            1,
            "only the top",
        ),
        (
            settings,
            "[registries.cargo]\nurl = 'https://a.example'",
            1,
            "only the top",
        ),
        (settings, probe, 1, "`data/a` is not a task of"),
        (tests, test, 1, "`shell` is not a task of"),
        (
            tests,
            &format!("{test}\ntask = 'data/a'"),
            1,
            "`data/a` is not a task of",
        ),
        (
            "more.toml",
            "[tasks.'web/b']",
            1,
            "belongs to the team `web`",
        ),
        (
            "more.toml",
            "[teams.Ops]",
            1,
            "cannot be the name of a team",
        ),
        (
            "more.toml",
            "[teams.ops]\nhosts = ['a.example']",
            1,
            "not defined",
        ),
        (
            "more.toml",
            "[teams.ops]\nmax_memory = 16",
            2,
            "no run fits",
        ),
        (
            "more.cedar",
            &format!("@boundary(\"wbe\") {}", permit("run", "")),
            1,
            "not defined",
        ),
        (
            "more.cedar",
            "@boundary(\"web\") forbid (principal, action, resource);",
            1,
            "only a permit",
        ),
    ] {
        let folder = organisation(&[(file, text)]);
        let file = if message == "defined twice" {
            "teams/web/tasks.toml"
        } else {
            file
        };
        assert_refused(&folder, file, line, message);
    }
    let first = folder(&permit("run", ""), "[teams.web]");
    assert_refused(&first, "tasks.toml", 1, "needs edition 2");
    let large = "// ours\n".repeat(70_000);
    assert_refused(
        &with_web_rules(&large),
        "teams/web/main.cedar",
        1,
        "too large",
    );
}

#[test]
fn a_forbid_binds_only_the_teams_own_tasks() {
    for forbid in [
        "forbid (principal, action, resource);",
        r#"forbid (principal, action, resource in TaskGroup::"builds");"#,
    ] {
        let set = PolicySet::compile(&with_web_rules(forbid)).unwrap();
        assert!(ask(&set, "web/a", "run").unwrap_err().is_forbid());
        assert!(ask(&set, "data/a", "run").is_ok() && ask(&set, "shell", "run").is_ok());
    }
}

#[test]
fn what_a_team_is_not_given_is_barred_even_where_the_top_permits_it_to_all() {
    let open = [
        permit("connect", r#"in Host::"corp.example""#),
        permit("install", ""),
        permit("useImage", ""),
        permit("useSecret", r#"== Secret::"WEB""#),
        permit("useSecret", r#"== Secret::"DATA""#),
    ];
    let set = PolicySet::compile(&organisation(&[("open.cedar", &open.concat())])).unwrap();
    for (given, withheld, key) in [
        (
            "connect web.corp.example:443",
            "connect db.corp.example:443",
            "hosts",
        ),
        ("install npm/a@1.0.0", "install pypi/a@1", "registries"),
        (
            "useImage other.example/a",
            "useImage images.example/a",
            "registries",
        ),
        (
            "useSecret WEB@a.example",
            "useSecret DATA@a.example",
            "secrets",
        ),
    ] {
        assert!(ask(&set, "web/a", given).is_ok(), "{given}");
        assert!(ask(&set, "shell", withheld).is_ok(), "{withheld}");
        let denial = ask(&set, "web/a", withheld).unwrap_err();
        assert_eq!(denial.policies, [format!("teams.web.{key}")]);
        let suggested = suggest("web/a", &[denial], &[]);
        assert_eq!(suggested[0].permit, None);
    }
    let decider = set.decider(Some("web/a"), &caller(&[]), &Node::local());
    let decider = decider.unwrap();
    assert_eq!(Vec::from_iter(decider.needed_secrets()), ["WEB"]);
    assert!(
        decider
            .pinned_hosts()
            .keys()
            .eq([&parse::<HostName>("web.corp.example")])
    );
}

#[test]
fn naming_a_path_has_its_own_effects_only_if_the_boundary_names_it() {
    let cedar = [
        r#"in Path::"/tmp/x""#,
        r#"in Path::"/srv/web/.netrc""#,
        r#"in Path::"/srv/web""#,
    ];
    let cedar = cedar.map(|path| permit("read", path)).concat();
    let wider = format!(
        "@boundary(\"web\") {}",
        permit("read", r#"in Path::"/tmp/x""#)
    );
    for (more, source) in [("", Source::Scratch), (&*wider, Source::Host)] {
        let folder = organisation(&[("teams/web/main.cedar", &cedar), ("more.cedar", more)]);
        let set = PolicySet::compile_stored(&folder).unwrap();
        let decider = set.decider(Some("web/a"), &caller(&[]), &Node::local());
        let decider = decider.unwrap();
        assert_eq!(region(&decider.regions(), "/tmp/x").source, source);
        let by_name = |path| decider.permits_by_name(Action::Read, &parse(path));
        assert!(by_name("/srv/web") && !by_name("/srv/web/.netrc"));
    }
}

#[test]
fn a_suggested_permit_works_in_the_teams_folder() {
    let question = "connect api.corp.example:443";
    let denial = ask(
        &PolicySet::compile(&organisation(&[])).unwrap(),
        "web/a",
        question,
    );
    let suggested = suggest("web/a", &[denial.unwrap_err()], &[]);
    let set = PolicySet::compile(&with_web_rules(&suggested[0].to_string())).unwrap();
    assert!(ask(&set, "web/a", question).is_ok());
}

#[test]
fn diff_shows_a_change_of_members_gifts_or_quota() {
    let compiled = |top: &str| PolicySet::compile(&organisation(&[("top.toml", top)])).unwrap();
    let (plain, limited) = (
        compiled(TOP_TOML),
        compiled(&format!("{TOP_TOML}max_runs = 2")),
    );
    let lines = limited.diff(&plain).changes;
    let lines: Vec<_> = lines.iter().map(ToString::to_string).collect();
    assert_eq!(lines, ["+ the setting teams.data.max_runs: 2 -> (none)"]);
    let joined = compiled(&TOP_TOML.replace("web-leads", "everyone"));
    assert!(plain.diff(&joined).grants_more);
    let as_data_sees = |set: &PolicySet| set.of_teams(&["data"]);
    assert_eq!(
        as_data_sees(&plain).diff(&as_data_sees(&joined)).changes,
        []
    );
}

#[test]
fn a_teams_permit_ends_with_its_boundary() {
    for (end, is_allowed) in [("2001-01-31", false), ("2999-01-31", true)] {
        let read = permit("read", r#"in Path::"/srv/lent""#);
        let lent = format!("@boundary(\"web\") @expires(\"{end}\") {read}");
        let folder = organisation(&[("lent.cedar", &lent), ("teams/web/main.cedar", &read)]);
        let set = PolicySet::compile_stored(&folder).unwrap();
        let decision = ask(&set, "web/a", "read /srv/lent");
        assert_eq!(decision.is_ok(), is_allowed);
        assert!(!decision.is_err_and(|denial| denial.is_forbid()));
        let warns =
            |warning: &Mistake| warning.file == "lent.cedar" && warning.message.contains("expired");
        assert_eq!(set.warnings().iter().any(warns), !is_allowed);
    }
}

#[test]
fn a_boundary_cannot_carry_an_approval_that_it_would_lose() {
    let rule = permit("connect", r#"== Host::"a.corp.example""#);
    let boundary = format!("@boundary(\"web\") @approval(\"leads\") {rule}");
    assert_refused(
        &organisation(&[("a.cedar", &boundary)]),
        "a.cedar",
        1,
        "cannot have `@approval`",
    );

    let own = with_web_rules(&format!("@approval(\"leads\") {rule}"));
    let denial = ask(
        &PolicySet::compile(&own).unwrap(),
        "web/a",
        "connect a.corp.example:443",
    );
    assert!(denial.unwrap_err().reason.contains("leads"));
}
