//! `stockade image list` on a fleet, and `stockade fleet teams`.

use std::process::ExitCode;

use stockade_client::Client;
use stockade_policy::ByteSize;

use crate::remote::Format;

pub(super) async fn images(client: &Client, format: Format) -> miette::Result<ExitCode> {
    let headings = ["IMAGE", "TAGS", "TASKS", "NODES"];
    format.list(&client.images().await?, headings, |image| {
        [
            image.reference.clone(),
            image.tags.join(","),
            image.tasks.join(","),
            image.nodes.len().to_string(),
        ]
    })
}

pub(super) async fn teams(client: &Client, format: Format) -> miette::Result<ExitCode> {
    let headings = ["TEAM", "AUTHORS", "VIEWERS", "TASKS", "RUNS", "MEMORY"];
    format.list(&client.teams().await?, headings, |team| {
        [
            team.name.clone(),
            team.authors.join(","),
            team.viewers.join(","),
            team.tasks.len().to_string(),
            share(team.runs, team.max_runs),
            share(
                ByteSize(team.memory_bytes),
                team.max_memory_bytes.map(ByteSize),
            ),
        ]
    })
}

fn share<T: std::fmt::Display>(used: T, quota: Option<T>) -> String {
    quota.map_or_else(|| used.to_string(), |quota| format!("{used}/{quota}"))
}
