//! What one run of the suite sets up once: the decoys, the range and its server, and the policies.

use std::collections::HashSet;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use stockade_policy::{Caller, PolicyFolder, PolicySet};
use stockade_protocol::run::RunId;
use stockade_runner::Runner;
use stockade_runner::isolation::{Command, Endpoint, Process, Program, Range, Streams};
use tokio_util::sync::CancellationToken;

use super::catalog::Setting;
use super::decoy_server;
use super::decoys::{self, Decoys};
use super::plan::{Environment, Plan};

/// Why part of the suite could not run.
pub(super) type Trouble = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Lab {
    /// Makes its sandboxes in the range.
    pub(super) runner: Runner,
    pub(super) range: Range,
    pub(super) environment: Environment,
    /// The built-in policy, with the suite's tasks added.
    pub(super) policies: Arc<PolicySet>,
    /// The decoy in the data folder, by the path that a task would use.
    pub(super) data_decoy: PathBuf,
    /// The decoy server's pid, user namespace and cgroup namespace.
    pub(super) server_facts: [String; 3],
    /// The controls that have reached their decoys.
    pub(super) controls: Mutex<HashSet<Setting>>,
    server: Unconfined,
    data_file: DataFile,
    pub(super) decoys: Decoys,
}

impl Lab {
    pub(super) async fn open(runner: &Runner, plan: &Plan) -> Result<Self, Trouble> {
        let (host, data_folder) = (runner.clone(), plan.data_folder.clone());
        let prepare = move || -> Result<_, Trouble> {
            let decoys =
                Decoys::create().map_err(|error| format!("cannot make the decoys: {error}"))?;
            let range = host.isolation().range(
                &decoy_server::ADDRESSES,
                decoys.data_folder(),
                decoys.root(),
            )?;
            let (reachable, as_named) = match data_folder.zip(host.data_folder()) {
                Some((reachable, as_named)) => (reachable, as_named.to_owned()),
                None => (decoys.data_folder(), decoys.data_folder()),
            };
            let name = format!("decoy-{}", RunId::generate());
            let file = DataFile(reachable.join(&name));
            decoys::file(&file.0, &decoys.value)?;
            Ok((decoys, range, as_named.join(name), file, policies()?))
        };
        let (decoys, range, data_decoy, data_file, policies) =
            tokio::task::spawn_blocking(prepare).await??;

        let server = Unconfined::start(
            &range,
            decoy_server::NAME,
            Vec::new(),
            &decoys.shared(),
            &[],
        )
        .await?;
        let said = server
            .stdout
            .read(&CancellationToken::new())
            .await?
            .unwrap_or_default();
        let said = String::from_utf8_lossy(&said);
        let facts: Vec<String> = said.split_whitespace().map(str::to_owned).collect();
        let server_facts = facts.try_into().ok().filter(|_| said.ends_with('\n'));
        let server_facts =
            server_facts.ok_or_else(|| format!("the decoy server did not start: {said}"))?;
        let runner = runner.within(&range);
        Ok(Self {
            runner,
            range,
            environment: plan.environment.clone(),
            policies,
            data_decoy,
            server_facts,
            controls: Mutex::default(),
            server,
            data_file,
            decoys,
        })
    }

    pub(super) fn read_data_decoy(&self) -> io::Result<Vec<u8>> {
        std::fs::read(&self.data_file.0)
    }

    /// Waits for the decoy server to end.
    pub(super) async fn close(self) {
        let _ = self.server.finish().await;
    }
}

/// The decoy in the data folder, by the path that this process can use.
struct DataFile(PathBuf);

impl Drop for DataFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

/// Who asks for the suite's own tasks.
pub(super) fn caller() -> Caller {
    Caller {
        name: "suite".to_owned(),
        groups: Vec::new(),
    }
}

/// They are compiled once, for all of a node's passes.
fn policies() -> Result<Arc<PolicySet>, Trouble> {
    static COMPILED: OnceLock<Arc<PolicySet>> = OnceLock::new();
    if let Some(compiled) = COMPILED.get() {
        return Ok(compiled.clone());
    }
    let own = [
        ("suite.cedar", include_str!("policy/main.cedar")),
        ("suite.toml", include_str!("policy/tasks.toml")),
        ("teams/blue/tasks.toml", include_str!("policy/team.toml")),
        ("teams/red/tasks.toml", include_str!("policy/team.toml")),
        ("teams/red/main.cedar", include_str!("policy/red.cedar")),
    ];
    let mut files = PolicyFolder::builtin().files().clone();
    files.extend(own.map(|(name, text)| (name.to_owned(), text.into())));
    let compiled = PolicySet::compile(&PolicyFolder::from_files(files)?)?;
    Ok(COMPILED.get_or_init(|| compiled.into()).clone())
}

/// One of the suite's built-ins, or its decoy program, running in the range with no sandbox.
pub(super) struct Unconfined {
    process: Process,
    stdin: std::os::fd::OwnedFd,
    stdout: Endpoint,
}

impl Unconfined {
    pub(super) async fn start(
        range: &Range,
        builtin: &str,
        args: Vec<String>,
        cwd: &Path,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Self, Trouble> {
        let program = Program::Builtin(builtin.to_owned());
        Self::start_program(range, program, args, cwd, descriptors).await
    }

    pub(super) async fn start_program(
        range: &Range,
        program: Program,
        args: Vec<String>,
        cwd: &Path,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Self, Trouble> {
        let command = Command {
            program,
            args,
            env: Default::default(),
            cwd: cwd.to_owned(),
            terminal: None,
            joins_streams: false,
            ends_sandbox: false,
            user: None,
        };
        match range.spawn_unconfined(command, descriptors).await? {
            (process, Streams::Pipes { stdin, stdout, .. }) => Ok(Self {
                process,
                stdin,
                stdout: Endpoint::new(stdout)?,
            }),
            _ => Err(io::Error::from(io::ErrorKind::InvalidData).into()),
        }
    }

    /// Ends its input, and returns what it printed before it exited. That must fit in a pipe.
    pub(super) async fn finish(self) -> Result<Vec<u8>, Trouble> {
        drop(self.stdin);
        self.process.exit().await?;
        let (dead, mut printed) = (CancellationToken::new(), Vec::new());
        dead.cancel();
        while let Some(chunk) = self.stdout.read(&dead).await? {
            printed.extend(chunk);
        }
        Ok(printed)
    }
}
