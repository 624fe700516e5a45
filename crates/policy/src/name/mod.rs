//! The names of things, each in the one normal form that policies and requests share.

mod address;
mod bytes;
mod finding;
mod host;
mod image;
mod package;
mod path;
mod request_path;
mod team;
mod version;

pub(crate) use address::unreachable_ranges;
pub use address::{AddressClass, canonical_address, classify, is_metadata_name, unwrap_ipv4};
pub use bytes::escape_bytes;
pub(crate) use bytes::has_bare_nul;
pub use finding::FindingKind;
pub use host::HostName;
pub(crate) use image::image_registry;
pub use image::{ImageDigest, ImageName, ImageRef};
pub use package::{PackageName, Registry};
pub use path::SandboxPath;
pub(crate) use path::{check_exposable, kernel_folder};
pub use request_path::RequestPath;
pub(crate) use request_path::{decode_query, decode_segment};
pub use team::team_in_name;
pub(crate) use team::{
    TEAMS, check_team_name, qualified, split_team_file, team_folder, team_of_file,
};
use unicode_normalization::UnicodeNormalization;
pub(crate) use version::{Version, compare_versions};

use crate::invalid::{Invalid, quote};

/// Makes a name travel as its text, and be checked again when it arrives.
macro_rules! serde_as_string {
    ($($name:ident),*) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let parsed = String::deserialize(deserializer)?.parse::<Self>();
                parsed.map_err(|invalid| serde::de::Error::custom(invalid.with_hint()))
            }
        }
    )*};
}

serde_as_string!(
    FindingKind,
    HostName,
    ImageDigest,
    ImageName,
    ImageRef,
    PackageName,
    Registry,
    RequestPath,
    SandboxPath
);

/// Checks the name of a secret, a parameter or an environment variable.
pub(crate) fn check_variable_name(name: &str) -> Result<(), Invalid> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let starts_well = name.starts_with(|c: char| !c.is_ascii_digit());
    if starts_well && name.len() <= 128 && name.chars().all(allowed) {
        return Ok(());
    }
    Err(Invalid::new(
        format!("{} cannot be the name of a variable", quote(name)),
        "use up to 128 ASCII letters, digits and `_`, and do not start with a digit",
    ))
}

/// Unicode's composed form (NFC), so that `é` is one name however it was typed.
pub(crate) fn composed(name: &str) -> String {
    name.nfc().collect()
}

/// Checks that the kernel can hold this environment variable.
pub(crate) fn check_variable(name: &str, value: &str) -> Result<(), Invalid> {
    if name.is_empty() || name.contains(|c: char| c == '=' || c.is_control()) || has_bare_nul(value)
    {
        return Err(Invalid::new(
            format!("the variable {} cannot be set", quote(name)),
            "a name is not empty and has no `=` or control character, and a value has no NUL",
        ));
    }
    Ok(())
}
