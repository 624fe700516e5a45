//! Where withheld files wait for an administrator.
//!
//! Each run has two files in a folder named for the format's version. `RUN.data` holds its withheld
//! content end to end, so that no tool meets it under a name that it would act on. `RUN.index` has
//! a line of JSON for each whole file in there.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Take, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stockade_protocol::quarantine::QuarantinedRun;
use stockade_protocol::run::{Output, RunId};

use super::room::{Claim, Disk, Space};

const FORMAT_FOLDER: &str = "v1";

/// One run may fill this part of the quarantine, so that it cannot push all others out.
const RUN_SHARE: u64 = 4;

/// Room is taken in steps of this part, which also bounds the number of runs.
const STEPS: u64 = 1024;

/// A size-limited store of withheld files. The oldest runs make room for new ones.
#[derive(Debug, Clone)]
pub struct Quarantine {
    folder: PathBuf,
    capacity: u64,
    /// Whether it shares its disk with a node's store and spool.
    is_on_node: bool,
}

#[derive(Deserialize, Serialize)]
struct Record {
    offset: u64,
    output: Output,
}

/// Adds the withheld files of one run.
pub(super) struct Intake {
    quarantine: Quarantine,
    run: RunId,
    data: File,
    index: File,
    /// Content and records so far.
    used: u64,
    reserved: u64,
    claim: Option<Claim>,
    /// The record of the file being written, and how much of that is missing.
    open: Option<(Vec<u8>, u64)>,
}

impl Quarantine {
    /// The most bytes in a quarantine.
    pub const CAPACITY: u64 = 1 << 30;

    /// The quarantine in `folder`, which is made when the first file is withheld.
    pub fn at(folder: &Path) -> Self {
        Self {
            folder: folder.join(FORMAT_FOLDER),
            capacity: Self::CAPACITY,
            is_on_node: false,
        }
    }

    pub fn on_node(folder: &Path) -> Self {
        Self {
            is_on_node: true,
            ..Self::at(folder)
        }
    }

    /// Removes the oldest runs until `is_enough` says so, or none is left.
    pub fn shed_until(&self, is_enough: impl Fn() -> io::Result<bool>) -> io::Result<()> {
        for run in self.sizes()?.into_keys() {
            if is_enough()? {
                break;
            }
            self.remove(run)?;
            tracing::warn!(%run, "removed a run's withheld files to make room");
        }
        Ok(())
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// The quarantine of this user's local runs, if the user has a folder for state.
    pub fn of_user() -> Option<Self> {
        Some(Self::at(&Self::state_of_user()?.join("quarantine")))
    }

    /// Stockade's part of this user's folder for state.
    pub(crate) fn state_of_user() -> Option<PathBuf> {
        let folder = |name| {
            std::env::var_os(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let state =
            folder("XDG_STATE_HOME").or_else(|| Some(folder("HOME")?.join(".local/state")))?;
        Some(state.join("stockade"))
    }

    /// The runs that have files here, oldest first.
    pub fn runs(&self) -> io::Result<Vec<QuarantinedRun>> {
        let mut runs = Vec::new();
        for run in self.sizes()?.into_keys() {
            let (files, bytes) = self.records(run)?.fold((0, 0), |(files, bytes), record| {
                (files + 1, bytes + record.output.bytes)
            });
            runs.extend((files > 0).then_some(QuarantinedRun { run, files, bytes }));
        }
        Ok(runs)
    }

    /// The files of one run.
    pub fn files(&self, run: RunId) -> io::Result<Vec<Output>> {
        Ok(self.records(run)?.map(|record| record.output).collect())
    }

    /// The latest content of an output, or with `patch` of a file's part of the patch.
    pub fn open(&self, run: RunId, path: &str, patch: bool) -> io::Result<Option<Take<File>>> {
        let found = self
            .records(run)?
            .filter(|Record { output, .. }| output.path == path && output.patch == patch)
            .last();
        let Some(Record { offset, output }) = found else {
            return Ok(None);
        };
        let mut data = File::open(self.path(run, "data"))?;
        data.seek(SeekFrom::Start(offset))?;
        Ok(Some(data.take(output.bytes)))
    }

    /// An open sandbox comes back for each file that is read, and goes on within its share.
    pub(super) fn intake(&self, run: RunId) -> io::Result<Intake> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)?;
        let create = |extension| {
            OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(self.path(run, extension))
        };
        let (mut data, mut index) = (create("data")?, create("index")?);
        let ends = self
            .records(run)?
            .map(|record| record.offset + record.output.bytes);
        let content = data.seek(SeekFrom::Start(ends.max().unwrap_or(0)))?;
        Ok(Intake {
            quarantine: self.clone(),
            run,
            used: content + index.seek(SeekFrom::End(0))?,
            reserved: data.metadata()?.len(),
            claim: self.is_on_node.then(|| Claim::on(&self.folder)),
            data,
            index,
            open: None,
        })
    }

    /// A line that a crash cut short is passed over.
    fn records(&self, run: RunId) -> io::Result<impl Iterator<Item = Record>> {
        let index = if_present(File::open(self.path(run, "index")))?;
        let lines = index
            .into_iter()
            .flat_map(|index| BufReader::new(index).lines().map_while(Result::ok));
        Ok(lines.filter_map(|line| serde_json::from_str(&line).ok()))
    }

    /// The room that each run has taken, which is the length of its data file.
    fn sizes(&self) -> io::Result<BTreeMap<RunId, u64>> {
        let mut sizes = BTreeMap::new();
        for entry in if_present(fs::read_dir(&self.folder))?
            .into_iter()
            .flatten()
        {
            let entry = entry?;
            let run = entry
                .file_name()
                .to_str()
                .and_then(|name| name.strip_suffix(".data")?.parse::<RunId>().ok());
            sizes.extend(run.zip(if_present(entry.metadata())?.map(|found| found.len())));
        }
        Ok(sizes)
    }

    /// The most bytes that it may have now that it has `held`. It grows to half of the room that a
    /// node has for callers' files, and leaves the other half to uploads.
    fn present_capacity(&self, held: u64) -> io::Result<u64> {
        if !self.is_on_node {
            return Ok(self.capacity);
        }
        Ok(match Disk::of(&self.folder)?.spare().bytes {
            // Removing old runs might not help, and they would be lost for nothing.
            0 => 0,
            spare => self.capacity.min(held.max(held.midpoint(spare))),
        })
    }

    fn remove(&self, run: RunId) -> io::Result<()> {
        if_present(fs::remove_file(self.path(run, "index")))?;
        if_present(fs::remove_file(self.path(run, "data"))).map(drop)
    }

    fn path(&self, run: RunId, extension: &str) -> PathBuf {
        self.folder.join(format!("{run}.{extension}"))
    }
}

impl Intake {
    /// Starts a file, unless this run has used its share or the node has no room for it.
    pub(super) fn begin(&mut self, output: Output) -> io::Result<bool> {
        let bytes = output.bytes;
        let mut record = serde_json::to_vec(&Record {
            offset: self.data.stream_position()?,
            output,
        })?;
        record.push(b'\n');
        let used = self
            .used
            .saturating_add(bytes)
            .saturating_add(record.len() as u64);
        if used > self.quarantine.capacity / RUN_SHARE {
            return Ok(false);
        }
        if used > self.reserved && !self.reserve(used)? {
            return Ok(false);
        }
        if let Some(claim) = &mut self.claim {
            claim.hold(Space::of_bytes(used - self.used))?;
        }
        (self.used, self.open) = (used, Some((record, bytes)));
        Ok(true)
    }

    /// Adds to the file that was begun. Its last byte makes it visible.
    pub(super) fn write(&mut self, data: &[u8]) -> io::Result<()> {
        let Some((record, missing)) = self.open.take() else {
            return Ok(());
        };
        let mut write = || self.data.write_all(data);
        match &mut self.claim {
            Some(claim) => claim.spend(Space::of_bytes(data.len() as u64), write)?,
            None => write()?,
        }
        match missing.saturating_sub(data.len() as u64) {
            0 => self.index.write_all(&record)?,
            missing => self.open = Some((record, missing)),
        }
        Ok(())
    }

    /// On a node, puts the files and their names on the disk.
    pub(super) fn sync(&self) -> io::Result<()> {
        if !self.quarantine.is_on_node {
            return Ok(());
        }
        self.data.sync_data()?;
        self.index.sync_data()?;
        // The format's folder and the quarantine's own may be as new as the files.
        let mut folders = self.quarantine.folder.ancestors().take(3);
        folders.try_for_each(|folder| File::open(folder)?.sync_all())
    }

    /// Removes the oldest other runs until this one can have `used`, if that is within its share.
    fn reserve(&mut self, used: u64) -> io::Result<bool> {
        let quarantine = &self.quarantine;
        let lock = File::open(&quarantine.folder)?;
        lock.lock()?;
        let mut others = quarantine.sizes()?;
        let capacity = quarantine.present_capacity(others.values().sum())?;
        if used > capacity / RUN_SHARE {
            return Ok(false);
        }
        let bytes = used.next_multiple_of(quarantine.capacity / STEPS);
        others.retain(|run, size| *run != self.run && *size > 0);
        let mut total = bytes + others.values().sum::<u64>();
        while total > capacity
            && let Some((oldest, size)) = others.pop_first()
        {
            quarantine.remove(oldest)?;
            total -= size;
        }
        self.reserved = bytes;
        self.data.set_len(bytes).map(|()| true)
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        if self.reserved == 0 {
            let _ = self.quarantine.remove(self.run);
        }
    }
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAPACITY: u64 = 16 << 10;

    fn run(number: u8) -> RunId {
        format!("{number:026}").parse().unwrap()
    }

    fn output(path: &str, bytes: u64) -> Output {
        Output {
            path: path.into(),
            bytes,
            ..Output::default()
        }
    }

    #[test]
    fn only_whole_files_can_be_fetched() {
        let folder = tempfile::tempdir().unwrap();
        let quarantine = Quarantine::at(folder.path());
        assert!(quarantine.runs().unwrap().is_empty());
        let mut intake = quarantine.intake(run(1)).unwrap();
        for (path, chunks) in [
            ("a", &["one", "two"][..]),
            ("b", &["second"]),
            ("cut", &["sho"]),
        ] {
            assert!(intake.begin(output(path, 6)).unwrap());
            chunks
                .iter()
                .for_each(|chunk| intake.write(chunk.as_bytes()).unwrap());
        }
        let fetch = |path, patch| {
            quarantine
                .open(run(1), path, patch)
                .unwrap()
                .map(|file| io::read_to_string(file).unwrap())
        };
        assert_eq!(
            [fetch("a", false), fetch("b", false)],
            [Some("onetwo".into()), Some("second".into())]
        );
        assert_eq!([fetch("cut", false), fetch("a", true)], [None, None]);
    }

    #[test]
    fn the_oldest_runs_make_room_and_none_takes_more_than_its_share() {
        let folder = tempfile::tempdir().unwrap();
        let quarantine = Quarantine {
            capacity: CAPACITY,
            ..Quarantine::at(folder.path())
        };
        for number in 1..=9 {
            let mut intake = quarantine.intake(run(number)).unwrap();
            assert!(intake.begin(output("fits", 3500)).unwrap());
            intake.write(&[0; 3500]).unwrap();
            assert!(!intake.begin(output("does not", 3500)).unwrap());
            assert!(quarantine.sizes().unwrap().values().sum::<u64>() <= CAPACITY);
        }
        let kept: Vec<_> = quarantine
            .runs()
            .unwrap()
            .iter()
            .map(|kept| kept.run)
            .collect();
        assert_eq!(kept, [6, 7, 8, 9].map(run));
    }
}
