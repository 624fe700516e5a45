//! Logs, traces and metrics: on stderr, over OTLP and for Prometheus.
//!
//! Until [`Telemetry::start`] has found an `OTEL_*` variable that asks for them, a [`Span`] and an
//! instrument of [`meter`] do nothing, and no thread runs. Exporters drop what they cannot send,
//! so nothing here is ever the audit log.

mod delivery;
mod grpc;
mod log;
mod otlp;
mod service;
mod span;

use std::{
    sync::{Arc, LazyLock, mpsc},
    time::Duration,
};

pub use opentelemetry::{
    KeyValue,
    metrics::{Counter, Gauge, Histogram},
};
use opentelemetry::{global, metrics::Meter};
use opentelemetry_sdk::{
    logs::SdkLoggerProvider, metrics::SdkMeterProvider, trace::SdkTracerProvider,
};
pub use tracing_subscriber::filter::LevelFilter;

use self::{delivery::Delivery, otlp::Otlp, service::SCOPE};
pub use self::{service::Service, span::Span};

/// How long a process that is ending waits for its collector, unless a variable sets a timeout.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(1);

static PROMETHEUS: LazyLock<prometheus::Registry> = LazyLock::new(prometheus::Registry::new);

/// The process's exporters. Dropping it sends what they still hold, within a bounded time.
#[derive(Default)]
pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
    metrics: Option<SdkMeterProvider>,
    logs: Option<SdkLoggerProvider>,
    deliveries: Vec<Arc<Delivery>>,
}

impl Telemetry {
    /// Sets up the log on stderr if given its level, and the exporters that the environment asks
    /// for. A setting that cannot be used goes to `warn`, and stops no task.
    ///
    /// This may start threads: call it after the launcher is forked, and outside any runtime.
    pub fn start(service: Service, stderr: Option<LevelFilter>, warn: impl Fn(String)) -> Self {
        let otlp = Otlp {
            service,
            warn: &warn,
            deliveries: Default::default(),
        };
        let mut metrics = otlp.metrics();
        if service == Service::Server {
            let reader = opentelemetry_prometheus::exporter()
                .with_registry(PROMETHEUS.clone())
                .without_target_info()
                .scope_info_enabled(false);
            match reader.build() {
                Ok(reader) => metrics = Some(metrics.unwrap_or_default().with_reader(reader)),
                Err(error) => warn(format!("/metrics will be empty: {error}")),
            }
        }
        let telemetry = Self {
            traces: otlp.traces(),
            metrics: metrics.map(|metrics| metrics.build()),
            logs: otlp.logs(),
            deliveries: otlp.deliveries.take(),
        };
        if let Some(traces) = &telemetry.traces {
            global::set_tracer_provider(traces.clone());
        }
        if let Some(metrics) = &telemetry.metrics {
            global::set_meter_provider(metrics.clone());
        }
        log::install(stderr, telemetry.logs.as_ref());
        telemetry
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        let (sending, all_sent) = mpsc::channel::<()>();
        let meanwhile = |send: Box<dyn FnOnce() + Send>| {
            let sending = sending.clone();
            let thread = std::thread::Builder::new().spawn(move || {
                send();
                drop(sending);
            });
            drop(thread);
        };
        if let Some(traces) = self.traces.take() {
            meanwhile(Box::new(move || drop(traces.shutdown())));
        }
        if let Some(metrics) = self.metrics.take() {
            meanwhile(Box::new(move || drop(metrics.shutdown())));
        }
        if let Some(logs) = self.logs.take() {
            meanwhile(Box::new(move || drop(logs.shutdown())));
        }
        drop(sending);
        all_sent
            .recv_timeout(otlp::timeout(None).unwrap_or(SHUTDOWN_WAIT))
            .ok();
        self.deliveries
            .iter()
            .for_each(|delivery| delivery.abandon());
    }
}

/// Makes instruments. Those made before [`Telemetry::start`] never record.
pub fn meter() -> Meter {
    global::meter(SCOPE)
}

/// A histogram of times from a millisecond to an hour.
pub fn seconds(name: &'static str, description: &'static str) -> Histogram<f64> {
    let bounds = [
        0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, 300.0, 3600.0,
    ];
    let meter = meter();
    let histogram = meter.f64_histogram(name).with_description(description);
    histogram
        .with_unit("s")
        .with_boundaries(bounds.into())
        .build()
}

/// A server's metrics, in Prometheus's text format.
pub fn scrape() -> Result<String, impl std::error::Error> {
    prometheus::TextEncoder::new().encode_to_string(&PROMETHEUS.gather())
}
