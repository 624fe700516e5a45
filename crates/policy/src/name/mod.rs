//! The names of things, each in the one normal form that policies and requests share.

mod finding;
mod host;
mod package;
mod path;
mod request_path;

pub use finding::FindingKind;
pub use host::{HostName, canonical_address};
pub use package::{PackageName, Registry};
pub use path::SandboxPath;
pub use request_path::RequestPath;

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
    PackageName,
    Registry,
    RequestPath,
    SandboxPath
);
