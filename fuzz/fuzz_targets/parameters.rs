//! A typed task's `path` is refused by name, or is one argument that stays in the workspace.
#![no_main]

use std::path::{Component, Path};
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use stockade_policy::{Caller, Node, PolicySet, TaskRequest};

static POLICIES: LazyLock<PolicySet> = LazyLock::new(PolicySet::builtin);

fuzz_target!(|value: &str| {
    let request = TaskRequest {
        task: Some("list-files".into()),
        params: [("dir".into(), value.into())].into(),
        ..TaskRequest::default()
    };
    let caller = Caller {
        name: "caller".into(),
        groups: Default::default(),
    };
    match POLICIES.grant(&request, &caller, &Node::local()) {
        Err(refusal) => assert!(refusal.to_string().contains("dir")),
        Ok(grant) => {
            let argument = &grant.argv[1];
            assert!(!argument.starts_with(['-', '@', '!', '(']));
            assert!(
                Path::new(argument)
                    .components()
                    .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
            );
        }
    }
});
