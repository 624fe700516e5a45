//! Compares `/workspace` with what it was.

use std::collections::BTreeSet;
use std::io::{self, Cursor, ErrorKind, Read};

use rustix::fs::FileType;
use stockade_protocol::transfer::{Entry, RelativePath, next_chunk};
use stockade_scan::{Finding, Kind, keeps_scripts};

use super::ignored::Ignored;
use super::layers::Layers;
use super::messages::{Item, Report};
use super::patch::{self, Blob, BlobKind};
use super::reporting::Collector;
use super::walk::{make_readable, too_deep};
use crate::files::excluded::Excluded;

/// Both versions of a changed file are held in memory, so neither may be larger.
const LARGEST_FILE: u64 = 32 << 20;

/// One thing as it was and as it is. Either may be absent.
type Versions<T> = [Option<T>; 2];

struct Comparison<'a> {
    collector: &'a mut Collector,
    ignored: Ignored,
    excluded: Excluded,
    /// The topmost layers of the original: those that no task has written.
    callers: &'a Layers,
}

pub(super) fn collect(
    collector: &mut Collector,
    original: &Layers,
    callers: &Layers,
    workspace: &Layers,
) -> io::Result<()> {
    Comparison {
        excluded: Excluded::new(&collector.orders.exclude)?,
        collector,
        callers,
        ignored: Ignored::new(original),
    }
    .folders(None, [Some(original), Some(workspace)], false)
}

impl Comparison<'_> {
    fn folders(
        &mut self,
        at: Option<&RelativePath>,
        folders: Versions<&Layers>,
        within_ignored: bool,
    ) -> io::Result<()> {
        let mut names = BTreeSet::new();
        for folder in folders.iter().flatten() {
            names.extend(folder.names()?);
        }
        self.ignored.enter(at, folders[1].or(folders[0]));
        // `git apply` refuses a whole patch that touches the repository itself.
        for name in names
            .iter()
            .filter(|name| !is_repository(name.as_encoded_bytes()))
        {
            let path = RelativePath::join(at, name)?;
            if self
                .collector
                .orders
                .hidden
                .iter()
                .all(|hidden| hidden != path.as_path())
            {
                self.entries(&path, folders, within_ignored)?;
            }
        }
        self.ignored.leave();
        Ok(())
    }

    /// A file may have become a folder, or the reverse, so each sort is compared on its own.
    fn entries(
        &mut self,
        path: &RelativePath,
        parents: Versions<&Layers>,
        within_ignored: bool,
    ) -> io::Result<()> {
        let [old, new] = parents.map(|parent| parent?.entry(path).transpose());
        let entries = [old.transpose()?, new.transpose()?];
        let of_kind = |kinds: &[FileType]| {
            entries
                .each_ref()
                .map(|entry| entry.as_ref().filter(|entry| kinds.contains(&entry.kind())))
        };
        let files = of_kind(&[FileType::RegularFile, FileType::Symlink]);
        for (versions, is_folder) in [(files, false), (of_kind(&[FileType::Directory]), true)] {
            if matches!(versions, [None, None])
                || matches!(versions, [Some(old), Some(new)] if !is_folder && is_untouched(old, new))
                || self.excluded.matches(path.as_path(), is_folder)
            {
                continue;
            }
            let ignored = within_ignored || self.ignored.matches(path, is_folder);
            if ignored && !(versions[0].is_some() && self.ignored.is_tracked(path, is_folder)) {
                continue;
            }
            let compared = if is_folder {
                self.subfolders(path, parents, versions, ignored)
            } else {
                self.files(path, versions)
            };
            match compared {
                // The input holds something of another user's. If that is a folder, the task could
                // not enter it either.
                Err(error) if error.kind() == ErrorKind::PermissionDenied && is_folder => {}
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.unfit(path, "a file that cannot be read".into())?
                }
                other => other?,
            }
        }
        Ok(())
    }

    fn subfolders(
        &mut self,
        path: &RelativePath,
        parents: Versions<&Layers>,
        versions: Versions<&Entry<'_>>,
        ignored: bool,
    ) -> io::Result<()> {
        if !path.has_room() {
            return self.unfit(path, too_deep());
        }
        self.make_readable(versions[1])?;
        let [old, new] = [versions[0].and(parents[0]), versions[1].and(parents[1])]
            .map(|parent| parent.map(|parent| parent.child(path)).transpose());
        self.folders(Some(path), [old?.as_ref(), new?.as_ref()], ignored)
    }

    fn make_readable(&self, entry: Option<&Entry<'_>>) -> io::Result<()> {
        entry
            .filter(|_| !self.collector.orders.live)
            .map_or(Ok(()), make_readable)
    }

    fn files(&mut self, path: &RelativePath, versions: Versions<&Entry<'_>>) -> io::Result<()> {
        self.make_readable(versions[1])?;
        if let [Some(old), Some(new)] = versions
            && is_same(old, new)?
        {
            return Ok(());
        }
        if versions
            .iter()
            .flatten()
            .any(|entry| entry.bytes() > LARGEST_FILE)
        {
            return self.unfit(
                path,
                format!(
                    "a file of more than {} MiB, too large for a patch",
                    LARGEST_FILE >> 20
                ),
            );
        }
        let [old, new] = versions.map(|entry| entry.map(blob).transpose());
        let (old, new) = (old?, new?);
        let text = patch::between(path.as_bytes(), old.as_ref(), new.as_ref())?;
        let mut item = Item::new(path.clone(), true, text.len() as u64);
        if !self.collector.reserve(item.bytes) {
            return self.collector.report(Report::TooLarge(item));
        }
        let findings = self.findings(path, old.as_ref(), new.as_ref(), &text);
        if let Some((old, new)) = old.zip(new)
            && findings.iter().any(|finding| finding.kind == Kind::Script)
        {
            item.keeps_scripts = old.kind != BlobKind::Link
                && self.callers.has_file(path)
                && keeps_scripts(path.as_bytes(), &old.content, &new.content);
        }
        self.collector
            .send(item, false, findings, Cursor::new(text))
    }

    /// Judges the file that applying the patch makes, and the lines that the patch itself shows.
    fn findings(
        &self,
        path: &RelativePath,
        old: Option<&Blob>,
        new: Option<&Blob>,
        text: &[u8],
    ) -> Vec<Finding> {
        let mut findings = match new {
            None => Vec::new(),
            Some(Blob {
                kind: BlobKind::Link,
                content,
            }) => self.collector.scanner.scan_link(path.as_bytes(), content),
            Some(Blob { kind, content }) => {
                self.collector
                    .scan(path, *kind == BlobKind::Executable, Cursor::new(content))
            }
        };
        if new.is_some_and(|new| writes_shell_script(path, old, new))
            && findings
                .iter()
                .all(|finding| finding.kind != Kind::Executable)
        {
            findings.push(Finding {
                kind: Kind::Executable,
                detail: "a script that is marked executable".into(),
                place: "mode".into(),
            });
        }
        if findings.iter().all(|finding| finding.kind != Kind::Secret) {
            let shown = self
                .collector
                .scan(path, false, Cursor::new(text))
                .into_iter()
                .find(|finding| finding.kind == Kind::Secret);
            findings.extend(shown.map(|finding| Finding {
                place: format!("patch > {}", finding.place),
                ..finding
            }));
        }
        findings
    }

    fn unfit(&mut self, path: &RelativePath, why: String) -> io::Result<()> {
        let item = Item::new(path.clone(), true, 0);
        self.collector.report(Report::Unfit(item, why))
    }
}

/// Whether the change puts new text into a file that a shell would run even without a `#!` line.
/// Unlike an output, a patched file keeps its execute bit. Some file systems give that bit to every
/// file, so the name or the old content must suggest a script too.
fn writes_shell_script(path: &RelativePath, old: Option<&Blob>, new: &Blob) -> bool {
    let is_named_as_script = path.as_path().extension().is_none_or(|extension| {
        ["sh", "bash", "ksh", "zsh"]
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
    });
    new.kind == BlobKind::Executable
        && old.is_none_or(|old| old.content != new.content)
        && (is_named_as_script || old.is_some_and(|old| old.content.starts_with(b"#!")))
}

/// Whether some file system would take `name` for `.git`.
fn is_repository(name: &[u8]) -> bool {
    name.split(|byte| b"\\:".contains(byte)).any(|part| {
        let part = String::from_utf8_lossy(part).to_ascii_lowercase();
        matches!(part.trim_end_matches(['.', ' ']), ".git" | "git~1")
    })
}

/// Whether both views show the same file of the input, so that it need not be read. A task cannot
/// set a change time. Overlays put the number of a layer into the high bits of an inode's.
fn is_untouched(old: &Entry<'_>, new: &Entry<'_>) -> bool {
    let [old, new] = [old.stat, new.stat].map(|stat| {
        (
            stat.st_ino as u32,
            stat.st_ctime,
            stat.st_ctime_nsec,
            stat.st_size,
            stat.st_mode,
        )
    });
    old == new
}

fn is_same(old: &Entry<'_>, new: &Entry<'_>) -> io::Result<bool> {
    if kind(old) != kind(new) || old.bytes() != new.bytes() {
        return Ok(false);
    }
    if kind(old) == BlobKind::Link {
        return Ok(old.link_target()? == new.link_target()?);
    }
    let (mut old_file, mut new_file) = (old.open_file()?, new.open_file()?);
    let (mut old_left, mut new_left) = (old.bytes(), new.bytes());
    while old_left > 0 {
        if next_chunk(&mut old_file, &mut old_left)? != next_chunk(&mut new_file, &mut new_left)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn kind(entry: &Entry<'_>) -> BlobKind {
    match entry.kind() {
        FileType::Symlink => BlobKind::Link,
        _ if entry.is_executable() => BlobKind::Executable,
        _ => BlobKind::Plain,
    }
}

fn blob(entry: &Entry<'_>) -> io::Result<Blob> {
    let mut content = Vec::new();
    match kind(entry) {
        BlobKind::Link => content = entry.link_target()?,
        _ => drop(entry.open_file()?.read_to_end(&mut content)?),
    }
    Ok(Blob {
        kind: kind(entry),
        content,
    })
}
