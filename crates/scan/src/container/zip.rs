//! Zip archives, and the Office documents, wheels and jars that are made of them.

use std::io::{self, BufReader, Read, Seek};

use zip::ZipArchive;

use super::allowance::Allowance;
use super::inspection::{Inspection, Seekable};
use super::members::{LONGEST_PATH, Members};
use crate::detect::{Origin, Subject};
use crate::finding::Kind;

/// The directory is held in memory, so its size is limited. This is about 100,000 members.
const DIRECTORY_BYTES: u64 = 10 << 20;

const END_SIGNATURE: &[u8] = b"PK\x05\x06";
const END_RECORD_BYTES: usize = 22;

/// Whether a file ends as a zip archive does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ZipEnd {
    Absent,
    /// The signature of the end record is near the end, perhaps by chance.
    Possible,
    /// The end record and its comment end where the file does.
    Exact,
}

impl ZipEnd {
    pub(crate) fn of(tail: &[u8]) -> Self {
        if tail.len() < END_RECORD_BYTES {
            return Self::Absent;
        }
        let (_, near) = tail.split_at(
            tail.len()
                .saturating_sub(END_RECORD_BYTES + usize::from(u16::MAX)),
        );
        let record = memchr::memmem::find_iter(near, END_SIGNATURE)
            .last()
            .and_then(|at| near.get(at..));
        match record.and_then(|record| record.split_first_chunk::<END_RECORD_BYTES>()) {
            Some(([.., low, high], comment))
                if usize::from(u16::from_le_bytes([*low, *high])) == comment.len() =>
            {
                Self::Exact
            }
            Some(_) => Self::Possible,
            None => Self::Absent,
        }
    }
}

pub(crate) fn starts_like_zip(head: &[u8]) -> bool {
    head.starts_with(b"PK\x03\x04")
}

/// Whether `source` has a zip directory, be it too large to read.
pub(crate) fn opens_as_zip(source: &mut dyn Seekable) -> bool {
    open(source).map_or_else(
        |error| error.kind() == io::ErrorKind::Other,
        |archive| !archive.is_empty(),
    )
}

/// Has `inspection` judge every member.
pub(crate) fn zip(inspection: &mut Inspection<'_>, source: &mut dyn Seekable) -> io::Result<()> {
    let mut archive = open(source)?;
    // Some tools go by the directory and some by the members' own headers.
    if let Err(error) = archive.validate_header_consistency() {
        inspection.report(
            Kind::Opaque,
            &format!(
                "tools would unpack it differently: {}",
                crate::printable(error.to_string())
            ),
            "directory",
        );
    }
    let mut members = Members::default();
    for index in 0..archive.len() {
        let path = archive.by_index_data(index)?.name_raw().to_vec();
        inspection.within(&path, |inspection| {
            member(inspection, &mut members, &path, &mut archive, index)
        })?;
    }
    Ok(())
}

fn open(source: &mut dyn Seekable) -> io::Result<ZipArchive<impl Read + Seek>> {
    let directory = Allowance::new(DIRECTORY_BYTES, "its directory is too large");
    let archive = ZipArchive::new(directory.meter(BufReader::new(source)))?;
    directory.set(u64::MAX);
    Ok(archive)
}

fn member(
    inspection: &mut Inspection<'_>,
    members: &mut Members,
    path: &[u8],
    archive: &mut ZipArchive<impl Read + Seek>,
    index: usize,
) -> io::Result<()> {
    if archive.by_index_data(index)?.encrypted() {
        members.file(inspection, path);
        return Err(io::Error::other("it is encrypted"));
    }
    let mut file = archive.by_index(index)?;
    if file.is_symlink() {
        let mut target = Vec::new();
        file.take(LONGEST_PATH as u64).read_to_end(&mut target)?;
        members.link(inspection, path, &target, true);
    } else if file.is_dir() && file.size() == 0 {
        members.folder(inspection, path);
    } else {
        let name = members.file(inspection, path);
        let executable = file.unix_mode().is_some_and(|mode| mode & 0o111 != 0);
        let subject = Subject {
            name: &name,
            origin: Origin::Zip,
            executable,
        };
        inspection.member(subject, &mut inspection.expansion.meter(&mut file))?;
    }
    Ok(())
}
