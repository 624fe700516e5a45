//! A backup's file, plain or encrypted.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    path::{Path, PathBuf},
};

use super::age::{self, Encryptor, Identity, Recipient};
use crate::error::{Context, Error, Result};

/// How `age --armor` starts a file.
const ARMOR: &[u8] = b"-----BEGIN AGE ENCRYPTED FILE-----";
const MAX_IDENTITY_BYTES: u64 = 1 << 20;

/// A backup that is being written.
pub(super) enum Sink {
    Plain(BufWriter<File>),
    Encrypted(Box<Encryptor<File>>),
}

impl Sink {
    /// Without a recipient, the backup is plain.
    pub(super) fn new(file: File, recipients: &[Recipient]) -> io::Result<Self> {
        Ok(match recipients {
            [] => Self::Plain(BufWriter::new(file)),
            _ => Self::Encrypted(Box::new(age::encrypt(file, recipients)?)),
        })
    }

    pub(super) fn finish(self) -> io::Result<()> {
        match self {
            Self::Plain(mut file) => file.flush(),
            Self::Encrypted(file) => file.finish().map(drop),
        }
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(file) => file,
            Self::Encrypted(file) => file,
        }
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush()
    }
}

/// A backup to read, with the keys that may open it.
pub(super) struct Source<'a> {
    pub(super) path: &'a Path,
    identities: Vec<Identity>,
}

impl<'a> Source<'a> {
    pub(super) fn new(path: &'a Path, identity_files: &[PathBuf]) -> Result<Self> {
        let mut identities = Vec::new();
        for file in identity_files {
            let text =
                File::open(file).and_then(|file| io::read_to_string(file.take(MAX_IDENTITY_BYTES)));
            let text = text.context(format_args!("cannot read {}", file.display()))?;
            identities.extend(Identity::parse_all(&text).ok_or_else(|| {
                Error::invalid(format_args!(
                    "{} is not a file of age's keys",
                    file.display()
                ))
                .hint("it must hold lines that start with AGE-SECRET-KEY-1, as `age-keygen` writes")
            })?);
        }
        Ok(Self { path, identities })
    }

    /// The plain text from its start. It is never written anywhere.
    pub(super) fn open(&self) -> Result<Box<dyn BufRead + Send>> {
        let name = self.path.display();
        let reading = format!("cannot read {name}");
        let mut file = BufReader::new(File::open(self.path).context(&reading)?);
        let start = file.fill_buf().context(&reading)?;
        let refusal = |why, hint| Err(Error::invalid(format_args!("{name} {why}")).hint(hint));
        if start.starts_with(ARMOR) {
            return refusal("is in age's armor", "decrypt it with `age --decrypt` first");
        }
        match (start.starts_with(age::MAGIC), self.identities.is_empty()) {
            (false, _) => Ok(Box::new(file)),
            (true, true) => refusal("is encrypted", "name your key's file with --identity"),
            (true, false) => match age::decrypt(file, &self.identities).context(&reading)? {
                Some(plain) => Ok(Box::new(BufReader::new(plain))),
                None => refusal(
                    "is not encrypted for any of these keys",
                    "use the key of a recipient that `stockade backup` was given",
                ),
            },
        }
    }
}
