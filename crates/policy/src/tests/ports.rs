//! The action `expose`.

use std::collections::BTreeMap;

use super::{TASKS, caller, decider, folder, set};
use crate::*;

const ANY: &str = r#"permit (principal, action == Action::"expose", resource);"#;
const ONE: &str = r#"@id("dev") permit (principal == Task::"a", action == Action::"expose", resource) when { context.port == 3000 };"#;

fn ask(decider: &Decider, resource: &str) -> Decision {
    let question = Question::parse(Action::Expose, resource, &BTreeMap::new()).unwrap();
    decider.answer(&question).unwrap()
}

#[test]
fn a_port_is_denied_until_a_permit_covers_it() {
    let builtin = PolicySet::builtin().decider(None, &caller(&[]), &Node::local());
    assert!(ask(&builtin.unwrap(), "3000").is_err());
    let one = decider(ONE);
    assert_eq!(ask(&one, "3000").unwrap().policies, ["dev"]);
    assert_eq!(ask(&one, "3001").unwrap_err().resource, "3001");
    let in_image = decider(
        r#"permit (principal, action == Action::"expose", resource in Image::"r.example/team");"#,
    );
    assert!(ask(&in_image, "80@r.example/team/app").is_ok());
    assert!(ask(&in_image, "80").is_err());
    for wrong in ["0", "65536", "-1", "", "http", "@r.example/app"] {
        let error = Question::parse(Action::Expose, wrong, &BTreeMap::new()).unwrap_err();
        assert!(error.message.contains("is not a port"), "{wrong}");
    }
}

#[test]
fn released_forbids_with_an_open_action_stay_valid_and_bind_it() {
    let others = ["run", "read", "write", "execute", "install", "release"]
        .map(|action| format!(r#"action != Action::"{action}""#))
        .join(" && ");
    for (forbid, binds) in [
        (
            r#"(principal is Task, action, resource) when { context.caller == Caller::"ann" }"#,
            true,
        ),
        (
            r#"(principal, action, resource) unless { context.node.hasTag("zone") }"#,
            true,
        ),
        (
            "(principal, action, resource is Task) when { context.limits.processes > 1 }",
            false,
        ),
        (
            "(principal, action, resource) when { context has port && context.port == 22 }",
            true,
        ),
        (
            "(principal, action, resource) when { context has port && context.port == 23 }",
            false,
        ),
        (
            "(principal, action, resource is Host) when { context.port == 22 }",
            false,
        ),
        (
            &format!("(principal, action, resource) when {{ {others} && context.port == 22 }}"),
            true,
        ),
    ] {
        let decider = decider(&format!("{ANY} forbid {forbid};"));
        assert_eq!(ask(&decider, "22").is_err(), binds, "{forbid}");
    }
}

#[test]
fn diff_grant_and_check_show_it() {
    let lines = |old: &str, new: &str| -> Vec<_> {
        let changes = set(old).diff(&set(new)).changes;
        changes.iter().map(ToString::to_string).collect()
    };
    let gained = lines("", ONE);
    assert!(
        matches!(&gained[..], [line] if line.starts_with("+ expose *") && line.contains("3000")),
        "{gained:?}"
    );
    assert!(set(ONE).diff(&set(ANY)).grants_more && !set(ANY).diff(&set(ONE)).grants_more);

    let granted = decider(ONE).entitlements(&[Action::Expose]);
    assert!(matches!(&granted[..], [line] if line.policy == "dev" && line.when.is_some()));

    let is_idle = |cedar: &str| {
        let warnings = folder(cedar, TASKS).check();
        warnings
            .iter()
            .any(|warning| warning.message.contains("no effect"))
    };
    assert!(is_idle(&format!("{ONE}{}", ANY.replace("permit", "forbid"))) && !is_idle(ONE));
    assert!(set(ONE).is_too_new_for_first_nodes());
}

#[test]
fn a_suggested_permit_opens_only_the_port_that_was_denied() {
    for (denied, other) in [("3000", "3001"), ("80@r.example/app", "80")] {
        let denial = ask(&decider(""), denied).unwrap_err();
        let permit = suggest("a", &[denial], &[]).remove(0).permit.unwrap();
        let decider = decider(&permit);
        assert!(
            ask(&decider, denied).is_ok() && ask(&decider, other).is_err(),
            "{permit}"
        );
    }
}
