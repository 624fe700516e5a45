//! Backups: JSON Lines that either kind of store can write and read.

use std::{
    fs::File,
    io::{BufRead, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::unistd::Uid;
use ring::digest;
use serde::{Deserialize, Serialize};
use stockade_durable::Folder;
use stockade_protocol::Blob;
use tokio::sync::mpsc;

use super::{
    FORMAT, FORMAT_KEY, Location, PAGE, RESTORING, Restored, Store,
    age::Recipient,
    backup_file::{Sink, Source},
    check_format, check_store_format,
    run_filter::RUN_BY,
};
use crate::{
    data_folder,
    error::{Context, Error, Result},
};

const WRITING: &str = "cannot write the backup";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    StockadeBackup {
        format: u32,
    },
    Document(String, String),
    /// The SHA-256 of all lines before it.
    End(Blob),
}

/// Writes the store's state at one moment to `file`, which appears whole or not at all.
pub async fn backup(location: &Location, file: &Path) -> Result<()> {
    backup_for(location, file, &[]).await
}

/// Like [`backup`]. If there are `recipients`, the file is encrypted for them in the age format.
pub async fn backup_for(location: &Location, file: &Path, recipients: &[Recipient]) -> Result<()> {
    let missing = || {
        Error::not_found("there is no control plane's store there")
            .hint("`stockade up --data DIR` keeps it in DIR/server")
    };
    if matches!(location, Location::Folder(folder) if !folder.join("store").exists()) {
        return Err(missing());
    }
    if let Location::Folder(folder) = location {
        refuse_root_unless_owner(&folder.join("store"))?;
    }
    let store = Store::connect_to_read(location).await?;
    check_store_format(store.get(FORMAT_KEY).await?.ok_or_else(missing)?)?;
    let draft = data_folder::Draft::new(file)?;
    store.write_backup(draft.file()?, recipients).await?;
    draft.publish()
}

/// Opening the embedded store makes files in it. The server could not write to those of root.
fn refuse_root_unless_owner(store: &Path) -> Result<()> {
    let owner = std::fs::metadata(store).map_or(0, |metadata| metadata.uid());
    if owner == 0 || !Uid::effective().is_root() {
        return Ok(());
    }
    let message = format!(
        "{} belongs to user {owner}, who could not use it after root had opened it",
        store.display()
    );
    Err(Error::invalid(message).hint("take the backup as that user, or from the running server"))
}

/// Fills an empty store from a backup. A damaged backup is refused before anything is written.
pub async fn restore(file: &Path, location: &Location) -> Result<()> {
    restore_with(file, location, &[]).await
}

/// Like [`restore`], also of a backup that is encrypted for a key in one of the files `identities`.
pub async fn restore_with(file: &Path, location: &Location, identities: &[PathBuf]) -> Result<()> {
    let file = &Source::new(file, identities)?;
    let digest = verify(file)?;
    if matches!(location, Location::Folder(folder) if Folder::is_earlier(&folder.join("store"))) {
        return Err(not_empty());
    }
    let store = Store::connect(location).await?;
    let mut claim = store.begin();
    let resumable = match claim.get::<u32>(FORMAT_KEY).await? {
        None => true,
        Some(RESTORING) => claim.get::<Blob>("restoring").await?.as_ref() == Some(&digest),
        Some(_) => false,
    };
    claim.put(FORMAT_KEY, &RESTORING)?;
    claim.put("restoring", &digest)?;
    if !resumable || !claim.commit().await? {
        return Err(not_empty());
    }
    let mut transaction = store.begin();
    for line in lines(file)? {
        if let Ok(Line::Document(key, text)) = serde_json::from_slice(&line?) {
            transaction.put_text(&key, text);
        }
        if transaction.changes.writes.len() == PAGE {
            std::mem::replace(&mut transaction, store.begin())
                .commit()
                .await?;
        }
    }
    transaction.delete("restoring");
    transaction.put(Restored::KEY, &Restored::now(file.path, &digest))?;
    transaction.put(FORMAT_KEY, &FORMAT)?;
    transaction.commit().await?;
    store.adopt_restored().await
}

fn not_empty() -> Error {
    Error::conflict("the store is not empty")
        .hint("restore into a new data folder or an empty database")
}

impl Store {
    pub(crate) async fn write_backup(&self, file: File, recipients: &[Recipient]) -> Result<()> {
        let file = Sink::new(file, recipients).context(WRITING)?;
        let (sink, documents) = mpsc::channel(16);
        let writer = tokio::task::spawn_blocking(move || write_lines(documents, file));
        self.dump(sink).await?;
        writer.await?
    }
}

fn write_lines(mut documents: mpsc::Receiver<(String, String)>, mut file: Sink) -> Result<()> {
    let mut sum = digest::Context::new(&digest::SHA256);
    let documents = std::iter::from_fn(|| documents.blocking_recv())
        .filter(|(key, _)| key != FORMAT_KEY && key != Restored::KEY && !key.starts_with(RUN_BY))
        .map(|(key, text)| Line::Document(key, text));
    for line in std::iter::once(Line::StockadeBackup { format: FORMAT }).chain(documents) {
        let line = serde_json::to_string(&line)?;
        sum.update(line.as_bytes());
        writeln!(file, "{line}").context(WRITING)?;
    }
    let end = Line::End(Blob(sum.finish().as_ref().to_vec()));
    writeln!(file, "{}", serde_json::to_string(&end)?).context(WRITING)?;
    file.finish().context(WRITING)
}

/// The digest of a backup that is whole.
fn verify(file: &Source<'_>) -> Result<Blob> {
    let mut sum = digest::Context::new(&digest::SHA256);
    let mut lines = lines(file)?.enumerate();
    while let Some((index, line)) = lines.next() {
        let line = line?;
        match (index, serde_json::from_slice(&line)) {
            (0, Ok(Line::StockadeBackup { format })) => check_format(format, "backup")?,
            (1.., Ok(Line::Document(..))) => {}
            (1.., Ok(Line::End(end)))
                if end.0 == sum.clone().finish().as_ref() && lines.next().is_none() =>
            {
                return Ok(end);
            }
            _ => break,
        }
        sum.update(&line);
    }
    let message = format!("{} is not a whole backup", file.path.display());
    Err(Error::invalid(message).hint("it was cut short or altered; use another"))
}

fn lines(file: &Source<'_>) -> Result<impl Iterator<Item = Result<Vec<u8>>>> {
    let reading = format!("cannot read {}", file.path.display());
    let lines = file.open()?.split(b'\n');
    Ok(lines.map(move |line| line.context(&reading)))
}
