//! The OTLP exporters, as the standard variables ask for them. The exporters read most of those
//! themselves; what is here decides whether each exists, and gives it its connection.

use std::{cell::RefCell, error::Error, fmt::Display, sync::Arc, time::Duration};

use opentelemetry::KeyValue;
use opentelemetry_otlp::{
    ExporterBuildError, LogExporter, MetricExporter, RetryPolicy, SpanExporter, WithHttpConfig,
    WithTonicConfig,
};
use opentelemetry_sdk::{
    Resource,
    logs::SdkLoggerProvider,
    metrics::{MeterProviderBuilder, SdkMeterProvider},
    resource::{EnvResourceDetector, TelemetryResourceDetector},
    trace::SdkTracerProvider,
};
use reqwest::blocking::Client;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use crate::{
    delivery::{Delivery, Watched},
    grpc,
    service::Service,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_GRPC_URL: &str = "http://localhost:4317";

pub(crate) struct Otlp<'a> {
    pub(crate) service: Service,
    pub(crate) warn: &'a dyn Fn(String),
    /// One for each exporter that has been made.
    pub(crate) deliveries: RefCell<Vec<Arc<Delivery>>>,
}

/// Why an exporter could not be made.
struct Unusable {
    message: String,
    hint: Option<&'static str>,
}

impl Unusable {
    fn because(error: impl Display) -> Self {
        Self {
            message: error.to_string(),
            hint: None,
        }
    }

    /// The warning to print.
    fn printed(&self, signal: &str) -> String {
        let warning = format!(
            "{} are not exported: {}",
            signal.to_lowercase(),
            self.message
        );
        match self.hint {
            Some(hint) => format!("{warning}\nhint: {hint}"),
            None => warning,
        }
    }
}

/// How one signal gets to its collector.
enum Route {
    Http(Watched),
    Grpc(grpc::Connection),
}

impl Otlp<'_> {
    pub(crate) fn traces(&self) -> Option<SdkTracerProvider> {
        let provider = || SdkTracerProvider::builder().with_resource(self.resource());
        self.provider("TRACES", |route| {
            let exporter = SpanExporter::builder();
            Ok(match route {
                Route::Http(client) => provider()
                    .with_batch_exporter(exporter.with_http().with_http_client(client).build()?),
                Route::Grpc(connection) => {
                    provider().with_batch_exporter(connection.exporter(|channel| {
                        exporter
                            .with_tonic()
                            .with_channel(channel)
                            .with_retry_policy(self.retries())
                            .build()
                    })?)
                }
            })
        })
        .map(|provider| provider.build())
    }

    pub(crate) fn metrics(&self) -> Option<MeterProviderBuilder> {
        let provider = || SdkMeterProvider::builder().with_resource(self.resource());
        self.provider("METRICS", |route| {
            let exporter = MetricExporter::builder();
            Ok(match route {
                Route::Http(client) => provider()
                    .with_periodic_exporter(exporter.with_http().with_http_client(client).build()?),
                Route::Grpc(connection) => {
                    provider().with_periodic_exporter(connection.exporter(|channel| {
                        exporter
                            .with_tonic()
                            .with_channel(channel)
                            .with_retry_policy(self.retries())
                            .build()
                    })?)
                }
            })
        })
    }

    pub(crate) fn logs(&self) -> Option<SdkLoggerProvider> {
        let provider = || SdkLoggerProvider::builder().with_resource(self.resource());
        self.provider("LOGS", |route| {
            let exporter = LogExporter::builder();
            Ok(match route {
                Route::Http(client) => provider()
                    .with_batch_exporter(exporter.with_http().with_http_client(client).build()?),
                Route::Grpc(connection) => {
                    provider().with_batch_exporter(connection.exporter(|channel| {
                        exporter
                            .with_tonic()
                            .with_channel(channel)
                            .with_retry_policy(self.retries())
                            .build()
                    })?)
                }
            })
        })
        .map(|provider| provider.build())
    }

    fn provider<T>(
        &self,
        signal: &str,
        build: impl FnOnce(Route) -> Result<T, ExporterBuildError>,
    ) -> Option<T> {
        let wanted = match variable(&format!("OTEL_{signal}_EXPORTER")) {
            Some(names) => names.split(',').any(|name| name.trim() == "otlp"),
            None => setting(signal, "ENDPOINT").is_some(),
        };
        if !wanted
            || variable("OTEL_SDK_DISABLED").is_some_and(|off| off.eq_ignore_ascii_case("true"))
        {
            return None;
        }
        let delivery = Arc::new(Delivery::new(signal, self.service));
        self.deliveries.borrow_mut().push(Arc::clone(&delivery));
        route(signal, delivery)
            .and_then(|route| build(route).map_err(Unusable::because))
            .map_err(|unusable| (self.warn)(unusable.printed(signal)))
            .ok()
    }

    /// A command would spend its last second on retries, and then blame a timeout.
    fn retries(&self) -> RetryPolicy {
        match self.service {
            Service::Command => RetryPolicy::disabled(),
            Service::Server | Service::Node => RetryPolicy::default(),
        }
    }

    /// What the variables say replaces what Stockade would.
    fn resource(&self) -> Resource {
        let name = match self.service {
            Service::Server => "stockade-server",
            Service::Node => "stockade-node",
            Service::Command => "stockade",
        };
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let own = [
            ("service.name", name),
            ("service.version", env!("CARGO_PKG_VERSION")),
            ("service.instance.id", host.trim()),
            ("host.name", host.trim()),
        ];
        Resource::builder_empty()
            .with_attributes(own.map(|(key, value)| KeyValue::new(key, value.to_owned())))
            .with_detector(Box::new(TelemetryResourceDetector))
            .with_detector(Box::new(EnvResourceDetector::new()))
            .with_attributes(
                variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)),
            )
            .build()
    }
}

fn route(signal: &str, delivery: Arc<Delivery>) -> Result<Route, Unusable> {
    let is_known = |name: &String| {
        ["gzip", "none"]
            .iter()
            .any(|it| name.eq_ignore_ascii_case(it))
    };
    if let Some(name) = setting(signal, "COMPRESSION").filter(|name| !is_known(name)) {
        return Err(Unusable {
            message: format!("the compression `{name}` is not supported"),
            hint: Some("set OTEL_EXPORTER_OTLP_COMPRESSION to gzip or none"),
        });
    }
    let timeout = timeout(Some(signal)).unwrap_or(DEFAULT_TIMEOUT);
    let route = match setting(signal, "PROTOCOL").as_deref() {
        None | Some("http/protobuf") => {
            http_client(signal, timeout).map(|client| Route::Http(Watched { client, delivery }))
        }
        Some("grpc") => {
            let url = grpc_url(signal);
            let tls = tls(signal, &url);
            tls.and_then(|tls| grpc::Connection::new(url, tls, timeout, delivery))
                .map(Route::Grpc)
        }
        Some(protocol) => {
            return Err(Unusable {
                message: format!("the protocol `{protocol}` is not supported"),
                hint: Some(
                    "set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf (port 4318) or grpc (port 4317)",
                ),
            });
        }
    };
    route.map_err(Unusable::because)
}

fn http_client(signal: &str, timeout: Duration) -> Result<Client, Box<dyn Error>> {
    let url = setting(signal, "ENDPOINT").unwrap_or_default();
    let builder = Client::builder()
        .tls_backend_preconfigured(tls(signal, &url)?)
        .redirect(reqwest::redirect::Policy::none())
        .timeout(timeout);
    Ok(builder.build()?)
}

/// For gRPC, the standard lets an endpoint leave its scheme out.
fn grpc_url(signal: &str) -> String {
    let is_insecure = setting(signal, "INSECURE").is_some_and(|on| on.eq_ignore_ascii_case("true"));
    match setting(signal, "ENDPOINT") {
        None => DEFAULT_GRPC_URL.into(),
        Some(url) if url.contains("://") => url,
        Some(address) if is_insecure => format!("http://{address}"),
        Some(address) => format!("https://{address}"),
    }
}

fn tls(signal: &str, url: &str) -> Result<rustls::ClientConfig, Box<dyn Error>> {
    let unreadable = |path: &str, error| format!("cannot read {path}: {error}");
    let certificates = |path: String| {
        let chain =
            CertificateDer::pem_file_iter(&path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        chain.map_err(|error| unreadable(&path, error))
    };
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(match setting(signal, "CERTIFICATE") {
        Some(path) => certificates(path)?,
        None if url.starts_with("https:") => rustls_native_certs::load_native_certs().certs,
        None => Vec::new(),
    });
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(crypto()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let Some((chain, key)) =
        setting(signal, "CLIENT_CERTIFICATE").zip(setting(signal, "CLIENT_KEY"))
    else {
        return Ok(config.with_no_client_auth());
    };
    let key = PrivateKeyDer::from_pem_file(&key).map_err(|error| unreadable(&key, error))?;
    Ok(config.with_client_auth_cert(certificates(chain)?, key)?)
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The timeout that the variables set for one signal, or for all.
pub(crate) fn timeout(signal: Option<&str>) -> Option<Duration> {
    let milliseconds = match signal {
        Some(signal) => setting(signal, "TIMEOUT"),
        None => variable("OTEL_EXPORTER_OTLP_TIMEOUT"),
    };
    milliseconds?.parse().ok().map(Duration::from_millis)
}

fn setting(signal: &str, name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_{signal}_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
