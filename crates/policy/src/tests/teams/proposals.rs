//! A push of one part of a folder.

use std::sync::Arc;

use super::*;

const READS: &str =
    r#"permit (principal, action == Action::"read", resource in Path::"/srv/web");"#;
const TEST: &str =
    "[[test]]\ntask = 'web/a'\naction = 'read'\nresource = '/srv/web'\nexpect = 'allow'";

fn files(files: &[(&str, &str)]) -> PolicyFolder {
    PolicyFolder::from_files(files.iter().copied()).unwrap()
}

fn vetted(proposal: &Proposal) -> Result<PolicySet, Mistakes> {
    let set = proposal.compile()?;
    proposal.test(&set)?.into_result()?;
    Ok(set)
}

#[test]
fn a_team_replaces_its_own_files_and_no_others() {
    let live = with_web_rules(READS);
    let own = ("teams/data/tasks.toml", "[tasks.b]");
    let set = vetted(&Proposal::of_team("data", &files(&[own]), &live).unwrap()).unwrap();
    let tasks = set.tasks().map(|task| task.name.as_str());
    assert!(tasks.eq(["data/b", "shell", "web/a"]));
    assert!(ask(&set, "web/a", "read /srv/web").is_ok());
    for other in [
        "top.cedar",
        "teams/web/main.cedar",
        "teams/database/a.cedar",
    ] {
        let refusal = Proposal::of_team("data", &files(&[(other, "")]), &live);
        assert!(refusal.unwrap_err().message.contains(other));
    }
    assert!(Proposal::of_team("ops", &files(&[]), &live).is_err());
}

#[test]
fn a_team_cannot_hold_up_a_narrower_top_and_must_then_mend_its_files() {
    let secret = permit("useSecret", r#"== Secret::"WEB""#);
    let live = organisation(&[
        ("teams/web/main.cedar", &format!("{READS}\n{secret}")),
        ("teams/web/tests/t.toml", TEST),
    ]);
    let before = PolicySet::compile(&live).unwrap();
    let (toml, cedar) = (
        TOP_TOML
            .replace("\"WEB\"", "")
            .replacen("\"builds\"", "", 1),
        TOP_CEDAR.replace("Path::\"/srv/web\",", ""),
    );
    let top = files(&[("top.toml", &toml), ("top.cedar", &cedar)]);
    let narrowed = Proposal::of_top(&top, &live).unwrap();
    let after = vetted(&narrowed).unwrap();
    for question in ["read /srv/web", "useSecret WEB@a.example"] {
        assert!(ask(&before, "web/a", question).is_ok());
        assert!(ask(&after, "web/a", question).is_err());
    }
    assert_eq!(after.task(Some("web/a")).unwrap().groups, ["teams/web"]);

    let again = |team| {
        let live = narrowed.folder();
        vetted(&Proposal::of_team(team, &live.of_teams(&[team]), live).unwrap())
    };
    assert_eq!(
        again("web").unwrap_err().list()[0].file,
        "teams/web/tasks.toml"
    );
    let rules = files(&[("teams/web/main.cedar", &format!("{READS}\n{secret}"))]);
    let rules = Proposal::of_team("web", &rules, narrowed.folder()).unwrap();
    assert_eq!(vetted(&rules).unwrap_err().list().len(), 2);
    assert!(again("data").is_ok());
}

#[test]
fn the_tops_tests_of_a_teams_tasks_guard_that_teams_pushes() {
    let live = organisation(&[("teams/web/main.cedar", READS), ("tests/t.toml", TEST)]);
    let push =
        |team, pushed: &[_]| vetted(&Proposal::of_team(team, &files(pushed), &live).unwrap());
    let tasks = ("teams/web/tasks.toml", "[tasks.a]");
    assert!(push("web", &[tasks, ("teams/web/b.cedar", READS)]).is_ok());
    assert!(push("data", &[]).is_ok());
    for pushed in [&[tasks][..], &[]] {
        let mistakes = push("web", pushed).unwrap_err().list();
        assert_eq!(mistakes[0].file, "tests/t.toml");
        assert!(!format!("{mistakes:?}").contains("data/a"));
    }
}

#[test]
fn only_the_pushing_teams_rules_are_compiled_again() {
    let live = with_web_rules(READS);
    let before = PolicySet::compile_stored(&live).unwrap();
    let pushed = files(&[("teams/data/tasks.toml", "[tasks.new]")]);
    let after = vetted(&Proposal::of_team("data", &pushed, &live).unwrap()).unwrap();
    let is_reused = |id: &str| {
        let [old, new] = [&before, &after].map(|set| set.rules.iter().find(|rule| rule.id == id));
        Arc::ptr_eq(old.unwrap(), new.unwrap())
    };
    assert!(is_reused("teams/web/main.cedar:1") && !is_reused("teams.data.secrets"));
    assert!(
        before
            .changed_tasks(&after)
            .iter()
            .eq(["data/a", "data/new"])
    );
}

#[test]
fn a_changed_probe_of_a_team_is_tried_with_its_task() {
    let with_probe = |program: &str| {
        let probe = format!(
            "[tasks.b]\n[probes.p]\ntask = 'web/a'\ncontrol = 'web/b'\ncommand = ['{program}']"
        );
        PolicySet::compile(&organisation(&[("teams/web/more.toml", &probe)])).unwrap()
    };
    assert!(with_probe("a").changed_tasks(&with_probe("a")).is_empty());
    assert!(
        with_probe("a")
            .changed_tasks(&with_probe("b"))
            .iter()
            .eq(["web/a"])
    );
}

#[test]
fn a_teams_push_is_proved_against_the_tops_invariants_and_its_own() {
    let never =
        |name: &str, cedar: &str| format!("[[never]]\nname = '{name}'\ncedar = '{cedar}'\n");
    let write = permit("write", r#"in Path::"/srv/web""#);
    let of_data = r#"permit (principal == Task::"data/a", action == Action::"install", resource in Registry::"pypi");"#;
    let top = never("no writes", &write) + &never("another team", of_data);
    let live = organisation(&[("tests/never.toml", &top)]);
    let push = |cedar: &str, tests: &str| {
        let pushed = files(&[
            ("teams/web/tasks.toml", "[tasks.a]"),
            ("teams/web/main.cedar", cedar),
            ("teams/web/tests/never.toml", tests),
        ]);
        let outcome = vetted(&Proposal::of_team("web", &pushed, &live).unwrap());
        outcome
            .err()
            .map(|mistakes| mistakes.to_string())
            .unwrap_or_default()
    };
    assert_eq!(push(READS, ""), "");
    assert!(push(&format!("{READS}{write}"), "").contains("`no writes` is broken"));
    assert!(push(READS, &never("own", READS)).contains("`own` is broken"));
    assert!(push(READS, &never("own", of_data)).contains("not a task of the team"));
    assert!(push(READS, &never("own", &write).repeat(21)).contains("at most 20"));

    // A team's invariant says nothing of another's tasks.
    let own = never("own", &permit("run", ""));
    let forbid = (
        "teams/web/main.cedar",
        "forbid (principal, action, resource);",
    );
    let whole = organisation(&[forbid, ("teams/web/tests/never.toml", &own)]);
    assert!(vetted(&Proposal::of_top(&whole, &live).unwrap()).is_ok());
}
