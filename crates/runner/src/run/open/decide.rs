//! From a caller's request to a command that may start in an open sandbox.

use std::path::Path;

use stockade_policy::{Grant, User};
use stockade_protocol::Code;
use stockade_protocol::open::Start;
use stockade_protocol::run::{RunId, RunRequest, RunResult};

use super::sandbox::OpenSandbox;
use crate::isolation::Command;
use crate::job::Job;
use crate::run::spec;

/// A command that policy allows.
pub(super) struct Decided {
    pub(super) job: Job,
    pub(super) grant: Grant,
    pub(super) command: Command,
}

impl OpenSandbox {
    /// A command has its sandbox's grant, which no command line changes.
    pub(super) fn decide(&self, id: RunId, start: &Start) -> Result<Decided, Box<RunResult>> {
        self.require_time()?;
        let whole = &self.run.job.request;
        let cwd = Path::new(whole.cwd.as_deref().unwrap_or_default());
        let cwd = start
            .cwd
            .as_ref()
            .map(|more| cwd.join(more).display().to_string());
        let request = RunRequest {
            cwd: cwd.or(whole.cwd.clone()),
            terminal: start.terminal,
            join_streams: start.join_streams,
            ..whole.clone()
        };
        let job = Job {
            id,
            request,
            ..self.run.job.clone()
        };
        let grant = self.run.grant.with_command(&start.argv, &start.env);
        let grant = grant.map_err(|invalid| job.refused(invalid.into()))?;
        let mut command = self.run.network.add_to_command(Command {
            ends_sandbox: false,
            user: self.other_user(start.user.as_deref())?,
            ..spec::command(&grant, &job)
        });
        if command.user.is_some() {
            let is_the_users = |name: &str| ["HOME", "USER", "LOGNAME"].contains(&name);
            command
                .env
                .retain(|name, _| !is_the_users(name) || grant.env.contains_key(name));
        }
        Ok(Decided {
            job,
            grant,
            command,
        })
    }

    /// The user that a process must change to, if it is not the sandbox's own.
    pub(super) fn other_user(
        &self,
        wanted: Option<&str>,
    ) -> Result<Option<String>, Box<RunResult>> {
        match (self.run.grant.user, wanted) {
            (_, None) | (User::Task, Some("task" | "1000")) | (User::Root, Some("root" | "0")) => {
                Ok(None)
            }
            (User::Root, Some(name)) => Ok(Some(name.to_owned())),
            (User::Task, Some(name)) => {
                let problem = Code::Invalid
                    .problem(format!(
                        "this sandbox has only the user \"task\", and not {name:?}"
                    ))
                    .hint("Create the sandbox with the user root, which needs a `beRoot` permit.");
                Err(self.refuse(problem).into())
            }
        }
    }
}
