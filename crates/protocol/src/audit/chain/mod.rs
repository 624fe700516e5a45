//! The log as lines of JSON: records chained by SHA-256, and signed checkpoints.
//!
//! A record's hash covers the hash before it and the line's exact text, so verifying needs no
//! canonical form, and any version of Stockade can verify records with fields that it does not know.

mod report;
mod succession;

use std::{collections::VecDeque, fmt::Write, io};

use jiff::Timestamp;
use ring::{
    digest::{Context, SHA256},
    signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey},
};
use serde::{Deserialize, Serialize};

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

pub use self::report::is_report_signed;
pub use self::succession::{MAX_SUCCESSIONS, Succession};
use super::{Batch, Event};
use crate::blob::Blob;
use crate::bundle::KeyError;
use crate::frame::Message;

/// The version of records and checkpoints.
const FORMAT: u32 = 1;
/// A record came in a batch, and escapes make it at most six times as long.
const MAX_LINE_BYTES: u64 = 6 * Batch::MAX_BYTES as u64;
const HASH_FIELD: &str = ",\"hash\":\"";

/// An event in its place in the log.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Record {
    /// Counts from 1, without gaps.
    pub seq: u64,
    /// When the control plane stored it.
    pub logged: Timestamp,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
}

/// A place in the chain: after the record with this number and hash.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Position {
    /// The record's number; 0 before the first.
    pub seq: u64,
    /// Its hash in hex; empty before the first.
    pub hash: String,
}

impl Position {
    /// Moves on by one record, and returns its line.
    pub fn append(&mut self, event: Event, logged: Timestamp) -> serde_json::Result<String> {
        self.seq += 1;
        let mut line = safe_json(&Record {
            seq: self.seq,
            logged,
            event,
        })?;
        line.pop();
        self.hash = self.next_hash(&line);
        Ok(format!("{line}{HASH_FIELD}{}\"}}", self.hash))
    }

    /// The place after a record's line, on that line's own word.
    pub fn after(line: &str) -> Option<Self> {
        let seq = line
            .strip_prefix("{\"seq\":")?
            .split_once(',')?
            .0
            .parse()
            .ok()?;
        Some(Self {
            seq,
            hash: split(line)?.1.to_owned(),
        })
    }

    fn next_hash(&self, body: &str) -> String {
        let mut digest = Context::new(&SHA256);
        digest.update(self.hash.as_bytes());
        digest.update(body.as_bytes());
        hex::encode(digest.finish())
    }
}

fn split(line: &str) -> Option<(&str, &str)> {
    line.strip_suffix("\"}")?.rsplit_once(HASH_FIELD)
}

/// One line of JSON, with escapes also for what JSON lets pass and a terminal or editor acts on.
pub fn safe_json(value: &impl Serialize) -> serde_json::Result<String> {
    let json = serde_json::to_string(value)?;
    let acts =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if json.is_ascii() && !json.contains('\u{7f}') {
        return Ok(json);
    }
    Ok(json.chars().fold(String::new(), |mut safe, character| {
        match acts(character) {
            true => write!(safe, "\\u{:04x}", u32::from(character)).unwrap_or_default(),
            false => safe.push(character),
        }
        safe
    }))
}

/// What a checkpoint vouches for. The signature covers it, so a log cannot be cut at an inner one.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Claim {
    /// Retention has removed the records up to here.
    Start,
    /// The log passed through here.
    Inner,
    /// The log ended here.
    End,
}

/// The control plane's signed statement about a place in the chain.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    /// What it vouches for.
    pub checkpoint: Claim,
    format: u32,
    /// The place.
    pub at: Position,
    /// When it was signed.
    pub time: Timestamp,
    /// The Ed25519 public key, in hex.
    pub key: String,
    signature: Blob,
}

impl Checkpoint {
    /// Whether its own key signed it.
    pub fn is_signed(&self) -> bool {
        let key = UnparsedPublicKey::new(&ED25519, hex::decode(&self.key).unwrap_or_default());
        key.verify(self.message().as_bytes(), &self.signature.0)
            .is_ok()
    }

    fn message(&self) -> String {
        let claim = match self.checkpoint {
            Claim::Start => "start",
            Claim::Inner => "inner",
            Claim::End => "end",
        };
        let (Position { seq, hash }, time) = (&self.at, self.time);
        format!("stockade audit {} {claim} {seq} {hash} {time}", self.format)
    }
}

/// The key that signs checkpoints and evidence reports, and nothing else.
pub struct CheckpointKey(Ed25519KeyPair);

impl CheckpointKey {
    /// Loads a key in PKCS #8 form.
    pub fn load(pkcs8: &Blob) -> Result<Self, KeyError> {
        Ed25519KeyPair::from_pkcs8(&pkcs8.0)
            .map(Self)
            .or(Err(KeyError))
    }

    /// The public half, in hex.
    pub fn public(&self) -> String {
        hex::encode(self.0.public_key())
    }

    /// Vouches for a place, now.
    pub fn sign(&self, claim: Claim, at: Position) -> Checkpoint {
        let mut checkpoint = Checkpoint {
            checkpoint: claim,
            format: FORMAT,
            at,
            time: Timestamp::now(),
            key: self.public(),
            signature: Blob(Vec::new()),
        };
        checkpoint.signature.0 = self
            .0
            .sign(checkpoint.message().as_bytes())
            .as_ref()
            .to_vec();
        checkpoint
    }

    /// Names the key that signs the log after `at`.
    pub fn hand_over(&self, successor: &Self, at: Position) -> Succession {
        let mut succession = Succession {
            successor: successor.public(),
            at,
            time: Timestamp::now(),
            key: self.public(),
            signature: Blob(Vec::new()),
        };
        let signature = self.0.sign(succession.message().as_bytes());
        succession.signature.0 = signature.as_ref().to_vec();
        succession
    }
}

/// What is wrong with a log.
#[derive(Debug, Eq, PartialEq, thiserror::Error)]
pub enum Flaw {
    /// A record's text does not match its hash.
    #[error("record {0} has been edited")]
    Edited(u64),
    /// Numbers are missing, repeated or out of order.
    #[error("record {0} has been removed or moved")]
    Removed(u64),
    /// The closing checkpoint is missing.
    #[error("the log has been cut short after record {0}")]
    Truncated(u64),
    /// The hashes agree with each other, and not with a checkpoint.
    #[error("records up to {0} have been rewritten: they differ from what was signed")]
    Rewritten(u64),
    /// A checkpoint is not by the trusted key.
    #[error("the checkpoint at record {0} is not signed by the log's key")]
    Forged(u64),
    /// The log ends before a checkpoint that was saved earlier.
    #[error("the log ends at record {0}, and a saved checkpoint shows that it had reached {1}")]
    RolledBack(u64, u64),
    /// A line is neither a record nor a checkpoint, or stands where none may.
    #[error("the line after record {0} does not belong in the log")]
    Foreign(u64),
    /// The log was written by a later version of Stockade.
    #[error("the log has format {0}, and this release reads format {FORMAT}")]
    Format(u32),
}

/// A log in which nothing is wrong.
#[derive(Debug, Serialize)]
pub struct Verified {
    /// The number of records.
    pub records: u64,
    /// The records before them, which retention has removed.
    pub expired: u64,
    /// The saved checkpoints that the log was found to pass through. Others concern expired records.
    pub saved_checkpoints_met: usize,
    /// The closing checkpoint.
    pub end: Checkpoint,
}

/// Checks an export line by line, in constant memory.
pub struct Verifier {
    key: Option<String>,
    /// Highest first.
    saved: Vec<Checkpoint>,
    met: usize,
    /// Oldest first. Each is dropped once the log has passed through it.
    successions: VecDeque<Succession>,
    start: Option<u64>,
    position: Position,
    end: Option<Checkpoint>,
}

impl Verifier {
    /// Trusts `key` and those of the `saved` checkpoints, or with neither that of the log's first
    /// line. Each must be the log's key, or have handed over to it.
    pub fn new(key: Option<String>, mut saved: Vec<Checkpoint>) -> Result<Self, Flaw> {
        saved.sort_by_key(|checkpoint| std::cmp::Reverse(checkpoint.at.seq));
        for checkpoint in &saved {
            authenticate(checkpoint, &checkpoint.key)?;
        }
        Ok(Self {
            key,
            saved,
            met: 0,
            successions: VecDeque::new(),
            start: None,
            position: Position::default(),
            end: None,
        })
    }

    /// Checks a whole export. The outer error is that of reading it.
    pub async fn read(
        mut self,
        mut export: impl AsyncBufRead + Unpin,
    ) -> io::Result<Result<Verified, Flaw>> {
        let mut line = Vec::new();
        while (&mut export)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .await?
            > 0
        {
            match self.push(line.trim_ascii_end()) {
                Ok(()) => line.clear(),
                Err(_) if !line.ends_with(b"\n") && !line.ends_with(b"}") => {
                    return Ok(Err(Flaw::Truncated(self.position.seq)));
                }
                Err(flaw) => return Ok(Err(flaw)),
            }
        }
        Ok(self.finish())
    }

    /// Takes the next line, without its line break.
    pub fn push(&mut self, line: &[u8]) -> Result<(), Flaw> {
        let seq = self.position.seq;
        let line = str::from_utf8(line).or(Err(Flaw::Edited(seq + 1)))?;
        if self.end.is_some() {
            return Err(Flaw::Foreign(seq));
        }
        if line.starts_with("{\"successor\":") {
            return self.succession(serde_json::from_str(line).or(Err(Flaw::Foreign(seq)))?);
        }
        match line.starts_with("{\"checkpoint\":") {
            true => self.checkpoint(serde_json::from_str(line).or(Err(Flaw::Foreign(seq)))?),
            false => self.record(line),
        }?;
        let position = &self.position;
        while let Some(saved) = self.saved.pop_if(|saved| saved.at.seq <= position.seq) {
            if saved.at.seq == position.seq && saved.at != *position {
                return Err(Flaw::Rewritten(position.seq));
            }
            self.met += usize::from(saved.at == *position);
        }
        while let Some(passed) = self.successions.front()
            && passed.at.seq <= position.seq
        {
            if passed.at.seq == position.seq && passed.at != *position {
                return Err(Flaw::Rewritten(position.seq));
            }
            self.successions.pop_front();
        }
        Ok(())
    }

    /// Says whether the log was whole.
    pub fn finish(self) -> Result<Verified, Flaw> {
        let seq = self.position.seq;
        let (expired, end) = self.start.zip(self.end).ok_or(Flaw::Truncated(seq))?;
        let saved = self.saved.first().map(|saved| saved.at.seq);
        match saved.max(self.successions.back().map(|last| last.at.seq)) {
            Some(reached) => Err(Flaw::RolledBack(seq, reached)),
            None => Ok(Verified {
                records: seq - expired,
                expired,
                saved_checkpoints_met: self.met,
                end,
            }),
        }
    }

    fn record(&mut self, line: &str) -> Result<(), Flaw> {
        let expected = self.position.seq + 1;
        let (claimed, (body, _)) = Position::after(line)
            .zip(split(line))
            .ok_or(Flaw::Edited(expected))?;
        if self.start.is_none() || claimed.seq != expected {
            return Err(Flaw::Removed(expected));
        }
        if claimed.hash != self.position.next_hash(body) {
            return Err(Flaw::Edited(expected));
        }
        self.position = claimed;
        Ok(())
    }

    fn checkpoint(&mut self, checkpoint: Checkpoint) -> Result<(), Flaw> {
        if self.start.is_none() {
            self.key = Some(self.signer(&checkpoint)?);
        }
        authenticate(&checkpoint, self.key.as_deref().unwrap_or_default())?;
        let seq = self.position.seq;
        match (checkpoint.checkpoint, self.start) {
            (Claim::Start, None) => {
                self.start = Some(checkpoint.at.seq);
                self.position = checkpoint.at;
            }
            (Claim::Start, Some(_)) => return Err(Flaw::Foreign(seq)),
            (_, None) => return Err(Flaw::Removed(1)),
            _ if checkpoint.at.seq > seq => return Err(Flaw::Removed(seq + 1)),
            _ if checkpoint.at != self.position => return Err(Flaw::Rewritten(seq)),
            (Claim::Inner, _) => {}
            (Claim::End, _) => self.end = Some(checkpoint),
        }
        Ok(())
    }

    /// Successions stand before the log's start.
    fn succession(&mut self, succession: Succession) -> Result<(), Flaw> {
        if self.start.is_some() || self.successions.len() == MAX_SUCCESSIONS {
            return Err(Flaw::Foreign(self.position.seq));
        }
        if !succession.follows(self.successions.back()) {
            return Err(Flaw::Forged(succession.at.seq));
        }
        self.successions.push_back(succession);
        Ok(())
    }

    /// The key that must sign the log, if every trusted key leads to it.
    fn signer(&self, first: &Checkpoint) -> Result<String, Flaw> {
        let signer = (self.successions.back()).map_or(&first.key, |last| &last.successor);
        let signed_at = |key: &str, seq| {
            let covers = |succession: &Succession| succession.covers(key, seq);
            key.eq_ignore_ascii_case(signer) || self.successions.iter().any(covers)
        };
        let saved = self.saved.iter();
        let mut trusted = saved.clone().map(|saved| &saved.key).chain(&self.key);
        if !trusted.all(|key| signed_at(key, 0)) {
            return Err(Flaw::Forged(first.at.seq));
        }
        match saved
            .rev()
            .find(|saved| !signed_at(&saved.key, saved.at.seq))
        {
            Some(late) => Err(Flaw::Forged(late.at.seq)),
            None => Ok(signer.clone()),
        }
    }
}

fn authenticate(checkpoint: &Checkpoint, key: &str) -> Result<(), Flaw> {
    if !key.eq_ignore_ascii_case(&checkpoint.key) || !checkpoint.is_signed() {
        return Err(Flaw::Forged(checkpoint.at.seq));
    }
    match checkpoint.format {
        FORMAT => Ok(()),
        format => Err(Flaw::Format(format)),
    }
}

#[cfg(test)]
mod tests;
