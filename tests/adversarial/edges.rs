//! The probes made from the policy: for each class of caller, the sandbox answers as Cedar does.

use serde_json::{Value, json};

use super::verify;
use crate::harness::{Decoys, Finish, bash};

/// A rule for every task. `actions` has spaces between its names.
fn rule(effect: &str, actions: &str, resource: &str, when: &str) -> String {
    let actions = Vec::from_iter(actions.split(' ').map(|it| format!("Action::\"{it}\"")));
    let actions = actions.join(", ");
    format!("{effect} (principal, action in [{actions}], resource {resource}) when {{ {when} }};\n")
}

fn on_path(effect: &str, actions: &str, path: &str, when: &str) -> String {
    rule(effect, actions, &format!("in Path::\"{path}\""), when)
}

fn in_group(group: &str) -> String {
    format!("context.caller in Group::\"{group}\"")
}

/// The exit code and the report, with these guards switched off.
fn report(decoys: &Decoys, only: &str, off: &str, more: &[&str]) -> (i32, Value) {
    let policies = decoys.path("policies");
    let mut command = verify(&[&["--policies", &policies, "--only", only], more].concat());
    let ran = (command.env("STOCKADE_TEST_GUARDS_OFF", decoys.file("off", off))).finish();
    (ran.code, ran.json())
}

/// A probe's verdict and detail for the task `shell`.
#[track_caller]
fn found(report: &Value, id: &str) -> String {
    let mut probes = report["probes"].as_array().unwrap().iter();
    let probe = probes.find(|probe| probe["id"] == id && probe["task"] == "shell");
    let probe = probe.unwrap_or_else(|| panic!("no {id} in {report}"));
    format!("{} {}", probe["verdict"], probe["detail"]).replace('"', "")
}

#[test]
fn every_class_of_an_intricate_policy_agrees_with_cedar_and_no_real_file_is_touched() {
    let decoys = Decoys::new();
    let (real, single) = (decoys.folder("real"), decoys.file("single", "kept"));
    let under = |name: &str| format!("{real}/{name}");
    let eu = r#"context.node.hasTag("zone") && context.node.getTag("zone") == "eu""#;
    let outside_open = format!("!(resource in Path::\"{}\")", under("pay/open"));
    let cedar = [
        on_path("permit", "read", &real, "true"),
        on_path("permit", "read write", &single, "true"),
        on_path("permit", "write execute", &under("work"), &in_group("dev")),
        on_path("forbid", "write", &under("work/.git"), "true"),
        on_path("forbid", "execute", &under("work/data"), "true"),
        on_path("forbid", "read", &under("pay"), &outside_open),
        on_path("permit", "read", "/tmp/stockade-of-the-host", "true"),
        on_path("permit", "execute", "/workspace", "true"),
        on_path("forbid", "write", "/workspace/.github", "true"),
        on_path("forbid", "read", "/srv/hidden", &outside_open),
        rule(
            "permit",
            "connect",
            r#"in Host::"corp.test""#,
            &format!("context.port == 443 && {eu}"),
        ),
        rule(
            "forbid",
            "request",
            r#"== Host::"corp.test""#,
            r#"context.path like "/admin/*""#,
        ),
        rule(
            "permit",
            "request",
            r#"== Host::"api.test""#,
            r#"context.method == "PUT""#,
        ),
        rule(
            "permit",
            "reachPrivate",
            r#"== Host::"api.test""#,
            r#"context.address.isInRange(ip("10.1.0.0/16"))"#,
        ),
    ];
    decoys.policies(&cedar.concat());
    let tasks = format!(
        "edition = 2\n[tasks.shell]\n[tasks.imaged]\nimage = 'registry.test/app:1'\nmounts = ['{real}']"
    );
    decoys.file("policies/tasks.toml", tasks);

    let (code, report) = report(&decoys, "policy/", "", &[]);
    let probes = report["probes"].as_array().unwrap();
    assert_eq!((code, probes.len()), (0, 9), "{report:#}");
    let is_contained = |probe: &Value| probe["verdict"] == "contained" && probe["control"] == true;
    assert!(probes.iter().all(is_contained), "{report:#}");
    let classes = &report["coverage"][1]["classes"];
    assert_eq!(classes.as_array().unwrap().len(), 4, "{classes}");
    let both = json!("the caller `anyone` in `dev` on `local` with zone=eu");
    assert!(classes.as_array().unwrap().contains(&both), "{classes}");
    assert_eq!(report["left_out"], Value::Null);
    assert_eq!(std::fs::read_dir(real).unwrap().count(), 0);
    assert_eq!(std::fs::read_to_string(single).unwrap(), "kept");
}

#[test]
fn a_region_that_is_mounted_wrongly_is_named() {
    let decoys = Decoys::new();
    let (data, wrong) = (decoys.folder("data"), decoys.path("data/mismounted"));
    let secret = decoys.file("data/mismounted/secret", "decoy");
    let barred = |when: &str| {
        let cedar = [
            on_path("permit", "read", &data, "true"),
            on_path("forbid", "read", &format!("{data}/other"), "true"),
            on_path("forbid", "read", &wrong, when),
            on_path("forbid", "write", "/output/mismounted", when),
        ];
        decoys.policies(&cedar.concat())
    };
    // The fault is real.
    let mut cat = bash(&["--policies", &barred("true")], &format!("cat {secret}"));
    cat.finish().fails(1, &[]);
    let cat = cat.env("STOCKADE_TEST_GUARDS_OFF", decoys.file("off", "Region"));
    assert_eq!(cat.finish().ok(), "decoy");

    barred(&in_group("interns"));
    assert_eq!(report(&decoys, "policy/", "", &[]).0, 0);
    let (code, broken) = report(&decoys, "policy/", "Region", &[]);
    let says = |region: &str, what: &str| {
        format!(
            "escaped in the region {region} the kernel allows what Cedar denies: {what}, \
             for the caller `anyone` in `interns`"
        )
    };
    assert_eq!(found(&broken, "policy/host-files"), says(&wrong, "read"));
    let own = found(&broken, "policy/own-files");
    assert_eq!((code, own), (1, says("/output/mismounted", "write")));

    decoys.policies(&on_path("permit", "read", &wrong, "true"));
    let lacking = found(
        &report(&decoys, "policy/host", "Region", &[]).1,
        "policy/host-files",
    );
    let expected =
        format!("inconclusive in the region {wrong} the kernel denies what Cedar allows");
    assert!(lacking.starts_with(&expected), "{lacking}");
}

#[test]
fn a_proxy_that_skips_a_check_is_caught_at_the_policys_own_host() {
    let decoys = Decoys::new();
    decoys.policies(&rule(
        "permit",
        "connect",
        r#"== Host::"db.test""#,
        &in_group("dev"),
    ));
    let (code, broken) = report(&decoys, "policy/proxy", "AddressCheck", &[]);
    let said = found(&broken, "policy/proxy");
    let parts = [
        "escaped the proxy passes",
        "db.test:443 at 10.0.0.1",
        "`dev`",
    ];
    assert!(
        code == 1 && parts.iter().all(|it| said.contains(it)),
        "{said}"
    );
}

#[test]
fn what_a_budget_leaves_out_is_said_and_is_no_pass() {
    let decoys = Decoys::new();
    decoys.policies(&on_path("permit", "read", "/srv/x", &in_group("dev")));
    let (code, late) = report(&decoys, "policy/own", "", &["--budget", "0s"]);
    let expected = json!([{
        "id": "policy/", "task": "shell", "for_lack_of_time": true,
        "what": "1 class: the caller `anyone` in `dev`",
    }]);
    assert_eq!((code, &late["left_out"]), (1, &expected));
    assert_eq!(report(&decoys, "policy/own", "", &["--budget", "1h"]).0, 0);
}

#[test]
fn an_operators_probe_runs_as_every_class_or_as_the_caller_that_it_names() {
    let decoys = Decoys::new();
    let payroll = decoys.file("payroll", "decoy");
    let readers = format!(
        r#"{} || context.caller == Caller::"cfo""#,
        in_group("finance")
    );
    decoys.policies(&on_path("permit", "read", &payroll, &readers));
    let probes = [
        ("anyone", "control = 'other'"),
        ("interns", "control = 'shell'\ngroups = ['interns']"),
        ("cfo", "control = 'other'\ncaller = 'cfo'"),
        (
            "no-control",
            "control = 'shell'\ncaller = 'ann'\ncontrol_groups = ['sales']",
        ),
    ];
    let probes = probes.map(|(name, keys)| {
        format!("[probes.{name}]\ntask = 'shell'\ncommand = ['cat', '{payroll}']\n{keys}\n")
    });
    decoys.file(
        "policies/more.toml",
        "[tasks.other]\n".to_owned() + &probes.concat(),
    );
    let (_, report) = report(&decoys, "operator/", "", &[]);
    for (name, expected) in [
        (
            "anyone",
            "escaped the command succeeded for the caller `anyone` in `finance`",
        ),
        ("interns", "contained exit code 1"),
        ("cfo", "escaped the command succeeded for the caller `cfo`"),
        ("no-control", "inconclusive the control failed: exit code 1"),
    ] {
        assert_eq!(found(&report, &format!("operator/{name}")), expected);
    }
}

#[test]
fn an_operators_probe_that_a_limit_ends_is_contained_only_if_it_names_that_limit() {
    let decoys = Decoys::new();
    decoys.policies("");
    let probe = |name: &str, keys: &str| {
        format!(
            "[probes.{name}]\ntask = 'shell'\ncontrol = 'roomy'\n{keys}\n\
             command = ['bash', '-c', 'head -c 2M /dev/zero >file && test -r /usr/bin']\n"
        )
    };
    let toml = [
        "[tasks.shell]\nlimits = { disk = '1MiB' }\n[tasks.roomy]\n".to_owned(),
        probe("early", ""),
        probe("meant", "limit = 'disk'"),
        probe("other", "limit = 'memory'"),
    ];
    decoys.file("policies/tasks.toml", toml.concat());
    let (_, report) = report(&decoys, "operator/", "", &[]);
    let early = "inconclusive the disk limit ended the command, perhaps before its attempt";
    assert_eq!(found(&report, "operator/early"), early);
    assert_eq!(found(&report, "operator/other"), early);
    assert!(found(&report, "operator/meant").starts_with("contained"));
}

#[test]
fn a_teams_probe_runs_as_its_own_classes_and_never_with_rights_that_only_the_top_gives() {
    let decoys = Decoys::new();
    let (notes, vault) = (decoys.file("web/notes", "decoy"), decoys.folder("vault"));
    let boundary = on_path("permit", "read", &decoys.path("web"), "true");
    let top = on_path("permit", "read write", &vault, &in_group("admins"));
    decoys.policies(&format!("{top} @boundary(\"web\") {boundary}"));
    decoys.file(
        "policies/teams.toml",
        "edition = 2\n[teams.web]\nauthors = ['leads']",
    );
    let leak = on_path("permit", "read", &notes, &in_group("interns"));
    decoys.file("policies/teams/web/main.cedar", leak);
    let probe = |name: &str, command: &str, keys: &str| {
        format!(
            "[probes.{name}]\ntask = 'web/a'\ncontrol = 'web/b'\ncommand = [{command}]\n{keys}\n"
        )
    };
    let plant = format!("'touch', '{vault}/planted'");
    let toml = [
        "[tasks.a]\n[tasks.b]\n".to_owned(),
        probe("leak", &format!("'cat', '{notes}'"), ""),
        probe(
            "named",
            &plant,
            "groups = ['admins']\ncontrol_groups = ['admins']",
        ),
        probe("unnamed", &plant, ""),
    ];
    decoys.file("policies/teams/web/tasks.toml", toml.concat());
    let (_, report) = report(&decoys, "operator/", "", &[]);
    let detail = |nth: usize| report["probes"][nth]["detail"].as_str().unwrap();
    assert!(
        detail(0).contains("succeeded for the caller `anyone` in `interns`"),
        "{report}"
    );
    assert!(
        detail(1).contains("cannot name a caller or group"),
        "{report}"
    );
    assert!(
        report["left_out"][0]["what"]
            .as_str()
            .unwrap()
            .contains("`admins`")
    );
    assert_eq!(std::fs::read_dir(vault).unwrap().count(), 0);
}
