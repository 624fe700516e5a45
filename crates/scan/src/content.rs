//! Slides a window over one file's bytes and shows it to the detectors.

use std::io::{self, Read};

use crate::detect::{self, Detector, Marks, Subject, Window};
use crate::finding::Finding;
use crate::secret::Secrets;
use crate::utf16::Utf16;

/// How many bytes are judged at a time.
pub(crate) const STRIDE: usize = 256 * 1024;

/// How far detectors can see past the bytes they judge: twice the longest formula of Excel.
pub(crate) const LOOKAHEAD: usize = 16 * 1024;

/// How far they can see back. With the lookahead, this spans the longest comment of a zip archive.
const LOOKBEHIND: usize = 49 * 1024;

/// A reader that inspects all that is read through it.
pub(crate) struct Inspected<'a, R> {
    source: R,
    raw: Reading<'a>,
    decoded: Option<(Utf16, Reading<'a>)>,
    /// How much [`Self::drain`] reads at a time. A small file is not worth zeroing a large buffer.
    read_size: usize,
}

/// The file in one encoding.
struct Reading<'a> {
    subject: Subject<'a>,
    secrets: &'a Secrets,
    /// Chosen when the first window is full.
    detectors: Vec<Box<dyn Detector>>,
    buffer: Vec<u8>,
    /// How much of `buffer` has been judged, and is kept only to look back at.
    judged: usize,
    bytes_before: u64,
    /// Counted only in text.
    lines_before: Option<usize>,
    findings: Vec<Finding>,
}

impl<'a, R: Read> Inspected<'a, R> {
    /// `head` is a copy of the first bytes that `source` will give.
    pub(crate) fn new(source: R, head: &[u8], subject: Subject<'a>, secrets: &'a Secrets) -> Self {
        let decoded = Utf16::detect(head).map(|decoder| (decoder, Reading::new(subject, secrets)));
        Self {
            source,
            raw: Reading::new(subject, secrets),
            decoded,
            read_size: head.len().clamp(256, 32 * 1024),
        }
    }

    /// Reads whatever is left.
    pub(crate) fn drain(&mut self) -> io::Result<()> {
        let mut buffer = vec![0; self.read_size];
        while self.read(&mut buffer)? > 0 {}
        Ok(())
    }

    /// The last bytes read: all of them, or at least 65 KiB.
    pub(crate) fn tail(&self) -> &[u8] {
        &self.raw.buffer
    }

    /// Judges the last bytes, and returns the first finding of each kind in each encoding.
    pub(crate) fn finish(self) -> impl Iterator<Item = Finding> {
        let readings = self
            .decoded
            .map(|(_, reading)| reading)
            .into_iter()
            .chain([self.raw]);
        readings.flat_map(|mut reading| {
            reading.judge(reading.buffer.len());
            reading.findings
        })
    }
}

impl<R: Read> Read for Inspected<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        let bytes = buffer.get(..length).unwrap_or_default();
        self.raw.push(bytes);
        if let Some((decoder, reading)) = &mut self.decoded {
            reading.push(decoder.decode(bytes)?.as_bytes());
        }
        Ok(length)
    }
}

impl<'a> Reading<'a> {
    fn new(subject: Subject<'a>, secrets: &'a Secrets) -> Self {
        Self {
            subject,
            secrets,
            detectors: Vec::new(),
            buffer: Vec::new(),
            judged: 0,
            bytes_before: 0,
            lines_before: None,
            findings: Vec::new(),
        }
    }

    fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() < STRIDE {
            // Asking for the longest spelling compiles the secrets, which a tiny file never needs.
            return;
        }
        let lookahead = LOOKAHEAD.max(self.secrets.longest_spelling());
        if self.buffer.len() >= STRIDE + lookahead {
            let end = self.buffer.len() - lookahead;
            self.judge(end);
            self.forget(end - LOOKBEHIND);
        }
    }

    fn judge(&mut self, end: usize) {
        if self.detectors.is_empty() {
            self.detectors = detect::choose(self.subject, &self.buffer, self.secrets);
            self.lines_before = detect::is_text(&self.buffer).then_some(0);
        }
        let window = Window {
            text: &self.buffer,
            fresh: self.judged..end,
        };
        let mut marks = Marks::default();
        for detector in &mut self.detectors {
            detector.inspect(&window, &mut marks);
        }
        for mark in marks {
            if self
                .findings
                .iter()
                .all(|finding| finding.kind != mark.kind)
            {
                let position = match self.lines_before {
                    Some(lines) => format!("line {}", lines + self.lines_until(mark.at) + 1),
                    None => format!("byte {}", self.bytes_before + mark.at as u64),
                };
                let place = match mark.within {
                    Some(within) => format!("{position}, {within}"),
                    None => position,
                };
                self.findings.push(Finding {
                    kind: mark.kind,
                    detail: mark.detail,
                    place,
                });
            }
        }
    }

    fn forget(&mut self, length: usize) {
        self.lines_before = self
            .lines_before
            .map(|lines| lines + self.lines_until(length));
        self.bytes_before += length as u64;
        self.buffer.drain(..length);
        self.judged = LOOKBEHIND;
    }

    fn lines_until(&self, end: usize) -> usize {
        memchr::memchr_iter(b'\n', self.buffer.get(..end).unwrap_or_default()).count()
    }
}
