//! Released files, kept in memory so that the client can read them as resources.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rmcp::model::{Resource, ResourceContents};

/// A larger file is no resource.
pub(super) const LARGEST_BYTES: u64 = 16 << 20;
/// Beyond either of these, the oldest files are dropped.
pub(super) const MOST_BYTES: usize = 128 << 20;
const MOST_FILES: usize = 1000;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

#[derive(Default)]
pub(super) struct Resources(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    /// Oldest first.
    files: VecDeque<KeptFile>,
    bytes: usize,
    /// How many there have been. Each version of a file has a URI of its own.
    count: u64,
}

#[derive(Clone)]
pub(super) struct KeptFile {
    pub(super) uri: String,
    pub(super) content: Bytes,
    path: String,
}

impl Resources {
    pub(super) fn add(&self, path: &str, content: Bytes) -> KeptFile {
        let mut kept = self.kept();
        kept.count += 1;
        kept.bytes += content.len();
        let file = KeptFile {
            uri: format!(
                "stockade://files/{}/{}",
                kept.count,
                utf8_percent_encode(path, ESCAPED)
            ),
            content,
            path: path.to_owned(),
        };
        kept.files.push_back(file.clone());
        while (kept.bytes > MOST_BYTES || kept.files.len() > MOST_FILES)
            && let Some(oldest) = kept.files.pop_front()
        {
            kept.bytes -= oldest.content.len();
        }
        file
    }

    pub(super) fn list(&self) -> Vec<Resource> {
        self.kept().files.iter().map(KeptFile::link).collect()
    }

    pub(super) fn find(&self, uri: &str) -> Option<KeptFile> {
        self.kept()
            .files
            .iter()
            .find(|file| file.uri == uri)
            .cloned()
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl KeptFile {
    pub(super) fn link(&self) -> Resource {
        Resource::new(&self.uri, &self.path)
            .with_mime_type(self.media_type())
            .with_size(self.content.len() as u64)
    }

    pub(super) fn contents(&self) -> ResourceContents {
        let contents = match self.text() {
            Some(text) => ResourceContents::text(text, &self.uri),
            None => ResourceContents::blob(self.base64(), &self.uri),
        };
        contents.with_mime_type(self.media_type())
    }

    pub(super) fn base64(&self) -> String {
        BASE64_STANDARD.encode(&self.content)
    }

    /// A PDF may be all ASCII, and is still nothing to read as text.
    pub(super) fn text(&self) -> Option<&str> {
        let text = str::from_utf8(&self.content).ok()?;
        (!text.contains('\0') && !text.starts_with("%PDF-")).then_some(text)
    }

    /// Judges by the content, since the task chooses the name.
    pub(super) fn image_type(&self) -> Option<&'static str> {
        match &*self.content {
            [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
            [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
            [b'R', b'I', b'F', b'F', _, _, _, _, kind @ ..] if kind.starts_with(b"WEBP") => {
                Some("image/webp")
            }
            _ => None,
        }
    }

    fn media_type(&self) -> &'static str {
        let by_name = mime_guess::from_path(&self.path).first_raw();
        // A host would hand a false image to its model, whose API refuses the whole request.
        let by_name = by_name
            .filter(|kind| !["image/png", "image/jpeg", "image/gif", "image/webp"].contains(kind));
        match self.text() {
            _ if self.content.starts_with(b"PAR1") => "application/vnd.apache.parquet",
            // The names of source files mislead: `.ts` is registered as a video.
            Some(_) => by_name
                .filter(|kind| {
                    kind.starts_with("text/") || kind.ends_with("json") || kind.ends_with("xml")
                })
                .unwrap_or("text/plain"),
            None => self
                .image_type()
                .or(by_name)
                .unwrap_or("application/octet-stream"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_files_make_room() {
        let (resources, large) = (Resources::default(), Bytes::from(vec![0; MOST_BYTES / 2]));
        let [first, second, third] = [(); 3].map(|()| resources.add("a b?.bin", large.clone()).uri);
        assert_eq!(first, "stockade://files/1/a%20b%3F.bin");
        assert!(resources.find(&first).is_none());
        assert!(resources.find(&second).is_some() && resources.find(&third).is_some());
    }
}
