//! OpenTelemetry, from both daemons and from a local run.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpListener;
use std::process::Stdio;

use super::collector::{Collector, Received, attribute, text};
use super::{Observed, record_of};
use crate::fleet::rig::release;
use crate::harness::{Finish, bash, wait_until};
use crate::network::world::TOKEN;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";

fn traceparent(span: &str) -> String {
    format!("00-{TRACE}-{span}-01")
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Each span of the trace as `PARENT > SERVICE NAME`. A parent that never came is `?`.
fn tree(received: &Received) -> BTreeSet<String> {
    let spans = || {
        received
            .spans
            .iter()
            .filter(|(_, span)| hex(&span.trace_id) == TRACE)
    };
    let name = |id: &[u8]| match spans().find(|(_, span)| span.span_id == id) {
        Some((_, span)) => span.name.as_str(),
        None if hex(id) == CALLER => "caller",
        None => "?",
    };
    spans()
        .map(|(service, span)| format!("{} > {service} {}", name(&span.parent_span_id), span.name))
        .collect()
}

#[test]
fn one_trace_runs_from_the_caller_through_both_daemons_to_the_task() {
    let collector = Collector::start();
    let fleet = Observed::start(&[
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=security"),
        ("OTEL_BSP_SCHEDULE_DELAY", "100"),
        ("OTEL_BLRP_SCHEDULE_DELAY", "100"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "300"),
    ]);
    fleet.push(&fleet.world.permit_token(), "");
    let script = r#"printf $TRACEPARENT; curl -s -H "Authorization: $TOKEN" "$API/a-path?a-query" https://other.test >&2
                    echo an-argument > /output/a.txt"#;
    let flags = [
        "--json",
        &fleet.api(),
        "--env=KEY=a-value",
        "--out",
        &fleet.world.files.path("out"),
    ];
    let result = fleet
        .admin
        .bash(&flags, script)
        .env("TRACEPARENT", traceparent(CALLER))
        .finish()
        .json();
    assert!(fleet.world.requests().contains(TOKEN), "{result}");
    assert_eq!(record_of(&fleet.admin, &result)[0]["trace_id"], TRACE);

    let metric = |service: &str, name: &str| {
        collector
            .received()
            .metrics
            .contains(&(service.into(), name.into()))
    };
    let log = |from: &str, message: &str| {
        let mut logs = collector.received().logs.into_iter();
        logs.find(|(service, log)| service == from && text(&log.body) == message)
            .map(|(_, log)| log)
    };
    wait_until("all three signals have come from both daemons", || {
        let tree = tree(&collector.received());
        ["stockade-node run", "stockade-server POST /v1/runs"]
            .iter()
            .all(|root| tree.iter().any(|span| span.ends_with(root)))
            && metric("stockade-server", "stockade.denials")
            && metric("stockade-node", "stockade.host.run.start")
            && log("stockade-server", "node connected").is_some()
            && log("stockade-node", "run ended").is_some()
    });
    let received = collector.received();
    assert_eq!(
        Vec::from_iter(tree(&received)),
        [
            "POST /v1/runs > stockade-node run",
            "POST /v1/runs > stockade-server place",
            "caller > stockade-server POST /v1/runs",
            "run > stockade-node decide",
            "run > stockade-node egress",
            "run > stockade-node sandbox",
            "run > stockade-node scan",
            "run > stockade-node task",
        ]
    );
    let span = |name: &str| {
        &received
            .spans
            .iter()
            .find(|(_, span)| span.name == name)
            .unwrap()
            .1
    };
    assert_eq!(
        received.spans.len(),
        8,
        "the suite's probes must not be traced"
    );
    assert_eq!(result["stdout"], traceparent(&hex(&span("task").span_id)));
    assert_eq!(
        result["id"],
        attribute(&span("run").attributes, "stockade.run.id")
    );
    assert_eq!(
        log("stockade-node", "run ended").unwrap().span_id,
        span("run").span_id
    );
    let denied = span("egress")
        .events
        .iter()
        .find(|event| event.name == "denied")
        .unwrap();
    assert_eq!(
        attribute(&denied.attributes, "stockade.resource"),
        "other.test:443"
    );
    assert!(received.headers.contains("x-tenant: security"));
    let sent = String::from_utf8_lossy(&received.bodies);
    for private in [
        TOKEN,
        &fleet.admin.token,
        "a-value",
        "an-argument",
        "a-path",
        "a-query",
    ] {
        assert!(!sent.contains(private), "{private}");
    }
}

#[test]
fn a_local_run_exports_before_it_exits_and_heeds_the_variables() {
    let run = |more: &[(&str, &str)]| {
        let collector = Collector::start();
        let mut command = bash(&[], "echo $TRACEPARENT");
        command
            .env("TRACEPARENT", traceparent(CALLER))
            .env("NO_PROXY", "*")
            .env("OTEL_EXPORTER_OTLP_TIMEOUT", "60000");
        let ran = command
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint)
            .envs(more.iter().copied())
            .finish();
        assert!(ran.ok().contains(TRACE));
        let received = collector.received();
        let silent = [
            received.spans.is_empty(),
            received.metrics.is_empty(),
            received.logs.is_empty(),
        ];
        (tree(&received), silent, ran.stderr)
    };
    let (tree, silent, stderr) = run(&[("OTEL_SERVICE_NAME", "ci")]);
    assert!(
        tree.contains("caller > ci run") && tree.contains("run > ci task"),
        "{tree:?}"
    );
    assert_eq!((silent, stderr.as_str()), ([false; 3], ""));
    assert_eq!(
        run(&[
            ("OTEL_LOGS_EXPORTER", "none"),
            ("OTEL_TRACES_SAMPLER", "always_off")
        ])
        .1,
        [true, false, true]
    );
    assert_eq!(run(&[("OTEL_SDK_DISABLED", "true")]).1, [true; 3]);
    let (_, silent, stderr) = run(&[("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json")]);
    assert!(
        silent == [true, false, false] && stderr.contains("http/protobuf"),
        "{stderr}"
    );
}

#[test]
fn a_collector_that_never_answers_holds_up_no_task() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", silent.local_addr().unwrap());
    // An export, once begun, would outlast the test.
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.as_str()),
        ("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "3600000"),
        ("OTEL_EXPORTER_OTLP_LOGS_TIMEOUT", "3600000"),
        ("OTEL_BSP_SCHEDULE_DELAY", "1"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "2"),
        ("OTEL_BLRP_SCHEDULE_DELAY", "1"),
        ("NO_PROXY", "*"),
    ];
    let fleet = Observed::start(&variables);
    let _unanswered = silent.accept().unwrap();
    for _ in 0..3 {
        assert_eq!(fleet.admin.bash(&[], "echo done").finish().ok(), "done");
    }
    assert_eq!(bash(&[], "echo done").envs(variables).finish().ok(), "done");
}

#[test]
fn without_a_variable_no_exporter_starts() {
    let exporters = |variables: &[(&str, &str)]| {
        let mut command = bash(&[], "echo ${TRACEPARENT-unset}; cat");
        let (run, line) = command
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .start();
        let threads = fs::read_dir(format!("/proc/{}/task", run.id())).unwrap();
        let names = threads
            .filter_map(|thread| fs::read_to_string(thread.unwrap().path().join("comm")).ok());
        let exporters = names
            .filter(|name| name.starts_with("OpenTelemetry") || name.starts_with("reqwest"))
            .count();
        release(run);
        (exporters > 0, line != "unset")
    };
    assert_eq!(exporters(&[]), (false, false));
    let collector = Collector::start();
    assert_eq!(
        exporters(&[
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint),
            ("NO_PROXY", "*")
        ]),
        (true, true)
    );
}
