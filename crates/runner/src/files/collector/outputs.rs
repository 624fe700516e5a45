//! Goes through `/output`.

use std::io;

use rustix::fs::FileType;
use stockade_protocol::transfer::{Entry, Folder};

use super::messages::{Item, Report};
use super::reporting::Collector;
use super::walk::{make_readable, too_deep};

pub(super) fn collect(collector: &mut Collector, output: &Folder) -> io::Result<()> {
    let mut total = 0u64;
    output.walk(&mut |entry| {
        make_readable(entry)?;
        if entry.kind() == FileType::RegularFile {
            total = total.saturating_add(entry.bytes());
        }
        Ok(entry.path.has_room())
    })?;
    collector.report(Report::Total(total.min(collector.orders.room)))?;
    output.walk(&mut |entry| visit(collector, entry).map(|()| entry.path.has_room()))
}

fn visit(collector: &mut Collector, entry: &Entry<'_>) -> io::Result<()> {
    let item = |bytes| Item::new(entry.path.clone(), false, bytes);
    let unfit = |why: &str| Report::Unfit(item(0), why.to_owned());
    let report = match entry.kind() {
        FileType::RegularFile if collector.reserve(entry.bytes()) => {
            let file = entry.open_file()?;
            let findings = collector.scan(&entry.path, entry.is_executable(), &file);
            return collector.send(item(entry.bytes()), entry.is_executable(), findings, &file);
        }
        FileType::RegularFile => Report::TooLarge(item(entry.bytes())),
        FileType::Directory if !entry.path.has_room() => unfit(&too_deep()),
        FileType::Directory if entry.open_folder()?.names()?.is_empty() => {
            Report::EmptyFolder(entry.path.clone())
        }
        FileType::Directory => return Ok(()),
        FileType::Symlink => unfit("a symbolic link"),
        _ => unfit("a FIFO, socket or device"),
    };
    collector.report(report)
}
