//! Commands and terminals: the service `process.Process`.
//!
//! The SDKs name a command by a number. It is derived from the command's id, so any instance
//! finds the command among those that run.

use std::collections::BTreeMap;

use axum::http::{StatusCode, request::Parts};
use axum::response::Response;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_policy::TimeSpan;
use stockade_protocol::Blob;
use stockade_protocol::open::{Input, Operation, Start};
use stockade_protocol::run::{Limit, RunEvent, RunId, RunResult, Status, TerminalSize};
use stockade_protocol::transfer::CHUNK_BYTES;

use super::access::named_user;
use super::intake::Intake;
use super::refusal::{Outcome, Refusal, reasons};
use super::rpc::{self, KEEPALIVE, Messages, Replies, only_message};
use super::sandbox::Sandbox;

/// Above every id of a process, so that `kill` with such a number reaches none.
const LOWEST_NUMBER: u32 = 1 << 30;

#[derive(Default, Deserialize)]
#[serde(default)]
struct NewCommand {
    process: Program,
    pty: Option<Terminal>,
    stdin: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Program {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    cwd: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Terminal {
    size: Size,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    rows: u16,
    cols: u16,
}

/// Any request about a command that runs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Order {
    process: Selector,
    pty: Terminal,
    input: Typed,
    signal: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Selector {
    pid: u32,
}

/// Input in base64.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Typed {
    #[serde(alias = "pty")]
    stdin: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InputEvent {
    start: Option<Order>,
    data: Option<Order>,
}

pub(super) async fn answer(
    sandbox: &Sandbox,
    method: &str,
    head: &Parts,
    body: &mut Intake,
) -> Outcome<Response> {
    match method {
        "Start" => start(sandbox, head, only_message(body).await?).await,
        "Connect" => {
            let (command, has_terminal) = find(sandbox, &only_message(body).await?).await?;
            follow(
                sandbox,
                Operation::Attach { command },
                has_terminal,
                rpc::timeout_ms(head)?,
            )
            .await
        }
        "List" => list(sandbox).await,
        "StreamInput" => stream_input(sandbox, body).await,
        _ => steer(sandbox, method, body.json().await?).await,
    }
}

async fn start(sandbox: &Sandbox, head: &Parts, new: NewCommand) -> Outcome<Response> {
    let (program, terminal) = (new.process, new.pty.map(TerminalSize::from));
    let user = sandbox.other_user(named_user(head)?).await?;
    let cwd = match program.cwd.filter(|cwd| !cwd.is_empty()) {
        Some(cwd) => Some(sandbox.path(&cwd, user.as_deref()).await?),
        None => None,
    };
    let start = Start {
        // With an id, the command outlives this connection.
        id: Some(RunId::generate()),
        argv: [vec![program.cmd], program.args].concat(),
        env: program.envs,
        cwd,
        timeout: rpc::timeout_ms(head)?.map(TimeSpan),
        keep_stdin: new.stdin.unwrap_or(true),
        terminal,
        user,
        ..Start::default()
    };
    follow(sandbox, Operation::Start(start), terminal.is_some(), None).await
}

async fn follow(
    sandbox: &Sandbox,
    operation: Operation,
    has_terminal: bool,
    timeout_ms: Option<u64>,
) -> Outcome<Response> {
    let mut running = sandbox.begin(operation);
    let Some(RunEvent::Opened(command)) = running.next().await else {
        return Err(running.result().await.into());
    };
    let stdout = if has_terminal { "pty" } else { "stdout" };
    Ok(rpc::stream(move |replies| {
        rpc::within(timeout_ms, async move {
            send(&replies, json!({ "start": { "pid": number(command) } })).await;
            loop {
                let event = match tokio::time::timeout(KEEPALIVE, running.next()).await {
                    Ok(Some(RunEvent::Stdout(bytes))) => data(stdout, &bytes),
                    Ok(Some(RunEvent::Stderr(bytes))) => data("stderr", &bytes),
                    Ok(None) => return end(&replies, running.result().await, has_terminal).await,
                    _ => json!({ "keepalive": {} }),
                };
                send(&replies, event).await;
            }
        })
    }))
}

/// The SDKs' exception for a failed command shows its standard error, so our reasons go there too.
async fn end(replies: &Replies, result: RunResult, has_terminal: bool) -> Outcome<()> {
    let hit = |limit| result.status == Status::Limit && result.limits_hit.contains(&limit);
    if hit(Limit::WallTime) || hit(Limit::CpuTime) {
        return Err(Refusal::new(
            StatusCode::GATEWAY_TIMEOUT,
            reasons(&result).join("\n"),
        ));
    }
    if !matches!(
        result.status,
        Status::Exited | Status::Signaled | Status::Limit
    ) {
        return Err(result.into());
    }
    let code = result.process_exit_code();
    let status = match result.signal {
        Some(signal) => format!("ended by signal {signal}"),
        None => format!("exit status {code}"),
    };
    let mut error = None;
    if code != 0 {
        let mut reasons = reasons(&result);
        if !has_terminal && !reasons.is_empty() {
            let lines = String::from_iter(reasons.iter().map(|it| format!("stockade: {it}\n")));
            send(replies, data("stderr", lines.as_bytes())).await;
        }
        reasons.insert(0, status.clone());
        error = Some(reasons.join("\n"));
    }
    let exited = result.status == Status::Exited;
    let end = json!({ "exitCode": code, "exited": exited, "status": status, "error": error });
    send(replies, json!({ "end": end })).await;
    Ok(())
}

async fn send(replies: &Replies, event: Value) {
    replies.send(json!({ "event": event })).await;
}

fn data(stream: &str, bytes: &[u8]) -> Value {
    json!({ "data": { stream: BASE64_STANDARD.encode(bytes) } })
}

/// Only the start of a command's line is known, with spaces between its arguments.
async fn list(sandbox: &Sandbox) -> Outcome<Response> {
    let commands = sandbox.status().await?.commands;
    let described = commands.iter().map(|command| {
        let words = if command.command.contains(" -l -c ") {
            4
        } else {
            usize::MAX
        };
        let mut words = command.command.splitn(words, ' ');
        let (cmd, args) = (words.next(), Vec::from_iter(words));
        json!({ "pid": number(command.id), "config": { "cmd": cmd, "args": args } })
    });
    Ok(rpc::reply(
        json!({ "processes": Vec::from_iter(described) }),
    ))
}

async fn steer(sandbox: &Sandbox, method: &str, order: Order) -> Outcome<Response> {
    let (command, _) = find(sandbox, &order).await?;
    let operation = match (method, order.signal.as_str()) {
        ("SendInput", _) => {
            write(sandbox, command, &order.input).await?;
            return Ok(rpc::reply(json!({})));
        }
        ("CloseStdin", _) => Operation::Input(Input::new(command, &[], true)),
        ("Update", _) => Operation::Resize {
            command,
            size: order.pty.into(),
        },
        ("SendSignal", "SIGNAL_SIGKILL") => Operation::Signal { command, signal: 9 },
        ("SendSignal", "SIGNAL_SIGTERM") => Operation::Signal {
            command,
            signal: 15,
        },
        _ => return Err(Refusal::invalid("there is no such call or signal")),
    };
    sandbox.require(operation).await?;
    Ok(rpc::reply(json!({})))
}

async fn stream_input(sandbox: &Sandbox, body: &mut Intake) -> Outcome<Response> {
    let (mut messages, mut command) = (Messages::new(body), None);
    while let Some(event) = messages.next::<InputEvent>().await? {
        if let Some(order) = &event.start {
            command = Some(find(sandbox, order).await?.0);
        }
        if let Some(order) = &event.data {
            let command = command.ok_or_else(|| Refusal::invalid("the input names no command"))?;
            write(sandbox, command, &order.input).await?;
        }
    }
    Ok(rpc::stream(|replies| async move {
        replies.send(json!({})).await;
        Ok(())
    }))
}

async fn write(sandbox: &Sandbox, command: RunId, input: &Typed) -> Outcome<()> {
    let bytes = BASE64_STANDARD.decode(&input.stdin);
    let bytes = bytes.map_err(|_| Refusal::invalid("the input is not base64"))?;
    for chunk in bytes.chunks(CHUNK_BYTES) {
        sandbox
            .require(Operation::Input(Input::new(command, chunk, false)))
            .await?;
    }
    Ok(())
}

/// A running command's id, and whether it has a terminal.
async fn find(sandbox: &Sandbox, order: &Order) -> Outcome<(RunId, bool)> {
    let (commands, pid) = (sandbox.status().await?.commands, order.process.pid);
    let found = commands.iter().find(|command| number(command.id) == pid);
    let found = found.map(|command| (command.id, command.terminal));
    found
        .ok_or_else(|| Refusal::not_found(format_args!("no command with the pid {pid} is running")))
}

fn number(command: RunId) -> u32 {
    let digest = Blob::sha256(command.to_string().as_bytes()).0;
    let start = digest.first_chunk().copied().unwrap_or_default();
    LOWEST_NUMBER + u32::from_be_bytes(start) % LOWEST_NUMBER
}

impl From<Terminal> for TerminalSize {
    fn from(
        Terminal {
            size: Size { rows, cols },
        }: Terminal,
    ) -> Self {
        Self { rows, cols }
    }
}
