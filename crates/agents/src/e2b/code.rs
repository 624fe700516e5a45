//! `run_code` and its contexts. The answer to a cell is lines of JSON.

use std::collections::BTreeMap;
use std::io;

use axum::Json;
use axum::http::{StatusCode, header::CONTENT_TYPE, request::Parts};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use stockade_protocol::Code;
use stockade_protocol::open::{Cell, Operation, Source};
use stockade_protocol::run::{RunEvent, RunId, RunResult};

use super::intake::Intake;
use super::records::{CodeContext, Record, Records, name};
use super::refusal::{Outcome, Refusal, reasons};
use super::sandbox::{Sandbox, Sink, streamed};

const DEFAULT: &str = "default";
/// Besides the default one.
const MOST_CONTEXTS: usize = 15;
/// The SDKs' names for the forms of a result. Other forms are `extra`.
const FORMS: [(&str, &str); 9] = [
    ("text/plain", "text"),
    ("text/html", "html"),
    ("text/markdown", "markdown"),
    ("text/latex", "latex"),
    ("image/svg+xml", "svg"),
    ("image/png", "png"),
    ("image/jpeg", "jpeg"),
    ("application/pdf", "pdf"),
    ("application/json", "json"),
];
/// Sets the variables of the file `PATH`, and leaves the file with their old values.
const SWAP_VARIABLES: &str = r#"exec('''
import json, os
with open(PATH) as file: new = json.load(file)
with open(PATH, "w") as file: json.dump({name: os.environ.get(name) for name in new}, file)
for name, value in new.items(): os.environ.pop(name, None) if value is None else os.environ.update({name: value})
if IS_LAST: os.remove(PATH)
''', "#;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Order {
    code: String,
    context_id: Option<String>,
    language: Option<String>,
    env_vars: Option<BTreeMap<String, String>>,
    cwd: Option<String>,
}

/// The interpreters of the sandbox `id`.
pub(super) struct Interpreters<'a> {
    pub(super) records: &'a Records,
    pub(super) id: RunId,
    pub(super) sandbox: &'a Sandbox,
}

/// Puts the variables back when a cell has ended, or its caller has left.
struct Variables {
    sandbox: Sandbox,
    interpreter: String,
    path: String,
}

impl Interpreters<'_> {
    pub(super) async fn answer(&self, head: &Parts, body: &mut Intake) -> Outcome<Response> {
        // A cell's answer begins before its result is known, so this is the time to refuse.
        self.sandbox.status().await?;
        let order: Order = body.json().await?;
        if order
            .language
            .as_deref()
            .is_some_and(|it| !it.eq_ignore_ascii_case("python"))
        {
            return Err(Refusal::not_offered(
                "an interpreter other than Python",
                "Use `commands.run`.",
            ));
        }
        let parts = Vec::from_iter(head.uri.path().split('/').skip(1));
        match (head.method.as_str(), parts.as_slice()) {
            ("POST", ["execute"]) => return self.execute(order).await,
            ("POST", ["contexts"]) => return self.create(order).await,
            ("GET", ["contexts"]) => {
                let all = Vec::from_iter(self.all().await?.iter().map(describe));
                return Ok(Json(all).into_response());
            }
            ("POST", ["contexts", id, "restart"]) => self.restart(&self.find(id).await?).await?,
            ("DELETE", ["contexts", id]) => self.remove(id).await?,
            _ => return Err(Refusal::not_found("there is no such call")),
        }
        Ok(StatusCode::NO_CONTENT.into_response())
    }

    async fn all(&self) -> Outcome<Vec<CodeContext>> {
        let default = CodeContext {
            id: DEFAULT.to_owned(),
            interpreter: DEFAULT.to_owned(),
            cwd: self.sandbox.joined("."),
        };
        let others = self
            .records
            .get(self.id)
            .await?
            .map(|record| record.contexts);
        Ok([vec![default], others.unwrap_or_default()].concat())
    }

    async fn find(&self, id: &str) -> Outcome<CodeContext> {
        let found = self
            .all()
            .await?
            .into_iter()
            .find(|context| context.id == id);
        found.ok_or_else(|| Refusal::not_found(format_args!("the sandbox has no context {id:.64}")))
    }

    async fn record(&self) -> Outcome<Record> {
        let record = self.records.get(self.id).await?;
        let missing = Code::Conflict.problem("this server has no record of the sandbox");
        Ok(record.ok_or(missing.hint("Give every instance the same --data."))?)
    }

    async fn create(&self, order: Order) -> Outcome<Response> {
        let cwd = self
            .sandbox
            .path(&order.cwd.unwrap_or_default(), None)
            .await?;
        let lock = self.records.lock(self.id).await?;
        let mut record = self.record().await?;
        let is_free = |name: &String| record.contexts.iter().all(|it| it.interpreter != *name);
        let free = (0..MOST_CONTEXTS)
            .map(|number| format!("e2b-{number}"))
            .find(is_free);
        let full = Code::Limit.problem(format!(
            "a sandbox has at most {MOST_CONTEXTS} further contexts"
        ));
        let context = CodeContext {
            id: name(RunId::generate()),
            interpreter: free.ok_or(full.hint("Remove one."))?,
            cwd,
        };
        record.contexts.push(context.clone());
        self.records.put(&record).await?;
        // The task can stall its interpreter, and must not hold the lock by that.
        drop(lock);
        if let Err(refusal) = self.restart(&context).await {
            self.remove(&context.id).await?;
            return Err(refusal);
        }
        Ok(Json(describe(&context)).into_response())
    }

    async fn restart(&self, context: &CodeContext) -> Outcome<()> {
        let source = format!("__import__('os').chdir({})", json!(context.cwd));
        let cell = Source {
            restart: true,
            ..cell(&context.interpreter, source)
        };
        prepare(self.sandbox, cell).await
    }

    async fn remove(&self, id: &str) -> Outcome<()> {
        let context = self.find(id).await?;
        let exit = cell(&context.interpreter, "__import__('os')._exit(0)".to_owned());
        let exit = Source {
            restart: true,
            plain: true,
            ..exit
        };
        self.sandbox.begin(Operation::Code(exit)).result().await;
        let _lock = self.records.lock(self.id).await?;
        let mut record = self.record().await?;
        record.contexts.retain(|context| context.id != id);
        Ok(self.records.put(&record).await?)
    }

    async fn execute(&self, order: Order) -> Outcome<Response> {
        let context = self
            .find(order.context_id.as_deref().unwrap_or(DEFAULT))
            .await?;
        let sandbox = self.sandbox.clone();
        let body = streamed(|sink| async move {
            let outcome = run(&sandbox, &context.interpreter, order, &sink).await;
            match outcome {
                Ok(()) => {}
                // The SDKs then ask whether the sandbox runs, and raise their exception for that.
                Err(refusal) if refusal.is_gone() => {
                    drop(sink.send(Err(io::Error::other(refusal.message))).await)
                }
                Err(Refusal { message, .. }) => {
                    send(&sink, failure("SandboxError", &message, &message)).await
                }
            }
        });
        Ok(([(CONTENT_TYPE, "application/x-ndjson")], body).into_response())
    }
}

async fn run(sandbox: &Sandbox, interpreter: &str, order: Order, sink: &Sink) -> Outcome<()> {
    let variables = match order.env_vars.filter(|all| !all.is_empty()) {
        Some(all) => Some(Variables::set(sandbox, interpreter, &all).await?),
        None => None,
    };
    let mut running = sandbox.begin(Operation::Code(cell(interpreter, order.code)));
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    while let Some(event) = running.next().await {
        match event {
            RunEvent::Stdout(bytes) => {
                print(sink, "stdout", &whole_characters(&mut stdout, &bytes)).await
            }
            RunEvent::Stderr(bytes) => {
                print(sink, "stderr", &whole_characters(&mut stderr, &bytes)).await
            }
            _ => {}
        }
    }
    print(sink, "stdout", &String::from_utf8_lossy(&stdout)).await;
    print(sink, "stderr", &String::from_utf8_lossy(&stderr)).await;
    let result = running.result().await;
    if let Some(variables) = variables {
        variables.restore().await;
    }
    report(sink, result).await
}

async fn report(sink: &Sink, mut result: RunResult) -> Outcome<()> {
    let Some(cell) = result.cell.take() else {
        result.exit_code = None;
        return Err(result.into());
    };
    let Cell {
        count,
        results,
        error,
        ..
    } = *cell;
    let mut reasons = reasons(&result);
    reasons.extend(
        result
            .truncated
            .then(|| "some results were too large, and are cut or left out".into()),
    );
    for reason in reasons {
        print(sink, "stderr", &format!("stockade: {reason}\n")).await;
    }
    // A cell does not say which result is its value. Figures are shown after that.
    let is_figure = |text: &String| text.starts_with("<Figure ");
    let main = results
        .iter()
        .rposition(|forms| !forms.get("text/plain").is_some_and(is_figure));
    for (number, forms) in results.into_iter().enumerate() {
        send(sink, shown(forms, error.is_none() && main == Some(number))).await;
    }
    if let Some(error) = error {
        send(sink, failure(&error.name, &error.value, &error.traceback)).await;
    }
    send(
        sink,
        json!({ "type": "number_of_executions", "execution_count": count }),
    )
    .await;
    Ok(())
}

fn shown(mut forms: BTreeMap<String, String>, is_main: bool) -> Value {
    let mut line = Map::new();
    for (kind, name) in FORMS {
        line.extend(forms.remove(kind).map(|content| {
            let parsed = (name == "json").then(|| serde_json::from_str(&content).ok());
            (
                name.to_owned(),
                parsed.flatten().unwrap_or(Value::String(content)),
            )
        }));
    }
    line.insert("type".into(), "result".into());
    line.insert("is_main_result".into(), is_main.into());
    line.extend((!forms.is_empty()).then(|| ("extra".into(), json!(forms))));
    line.into()
}

fn failure(name: &str, value: &str, traceback: &str) -> Value {
    json!({ "type": "error", "name": name, "value": value, "traceback": traceback })
}

fn describe(context: &CodeContext) -> Value {
    json!({ "id": context.id, "language": "python", "cwd": context.cwd })
}

fn cell(interpreter: &str, source: String) -> Source {
    let context = Some(interpreter.to_owned());
    Source {
        source,
        context,
        ..Source::default()
    }
}

/// Runs a cell of our own, which must succeed.
async fn prepare(sandbox: &Sandbox, cell: Source) -> Outcome<()> {
    let mut result = sandbox.begin(Operation::Code(cell)).result().await;
    match result.cell.take().map(|cell| cell.error) {
        Some(None) => Ok(()),
        Some(Some(error)) => Err(Refusal::invalid(format_args!(
            "{}: {}",
            error.name, error.value
        ))),
        None => Err(RunResult {
            exit_code: None,
            ..result
        }
        .into()),
    }
}

async fn print(sink: &Sink, stream: &str, text: &str) {
    if !text.is_empty() {
        let now = Timestamp::now().as_nanosecond() as i64;
        send(
            sink,
            json!({ "type": stream, "text": text, "timestamp": now }),
        )
        .await;
    }
}

/// The Python SDK would also end a line at these three characters.
async fn send(sink: &Sink, line: Value) {
    let mut line = format!("{line}\n");
    for separator in ['\u{85}', '\u{2028}', '\u{2029}'] {
        line = line.replace(separator, &format!("\\u{:04x}", u32::from(separator)));
    }
    let _ = sink.send(Ok(line.into())).await;
}

/// The text so far. The start of a character whose end has not come stays in `held`.
fn whole_characters(held: &mut Vec<u8>, more: &[u8]) -> String {
    held.extend_from_slice(more);
    let unfinished = held
        .utf8_chunks()
        .last()
        .map_or(0, |last| last.invalid().len());
    let rest = held.split_off(held.len() - unfinished);
    String::from_utf8_lossy(&std::mem::replace(held, rest)).into_owned()
}

impl Variables {
    /// The values go through a file, because the audit log records a cell's source.
    async fn set(
        sandbox: &Sandbox,
        interpreter: &str,
        all: &BTreeMap<String, String>,
    ) -> Outcome<Self> {
        let path = format!("/tmp/.variables-{}", RunId::generate());
        let text = Some(json!(all).to_string());
        sandbox
            .require(Operation::Write {
                path: path.clone(),
                text,
            })
            .await?;
        let (sandbox, interpreter) = (sandbox.clone(), interpreter.to_owned());
        let variables = Self {
            sandbox,
            interpreter,
            path,
        };
        prepare(&variables.sandbox, variables.swap("False")).await?;
        Ok(variables)
    }

    fn swap(&self, is_last: &str) -> Source {
        let names = format!("{{'PATH': '{}', 'IS_LAST': {is_last}}}", self.path);
        cell(&self.interpreter, format!("{SWAP_VARIABLES}{names})"))
    }

    async fn restore(mut self) {
        let _ = prepare(&self.sandbox, self.swap("True")).await;
        self.path.clear();
    }
}

impl Drop for Variables {
    fn drop(&mut self) {
        if !self.path.is_empty() {
            let (sandbox, cell) = (self.sandbox.clone(), self.swap("True"));
            tokio::spawn(async move { prepare(&sandbox, cell).await });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_may_come_in_parts() {
        let (mut held, text) = (Vec::new(), "a€😀b");
        let parts = text
            .bytes()
            .map(|byte| whole_characters(&mut held, &[byte]));
        assert_eq!(String::from_iter(parts), text);
        assert_eq!(whole_characters(&mut held, b"\xffa"), "\u{fffd}a");
    }
}
