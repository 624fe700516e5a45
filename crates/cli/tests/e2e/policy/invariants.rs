//! `[[never]]`, in `policy test`, in `diff` and at a push.

use crate::fleet::rig::{Fleet, permit_read, policy_folder};
use crate::harness::{Decoys, Finish, binary, stockade};

const NEVER: &str = r#"
[[never]]
name = "payroll stays with finance"
cedar = '''
permit (principal, action == Action::"read", resource in Path::"/srv/payroll")
unless { context.caller in Group::"finance" };
'''
"#;

const LEAK: &str = r#"
@id("on-call") permit (principal == Task::"other", action == Action::"read", resource in Path::"/srv")
when { context.caller in Group::"on call" && context.node.hasTag("zone") };"#;

fn guarded(files: &Decoys, name: &str, cedar: &str) -> String {
    files.file(&format!("{name}/tests/never.toml"), NEVER);
    policy_folder(files, name, cedar)
}

#[test]
fn test_proves_an_invariant_or_prints_a_request_that_explain_allows() {
    let files = Decoys::new();
    let policy = |args: &[&str]| stockade().arg("policy").args(args).finish();
    let kept = guarded(&files, "kept", &permit_read("/srv/data"));
    assert!(
        policy(&["test", &kept])
            .ok()
            .starts_with("proved: payroll stays with finance")
    );

    let broken = guarded(&files, "broken", LEAK);
    policy(&["test", &broken]).fails(1, &["never.toml:2", "is broken"]);
    let found = policy(&["test", "--json", &broken]).json();
    assert_eq!(found["counterexamples"][0]["policies"][0], "on-call");
    let hint = found["failures"][0]["hint"].as_str().unwrap();
    let (_, arguments) = hint.split_once(" DIR ").unwrap();
    let mut pasted = std::process::Command::new("sh");
    pasted.args(["-c", &format!("\"$0\" policy explain \"$1\" {arguments}")]);
    let explained = pasted.arg(binary()).arg(&broken).finish();
    assert!(explained.ok().starts_with("allowed: read /srv/payroll"));

    let bare = policy_folder(&files, "bare", &permit_read("/srv/data"));
    let difference = policy(&["diff", &kept, &bare]);
    assert!(difference.code == 1 && difference.stdout.contains("! removed invariant: payroll"));
    policy(&["diff", &bare, &kept]).ok();
}

#[test]
fn a_push_that_breaks_an_invariant_is_refused() {
    let fleet = Fleet::start(&[]);
    let push = |name, cedar: &str| {
        let folder = guarded(&fleet.files, name, cedar);
        fleet.admin.call(&["policy", "push", &folder])
    };
    push("broken", LEAK).fails(125, &["is broken"]);
    let doubtful = r#"permit (principal, action == Action::"read", resource in Path::"/srv")
        when { context.node.hasTag("a") && context.node.hasTag("b") }
        when { context.node.getTag("a") == context.node.getTag("b") && context.node.getTag("a") == "1" };"#;
    push("doubtful", doubtful).fails(125, &["cannot tell"]);
    push("kept", &permit_read("/srv/data")).ok();
}
