//! Stores what the unpacker reports. It makes only plain files, under names of its own, so even an
//! unpacker that a layer has taken over can do no more than a layer could.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::Mode;
use stockade_policy::ImageDigest;
use stockade_protocol::{Code, Problem};
use stockade_switches::{Guard, is_on};

use super::report::{self, CHUNK, Kind, Member, Report};
use super::{BLOCK, FILES, LONGEST_NAME, LONGEST_PATH, MEMBERS, Spend, too_large};
use crate::digest;
use crate::error::{Result, disk, quote, refused};

const MOST_MEMBERS: usize = 1_000_000;

/// Fills `folder` with a layer of up to `most_bytes`. Returns the digest of its uncompressed bytes.
pub(crate) fn receive(
    reports: impl Read,
    folder: &Path,
    most_bytes: u64,
    spend: Spend<'_>,
) -> Result<ImageDigest> {
    let mut reports = Reports {
        from: BufReader::with_capacity(2 * CHUNK, reports),
        most_bytes,
    };
    let files = folder.join(FILES);
    fs::create_dir(&files).map_err(disk)?;
    let mut members = BufWriter::new(File::create_new(folder.join(MEMBERS)).map_err(disk)?);
    let mut total = 0_u64;
    for position in 0..=MOST_MEMBERS {
        let member = match reports.next()? {
            Report::Member(member) => checked(member)?,
            Report::End(hash) => {
                members.flush().map_err(disk)?;
                return digest::from_raw(&hash);
            }
            _ => return Err(broke_off()),
        };
        total = total.saturating_add(cost(&member));
        if total > most_bytes {
            return Err(too_large(most_bytes));
        }
        spend(cost(&member))?;
        if let Kind::File(size) = member.kind {
            let file = File::create_new(files.join(position.to_string())).map_err(disk)?;
            reports.fill(&file, size)?;
            rustix::fs::fchmod(&file, Mode::from_raw_mode(member.mode)).map_err(disk)?;
            rustix::fs::futimens(&file, &member.modified.for_kernel()).map_err(disk)?;
        }
        report::write(&mut members, &member).map_err(disk)?;
    }
    Err(Code::TooLarge.problem("it has more than a million members"))
}

struct Reports<R> {
    from: R,
    most_bytes: u64,
}

impl<R: BufRead> Reports<R> {
    fn next(&mut self) -> Result<Report> {
        match report::read(&mut self.from) {
            Ok(Some(Report::Malformed(cause))) => Err(refused(format_args!(
                "it is not a valid tar archive: {}",
                cause.replace(char::is_control, " ")
            ))),
            Ok(Some(Report::TooLarge)) => Err(too_large(self.most_bytes)),
            Ok(Some(report)) => Ok(report),
            Ok(None) | Err(_) => Err(broke_off()),
        }
    }

    /// Zeros become holes.
    fn fill(&mut self, file: &File, size: u64) -> Result<()> {
        let (mut offset, mut buffer) = (0, Vec::new());
        while offset < size {
            let (count, has_data) = match self.next()? {
                Report::Data(count) => (count, true),
                Report::Zeros(count) => (count, false),
                _ => return Err(broke_off()),
            };
            if count == 0 || count > CHUNK || count as u64 > size - offset {
                return Err(broke_off());
            }
            if has_data {
                buffer.resize(count, 0);
                self.from.read_exact(&mut buffer).map_err(|_| broke_off())?;
                file.write_all_at(&buffer, offset).map_err(disk)?;
            }
            offset += count as u64;
        }
        file.set_len(size).map_err(disk)
    }
}

fn broke_off() -> Problem {
    Code::Unavailable.problem("its unpacker broke off")
}

/// What a member takes up in the layer's folder, at most.
fn cost(member: &Member) -> u64 {
    const REST_OF_A_RECORD: usize = 128;
    let (content, target) = match &member.kind {
        Kind::File(size) => (size.div_ceil(BLOCK).max(1).saturating_mul(BLOCK), 0),
        Kind::Symlink(target) | Kind::HardLink(target) => (0, target.len()),
        Kind::Folder | Kind::Special => (0, 0),
    };
    content.saturating_add((member.path.len() + target + REST_OF_A_RECORD) as u64)
}

/// The member with plain paths and no set-id bit. Its owner can always read it, and change a folder.
fn checked(member: Member) -> Result<Member> {
    let path = plain(&member.path)?;
    let (kind, mode) = match member.kind {
        Kind::Folder => (Kind::Folder, member.mode & 0o1777 | 0o700),
        _ if path.is_empty() => return Err(refused("it replaces the root folder")),
        Kind::HardLink(target) => (Kind::HardLink(plain(&target)?), 0),
        Kind::Symlink(target)
            if target.is_empty() || target.len() > LONGEST_PATH || target.contains(&0) =>
        {
            return Err(refused(format_args!(
                "its link {} has no valid target",
                quote(path)
            )));
        }
        kind if !is_on(Guard::LayerModes) => (kind, member.mode),
        kind => (kind, member.mode & 0o777 | 0o400),
    };
    Ok(Member {
        path,
        kind,
        mode,
        modified: member.modified,
    })
}

/// A path from the image's root, with one `/` between its names and none around them.
fn plain(path: &[u8]) -> Result<Vec<u8>> {
    let names = path.split(|&byte| byte == b'/');
    let names: Vec<_> = names.filter(|name| !matches!(*name, b"" | b".")).collect();
    let cause = if names.contains(&b"..".as_slice()) {
        "holds `..`, which could lead out of the image"
    } else if path.contains(&0) {
        "holds a zero byte"
    } else if path.len() > LONGEST_PATH || names.iter().any(|name| name.len() > LONGEST_NAME) {
        "is too long"
    } else {
        return Ok(names.join(&b'/'));
    };
    Err(refused(format_args!("the path {} {cause}", quote(path))))
}

#[cfg(test)]
mod tests {
    use super::super::report::Time;
    use super::*;

    #[test]
    fn an_unpacker_that_lies_is_cut_off() {
        let file = |path: &str, size| {
            Report::Member(Member {
                path: path.into(),
                kind: Kind::File(size),
                mode: 0o6755,
                modified: Time::default(),
            })
        };
        let end = || Report::End(vec![0; 32]);
        let outcome = |reports: &[Report]| {
            let (folder, mut bytes) = (tempfile::tempdir().unwrap(), Vec::new());
            for report in reports {
                report::write(&mut bytes, report).unwrap();
            }
            let received = receive(bytes.as_slice(), folder.path(), 1 << 20, &mut |_| Ok(()));
            received.map(drop).map_err(|problem| problem.code)
        };
        assert_eq!(outcome(&[file("a", 5), Report::Zeros(5), end()]), Ok(()));
        for (reports, code) in [
            (vec![file("a", 5), Report::Zeros(6)], Code::Unavailable),
            (vec![file("a", 5), Report::Zeros(0)], Code::Unavailable),
            (vec![file("a", 5)], Code::Unavailable),
            (vec![Report::Zeros(5)], Code::Unavailable),
            (vec![file("a", u64::MAX)], Code::TooLarge),
            (vec![file("../a", 0)], Code::Invalid),
        ] {
            let reports: Vec<_> = reports.into_iter().chain([end()]).collect();
            assert_eq!(outcome(&reports), Err(code), "{reports:?}");
        }
    }
}
