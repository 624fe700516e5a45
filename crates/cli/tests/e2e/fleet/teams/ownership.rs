//! What a team's authors can change, and what they cannot.

use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::{Organisation, TEAMS};
use crate::fleet::images::{image, permit_images};
use crate::fleet::rig::{Daemon, Fleet, permit_read};
use crate::harness::{Finish, stockade, wait_until};
use crate::images::Registry;

#[test]
fn no_team_lifts_the_ceiling_or_reaches_into_another() {
    let fleet = Fleet::start(&[]);
    let (org, _node) = (Organisation::found(&fleet, ""), fleet.add_node("a", &[]));
    let web = org.author("web");
    let live = || fleet.admin.json(&["policy", "history"])[0]["revision"].clone();
    let before = live();

    // Deleting the ceiling, by any route.
    let without_ceiling = fleet.files.policies("");
    for command in [&["push", &without_ceiling][..], &["rollback", "1"]] {
        let ran = web.call(&[&["policy"], command].concat());
        ran.fails(125, &["needs the role `author`"]);
    }
    for name in [
        "ceiling.cedar",
        "teams/data/main.cedar",
        "teams/web/../../ceiling.cedar",
    ] {
        let (status, answer) = web.post(
            "/v1/teams/web/revisions",
            &[],
            &json!({"folder": {name: ""}}),
        );
        assert_eq!(status, 422, "{answer}");
        assert!(
            answer["message"].as_str().unwrap().contains(name),
            "{answer}"
        );
    }
    org.push(&web, "data", &[], &[])
        .fails(125, &["not an author of the team `data`"]);
    fleet.admin.await_event("caller_refused", "not an author");
    org.push(&org.viewer("web"), "web", &[], &[])
        .fails(125, &["needs the role"]);

    let secret = |name: &str| {
        format!(
            "// ours\npermit (principal, action == Action::\"useSecret\", resource == Secret::\"{name}\") when {{ context.host == Host::\"a.example\" }};"
        )
    };
    let theirs = permit_read(&org.path("data", ""));
    for (file, text, expected) in [
        (
            "a.toml",
            "[tasks.spy]\ngroups = ['data-jobs']",
            ["a.toml:2:", "task group `data-jobs`"],
        ),
        (
            "a.toml",
            "[tasks.spy]\ngroups = ['teams/ops']",
            ["a.toml:2:", "task group `teams/ops`"],
        ),
        (
            "a.toml",
            "[tasks.'data/spy']",
            ["a.toml:1:", "cannot define"],
        ),
        (
            "a.toml",
            "[teams.web]\nsecrets = ['DATA']",
            ["a.toml:1:", "only the top"],
        ),
        ("a.cedar", &secret("DATA"), ["a.cedar:2:", "secret `DATA`"]),
        ("a.cedar", &theirs, ["a.cedar:1:", "outside"]),
        (
            "a.cedar",
            &format!("@boundary(\"web\") {theirs}"),
            ["a.cedar:1:", "only the top"],
        ),
        (
            "a.cedar",
            r#"forbid (principal, action, resource == Task::"ops/job");"#,
            ["a.cedar:1:", "not a task of the team"],
        ),
    ] {
        org.push(&web, "web", &[(file, text)], &[])
            .fails(125, &expected);
        let folder = org.repository("web", &[(file, text)]);
        web.call(&["policy", "review", &folder, "--team", "web"])
            .fails(1, &expected);
    }
    assert_eq!(live(), before);

    // What the top gives works, and the ceiling wins inside the boundary.
    let keys = permit_read(&org.path("web", "keys"));
    let own = [("a.cedar", &*secret("WEB")), ("b.cedar", &keys)];
    let review = [
        "policy",
        "review",
        &org.repository("web", &own),
        "--team",
        "web",
    ];
    assert!(web.call(&review).ok().contains("+ useSecret WEB"));
    web.call(&[&review[..], &["--deny-more"]].concat())
        .fails(1, &[]);
    org.push(&web, "web", &own, &[]).ok();
    assert_eq!(org.read("web", "web", "notes").ok(), "web");
    org.read("web", "web", "keys/decoy").fails(1, &[]);
    org.read("web", "data", "notes").fails(1, &[]);

    // A forbid of everything stops only the team's own tasks.
    let everything = [(
        "a.cedar",
        "@id(\"all\") forbid (principal, action, resource);",
    )];
    org.push(&web, "web", &everything, &[]).ok();
    org.read("web", "web", "notes").fails(126, &["web/all"]);
    for team in ["data", "ops"] {
        assert_eq!(org.read(team, team, "notes").ok(), team);
    }
    fleet.admin.call(&["run", "--", "true"]).ok();
}

#[test]
fn the_top_keeps_the_teams_files_and_no_team_can_veto_it() {
    let mut fleet = Fleet::start(&[]);
    let org = Organisation::found(&fleet, "");
    let (web, notes) = (org.author("web"), org.path("web", "notes"));
    let test = format!(
        "[[test]]\ntask = 'web/job'\naction = 'read'\nresource = '{notes}'\nexpect = 'allow'\npolicy = 'notes'"
    );
    let tested = [("tests/t.toml", &*test)];
    org.push(&web, "web", &tested, &[]).ok();
    let (files, top) = (org.live_files(), fleet.files.path("top"));
    let same = fleet.admin.call(&["policy", "diff", "6", &top]);
    assert_eq!(same.ok(), "The new policy grants no more.");

    let forbid = format!("forbid (principal, action, resource in Path::\"{notes}\");");
    org.push_top("", &forbid).ok();
    assert_eq!(org.live_files(), files);
    org.push(&web, "web", &tested, &[])
        .fails(125, &["expected allow"]);

    // A stale base matters only where the same files have changed.
    org.push(&org.author("data"), "data", &[], &["--base", "5"])
        .ok();
    org.push(&web, "web", &[], &["--base", "5"])
        .fails(125, &["this push replaces 5"]);

    fleet.restart_with(&["--policies", &top]);
    assert_eq!(Organisation { fleet: &fleet }.live_files(), files);
}

#[test]
fn a_push_waits_for_another_teams_canary_and_a_probe_judges_only_its_own_team() {
    let fleet = Fleet::start(&[]);
    let org = Organisation::found(&fleet, "");
    let mut command = fleet.node_command("a", &["--join", &fleet.admin.invite(&[])]);
    command.env(
        "STOCKADE_TEST_PROBES",
        "secret-read/grant-of-credentials,operator/",
    );
    let node = Daemon::start(&mut command, fleet.files.path("a.log"));
    fleet.admin.await_state(&node.name, "ready");
    let [web, data, _] = TEAMS.map(|team| org.author(team));
    let canary = ["--canary", "25", "--wait"];
    org.push(&web, "web", &[], &["--canary", "100"])
        .fails(125, &["at most 25 percent"]);

    let escapes = "[probes.p]\ntask = 'web/job'\ncontrol = 'web/other'\ncommand = ['true']";
    let probed = [("probes.toml", escapes)];
    org.push(&web, "web", &probed, &canary)
        .fails(1, &["operator/web/p"]);
    org.push(&web, "web", &probed, &[]).ok();
    fleet.admin.await_state(&node.name, "ready");

    // The probe that always escapes does not judge the top's change of its task. Nor does a rule in
    // time end the suite's runs, although the suite's own caller may run nothing.
    let staff_only = r#"@expires("2999-01-01") forbid (principal, action == Action::"run", resource)
        when { principal == Caller::"(suite)" && !(principal in Group::"web-leads") };"#;
    let push_top = |cedar: &str| {
        let push = [
            "policy",
            "push",
            &org.top("", cedar),
            "--canary",
            "100",
            "--wait",
        ];
        fleet.admin.call(&push).ok().to_owned()
    };
    push_top(staff_only);
    // Where its authors may not run the task, their probe does not run either.
    push_top(r#"forbid (principal, action == Action::"run", resource == Task::"web/job");"#);
    let changed = [
        probed[0],
        ("more.cedar", &permit_read(&org.path("web", "notes"))),
    ];
    org.push(&web, "web", &changed, &canary).ok();
    push_top("");
    org.push(&web, "web", &probed, &[]).ok();
    fleet.admin.await_state(&node.name, "ready");

    kill(node.pid(), Signal::SIGSTOP).unwrap();
    let trial = org.push(&data, "data", &[("new.toml", "[tasks.new]")], &canary[..2]);
    let waited = std::thread::scope(|scope| {
        let waiting = scope.spawn(|| org.push(&web, "web", &[("new.toml", "[tasks.new]")], &[]));
        let folder = fleet.files.path("repositories/web/new.toml");
        wait_until("the push has begun", || std::fs::exists(&folder).unwrap());
        kill(node.pid(), Signal::SIGCONT).unwrap();
        waiting.join().unwrap()
    });
    assert_eq!(trial.ok(), "revision 14 is on its canaries");
    assert_eq!(waited.ok(), "revision 15 is released");
    let files = org.live_files();
    for file in ["teams/data/new.toml", "teams/web/new.toml"] {
        assert!(files.iter().any(|name| name == file), "{files:?}");
    }
}

#[test]
fn a_teams_push_that_grants_more_waits_for_a_second_person_while_others_push() {
    let mut fleet = Fleet::start(&[]);
    Organisation::found(&fleet, "");
    fleet.restart_with(&["--push-approvers", "ops-leads"]);
    let org = Organisation { fleet: &fleet };
    let (web, second) = (org.author("web"), org.author("ops"));
    let more = [("new.toml", "[tasks.new]")];
    org.push(&web, "web", &more, &[])
        .fails(125, &["must agree"]);
    let id = second.json(&["approvals", "list"])[0]["id"].clone();
    second
        .call(&["approvals", "approve", id.as_str().unwrap()])
        .ok();
    org.push(&second, "ops", &[("a.toml", "# grants nothing")], &[])
        .ok();
    org.push(&web, "web", &more, &[]).ok();
}

#[test]
fn a_push_moves_no_tag_of_a_task_that_it_leaves_alone() {
    let (fleet, registry) = (Fleet::start(&[]), Registry::start());
    let (org, admin) = (Organisation::found(&fleet, ""), &fleet.admin);
    let [(one, old), (two, new)] = ["one", "two"].map(|name| image(&fleet.files, name));
    let tag_all = |image: &str| {
        ["own", "shared", "theirs"].map(|tag| registry.push(image, &format!("app:{tag}")))
    };
    let [own, shared, theirs] = tag_all(&one);
    let permit = permit_images(&registry.address);
    org.push_top("", &permit).ok();
    let push = |team: &str, tag: &str| {
        let tasks = format!("[tasks.a]\nimage = '{tag}'\n[tasks.b]\nimage = '{shared}'");
        org.push(admin, team, &[("images.toml", &tasks)], &[]).ok();
    };
    push("web", &own);
    push("data", &theirs);

    tag_all(&two);
    org.push_top("", &permit).ok();
    push("web", &own);
    org.live_files();
    let pins = std::fs::read_to_string(fleet.files.path("pulled/pushed-images.toml")).unwrap();
    for (tag, digest) in [(own, &new), (shared, &old), (theirs, &old)] {
        assert!(
            pins.contains(&format!("\"{tag}\" = \"{digest}\"")),
            "{pins}"
        );
    }
}

#[test]
fn a_server_does_not_start_with_a_top_whose_invariant_a_kept_team_breaks() {
    let mut fleet = Fleet::start(&[]);
    let org = Organisation::found(&fleet, "");
    let (top, notes) = (
        org.top("", "// seed"),
        permit_read(&org.path("web", "notes")),
    );
    let never =
        format!("[[never]]\nname = 'no notes'\nhost_only = true\ncedar = \'\'\'{notes}\'\'\'");
    let never = fleet.files.file("top/tests/never.toml", never);
    fleet.server.stop(Signal::SIGTERM);
    let data = fleet.files.path("server");
    let server = [
        "server",
        "--listen",
        "127.0.0.1:0",
        "--until-eof",
        "--data",
        &data,
        "--policies",
        &top,
    ];
    stockade().args(server).finish().fails(125, &["no notes"]);
    std::fs::remove_file(never).unwrap();
    stockade().args(server).finish().ok();
}
