//! Forbids with `@shadow`, in the audit log and in `replay`.

use serde_json::Value;

use super::{Observed, record_of};

const SHADOWS: &str = r#"
@id("no-admin") @shadow forbid (principal, action == Action::"request", resource)
when { context.path == "/admin" };
@id("no-sbin") @shadow forbid (principal, action == Action::"execute", resource in Path::"/usr/sbin");
@id("no-interns") @shadow forbid (principal in Group::"interns", action == Action::"run", resource);
"#;

#[test]
fn a_shadow_forbid_denies_nothing_and_is_recorded_and_summed_up() {
    let fleet = Observed::start(&[]);
    let (admin, world) = (&fleet.admin, &fleet.world);
    world.files.file("policies/edition.toml", "edition = 2");
    let cedar = world.permit_token() + SHADOWS;
    fleet.push(&cedar, "");
    let intern = admin.user("intern", &["--role=run", "--group=interns"]);
    let ran = intern.result(&[&fleet.api()], "curl -s $API/admin $API/admin $API/hello");
    assert_eq!(ran["stdout"], "hello\nhello\nhello\n");

    let line = |hit: &Value, policy: &Value| {
        let line = format!(
            "{policy} {} {} x{}",
            hit["action"], hit["resource"], hit["count"]
        );
        line.replace('"', "").replace(&world.https.to_string(), "P")
    };
    let records = record_of(admin, &ran);
    let recorded = records.iter().filter(|it| !it["shadowed"].is_null());
    let recorded: Vec<_> = recorded.map(|it| line(it, &it["shadowed"][0])).collect();
    let (path, run) = ("no-sbin execute /usr/sbin x1", "no-interns run shell x1");
    let request = "no-admin request GET api.test:P/admin x1";
    assert_eq!(recorded, [path, run, request, request]);

    let folder = world.policies(&cedar, "");
    let report = admin.json(&["policy", "replay", &folder]);
    let summed = report["shadowed"].as_array().unwrap().iter();
    let summed: Vec<_> = summed.map(|it| line(it, &it["policy"])).collect();
    assert_eq!(summed, [&request.replace("x1", "x2"), run, path]);
    let table = admin.call(&["policy", "replay", &folder]);
    assert!(table.ok().contains("only the grant is known"));
    assert!(
        table.stderr.contains("`no-admin` would have denied 2"),
        "{table:?}"
    );

    let enforced = world.policies(&cedar.replacen("@shadow", "", 1), "");
    let report = admin
        .call(&["policy", "replay", "--json", &enforced])
        .json();
    assert_eq!(report["changes"][0]["count"], 2);
}
