//! OTLP over gRPC: the connection, and exporters that tell a [`Delivery`] how each export went.

use std::{error::Error, sync::Arc, time::Duration};

use hyper_rustls::HttpsConnectorBuilder;
use opentelemetry_sdk::{
    Resource,
    error::{OTelSdkError, OTelSdkResult},
    logs::{LogBatch, LogExporter},
    metrics::{Temporality, data::ResourceMetrics, exporter::PushMetricExporter},
    trace::{SpanData, SpanExporter},
};
use tokio::runtime::{Builder, Runtime};
use tonic::transport::{Channel, Endpoint};

use crate::delivery::Delivery;

/// One signal's connection to its collector, which is made at the first export.
#[derive(Debug)]
pub(crate) struct Connection {
    channel: Channel,
    /// The SDK exports from plain threads, while a channel needs a runtime.
    runtime: Runtime,
    timeout: Duration,
    delivery: Arc<Delivery>,
}

impl Connection {
    pub(crate) fn new(
        url: String,
        tls: rustls::ClientConfig,
        timeout: Duration,
        delivery: Arc<Delivery>,
    ) -> Result<Self, Box<dyn Error>> {
        let endpoint = Endpoint::from_shared(url).or(Err("the endpoint is not a URL"))?;
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http2()
            .build();
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("OpenTelemetry.Grpc")
            .enable_all()
            .build()?;
        // Without pings, a connection that a firewall has forgotten would be used for many minutes.
        let endpoint = endpoint
            .connect_timeout(timeout)
            .http2_keep_alive_interval(timeout)
            .keep_alive_timeout(timeout);
        let channel = runtime.block_on(async { endpoint.connect_with_connector_lazy(connector) });
        Ok(Self {
            channel,
            runtime,
            timeout,
            delivery,
        })
    }

    /// The exporter that `build` makes from this connection's channel.
    pub(crate) fn exporter<T, E>(
        self,
        build: impl FnOnce(Channel) -> Result<T, E>,
    ) -> Result<Exporter<T>, E> {
        Ok(Exporter {
            inner: build(self.channel.clone())?,
            connection: self,
        })
    }

    fn export(&self, export: impl Future<Output = OTelSdkResult>) -> OTelSdkResult {
        self.delivery.begin();
        let outcome = self.runtime.block_on(async {
            let in_time = tokio::time::timeout(self.timeout, export).await;
            in_time.unwrap_or(Err(OTelSdkError::Timeout(self.timeout)))
        });
        self.delivery.end(outcome.as_ref().err().map(problem));
        outcome
    }
}

/// The exporter's own text has the status code and its causes. The collector's words, which can hold
/// a credential, appear there only as the quoted bytes of an HTTP/2 `GOAWAY`.
fn problem(error: &OTelSdkError) -> String {
    match error {
        OTelSdkError::Timeout(_) => "the collector did not answer in time".into(),
        OTelSdkError::InternalFailure(text) => text.split(" (b\"").take(1).collect(),
        other => other.to_string(),
    }
}

#[derive(Debug)]
pub(crate) struct Exporter<T> {
    inner: T,
    connection: Connection,
}

impl<T: SpanExporter> SpanExporter for Exporter<T> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.connection.export(self.inner.export(batch))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}

impl<T: LogExporter> LogExporter for Exporter<T> {
    async fn export(&self, batch: LogBatch<'_>) -> OTelSdkResult {
        self.connection.export(self.inner.export(batch))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}

impl<T: PushMetricExporter> PushMetricExporter for Exporter<T> {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        self.connection.export(self.inner.export(metrics))
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.inner.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.inner.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        self.inner.temporality()
    }
}
