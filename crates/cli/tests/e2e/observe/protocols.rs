//! OTLP over gRPC, and with gzip.

use std::process::{Child, Command, Stdio};

use super::Observed;
use super::collector::Collector;
use crate::harness::{Decoys, Finish, bash, wait_until};

const GRPC: (&str, &str) = ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
const GZIP: (&str, &str) = ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");

/// A gRPC server in front of a [`Collector`].
struct Front {
    address: String,
    collector: Collector,
    process: Child,
}

impl Front {
    fn start(flags: &[&str]) -> Self {
        let collector = Collector::start();
        let (process, address) = Command::new("/usr/bin/python3")
            .args(["-c", include_str!("grpc_collector.py"), &collector.endpoint])
            .args(flags)
            .stdin(Stdio::piped())
            .start();
        Self {
            address,
            collector,
            process,
        }
    }

    fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

/// What a local run says on stderr.
fn run(endpoint: &str, variables: &[(&str, &str)]) -> String {
    let ran = bash(&[], "echo done")
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "60000")
        .env("NO_PROXY", "*")
        .envs(variables.iter().copied())
        .finish();
    assert_eq!(ran.ok(), "done");
    ran.stderr
}

fn has_every_signal(collector: &Collector, service: &str) -> bool {
    let received = collector.received();
    received.spans.iter().any(|(from, _)| from == service)
        && received.metrics.iter().any(|(from, _)| from == service)
        && received.logs.iter().any(|(from, _)| from == service)
}

#[test]
fn http_with_gzip_carries_every_signal() {
    for (variables, is_compressed) in [(&[GZIP][..], true), (&[], false)] {
        let collector = Collector::start();
        assert_eq!(run(&collector.endpoint, variables), "");
        assert!(has_every_signal(&collector, "stockade"));
        let headers = collector.received().headers;
        assert_eq!(headers.contains("content-encoding: gzip"), is_compressed);
    }
}

#[test]
fn a_compression_that_is_not_supported_is_named() {
    let collector = Collector::start();
    let said = run(&collector.endpoint, &[(GZIP.0, "zstd")]);
    assert!(said.contains("`zstd` is not supported"), "{said}");
    assert_eq!(run(&collector.endpoint, &[(GZIP.0, "none")]), "");
    assert!(has_every_signal(&collector, "stockade"));
}

#[test]
fn grpc_carries_every_signal_with_its_headers() {
    let headers = ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue");
    let insecure = ("OTEL_EXPORTER_OTLP_INSECURE", "true");
    for variables in [
        &[GRPC, insecure, headers][..],
        &[GRPC, insecure, headers, GZIP],
    ] {
        let front = Front::start(&[]);
        assert_eq!(run(&front.address, variables), "");
        assert!(has_every_signal(&front.collector, "stockade"));
        assert!(front.collector.received().headers.contains("x-team: blue"));
    }
}

#[test]
fn grpc_compresses_only_when_asked() {
    let front = Front::start(&["--no-compression"]);
    assert_eq!(run(&front.url(), &[GRPC]), "");
    let said = run(&front.url(), &[GRPC, GZIP]);
    assert!(said.contains("Unimplemented"), "{said}");
}

#[test]
fn grpc_without_a_scheme_takes_tls_and_checks_the_certificate() {
    let files = Decoys::new();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let certificate = files.file("certificate.pem", made.cert.pem());
    let key = files.file("key.pem", made.signing_key.serialize_pem());
    let front = Front::start(&["--tls", &key, &certificate]);
    let said = run(&front.address, &[GRPC]);
    assert!(said.contains("invalid peer certificate"), "{said}");
    assert!(front.collector.received().bodies.is_empty());

    let trusted = ("OTEL_EXPORTER_OTLP_CERTIFICATE", certificate.as_str());
    assert_eq!(run(&front.address, &[GRPC, trusted]), "");
    assert!(has_every_signal(&front.collector, "stockade"));
}

#[test]
fn a_refusal_over_grpc_is_told_without_the_collectors_words() {
    let front = Front::start(&["--refuse"]);
    let said = run(&front.url(), &[GRPC]);
    for signal in ["traces", "metrics", "logs"] {
        assert!(
            said.contains(&format!("{signal} are not exported")),
            "{said}"
        );
    }
    assert!(
        said.contains("Unauthenticated") && !said.contains("hidden"),
        "{said}"
    );
}

#[test]
fn both_daemons_export_over_grpc() {
    let front = Front::start(&[]);
    let fleet = Observed::start(&[
        GRPC,
        GZIP,
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &front.url()),
        ("OTEL_METRIC_EXPORT_INTERVAL", "200"),
        ("OTEL_BSP_SCHEDULE_DELAY", "50"),
    ]);
    fleet.admin.bash(&[], "true").finish().ok();
    for service in ["stockade-server", "stockade-node"] {
        wait_until(service, || has_every_signal(&front.collector, service));
    }
}
