//! Where `tracing`'s events go. Only Stockade's own are kept: a library's may quote a header.

use std::io::{self, IsTerminal};

use opentelemetry_appender_tracing::layer::OpenTelemetryTracingBridge;
use opentelemetry_sdk::logs::SdkLoggerProvider;
use stockade_scan::printable;
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    fmt,
    prelude::*,
};

pub(crate) fn install(stderr: Option<LevelFilter>, otlp: Option<&SdkLoggerProvider>) {
    if stderr.is_none() && otlp.is_none() {
        return;
    }
    // Whatever a field holds, it stays on its line and does nothing to a terminal.
    let fields = fmt::format::debug_fn(|line, field, value| {
        let text = printable(format!("{value:?}"));
        match field.name() {
            "message" => write!(line, "{text}"),
            name => write!(line, "{name}={text}"),
        }
    });
    let lines = fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .with_ansi(io::stderr().is_terminal())
        .log_internal_errors(false)
        .fmt_fields(fields.delimited(" "));
    let ours = Targets::new().with_target("stockade", stderr.unwrap_or(LevelFilter::INFO));
    tracing_subscriber::registry()
        .with(stderr.map(|_| lines))
        .with(otlp.map(OpenTelemetryTracingBridge::new))
        .with(ours)
        .try_init()
        .ok();
}
