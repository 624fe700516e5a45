//! The Helm chart, installed in a real API server.

use std::process::Command;

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use stockade_protocol::pki::JoinToken;

use super::cluster::Cluster;
use crate::fleet::namespace::Namespace;
use crate::fleet::rig::{Caller, Daemon, daemon};
use crate::harness::{Decoys, Finish, stockade};

#[test]
fn an_api_server_accepts_the_chart() {
    let cluster = Cluster::start();
    installs_one_replica_on_a_volume(&cluster);
    let pods = grows_to_two_replicas_and_nodes(&cluster);
    pods.iter()
        .for_each(the_binary_takes_its_flags_and_variables);
    only_the_node_needs_privileges(&cluster, &pods);
    the_certificate_has_more_names_than_a_join_token(&cluster);
    each_protocol_can_have_a_load_balancer(&cluster);
    a_volume_is_free_before_the_next_pod_needs_it(&cluster);
    a_node_has_time_to_drain(&cluster);
    only_a_new_release_has_safe_lists_unasked(&cluster);
    refuses_wrong_values(&cluster);
}

fn installs_one_replica_on_a_volume(cluster: &Cluster) {
    let installed = cluster.install(&json!({"server": {"image": "server:1"}}));
    assert!(installed.ok().contains("stockade fleet invite"));
    a_failed_invitation_makes_no_secret(installed.ok());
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

/// Runs the command in the chart's notes, with a `kubectl` that prints what it would store.
fn a_failed_invitation_makes_no_secret(notes: &str) {
    let command = Vec::from_iter(notes.lines().filter(|line| line.starts_with("  "))).join("\n");
    for (invite, stored) in [("echo token", "secret:token\n"), ("false", "")] {
        let kubectl =
            format!("kubectl() {{ case $3 in exec) {invite} ;; *) echo secret:$(cat) ;; esac; }}");
        let script = format!("{kubectl}\n{command}");
        let ran = Command::new("sh").args(["-c", &script]).finish();
        assert_eq!(ran.stdout, stored);
    }
}

/// Returns the templates of a server's pod and a node's.
fn grows_to_two_replicas_and_nodes(cluster: &Cluster) -> [Value; 2] {
    let values = json!({
        "server": {"image": "server:1", "replicas": 2, "databaseSecret": "database", "tlsSecret": "tls",
            "trustedProxies": ["192.0.2.0/24", "2001:db8::/32"], "ipv6": true},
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
    let server = &servers[0]["spec"]["template"];
    assert_eq!(
        variable(server, "STOCKADE_TRUSTED_PROXIES"),
        Some("192.0.2.0/24,2001:db8::/32")
    );
    let liveness = &server["spec"]["containers"][0]["livenessProbe"];
    assert_eq!(liveness["failureThreshold"], 12);
    assert!(arguments(server).contains(&"--listen=[::]:7420"));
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
    // A flag that it does not know is an error even before `--help`.
    let help = stockade().args(arguments(pod)).arg("--help").finish();
    let help = help.ok().replace("=]", "]");
    for variable in pod["spec"]["containers"][0]["env"].as_array().unwrap() {
        let name = variable["name"].as_str().unwrap();
        assert!(help.contains(&format!("[env: {name}]")), "{name}");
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

/// Starts the binary as the pod would, in a network namespace, and calls it by each name.
fn the_certificate_has_more_names_than_a_join_token(cluster: &Cluster) {
    let server = json!({"image": "a", "advertise": ["outside.test:7420"], "certificateNames": ["ingress.test"]});
    cluster
        .install(&json!({"clusterDomain": "inside.test", "server": server}))
        .ok();
    let pod = &cluster.list("apis/apps/v1", "deployments")[0]["spec"]["template"];
    let (files, host) = (Decoys::new(), Namespace::new());
    let data = format!("--data={}", files.path("server"));
    let mut args = arguments(pod);
    args.retain(|arg| !arg.starts_with("--data="));
    let mut server = daemon(&args);
    let names = "STOCKADE_CERTIFICATE_NAMES";
    server.arg(data).env(names, variable(pod, names).unwrap());
    let _server = Daemon::start(&mut host.enter(&server), files.path("server.log"));

    let call = |name: &str| {
        let mut curl = Command::new("curl");
        curl.args(["-fsS", "--noproxy", "*", "--connect-to", "::127.0.0.1:"]);
        curl.args(["--cacert", &files.path("server/ca.pem")]);
        host.enter(curl.arg(format!("https://{name}:7420/healthz")))
            .finish()
    };
    for name in [
        "outside.test",
        "ingress.test",
        "stockade",
        "stockade.fleet",
        "stockade.fleet.svc",
        "stockade.fleet.svc.inside.test",
        "stockade-server-0.fleet.svc",
    ] {
        call(name).ok();
    }
    call("other.test").fails(60, &["other.test"]);

    let admin = Caller::from_env_file(&files.path("server/env"));
    let token = host.enter(&admin.command(&["fleet", "invite"])).finish();
    let token: JoinToken = token.ok().parse().unwrap();
    assert_eq!(token.servers, ["outside.test:7420"]);
}

fn each_protocol_can_have_a_load_balancer(cluster: &Cluster) {
    let mut server = json!({
        "image": "a", "replicas": 2, "databaseSecret": "database",
        "apiServiceType": "NodePort", "apiServiceAnnotations": {"for": "callers"},
        "serviceType": "LoadBalancer",
        "serviceAnnotations": {"scheme": "a: b # {{ c }}", "name": "shared"},
        "replicaAnnotations": [{"name": "first"}, {}],
        "serviceSpec": {"loadBalancerSourceRanges": ["192.0.2.0/24"]},
    });
    let inside = "-0 ClusterIP TCP UDP";
    let (tcp, udp) = ("-0-tcp LoadBalancer TCP", "-0-udp LoadBalancer UDP");
    for (protocols, expected) in [
        (Value::Null, &["-0 LoadBalancer TCP UDP"][..]),
        (json!("separate"), &[inside, tcp, udp]),
        (json!("tcp"), &[inside, tcp]),
    ] {
        server["serviceProtocols"] = protocols;
        let installed = cluster.install(&json!({"server": server}));
        assert!(installed.ok().contains("set server.advertise"));
        let mut services = cluster.list("api/v1", "services");
        let callers = services.remove(0);
        assert_eq!(callers["spec"]["type"], "NodePort");
        assert_eq!(callers["metadata"]["annotations"]["for"], "callers");
        assert_eq!(services.len(), 2 * expected.len());
        assert_eq!(
            Vec::from_iter(services.iter().map(summary))[..expected.len()],
            *expected
        );

        for (index, service) in services.iter().enumerate() {
            let (spec, annotations) = (&service["spec"], &service["metadata"]["annotations"]);
            let replica = index / expected.len();
            assert_eq!(spec["selector"]["stockade/replica"], replica.to_string());
            let found = json!([
                annotations["scheme"],
                annotations["name"],
                spec["loadBalancerSourceRanges"]
            ]);
            let name = ["first", "shared"][replica];
            match spec["type"].as_str() {
                Some("LoadBalancer") => {
                    assert_eq!(found, json!(["a: b # {{ c }}", name, ["192.0.2.0/24"]]))
                }
                _ => assert_eq!(found, json!([null, null, null])),
            }
        }
    }
}

/// The end of a replica's Service's name, its type and its protocols.
fn summary(service: &Value) -> String {
    let ports = service["spec"]["ports"].as_array().unwrap();
    let words = [&service["metadata"]["name"], &service["spec"]["type"]].into_iter();
    let words = words.chain(ports.iter().map(|port| &port["protocol"]));
    let words = Vec::from_iter(words.map(|word| word.as_str().unwrap()));
    words.join(" ").replace("stockade-server", "")
}

fn a_volume_is_free_before_the_next_pod_needs_it(cluster: &Cluster) {
    let strategy = |server: Value| {
        cluster.install(&json!({"server": server})).ok();
        let strategy = cluster.list("apis/apps/v1", "deployments")[0]["spec"]["strategy"].clone();
        // Only a pod that is its Service's only one gets connections while it is not ready.
        let services = cluster.list("api/v1", "services");
        let unready = |service: &Value| service["spec"]["publishNotReadyAddresses"] == true;
        let is_alone = strategy["rollingUpdate"]["maxSurge"] != 1;
        assert_eq!(
            Vec::from_iter(services.iter().map(unready)),
            [false, is_alone]
        );
        strategy
    };
    let surge = |server| strategy(server)["rollingUpdate"]["maxSurge"].clone();
    let volumes = json!([{"name": "a", "persistentVolumeClaim": {"claimName": "a"}}]);
    assert_eq!(surge(json!({"image": "a", "databaseSecret": "b"})), 1);
    assert_eq!(
        surge(json!({"image": "a", "databaseSecret": "b", "volumes": volumes})),
        0
    );
    assert_eq!(strategy(json!({"image": "a"})), json!({"type": "Recreate"}));
}

fn a_node_has_time_to_drain(cluster: &Cluster) {
    // A null takes the default away, as `--reuse-values` does for a release of an earlier chart.
    for (seconds, unavailable, expected) in [
        (Value::Null, Value::Null, json!(["600s", 630, 1])),
        (
            json!(2_000_000),
            json!("10%"),
            json!(["2000000s", 2_000_030, "10%"]),
        ),
        (json!(0), json!(3), json!([null, 30, 3])),
    ] {
        let node = json!({"image": "b", "joinSecret": "c", "drainSeconds": seconds, "maxUnavailable": unavailable});
        cluster
            .install(&json!({"server": {"image": "a"}, "node": node}))
            .ok();
        let spec = &cluster.list("apis/apps/v1", "daemonsets")[0]["spec"];
        let found = json!([
            variable(&spec["template"], "STOCKADE_DRAIN_TIME"),
            spec["template"]["spec"]["terminationGracePeriodSeconds"],
            spec["updateStrategy"]["rollingUpdate"]["maxUnavailable"],
        ]);
        assert_eq!(found, expected);
        assert_eq!(spec["minReadySeconds"], 30);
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
        (
            json!({"image": "a", "serviceProtocols": "tcp"}),
            "set server.serviceType",
        ),
        (
            json!({"image": "a", "replicaAnnotations": [{}, {}]}),
            "one entry for each replica",
        ),
        (
            json!({"image": "a", "serviceAnnotations": {"a": true}}),
            "serviceAnnotations",
        ),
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

fn arguments(pod: &Value) -> Vec<&str> {
    let args = pod["spec"]["containers"][0]["args"].as_array().unwrap();
    args.iter().map(|arg| arg.as_str().unwrap()).collect()
}

fn variable<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    let env = pod["spec"]["containers"][0]["env"].as_array().unwrap();
    env.iter().find(|variable| variable["name"] == name)?["value"].as_str()
}

fn names(objects: &[Value]) -> Vec<&str> {
    objects
        .iter()
        .map(|object| object["metadata"]["name"].as_str().unwrap())
        .collect()
}
