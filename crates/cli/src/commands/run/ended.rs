//! A result with its streams, which are encoded only as they are printed.
//!
//! As text, base64 and JSON a stream takes several times its size, so none of those is held.

use std::fmt::{self, Write};

use base64::{display::Base64Display, prelude::BASE64_STANDARD};
use serde::ser::{Serialize, SerializeMap, Serializer};
use stockade_protocol::run::RunResult;

/// It serializes like [`RunResult::with_streams`] of its fields.
pub(crate) struct Ended {
    pub(crate) result: RunResult,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: Vec<u8>,
}

impl From<RunResult> for Ended {
    fn from(result: RunResult) -> Self {
        Self {
            result,
            stdout: Vec::new(),
            stderr: Vec::new(),
        }
    }
}

impl Serialize for Ended {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Every field is named, so that a new one cannot be left out.
        let RunResult {
            id,
            task,
            node,
            revision,
            status,
            exit_code,
            signal,
            message,
            problem,
            limits_hit,
            stdout: _,
            stderr: _,
            stdout_base64: _,
            stderr_base64: _,
            truncated,
            usage,
            denials,
            outputs,
            enforcement,
            snapshot,
            cell,
        } = &self.result;
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("id", id)?;
        object.serialize_entry("task", task)?;
        object.serialize_entry("node", node)?;
        object.serialize_entry("revision", revision)?;
        object.serialize_entry("status", status)?;
        object.serialize_entry("exit_code", exit_code)?;
        object.serialize_entry("signal", signal)?;
        object.serialize_entry("message", message)?;
        if let Some(problem) = problem {
            object.serialize_entry("problem", problem)?;
        }
        object.serialize_entry("limits_hit", limits_hit)?;
        object.serialize_entry("stdout", &format_args!("{}", lossy(&self.stdout)))?;
        object.serialize_entry("stderr", &format_args!("{}", lossy(&self.stderr)))?;
        for (name, bytes) in [
            ("stdout_base64", &self.stdout),
            ("stderr_base64", &self.stderr),
        ] {
            if str::from_utf8(bytes).is_err() {
                let base64 = Base64Display::new(bytes, &BASE64_STANDARD);
                object.serialize_entry(name, &format_args!("{base64}"))?;
            }
        }
        if *truncated {
            object.serialize_entry("truncated", truncated)?;
        }
        object.serialize_entry("usage", usage)?;
        object.serialize_entry("denials", denials)?;
        object.serialize_entry("outputs", outputs)?;
        object.serialize_entry("enforcement", enforcement)?;
        if let Some(snapshot) = snapshot {
            object.serialize_entry("snapshot", snapshot)?;
        }
        if let Some(cell) = cell {
            object.serialize_entry("cell", cell)?;
        }
        object.end()
    }
}

/// The text of [`String::from_utf8_lossy`], with no copy.
fn lossy(bytes: &[u8]) -> impl fmt::Display {
    fmt::from_fn(|formatter| {
        for chunk in bytes.utf8_chunks() {
            formatter.write_str(chunk.valid())?;
            if !chunk.invalid().is_empty() {
                formatter.write_char(char::REPLACEMENT_CHARACTER)?;
            }
        }
        Ok(())
    })
}
