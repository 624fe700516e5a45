//! The tool `run_code`.

use std::num::NonZeroU32;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use stockade_policy::TimeSpan;
use stockade_protocol::open::{Cell, Operation, Source};
use stockade_protocol::run::{Output, RunEvent};
use stockade_protocol::transfer::RelativePath;

use super::answer::{Answer, Received};
use super::arguments::{Outcome, invalid};
use super::sandbox::Sandbox;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RunCode {
    code: String,
    timeout_seconds: Option<NonZeroU32>,
    restart: Option<bool>,
}

/// Values go to standard output, an exception to standard error, and other forms become files.
pub(super) async fn run(
    sandbox: &Sandbox,
    call: RunCode,
    mut received: Received,
) -> Outcome<Answer> {
    let code = Operation::Code(Source {
        source: call.code,
        timeout: call
            .timeout_seconds
            .map(|seconds| TimeSpan(u64::from(seconds.get()) * 1000)),
        restart: call.restart.unwrap_or_default(),
        ..Source::default()
    });
    let mut result = sandbox.operate(code, |event| received.take(event)).await;
    result.outputs.retain(|output| !output.released);
    let cell = result.cell.take().unwrap_or_default();
    let line = |text: &String| format!("{text}\n").into();
    for (number, forms) in cell.results.iter().enumerate() {
        forms
            .get("text/plain")
            .inspect(|text| received.take(RunEvent::Stdout(line(text))));
        for (kind, extension, is_binary) in Cell::KINDS {
            let content = match forms.get(kind) {
                Some(content) if is_binary => BASE64_STANDARD.decode(content).map_err(invalid)?,
                // A table's text says the same as its markup, in far fewer tokens.
                Some(content) if kind != "text/html" || received.arrivals.has_folder() => {
                    content.clone().into_bytes()
                }
                _ => continue,
            };
            let path = format!("cell-{}-{number}.{extension}", cell.count);
            result.outputs.push(Output {
                path: path.clone(),
                bytes: content.len() as u64,
                released: true,
                ..Output::default()
            });
            received
                .arrivals
                .take_whole(RelativePath::new(path).map_err(invalid)?, content.into());
        }
    }
    cell.error
        .inspect(|error| received.take(RunEvent::Stderr(line(&error.traceback))));
    let is_new = (cell.count == 1)
        .then(|| "This interpreter is new, and has no earlier variables.".to_owned());
    let mut answer = Answer {
        result,
        received,
        notes: Vec::from_iter(is_new),
    };
    sandbox.add_new_files(&mut answer).await;
    Ok(answer)
}
