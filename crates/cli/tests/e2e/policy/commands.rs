//! The `stockade policy` commands that need no control plane.

use std::fs;

use crate::harness::{Decoys, Finish, Ran, stockade};

fn policy(args: &[&str]) -> Ran {
    stockade().arg("policy").args(args).finish()
}

fn example(name: &str) -> String {
    format!(
        "{}/../../policies/examples/{name}",
        env!("CARGO_MANIFEST_DIR")
    )
}

#[test]
fn init_never_overwrites() {
    let files = Decoys::new();
    let mine = files.file("mine/rules.cedar", "// mine");
    policy(&["init", &files.path("mine")]).fails(125, &["already holds rules.cedar", "hint:"]);
    assert_eq!(fs::read_to_string(mine).unwrap(), "// mine");
    policy(&["init", &files.path("new")]).ok();
    assert!(fs::exists(files.path("new/stockade.cedarschema")).unwrap());
}

#[test]
fn check_reports_to_people_and_to_tools() {
    let files = Decoys::new();
    let folder = files.policies("forbid (principal, action, resource in Path::\"~/.ssh\");");
    policy(&["check", &folder]).fails(
        1,
        &[
            "main.cedar:6:",
            "Path::\"~/.ssh\"",
            "write the folder in full",
        ],
    );
    let sarif = files.path("out.sarif");
    let ran = policy(&["check", &folder, "--json", "--sarif", &sarif]);
    assert_eq!((ran.code, &ran.json()["errors"][0]["line"]), (1, &6.into()));
    let log: serde_json::Value = serde_json::from_slice(&fs::read(sarif).unwrap()).unwrap();
    let location = &log["runs"][0]["results"][0]["locations"][0]["physicalLocation"];
    assert_eq!(
        location["artifactLocation"]["uri"],
        format!("file://{folder}/main.cedar")
    );
    assert_eq!(location["region"]["startLine"], 6);

    files.policies("permit (principal, action == Action::\"connect\", resource);");
    policy(&["check", &folder]).fails(0, &["allows any host"]);
    policy(&["check", &folder, "--deny-warnings"]).fails(1, &["allows any host"]);
    policy(&["check", &files.path("absent")]).fails(125, &["cannot read"]);
}

#[test]
fn a_folder_past_a_limit_is_refused() {
    let files = Decoys::new();
    let nested = format!(
        "forbid (principal, action, resource) when {{ {}true }};",
        "if true then true else ".repeat(10_000)
    );
    let folder = files.policies(&nested);
    policy(&["check", &folder]).fails(1, &["too large"]);
    policy(&["fmt", &folder]).fails(125, &["too large"]);
    fs::File::create(files.path("policies/huge.cedar"))
        .unwrap()
        .set_len(1 << 40)
        .unwrap();
    policy(&["check", &folder]).fails(125, &["too large", "8MiB"]);
}

#[test]
fn test_exits_1_for_a_wrong_decision() {
    let files = Decoys::new();
    let folder = files.policies("");
    files.file(
        "policies/tests/a.toml",
        "[[test]]\naction = 'run'\nexpect = 'allow'",
    );
    assert_eq!(
        policy(&["test", &folder]).ok(),
        "no test reaches the policy main.cedar:3\n1 passed, 0 failed"
    );
    files.file(
        "policies/tests/a.toml",
        "[[test]]\naction = 'run'\nexpect = 'deny'",
    );
    policy(&["test", &folder]).fails(
        1,
        &[
            "tests/a.toml:1",
            "expected deny, but it is allowed by `main.cedar:2`",
        ],
    );
}

#[test]
fn fmt_changes_the_text_and_not_the_effect() {
    let (files, before) = (Decoys::new(), Decoys::new());
    let folder = files.policies("");
    assert_eq!(policy(&["fmt", &folder, "--check"]).code, 1);
    assert_eq!(policy(&["fmt", &folder]).ok(), "main.cedar");
    assert_eq!(policy(&["fmt", &folder, "--check"]).ok(), "");
    assert_eq!(
        policy(&["diff", &before.policies(""), &folder]).ok(),
        "The new policy grants no more."
    );
}

#[test]
fn grant_lists_each_line_with_its_policy() {
    let grant = |name, task, group| {
        policy(&[
            "grant",
            &example(name),
            "--task",
            task,
            "--caller",
            "ann",
            "--group",
            group,
        ])
    };
    let (agent, build) = (
        grant("coding-agent", "agent", "developers"),
        grant("ci-builds", "release", "guests"),
    );
    insta::assert_snapshot!(format!("{}\n\n{}", agent.ok(), build.ok()));
}

#[test]
fn explain_exits_by_the_decision() {
    let folder = example("data-analysis");
    let explain = |rest: &[&str]| {
        policy(&[&["explain", &folder, "--task", "analyse", "read"], rest].concat())
    };
    let denied = explain(&["/srv/data/payroll/a.csv", "--group", "analysts"]);
    assert_eq!(denied.code, 1);
    assert!(
        denied
            .stdout
            .contains("`payroll-stays-with-finance`\nadvice: Payroll data needs"),
        "{denied:?}"
    );
    let allowed = explain(&["/srv/data/payroll/a.csv", "--group", "finance", "--json"]);
    assert_eq!(
        (allowed.code, &allowed.json()["policies"][0]),
        (0, &"shared-data".into())
    );
    explain(&["data.csv"]).fails(125, &["not absolute"]);
}

#[test]
fn diff_exits_1_only_when_more_is_granted() {
    let (narrow, wide) = (Decoys::new(), Decoys::new());
    let (narrow, wide) = (
        narrow.policies(""),
        wide.policies(
            "permit (principal, action == Action::\"read\", resource in Path::\"/srv\");",
        ),
    );
    assert_eq!(
        (
            policy(&["diff", &narrow, &wide]).code,
            policy(&["diff", &wide, &narrow]).code
        ),
        (1, 0)
    );
    policy(&["diff", &narrow, "7"]).fails(125, &["STOCKADE_SERVER"]);
}

#[test]
fn a_forbid_hides_the_other_spelling_of_an_accent() {
    let files = Decoys::new();
    let (composed, decomposed) = (files.path("data/caf\u{e9}"), files.path("data/cafe\u{301}"));
    files.file("data/cafe\u{301}/a", "hidden");
    files.file("data/open", "shown");
    let read = |forbidden: &str, flag| {
        let folder = files.policies(&format!(
            "forbid (principal, action, resource in Path::\"{forbidden}\");"
        ));
        let script = format!("cat {0}/open {0}/*/a; true", files.path("data"));
        crate::harness::run(&["--policies", &folder, flag, &files.path("data")], &script)
    };
    assert_eq!(read("/srv", "--read").ok(), "shownhidden");
    assert_eq!(read(&composed, "--read").ok(), "shown");
    assert_eq!(read(&decomposed, "--write").ok(), "shown");
}
