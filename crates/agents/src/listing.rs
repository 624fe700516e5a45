//! Finds the sandboxes that this user has open on this host.
//!
//! Each holder has a second abstract socket, on which it only describes its sandbox. Asking there
//! is no operation, so it does not keep the sandbox from being idle.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use jiff::Timestamp;
use stockade_client::wire::Run;
use stockade_protocol::link::Requester;
use stockade_protocol::run::RunId;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use crate::socket::is_own;

const PREFIX: &str = "stockade/v1/about/";
const ANSWER_TIME: Duration = Duration::from_secs(10);

/// This user's sandboxes, oldest first. `caller` is that user.
pub async fn list(caller: &Requester) -> io::Result<Vec<Run>> {
    let table = std::fs::read("/proc/net/unix")?;
    let table = String::from_utf8_lossy(&table);
    let named = |line: &str| line.rsplit_once(" @")?.1.strip_prefix(PREFIX)?.parse().ok();
    let mut runs = Vec::new();
    for id in table.lines().filter_map(named).collect::<BTreeSet<RunId>>() {
        // Anyone can take such a name.
        let Some(mut stream) = UnixStream::connect(address(id)).await.ok().filter(is_own) else {
            continue;
        };
        // A holder that has been stopped says nothing, and still has its sandbox.
        let mut task = String::new();
        if let Ok(Err(_)) =
            tokio::time::timeout(ANSWER_TIME, stream.read_to_string(&mut task)).await
        {
            continue;
        }
        runs.push(Run {
            id,
            caller: caller.clone(),
            task,
            node: "local".into(),
            started: Timestamp::try_from(id.created()).map_err(io::Error::other)?,
            open: true,
            result: None,
        });
    }
    Ok(runs)
}

/// Makes a sandbox show in [`list`], for as long as the returned future is polled.
pub(crate) fn announce(
    sandbox: RunId,
    task: String,
) -> io::Result<impl Future<Output = Infallible>> {
    let listener = UnixListener::bind(address(sandbox))?;
    Ok(async move {
        loop {
            match listener.accept().await {
                Ok((mut stream, _)) if is_own(&stream) => {
                    drop(stream.write_all(task.as_bytes()).await)
                }
                Ok(_) => {}
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    })
}

fn address(sandbox: RunId) -> String {
    format!("\0{PREFIX}{sandbox}")
}
