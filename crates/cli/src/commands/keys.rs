//! `stockade fleet keys`, `fleet ca`, and the commands that rotate a key.

use std::{process::ExitCode, time::Duration};

use stockade_client::{
    Client,
    wire::{FleetCa, Keys, Lag},
};
use stockade_scan::printable;
use tokio::time::{Instant, sleep};

use crate::{print, remote::Format};

/// How long `rotate-ca` waits for a connected node, and for one that may be at another replica.
const FOR_CONNECTED: Duration = Duration::from_secs(30);
const FOR_OFFLINE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct RotateCa {
    /// Make no new CA, but stop serving whoever trusts only an earlier one
    #[arg(long)]
    finish: bool,
    /// Finish even if that locks nodes out
    #[arg(long, requires = "finish")]
    force: bool,
}

pub(crate) async fn show(client: &Client, format: Format) -> miette::Result<ExitCode> {
    let keys = client.keys().await?;
    if format.json {
        return format.value(&keys, "");
    }
    let rotation = match (keys.ca.rotated, keys.ca.finished) {
        (None, _) => String::new(),
        (Some(time), true) => format!("since {time:.0}"),
        (Some(time), false) => format!("since {time:.0}; the rotation is not finished"),
    };
    let unwrapped = match keys.wrapping_key {
        None => "the store's keys are not wrapped",
        Some(_) => "",
    };
    let rows = [
        ("ca", Some(&keys.ca.fingerprint), rotation.as_str()),
        ("audit", Some(&keys.audit_key), ""),
        ("secrets", keys.secrets_key.as_ref(), ""),
        ("wrapping", keys.wrapping_key.as_ref(), unwrapped),
    ];
    format.list(&rows, ["KEY", "ID", "NOTE"], |(key, id, note)| {
        [
            (*key).into(),
            id.cloned().unwrap_or_default(),
            (*note).into(),
        ]
    })?;
    name_nodes_behind(&keys.ca);
    Ok(ExitCode::SUCCESS)
}

pub(crate) async fn show_ca(client: &Client, format: Format) -> miette::Result<ExitCode> {
    let Keys { ca, .. } = client.keys().await?;
    if format.json {
        return format.value(&ca, "");
    }
    for line in ca.certificate.lines() {
        print::text(printable(line))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) async fn rotate_ca(
    client: &Client,
    RotateCa { finish, force }: RotateCa,
    format: Format,
) -> miette::Result<ExitCode> {
    if finish {
        let keys = client.finish_ca_rotation(force).await?;
        name_nodes_behind(&keys.ca);
        let line = format!("only the CA {} is in use", keys.ca.fingerprint);
        return format.value(&keys, line);
    }
    let keys = await_nodes(client, client.rotate_ca().await?).await;
    name_nodes_behind(&keys.ca);
    print::hinted(
        "earlier join tokens no longer work, and a server restored from an earlier backup is refused by nodes",
        [
            "take a backup, and give callers the output of `stockade fleet ca`",
            "then run `stockade fleet rotate-ca --finish`",
        ],
    );
    let nodes = match keys.ca.behind.len() {
        0 => "every node has moved to it".into(),
        1 => "1 node has not moved to it".into(),
        count => format!("{count} nodes have not moved to it"),
    };
    let line = format!("the new CA is {}; {nodes}", keys.ca.fingerprint);
    format.value(&keys, line)
}

pub(crate) async fn rotate_audit_key(client: &Client, format: Format) -> miette::Result<ExitCode> {
    let keys = client.rotate_audit_key().await?;
    print::message("save a checkpoint now: only that shows which key came after the old one");
    format.value(&keys, format!("the log's key is {}", keys.audit_key))
}

pub(crate) async fn rotate_secrets_key(
    client: &Client,
    format: Format,
) -> miette::Result<ExitCode> {
    let keys = client.rotate_secrets_key().await?;
    print::message("keep a copy of the new secrets.key; earlier backups need the old one");
    let key = keys.secrets_key.as_deref().unwrap_or_default();
    format.value(&keys, format!("the secrets' key is {key}"))
}

/// The CA has been replaced by now, so a failure here must not read as one of the rotation.
async fn await_nodes(client: &Client, mut keys: Keys) -> Keys {
    let started = Instant::now();
    let is_awaited = |reason| match reason {
        Lag::Moving => started.elapsed() < FOR_CONNECTED,
        Lag::Offline => started.elapsed() < FOR_OFFLINE,
        _ => false,
    };
    while keys.ca.behind.iter().any(|node| is_awaited(node.reason)) {
        sleep(Duration::from_millis(200)).await;
        keys = client.keys().await.unwrap_or(keys);
    }
    keys
}

fn name_nodes_behind(ca: &FleetCa) {
    for node in &ca.behind {
        let why = match node.reason {
            Lag::Moving => "it has not confirmed the new one yet",
            Lag::Offline => "it is offline, and follows when it connects",
            Lag::TooOld => "its version cannot follow, so upgrade it; until then it keeps working",
            Lag::LockedOut => "it is locked out, so start it with a new join token",
            Lag::Unknown => "upgrade this command to see why",
        };
        let host = node.hostname.as_deref().unwrap_or("an unknown host");
        let line = format!("{} on {host} still trusts an earlier CA: {why}", node.id);
        print::message(format_args!("warning: {}", printable(&line)));
    }
}
