//! Tar archives.

use std::io::{self, Read};

use tar::{Archive, Entry, EntryType, Header};

use super::Allowance;
use super::members::Members;
use crate::detect::{Origin, Subject};
use crate::finding::Kind;
use crate::scanner::Inspection;

/// Long names and extended headers are held in memory, so those of one member are limited.
const HEADER_BYTES: u64 = 2 << 20;

/// Whether `head` starts with a header. The oldest format has no signature, only a checksum.
pub(super) fn is_tar(head: &[u8]) -> bool {
    let Some(block) = head.get(..512) else {
        return false;
    };
    let mut header = Header::from_byte_slice(block).clone();
    header.as_ustar().is_some()
        || header.as_gnu().is_some()
        || header.cksum().is_ok_and(|stated| {
            header.set_cksum();
            header.cksum().is_ok_and(|computed| computed == stated)
        })
}

pub(super) fn unpack(inspection: &mut Inspection<'_>, source: &mut dyn Read) -> io::Result<()> {
    let headers = Allowance::new(HEADER_BYTES, "a member's header is too large");
    let mut archive = Archive::new(headers.meter(source));
    // `tar --ignore-zeros` unpacks what follows the end marker.
    archive.set_ignore_zeros(true);
    let mut members = Members::default();
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path_bytes().into_owned();
        headers.set(u64::MAX);
        inspection.within(&path, |inspection| {
            member(inspection, &mut members, &path, &mut entry)
        })?;
        headers.set(HEADER_BYTES);
    }
    Ok(())
}

fn member(
    inspection: &mut Inspection<'_>,
    members: &mut Members,
    path: &[u8],
    entry: &mut Entry<'_, impl Read>,
) -> io::Result<()> {
    let kind = entry.header().entry_type();
    match kind {
        EntryType::Directory => members.folder(inspection, path),
        EntryType::Symlink | EntryType::Link => {
            members.link(
                inspection,
                path,
                &entry.link_name_bytes().unwrap_or_default(),
                kind.is_symlink(),
            );
        }
        EntryType::Char | EntryType::Block | EntryType::Fifo => {
            inspection.report(Kind::Opaque, "a device or a FIFO", "name")
        }
        _ => {
            if is_renamed(entry)? {
                inspection.report(
                    Kind::Opaque,
                    "a header that renames or rearranges members",
                    "name",
                );
            }
            let name = members.file(inspection, path);
            let executable = entry.header().mode().is_ok_and(|mode| mode & 0o111 != 0);
            let subject = Subject {
                name: &name,
                origin: Origin::Plain,
                executable,
            };
            return match kind {
                EntryType::GNUSparse => {
                    inspection.member(subject, &mut inspection.expansion.meter(entry))
                }
                _ => inspection.member(subject, entry),
            };
        }
    }
    Ok(())
}

/// Whether GNU tar would take a name from an extended header that the `tar` crate does not apply.
fn is_renamed(entry: &mut Entry<'_, impl Read>) -> io::Result<bool> {
    let global = entry.header().entry_type().is_pax_global_extensions();
    if global && entry.size() > HEADER_BYTES {
        return Ok(true);
    }
    let mut extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
    Ok(extensions.any(|extension| match extension.key_bytes() {
        b"path" | b"linkpath" | b"size" => global,
        key => key.starts_with(b"GNU.sparse."),
    }))
}
