//! Reads the arguments of a tool call.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bytes::Bytes;
use rmcp::model::JsonObject;
use serde::de::DeserializeOwned;
use serde_json::Value;
use stockade_client::not_started;
use stockade_protocol::Code;
use stockade_protocol::run::{RunResult, Status};

/// The arguments that put files in the workspace, unless a task has a parameter of that name.
pub(super) const INPUT_FILES: &str = "input_files";
pub(super) const INPUT_FILES_BASE64: &str = "input_files_base64";

/// All text files of one call, names included.
const MOST_TEXT_BYTES: usize = 256 << 10;
/// All its binary files.
pub(super) const MOST_BINARY_BYTES: usize = 8 << 20;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The error is the result of a call that has failed.
pub(super) type Outcome<T> = Result<T, Box<RunResult>>;
pub(super) type InputFiles = Vec<(String, Bytes)>;

pub(super) fn parse<T: DeserializeOwned>(arguments: JsonObject) -> Outcome<T> {
    serde_json::from_value(arguments.into()).map_err(invalid)
}

/// Takes the files out of the arguments. `is_param` says which names are the task's own.
pub(super) fn input_files(
    arguments: &mut JsonObject,
    is_param: impl Fn(&str) -> bool,
) -> Outcome<InputFiles> {
    let mut take = |name: &str| {
        let given = (!is_param(name)).then(|| arguments.remove(name)).flatten();
        serde_json::from_value::<Option<BTreeMap<String, String>>>(given.unwrap_or_default())
            .map(Option::unwrap_or_default)
            .map_err(|error| {
                invalid(format!(
                    "`{name}` must map each path to its content: {error}"
                ))
            })
    };
    let texts = take(INPUT_FILES)?.into_iter();
    let texts: InputFiles = texts.map(|(path, text)| (path, text.into())).collect();
    let binaries = take(INPUT_FILES_BASE64)?.into_iter();
    let binaries = binaries.map(|(path, text)| decode(&path, &text).map(|content| (path, content)));
    let binaries = binaries.collect::<Outcome<InputFiles>>()?;
    for (name, files, most) in [
        (INPUT_FILES, &texts, MOST_TEXT_BYTES),
        (INPUT_FILES_BASE64, &binaries, MOST_BINARY_BYTES),
    ] {
        let sizes = files
            .iter()
            .map(|(path, content)| path.len() + content.len());
        if sizes.sum::<usize>() > most {
            return Err(invalid(format!(
                "`{name}` holds more than {} KiB",
                most >> 10
            )));
        }
    }
    Ok([texts, binaries].concat())
}

/// The content of the file `path`. Tools that write base64 break it into lines.
pub(super) fn decode(path: &str, base64: &str) -> Outcome<Bytes> {
    match BASE64.decode(String::from_iter(base64.split_ascii_whitespace())) {
        Ok(content) if content.len() <= MOST_BINARY_BYTES => Ok(content.into()),
        Ok(_) => Err(invalid(format!(
            "{path:?} has more than {} MiB",
            MOST_BINARY_BYTES >> 20
        ))),
        Err(error) => Err(invalid(format!(
            "the content of {path:?} is not base64: {error}"
        ))),
    }
}

/// The policy checks the values. A null stands for one that was left out.
pub(super) fn params(arguments: JsonObject) -> Outcome<BTreeMap<String, String>> {
    let given = arguments.into_iter().filter(|(_, value)| !value.is_null());
    given
        .map(|(name, value)| match value {
            Value::String(text) => Ok((name, text)),
            Value::Number(_) | Value::Bool(_) => Ok((name, value.to_string())),
            _ => Err(invalid(format!(
                "parameter {name:?} takes one value, and no list or object"
            ))),
        })
        .collect()
}

pub(super) fn invalid(message: impl std::fmt::Display) -> Box<RunResult> {
    not_started(Status::Invalid, Code::Invalid.problem(message)).into()
}
