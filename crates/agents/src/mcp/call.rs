//! Carries out a tool call. A typed task gets a run of its own, and each task with a free command
//! has one open sandbox for the whole conversation.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::JsonObject;
use serde::Deserialize;
use stockade_client::Backend;
use stockade_policy::TimeSpan;
use stockade_protocol::open::{Exec, Operation};
use stockade_protocol::run::{Files, RunRequest};
use tokio::sync::Mutex;

use super::answer::{Answer, Received};
use super::arguments::{InputFiles, Outcome, input_files, invalid, params, parse};
use super::arrivals::Arrivals;
use super::operate::follow;
use super::sandbox::Sandbox;
use super::sandbox_tool::SandboxTool;
use super::tool::TaskTool;
use crate::staged::Staged;

const CLOSING_TIME: Duration = Duration::from_secs(5);

pub(super) struct Calls {
    backend: Backend,
    base: RunRequest,
    /// The folder in which released files are saved.
    out: Option<PathBuf>,
    extend_up_to: Option<TimeSpan>,
    /// By task.
    sandboxes: Mutex<HashMap<String, Arc<Sandbox>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FreeCommand {
    command: String,
    timeout_seconds: Option<std::num::NonZeroU32>,
}

impl Calls {
    pub(super) fn new(
        backend: Backend,
        base: RunRequest,
        out: Option<PathBuf>,
        extend_up_to: Option<TimeSpan>,
    ) -> Self {
        Self {
            backend,
            base,
            out,
            extend_up_to,
            sandboxes: Mutex::default(),
        }
    }

    pub(super) fn base(&self) -> &RunRequest {
        &self.base
    }

    pub(super) async fn run_task(
        &self,
        tool: &TaskTool,
        mut arguments: JsonObject,
    ) -> Outcome<Answer> {
        let files = input_files(&mut arguments, |name| tool.has_param(name))?;
        match tool.offer.params {
            Some(_) => self.typed(&tool.offer.name, arguments, files).await,
            None => self.free(tool, arguments, files).await,
        }
    }

    pub(super) async fn use_sandbox(
        &self,
        tool: &SandboxTool,
        mut arguments: JsonObject,
    ) -> Outcome<Answer> {
        let task = tool.task(&mut arguments)?;
        // A new sandbox would have nothing to give, and must not pass for one with no changes.
        let known = self.sandboxes.lock().await.get(&task.offer.name).cloned();
        let (sandbox, note) = match known.filter(|_| tool.kind.needs_the_same_sandbox(&arguments)) {
            Some(sandbox) => (sandbox, None),
            None => self.sandbox(task).await?,
        };
        let mut answer = tool
            .kind
            .call(&sandbox, arguments, self.received()?, self.extend_up_to)
            .await?;
        answer.notes.extend(note);
        sandbox.note_its_end(&mut answer).await;
        Ok(answer)
    }

    pub(super) async fn close(&self) {
        let close = async {
            for (_, sandbox) in self.sandboxes.lock().await.drain() {
                sandbox.operate(Operation::Close, drop).await;
            }
        };
        drop(tokio::time::timeout(CLOSING_TIME, close).await);
    }

    async fn typed(&self, task: &str, arguments: JsonObject, files: InputFiles) -> Outcome<Answer> {
        let request = RunRequest {
            task: Some(task.to_owned()),
            params: params(arguments)?,
            limits: self.base.limits,
            on: self.base.on.clone(),
            storage: self.base.storage,
            files: Files {
                outputs: true,
                ..Files::default()
            },
            ..RunRequest::default()
        };
        let staged =
            stage(files).map_err(|error| invalid(format!("cannot take the files: {error}")))?;
        let mut received = self.received()?;
        let run = |events| {
            self.backend
                .run(request, staged.as_ref().map(Staged::path), events)
        };
        let result = follow(run, |event| received.take(event)).await;
        Ok(Answer {
            received,
            ..result.into()
        })
    }

    async fn free(
        &self,
        tool: &TaskTool,
        arguments: JsonObject,
        files: InputFiles,
    ) -> Outcome<Answer> {
        let FreeCommand {
            command,
            timeout_seconds,
        } = parse(arguments)?;
        let (sandbox, note) = self.sandbox(tool).await?;
        for (path, content) in files {
            sandbox.write(path, content).await?;
        }
        let exec = Operation::Exec(Exec {
            argv: sandbox.shell(command),
            timeout: timeout_seconds.map(|seconds| TimeSpan(u64::from(seconds.get()) * 1000)),
            ..Exec::default()
        });
        let mut received = self.received()?;
        let result = sandbox.operate(exec, |event| received.take(event)).await;
        let mut answer = Answer {
            result,
            received,
            notes: Vec::from_iter(note),
        };
        sandbox.add_new_files(&mut answer).await;
        sandbox.note_its_end(&mut answer).await;
        Ok(answer)
    }

    /// The task's sandbox, and a note if it replaces one that has ended.
    async fn sandbox(&self, tool: &TaskTool) -> Outcome<(Arc<Sandbox>, Option<String>)> {
        let task = tool.offer.name.as_str();
        let mut sandboxes = self.sandboxes.lock().await;
        let mut note = None;
        if let Some(sandbox) = sandboxes.get(task) {
            if !sandbox.has_ended().await {
                return Ok((Arc::clone(sandbox), None));
            }
            sandbox.operate(Operation::Close, drop).await;
            note =
                Some("The earlier sandbox has ended. This is a new one, without its files.".into());
        }
        let request = RunRequest {
            task: Some(task.to_owned()),
            ..self.base.clone()
        };
        let id = self.backend.open(request).await?.id;
        let sandbox = Arc::new(Sandbox::new(
            self.backend.clone(),
            id,
            tool.image(&self.base).is_some(),
        ));
        sandboxes.insert(task.to_owned(), Arc::clone(&sandbox));
        Ok((sandbox, note))
    }

    fn received(&self) -> Outcome<Received> {
        Arrivals::new(self.out.as_deref())
            .map(Received::new)
            .map_err(invalid)
    }
}

fn stage(files: InputFiles) -> std::io::Result<Option<Staged>> {
    if files.is_empty() {
        return Ok(None);
    }
    let mut staged = Staged::new()?;
    for (path, content) in files {
        staged.add(&path, content)?;
    }
    Ok(Some(staged))
}
