//! What a team's members see.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Organisation, files_in};
use crate::fleet::rig::{Caller, Fleet, http_client};
use crate::harness::wait_until;

fn get(caller: &Caller, path: &str) -> (u16, String) {
    let request = http_client().get(format!("{}{path}", caller.server));
    let response = request.bearer_auth(&caller.token).send().unwrap();
    (response.status().as_u16(), response.text().unwrap())
}

fn tasks(entries: &[Value]) -> Vec<&str> {
    let tasks = entries.iter().map(|entry| entry["task"].as_str().unwrap());
    Vec::from_iter(tasks.collect::<BTreeSet<_>>())
}

#[test]
fn a_viewer_sees_only_its_teams_runs_log_and_policies() {
    let fleet = Fleet::start(&[]);
    let (org, _node) = (Organisation::found(&fleet, ""), fleet.add_node("a", &[]));
    let (admin, viewer) = (&fleet.admin, org.viewer("web"));
    org.push(
        admin,
        "data",
        &[("a.toml", "[tasks.new]")],
        &["-m", "for data/new"],
    )
    .ok();
    let [own, other, top] = ["web/job", "data/job", "shell"].map(|task| {
        let result = admin.result(&["--task", task], "true");
        result["id"].as_str().unwrap().to_owned()
    });
    wait_until("the log has all three", || {
        admin.audit(&["--kind", "run_ended"]).len() == 3
    });

    assert_eq!(
        tasks(viewer.json(&["runs", "list"]).as_array().unwrap()),
        ["web/job"]
    );
    assert_eq!(viewer.json(&["runs", "show", &own])["task"], "web/job");
    assert_eq!(tasks(&viewer.audit(&[])), ["web/job"]);
    for task in ["web/job", "data/job"] {
        admin.call(&["sandbox", "create", "--task", task]).ok();
    }
    let sandboxes = viewer.json(&["sandbox", "list"]);
    assert_eq!(tasks(sandboxes.as_array().unwrap()), ["web/job"]);
    assert!(viewer.audit(&["--task", "data/job"]).is_empty());
    assert_eq!(tasks(&admin.audit(&["--team", "data"])), ["data/job"]);
    assert!(viewer.audit(&["--team", "data"]).is_empty());
    assert_eq!(viewer.json(&["runs", "list", "--team", "data"]), json!([]));
    assert_eq!(viewer.json(&["runs", "show", &own[18..]])["id"], own);
    assert_eq!(
        get(&viewer, &format!("/v1/ids/runs/{}", &other[18..])).0,
        404
    );
    let by_team = r#"stockade_task_runs_total{status="exited",task="web/job",team="web"} 1"#;
    assert!(get(admin, "/metrics").1.contains(by_team));
    let history = viewer.json(&["policy", "history"]);
    let seen = |nth: usize| {
        (
            history[nth]["revision"].clone(),
            history[nth]["team"].clone(),
        )
    };
    assert_eq!(
        [seen(0), seen(1)],
        [(json!(6), Value::Null), (json!(3), json!("web"))]
    );
    assert_eq!(history[2], Value::Null);
    let pulled = fleet.files.path("own");
    viewer.call(&["policy", "pull", &pulled]).ok();
    let files = files_in(&format!("{pulled}/teams/web"));
    assert_eq!(files, ["main.cedar", "tasks.toml"]);
    let grant = |task| {
        let grantee = json!({"task": task, "caller": {"name": "a"}, "node": {"name": "a"}});
        viewer.post("/v1/revisions/6/grant", &[], &grantee).0
    };
    assert_eq!(["web/job", "data/job", "shell"].map(grant), [200, 422, 422]);

    // Every route that can be read, so that a new one cannot be forgotten.
    let document: Value = serde_json::from_str(&get(&viewer, "/openapi.json").1).unwrap();
    let paths = document["paths"].as_object().unwrap().iter();
    let paths = paths.filter(|(path, item)| item["get"].is_object() && *path != "/openapi.json");
    let mut answered = 0;
    for (path, _) in paths {
        for (id, number) in [(&other, "6"), (&top, "2"), (&other, "4")] {
            let path = path.replace("{id}", id).replace("{number}", number);
            let (status, text) = get(&viewer, &path);
            // "Not found" repeats what was asked for.
            let text = if status == 404 {
                text.replace(id, "")
            } else {
                text
            };
            for foreign in [
                "data/job",
                "data/new",
                "teams/data",
                "ops/job",
                "\"data\"",
                "teams.data",
                "shell",
                "\"ceiling.cedar\"",
                &other,
                &top,
            ] {
                assert!(!text.contains(foreign), "{path} shows {foreign}: {text}");
            }
            answered += usize::from(status == 200);
        }
    }
    assert!(answered >= 3 * 8, "{answered}");
    assert!(get(admin, "/v1/revisions/6/changes").1.contains("data/new"));
    for path in [
        &format!("/v1/runs/{own}/result"),
        "/v1/audit/export",
        "/v1/nodes",
    ] {
        assert_eq!(get(&viewer, path).0, 403, "{path}");
    }
    assert_eq!(get(&org.author("web"), "/v1/audit").0, 403);

    // Membership is the live revision's.
    admin.call(&["policy", "rollback", "1"]).ok();
    viewer
        .call(&["runs", "list"])
        .fails(125, &["needs the role"]);
}
