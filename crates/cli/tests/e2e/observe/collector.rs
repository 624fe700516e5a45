//! An OTLP/HTTP receiver that decodes with OpenTelemetry's own protobuf definitions.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use flate2::read::GzDecoder;
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::LogRecord;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

/// Everything that has come, each item with its `service.name`.
#[derive(Clone, Default)]
pub struct Received {
    pub spans: Vec<(String, Span)>,
    pub metrics: Vec<(String, String)>,
    pub logs: Vec<(String, LogRecord)>,
    pub headers: String,
    pub bodies: Vec<u8>,
}

pub struct Collector {
    pub endpoint: String,
    received: Arc<Mutex<Received>>,
}

impl Collector {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let received = Arc::<Mutex<Received>>::default();
        let shared = Arc::clone(&received);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let received = Arc::clone(&shared);
                thread::spawn(move || serve(&stream, &received));
            }
        });
        Self { endpoint, received }
    }

    pub fn received(&self) -> Received {
        self.received.lock().unwrap().clone()
    }
}

fn serve(mut stream: &TcpStream, received: &Mutex<Received>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let head: Vec<_> = (&mut reader)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length: "))?;
        let mut body = vec![0; length.parse().unwrap()];
        reader.read_exact(&mut body).ok()?;
        if head.iter().any(|line| line == "content-encoding: gzip") {
            let packed = std::mem::take(&mut body);
            GzDecoder::new(&packed[..]).read_to_end(&mut body).unwrap();
        }
        received.lock().unwrap().add(&head, &body);
        stream
            .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
            .ok()?;
    }
}

impl Received {
    fn add(&mut self, head: &[String], body: &[u8]) {
        self.headers += &head.join("\n");
        self.bodies.extend(body);
        let service = |resource: &Option<Resource>| {
            attribute(&resource.as_ref().unwrap().attributes, "service.name")
        };
        match head[0].split(' ').nth(1).unwrap() {
            "/v1/traces" => {
                for of in ExportTraceServiceRequest::decode(body)
                    .unwrap()
                    .resource_spans
                {
                    let spans = of.scope_spans.into_iter().flat_map(|scope| scope.spans);
                    self.spans
                        .extend(spans.map(|span| (service(&of.resource), span)));
                }
            }
            "/v1/metrics" => {
                for of in ExportMetricsServiceRequest::decode(body)
                    .unwrap()
                    .resource_metrics
                {
                    let metrics = of.scope_metrics.into_iter().flat_map(|scope| scope.metrics);
                    self.metrics
                        .extend(metrics.map(|metric| (service(&of.resource), metric.name)));
                }
            }
            "/v1/logs" => {
                for of in ExportLogsServiceRequest::decode(body)
                    .unwrap()
                    .resource_logs
                {
                    let logs = of
                        .scope_logs
                        .into_iter()
                        .flat_map(|scope| scope.log_records);
                    self.logs
                        .extend(logs.map(|log| (service(&of.resource), log)));
                }
            }
            path => panic!("OTLP has no {path}"),
        }
    }
}

pub fn attribute(attributes: &[KeyValue], key: &str) -> String {
    text(
        &attributes
            .iter()
            .find(|attribute| attribute.key == key)
            .unwrap()
            .value,
    )
}

pub fn text(value: &Option<AnyValue>) -> String {
    match value.as_ref().and_then(|value| value.value.as_ref()) {
        Some(any_value::Value::StringValue(text)) => text.clone(),
        other => format!("{other:?}"),
    }
}
