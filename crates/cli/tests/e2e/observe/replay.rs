//! `stockade policy replay`.

use serde_json::Value;

use super::{Observed, record_of};

#[test]
fn replay_lists_the_past_decisions_that_a_candidate_would_change() {
    let fleet = Observed::start(&[]);
    let (admin, world) = (&fleet.admin, &fleet.world);
    let forbid = |action: &str, when: &str| {
        format!(r#"forbid (principal, action == Action::"{action}", resource) when {{ {when} }};"#)
    };
    let (network, tasks) = (world.permit_token(), "[tasks.deploy]\n");
    let no_deploys = forbid("run", r#"resource == Task::"deploy""#);
    let no_debugging = forbid("request", r#"context.query like "*debug*""#);
    let current = [network.as_str(), &no_deploys, &no_debugging].concat();
    fleet.push(&current, tasks);

    let intern = admin.user("intern", &["--role=run", "--group=interns"]);
    let script = r#"curl -s -H "Authorization: $TOKEN" $API/hello $API/hello "$API/hello?debug" https://other.test
                    echo '=cmd|calc!A0' > /output/a.csv"#;
    let out = world.files.path("out");
    let ran = intern.result(&[&fleet.api(), "--out", &out], script);
    record_of(admin, &ran);
    record_of(admin, &intern.result(&["--task=deploy"], "true"));
    admin.call(&["fleet", "block", "--caller=intern"]).ok();
    record_of(admin, &intern.result(&[], "true"));

    let replay = |cedar: &str, flags: &[&str]| {
        let folder = world.policies(cedar, tasks);
        let replayed = admin.call(&[&["policy", "replay", "--json", &folder], flags].concat());
        let report = replayed.json();
        let line = |change: &Value| {
            let [action, resource] =
                ["action", "resource"].map(|key| change[key].as_str().unwrap());
            let sign = if change["allowed"] == true { '+' } else { '-' };
            format!("{sign}{action} {resource} x{}", change["count"])
                .replace(&world.https.to_string(), "P")
        };
        let changes: Vec<_> = report["changes"]
            .as_array()
            .unwrap()
            .iter()
            .map(line)
            .collect();
        assert_eq!(replayed.code, i32::from(!changes.is_empty()));
        (changes, report)
    };
    let (changes, report) = replay(&current, &[]);
    assert!(
        changes.is_empty() && report["decisions"].as_u64() >= Some(9),
        "{report}"
    );
    assert_eq!(report["skipped"], 1, "the block was no policy's decision");

    let in_zone = r#"context.caller in Group::"interns" && context.node.hasTag("zone")"#;
    let stricter = [
        current.as_str(),
        &forbid("useSecret", in_zone),
        &forbid("execute", r#"resource in Path::"/usr/sbin""#),
    ]
    .concat();
    assert_eq!(
        replay(&stricter, &[]).0,
        ["-execute /usr/sbin x1", "-useSecret TOKEN@api.test:P x2"]
    );
    assert!(replay(&stricter, &["--caller=admin"]).0.is_empty());
    // The run started before this time, and its decisions still have its caller's groups.
    let after_start = record_of(admin, &ran)[1]["time"].clone();
    assert_eq!(
        replay(&stricter, &["--since", after_start.as_str().unwrap()]).0,
        ["-useSecret TOKEN@api.test:P x2"]
    );

    let looser = network.clone()
        + r#"permit (principal, action == Action::"request", resource == Host::"other.test") when { context.method == "GET" };
             permit (principal, action == Action::"release", resource) when { context.path like "*.csv" };"#;
    assert_eq!(
        replay(&looser, &[]).0,
        [
            "+run deploy x1",
            "+connect other.test:443 x1",
            "+release formula x1",
            "+request GET api.test:P/hello x1"
        ]
    );
    let table = admin.call(&[
        "policy",
        "replay",
        &world.policies(
            &(current + &forbid("run", r#"principal in Group::"interns""#)),
            tasks,
        ),
    ]);
    assert!(
        table.code == 1
            && table.stdout.contains("denied")
            && table.stdout.contains(ran["id"].as_str().unwrap()),
        "{table:?}"
    );
}
