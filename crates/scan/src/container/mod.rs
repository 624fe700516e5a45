//! Formats that hold other files, and the walk through them.

mod allowance;
mod inspection;
mod members;
mod mime;
mod pdf;
mod tar;
mod zip;

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::{GzDecoder, ZlibDecoder};

use self::inspection::Inspection;
pub(crate) use self::inspection::{inspect_file, inspect_link};
pub use self::tar::for_each_tar_member;
use crate::content::STRIDE;
use crate::detect::{self, Subject};
use crate::name::Name;

/// A container that is read front to back.
#[derive(Clone, Copy)]
pub(crate) enum Format {
    Gzip,
    Zlib,
    Tar,
    Pdf,
}

impl Format {
    pub(crate) fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            _ if tar::is_tar(head) => Some(Self::Tar),
            [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] if inflates(head) => Some(Self::Zlib),
            _ => detect::pdf::is_pdf(head).then_some(Self::Pdf),
        }
    }

    /// Has `inspection` judge everything that `source` holds.
    pub(crate) fn unpack(
        self,
        inspection: &mut Inspection<'_>,
        subject: Subject<'_>,
        source: &mut dyn Read,
    ) -> io::Result<()> {
        let mut source = BufReader::with_capacity(32 * 1024, source);
        let mut decoder: Box<dyn Read> = match self {
            Self::Tar => return tar::unpack(inspection, &mut source),
            Self::Pdf => return pdf::unpack(inspection, &mut source),
            Self::Gzip => Box::new(Gzip(Some(GzDecoder::new(source)))),
            Self::Zlib => Box::new(ZlibDecoder::new(source)),
        };
        let name = inspection.name(subject.name.decompressed().as_str().as_bytes());
        inspection.member(
            Subject {
                name: &name,
                ..subject
            },
            &mut inspection.expansion.meter(&mut decoder),
        )
    }
}

/// Whether some tool could find other files in this one.
pub(crate) fn may_hold_files(name: &Name, content: &[u8]) -> bool {
    let head = detect::first(content, STRIDE);
    Format::of(head).is_some()
        || mime::is_message(name, head)
        || zip::starts_like_zip(head)
        || detect::contains(content, b"PK\x05\x06")
}

/// Two bytes are a weak signature, and text can start with `x^`.
fn inflates(head: &[u8]) -> bool {
    io::copy(&mut ZlibDecoder::new(head).take(4096), &mut io::sink()).is_ok_and(|length| length > 0)
}

/// Reads one gzip member after another, and like `gzip` accepts zeros after the last.
struct Gzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let length = member.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let more = skip_zeros(member.get_mut())?;
            self.0 = self
                .0
                .take()
                .filter(|_| more)
                .map(|member| GzDecoder::new(member.into_inner()));
        }
        Ok(0)
    }
}

/// Returns whether anything follows the zeros.
fn skip_zeros(source: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let (zeros, rest) = detect::split_run(source.fill_buf()?, |byte| byte == 0);
        let (length, more) = (zeros.len(), !rest.is_empty());
        source.consume(length);
        if more || length == 0 {
            return Ok(more);
        }
    }
}
