//! Files and folders, apart from their content: most of the service `filesystem.Filesystem`.

use std::collections::VecDeque;
use std::path::Path;

use axum::http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_protocol::open::{Entry, EntryKind, Operation, Stat};

use super::refusal::{Outcome, Refusal};
use super::sandbox::Sandbox;

/// In one listing, at all its depths.
const MOST_ENTRIES: usize = 20_000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Order {
    #[serde(alias = "source")]
    path: String,
    destination: String,
    depth: u32,
}

pub(super) async fn answer(sandbox: &Sandbox, method: &str, order: Order) -> Outcome<Value> {
    if order.path.is_empty() && matches!(method, "Remove" | "Move") {
        return Err(Refusal::invalid("the path is empty"));
    }
    let mut path = sandbox.path(&order.path, None).await?;
    match method {
        "Stat" => {}
        "ListDir" => return list(sandbox, path, order.depth).await,
        "Remove" => {
            return sandbox
                .require(Operation::Remove { path })
                .await
                .map(|_| json!({}));
        }
        "Move" => {
            let to = sandbox.path(&order.destination, None).await?;
            let from = std::mem::replace(&mut path, to.clone());
            sandbox.require(Operation::Move { from, to }).await?;
        }
        "MakeDir" => {
            let there = stat(sandbox, &path, false).await;
            if there.is_ok_and(|there| there.entry.kind == EntryKind::Folder) {
                return Err(Refusal::new(
                    StatusCode::CONFLICT,
                    "the folder is there already",
                ));
            }
            sandbox
                .require(Operation::MakeFolder { path: path.clone() })
                .await?;
        }
        _ => return Err(Refusal::invalid("there is no such call")),
    }
    Ok(json!({ "entry": describe(sandbox, &path).await? }))
}

/// A link has the type of what it leads to.
pub(super) async fn describe(sandbox: &Sandbox, path: &str) -> Outcome<Value> {
    let own = stat(sandbox, path, true).await?;
    let mut entry = own.entry.clone();
    if entry.kind == EntryKind::Link
        && let Ok(target) = stat(sandbox, path, false).await
    {
        entry.kind = target.entry.kind;
    }
    Ok(described(path, &entry, Some(&own)))
}

async fn stat(sandbox: &Sandbox, path: &str, no_follow: bool) -> Outcome<Stat> {
    let path = path.to_owned();
    sandbox.ask(Operation::Stat { path, no_follow }).await
}

async fn list(sandbox: &Sandbox, top: String, depth: u32) -> Outcome<Value> {
    let (mut entries, mut folders) = (Vec::new(), VecDeque::from([(top, 1)]));
    while let Some((folder, level)) = folders.pop_front() {
        let found: Vec<Entry> = sandbox
            .ask(Operation::List {
                path: folder.clone(),
            })
            .await?;
        if entries.len() + found.len() > MOST_ENTRIES {
            let message = format!("the listing has more than {MOST_ENTRIES} entries");
            return Err(Refusal::too_large(message).hint("Ask for less depth."));
        }
        for entry in found {
            let path = Path::new(&folder).join(&entry.name).display().to_string();
            let link = match entry.kind {
                EntryKind::Link => Some(link(sandbox, &path, &entry).await),
                _ => None,
            };
            entries.push(link.unwrap_or_else(|| described(&path, &entry, None)));
            if entry.kind == EntryKind::Folder && level < depth {
                folders.push_back((path, level + 1));
            }
        }
    }
    Ok(json!({ "entries": entries }))
}

/// In a listing, a link is described by what it leads to, unless that is absent.
async fn link(sandbox: &Sandbox, path: &str, entry: &Entry) -> Value {
    match stat(sandbox, path, false).await {
        Ok(target) => described(path, &target.entry, Some(&target)),
        Err(_) => described(path, entry, stat(sandbox, path, true).await.ok().as_ref()),
    }
}

/// A listing has no `stat`, and so no mode.
fn described(path: &str, entry: &Entry, stat: Option<&Stat>) -> Value {
    let kind = match entry.kind {
        EntryKind::Folder => "FILE_TYPE_DIRECTORY",
        _ => "FILE_TYPE_FILE",
    };
    let modified = stat.map_or(entry.changed_ns, |stat| stat.modified_ns);
    let target = stat.and_then(|stat| stat.target.as_ref());
    json!({
        "name": entry.name,
        "path": path,
        "type": kind,
        "size": entry.bytes.to_string(),
        "modifiedTime": Timestamp::from_nanosecond(modified.into()).ok(),
        "mode": stat.map(|stat| stat.mode),
        "permissions": stat.map(permissions),
        "isSymlink": target.is_some(),
        "symlinkTarget": target,
    })
}

/// As `ls -l` shows them.
fn permissions(stat: &Stat) -> String {
    let kind = match stat.entry.kind {
        EntryKind::Folder => 'd',
        EntryKind::Link => 'l',
        EntryKind::File | EntryKind::Other => '-',
    };
    let letter = |(place, letter): (usize, char)| match stat.mode & (0o400 >> place) {
        0 => '-',
        _ => letter,
    };
    std::iter::once(kind)
        .chain("rwxrwxrwx".char_indices().map(letter))
        .collect()
}
