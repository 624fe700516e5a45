//! Finding records and runs as an operator would, with what is at hand.

use serde_json::Value;

use super::{Observed, record_of};
use crate::fleet::rig::{Caller, http_client, outcome};

fn get(caller: &Caller, path: &str) -> (u16, Value) {
    let request = http_client().get(format!("{}/v1/{path}", caller.server));
    let response = request.bearer_auth(&caller.token).send().unwrap();
    let status = response.status().as_u16();
    (
        status,
        serde_json::from_str(&response.text().unwrap()).unwrap(),
    )
}

fn field<'a>(entries: &'a [Value], name: &str) -> Vec<&'a str> {
    let texts = entries.iter().map(|entry| entry[name].as_str());
    texts.map(Option::unwrap_or_default).collect()
}

#[test]
fn records_and_runs_are_found_by_filters_and_short_ids() {
    let fleet = Observed::start(&[]);
    let (admin, node) = (&fleet.admin, fleet.node.name.as_str());
    fleet.push(&fleet.world.permit_token(), "");
    let ann = admin.user("ann", &["--role=run"]);
    let script = r#"curl -s -H "Authorization: $TOKEN" $API/hello; curl -s https://other.test/"#;
    let first = admin.result(&[&fleet.api()], script);
    record_of(admin, &first);
    let first = first["id"].as_str().unwrap();

    let refused = admin.audit(&["--refused", "--since", "1h", "--host", " Other.test "]);
    assert_eq!(field(&refused, "run"), [first]);
    assert!(admin.audit(&["--refused", "--host", "api.test"]).is_empty());
    let uses = admin.audit(&["--secret", "TOKEN", "--kind", "admin, decision"]);
    assert_eq!(field(&uses, "action"), ["secret_set", "useSecret"]);
    let tail = first[20..].to_lowercase();
    let typed = format!(
        "audit?since=1h&kind=refused&kind=limit&team=&run=+{tail}+&node={}",
        &node[5..11]
    );
    assert_eq!(get(admin, &typed).1["records"][0]["seq"], refused[0]["seq"]);
    assert_eq!(get(admin, "audit?until=1h").1["records"][0], Value::Null);
    assert_eq!(get(admin, "audit?since=soon").0, 422);

    let held = ann.hold(&[]);
    let runs = |flags: &[&str]| {
        let listed = admin.json(&[&["runs", "list"], flags].concat());
        field(listed.as_array().unwrap(), "id").join(" ")
    };
    let second = runs(&["--state", "running"]);
    assert_eq!(runs(&["--caller", "ann ", "--node", &node[11..]]), second);
    assert_eq!(runs(&["--state", "exited,lost"]), first);
    assert_eq!(runs(&["--state", "exited", "--caller", "ann"]), "");
    admin
        .call(&["runs", "list", "--state=gone"])
        .fails(125, &["`state` is not valid", "running"]);

    assert_eq!(
        admin.json(&["runs", "show", &format!(" …{tail} ")])["id"],
        first
    );
    assert_eq!(
        get(admin, &format!("runs/%20{}", &first[..20])).1["id"],
        first
    );
    // Ids begin with the time, and their first four characters change every twelve days.
    if first[..4] == second[..4] {
        admin
            .call(&["runs", "cancel", &first[..4]])
            .fails(125, &["ambiguous", first, &second]);
        assert_eq!(get(admin, &format!("runs/{}", &first[..4])).0, 409);
        assert_eq!(ann.json(&["runs", "show", &first[..4]])["id"], second);
    }
    ann.call(&["runs", "show", &tail])
        .fails(125, &["no run has an id"]);
    let mut stranger = ann.clone();
    stranger.token = "stockade_wrong".into();
    assert_eq!(get(&stranger, &format!("runs/{tail}")).0, 401);

    admin.call(&["runs", "cancel", &second[18..]]).ok();
    assert_ne!(outcome(held).code, 0);
    admin
        .call(&["fleet", "drain", &format!(" {} ", &node[..11])])
        .ok();
    let on_run = admin.audit(&["--kind=admin", "--run", &second[18..]]);
    assert_eq!(field(&on_run, "action"), ["run_cancelled"]);
    let on_node = admin.audit(&["--kind=admin", "--node", node]);
    assert_eq!(field(&on_node, "action"), ["node_enrolled", "node_drained"]);
    assert_eq!(field(&on_node, "source"), ["127.0.0.1"; 2]);
}
