//! The Helm chart, installed in a real API server.

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::cluster::Cluster;
use crate::harness::{Finish, stockade};

#[test]
fn an_api_server_accepts_the_chart() {
    let cluster = Cluster::start();
    installs_one_replica_on_a_volume(&cluster);
    let pods = grows_to_two_replicas_and_nodes(&cluster);
    pods.iter()
        .for_each(the_binary_takes_its_flags_and_variables);
    only_the_node_needs_privileges(&cluster, &pods);
    only_a_new_release_has_safe_lists_unasked(&cluster);
    refuses_wrong_values(&cluster);
}

fn installs_one_replica_on_a_volume(cluster: &Cluster) {
    let installed = cluster.install(&json!({"server": {"image": "server:1"}}));
    assert!(installed.ok().contains("stockade fleet invite"));
    assert_eq!(
        names(&cluster.list("apis/apps/v1", "deployments")),
        ["stockade-server-0"]
    );
    assert_eq!(
        names(&cluster.list("api/v1", "persistentvolumeclaims")),
        ["stockade-server"]
    );
    assert!(cluster.list("apis/apps/v1", "daemonsets").is_empty());
}

/// Returns the templates of a server's pod and a node's.
fn grows_to_two_replicas_and_nodes(cluster: &Cluster) -> [Value; 2] {
    let values = json!({
        "server": {"image": "server:1", "replicas": 2, "databaseSecret": "database", "tlsSecret": "tls"},
        "node": {
            "image": "node:1",
            "joinSecret": "join",
            "args": ["--hide=/a: b # c"],
            "volumes": [{"name": "tools", "hostPath": {"path": "/opt/tools"}}],
            "volumeMounts": [{"name": "tools", "mountPath": "/opt/tools", "readOnly": true}],
        },
    });
    cluster.install(&values).ok();
    let servers = cluster.list("apis/apps/v1", "deployments");
    assert_eq!(names(&servers), ["stockade-server-0", "stockade-server-1"]);
    assert_eq!(
        cluster.list("apis/policy/v1", "poddisruptionbudgets").len(),
        1
    );
    let node = cluster.list("apis/apps/v1", "daemonsets")[0]["spec"]["template"].clone();
    let args = node["spec"]["containers"][0]["args"].as_array().unwrap();
    assert!(args.contains(&values["node"]["args"][0]));

    let services = cluster.list("api/v1", "services");
    for server in &servers {
        let name = server["metadata"]["name"].as_str().unwrap();
        let service = services
            .iter()
            .find(|service| service["metadata"]["name"] == name)
            .unwrap();
        assert_eq!(
            service["spec"]["selector"],
            server["spec"]["template"]["metadata"]["labels"]
        );
        assert!(args.contains(&json!(format!("--server={name}.fleet.svc:7420"))));
    }
    [servers[0]["spec"]["template"].clone(), node]
}

fn the_binary_takes_its_flags_and_variables(pod: &Value) {
    let container = &pod["spec"]["containers"][0];
    let args = container["args"]
        .as_array()
        .unwrap()
        .iter()
        .map(|arg| arg.as_str().unwrap());
    // A flag that it does not know is an error even before `--help`.
    let help = stockade().args(args).arg("--help").finish();
    for variable in container["env"].as_array().unwrap() {
        let name = variable["name"].as_str().unwrap();
        assert!(help.ok().contains(&format!("[env: {name}]")), "{name}");
    }
}

fn only_the_node_needs_privileges(cluster: &Cluster, [server, node]: &[Value; 2]) {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let namespace = json!({"metadata": {"name": "restricted", "labels": labels}});
    cluster.ask(Method::POST, "api/v1/namespaces", &namespace);
    for (template, namespace, expected) in [
        (server, "restricted", StatusCode::CREATED),
        (node, "restricted", StatusCode::FORBIDDEN),
        (node, "fleet", StatusCode::CREATED),
    ] {
        let pod = json!({"metadata": {"generateName": "pod-"}, "spec": template["spec"]});
        let (status, answer) = cluster.ask(
            Method::POST,
            &format!("api/v1/namespaces/{namespace}/pods"),
            &pod,
        );
        assert_eq!(status, expected, "{answer}");
    }
}

fn only_a_new_release_has_safe_lists_unasked(cluster: &Cluster) {
    let has_them = |asked: Value| {
        let mut values = json!({
            "server": {"image": "a", "databaseSecret": "database"},
            "node": {"image": "b", "joinSecret": "c"},
        });
        if !asked.is_null() {
            values["node"]["safeLists"] = asked;
        }
        cluster.install(&values).ok();
        let node = cluster.list("apis/apps/v1", "daemonsets").remove(0);
        let env = &node["spec"]["template"]["spec"]["containers"][0]["env"];
        let variable = json!({"name": "STOCKADE_SAFE_LISTS", "value": "true"});
        env.as_array().unwrap().contains(&variable)
    };
    assert!(!has_them(json!(false)) && has_them(Value::Null));
    // An earlier chart's release has no such object.
    let mark = "api/v1/namespaces/fleet/configmaps/stockade-safe-lists";
    assert!(cluster.ask(Method::DELETE, mark, &json!({})).0.is_success());
    assert!(has_them(json!(true)) && !has_them(Value::Null));
}

fn refuses_wrong_values(cluster: &Cluster) {
    for (server, complaint) in [
        (json!({}), "set server.image"),
        (json!({"image": "a", "replicas": 2}), "needs PostgreSQL"),
        (json!({"image": "a", "replica": 2}), "replica"),
        // Only the API server can know this one.
        (
            json!({"image": "a", "volumeMounts": [{"name": "absent", "mountPath": "/a"}]}),
            "Not found: \"absent\"",
        ),
    ] {
        cluster
            .install(&json!({"server": server}))
            .fails(1, &[complaint]);
    }
}

fn names(objects: &[Value]) -> Vec<&str> {
    objects
        .iter()
        .map(|object| object["metadata"]["name"].as_str().unwrap())
        .collect()
}
