//! Names that cannot lead out of a folder.

use std::ffi::OsStr;
use std::path::Path;
use std::{fmt, io};

use serde::{Deserialize, Serialize, Serializer};

const LONGEST_NAME: usize = 255;
const LONGEST_PATH: usize = 3840;

/// Bytes that are usually text. In JSON: a string if they are UTF-8, and otherwise numbers.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq)]
#[serde(from = "Spelling")]
pub struct ByteString(pub Vec<u8>);

#[derive(Deserialize)]
#[serde(untagged)]
enum Spelling {
    Text(String),
    Numbers(Vec<u8>),
}

impl From<Spelling> for ByteString {
    fn from(spelling: Spelling) -> Self {
        match spelling {
            Spelling::Text(text) => Self(text.into_bytes()),
            Spelling::Numbers(bytes) => Self(bytes),
        }
    }
}

impl Serialize for ByteString {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => self.0.serialize(serializer),
        }
    }
}

/// One or more plain names joined by `/`: none is empty, `.` or `..`.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(try_from = "ByteString")]
pub struct RelativePath(ByteString);

impl RelativePath {
    /// The most names in a path.
    pub const DEEPEST: usize = 128;

    /// Checks a path.
    pub fn new(path: impl Into<Vec<u8>>) -> io::Result<Self> {
        let path = Self(ByteString(path.into()));
        let is_plain =
            |name: &[u8]| !matches!(name, b"" | b"." | b"..") && name.len() <= LONGEST_NAME;
        let fault = if path.as_bytes().len() > LONGEST_PATH || path.names().count() > Self::DEEPEST
        {
            format!(
                "a path is longer than {LONGEST_PATH} bytes or {} names",
                Self::DEEPEST
            )
        } else if path.as_bytes().contains(&0) || !path.names().all(is_plain) {
            format!("{path} is not a plain relative path")
        } else {
            return Ok(path);
        };
        Err(io::Error::new(io::ErrorKind::InvalidFilename, fault))
    }

    /// The path of `name` in `folder`, or at the top.
    pub fn join(folder: Option<&Self>, name: &OsStr) -> io::Result<Self> {
        let parts: Vec<_> = folder
            .map(Self::as_bytes)
            .into_iter()
            .chain([name.as_encoded_bytes()])
            .collect();
        Self::new(parts.join(&b'/'))
    }

    /// Whether any name can be joined to this path.
    pub fn has_room(&self) -> bool {
        self.as_bytes().len() + LONGEST_NAME < LONGEST_PATH && self.names().count() < Self::DEEPEST
    }

    /// The exact bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0.0
    }

    /// The same, as a path.
    pub fn as_path(&self) -> &Path {
        Path::new(os_str(self.as_bytes()))
    }

    /// The last name.
    pub fn name(&self) -> &OsStr {
        os_str(self.names().next_back().unwrap_or_default())
    }

    fn names(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.as_bytes().split(|&byte| byte == b'/')
    }

    /// Puts this path before an error's message.
    pub fn blame(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{self}: {error}"))
    }
}

#[cfg(unix)]
fn os_str(bytes: &[u8]) -> &OsStr {
    std::os::unix::ffi::OsStrExt::from_bytes(bytes)
}

/// Windows has no names that are not text. No file may be called what stands for one here.
#[cfg(windows)]
fn os_str(bytes: &[u8]) -> &OsStr {
    OsStr::new(str::from_utf8(bytes).unwrap_or("<not UTF-8>"))
}

impl TryFrom<ByteString> for RelativePath {
    type Error = io::Error;

    fn try_from(bytes: ByteString) -> io::Result<Self> {
        Self::new(bytes.0)
    }
}

/// Quoted, with control characters escaped.
impl fmt::Display for RelativePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.as_path())
    }
}
