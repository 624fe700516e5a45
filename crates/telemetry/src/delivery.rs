//! Says when exports start to fail and when they work again. The exporters themselves are silent.

use std::{
    io::{self, Write},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use stockade_scan::printable;

use crate::service::Service;

/// The least time between two warnings about one signal.
const QUIET: Duration = Duration::from_secs(600);

/// How the exports of one signal are going.
#[derive(Debug)]
pub(crate) struct Delivery {
    /// `traces`, `metrics` or `logs`.
    signal: String,
    service: Service,
    in_flight: AtomicBool,
    history: Mutex<History>,
}

#[derive(Debug, Default)]
struct History {
    warned_at: Option<Instant>,
    /// Whether the latest line was a warning.
    is_reported: bool,
    /// Failed attempts since the latest line that told of recovery.
    failures: u64,
}

/// What is worth a line. Each holds the number of failed attempts.
#[derive(Debug, PartialEq)]
enum News {
    Failing(u64),
    Recovered(u64),
}

/// An exporter's HTTP client, which tells a [`Delivery`] how each request went.
#[derive(Debug)]
pub(crate) struct Watched {
    pub(crate) client: reqwest::blocking::Client,
    pub(crate) delivery: Arc<Delivery>,
}

#[async_trait::async_trait]
impl HttpClient for Watched {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        self.delivery.begin();
        let outcome = self.client.send_bytes(request).await;
        self.delivery.end(problem(&outcome));
        outcome
    }
}

impl Delivery {
    pub(crate) fn new(signal: &str, service: Service) -> Self {
        Self {
            signal: signal.to_lowercase(),
            service,
            in_flight: AtomicBool::new(false),
            history: Mutex::default(),
        }
    }

    pub(crate) fn begin(&self) {
        self.in_flight.store(true, Ordering::Relaxed);
    }

    pub(crate) fn end(&self, problem: Option<String>) {
        self.in_flight.store(false, Ordering::Relaxed);
        self.note(problem);
    }

    /// The process waits no longer for an export that is under way.
    pub(crate) fn abandon(&self) {
        if self.in_flight.load(Ordering::Relaxed) {
            self.note(Some("the collector did not answer in time".into()));
        }
    }

    fn note(&self, problem: Option<String>) {
        let mut history = self.history.lock().unwrap_or_else(PoisonError::into_inner);
        let news = history.add(problem.is_some(), Instant::now());
        drop(history);
        let (signal, problem) = (&self.signal, problem.unwrap_or_default());
        let line = match news {
            None => return,
            Some(News::Failing(1)) => format!("{signal} are not exported: {problem}"),
            Some(News::Failing(failures)) => {
                format!("{signal} are not exported: {problem} (failed attempts: {failures})")
            }
            Some(News::Recovered(failures)) => {
                format!("{signal} are exported again (failed attempts: {failures})")
            }
        };
        match (self.service, news) {
            // A command has no log.
            (Service::Command, _) => drop(writeln!(io::stderr(), "stockade: {}", printable(line))),
            (_, Some(News::Failing(_))) => tracing::warn!("{line}"),
            _ => tracing::info!("{line}"),
        }
    }
}

impl History {
    fn add(&mut self, failed: bool, now: Instant) -> Option<News> {
        if !failed {
            let was_reported = std::mem::take(&mut self.is_reported);
            return was_reported.then(|| News::Recovered(std::mem::take(&mut self.failures)));
        }
        self.failures += 1;
        if self.warned_at.is_some_and(|then| now < then + QUIET) {
            return None;
        }
        (self.warned_at, self.is_reported) = (Some(now), true);
        Some(News::Failing(self.failures))
    }
}

/// Quotes neither the URL nor the collector's own words, since either can hold a credential.
fn problem(outcome: &Result<Response<Bytes>, HttpError>) -> Option<String> {
    let response = match outcome {
        Ok(response) => response,
        Err(error) => {
            let error: &(dyn std::error::Error + 'static) = &**error;
            let cause = std::iter::successors(Some(error), |&error| error.source()).last()?;
            return Some(match cause.is::<reqwest::Error>() {
                true => "the request to the collector failed".into(),
                false => format!("the request to the collector failed: {cause}"),
            });
        }
    };
    if !response.status().is_success() {
        return Some(format!("the collector answered {}", response.status()));
    }
    // The answers for all three signals have this layout.
    let answer = ExportTraceServiceResponse::decode(&response.body()[..]).ok()?;
    let rejected = answer.partial_success?.rejected_spans;
    (rejected > 0).then(|| format!("the collector rejected {rejected} of them"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_collector_that_comes_and_goes_causes_two_lines_in_ten_minutes() {
        let (mut history, start) = (History::default(), Instant::now());
        assert_eq!(history.add(false, start), None);
        let each_second = (0..700).filter_map(|second| {
            let news = history.add(second % 10 < 5, start + Duration::from_secs(second))?;
            Some((second, news))
        });
        assert_eq!(
            each_second.collect::<Vec<_>>(),
            [
                (0, News::Failing(1)),
                (5, News::Recovered(5)),
                (600, News::Failing(296)),
                (605, News::Recovered(300)),
            ]
        );
    }
}
