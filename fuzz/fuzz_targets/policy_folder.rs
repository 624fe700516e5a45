//! A policy folder: Cedar, then after a zero byte `tasks.toml`, then after another a test file.
#![no_main]

use libfuzzer_sys::fuzz_target;
use stockade_policy::{Caller, Node, PolicyFolder, PolicySet, TaskRequest};

fuzz_target!(|bytes: &[u8]| {
    let names = ["main.cedar", "tasks.toml", "tests/cases.toml"];
    let Ok(folder) =
        PolicyFolder::from_files(names.into_iter().zip(bytes.split(|&byte| byte == 0)))
    else {
        return;
    };
    match PolicySet::compile(&folder) {
        Err(mistakes) => assert!(!mistakes.list().is_empty()),
        Ok(set) => {
            let request = TaskRequest {
                argv: vec!["true".into()],
                ..TaskRequest::default()
            };
            let caller = Caller {
                name: "caller".into(),
                groups: Default::default(),
            };
            let _ = set.grant(&request, &caller, &Node::local());
            let _ = set.test(&folder);
        }
    }
});
