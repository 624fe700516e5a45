//! Reads a project's page in the upstream's simple API, which is HTML or JSON.

use std::collections::BTreeMap;
use std::io;

use html5gum::{Token, Tokenizer};
use pep440_rs::Version;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;
use stockade_policy::{PackageName, Registry};
use url::Url;

use crate::gateway::checksum::Checksum;
use crate::gateway::fetch::{Accept, Slot, off_thread, unreadable};
use crate::gateway::release_date;
use crate::gateway::upstream::{Artifact, Upstream};
use crate::rejection::Rejection;

const ACCEPT: &str = "application/vnd.pypi.simple.v1+json, text/html;q=0.5";
pub(super) const WHEEL: &str = ".whl";
const SOURCES: [&str; 4] = [".tar.gz", ".zip", ".tar.bz2", ".tar.xz"];

/// The attributes of a link that are passed on.
const ATTRIBUTES: [&str; 4] = [
    "data-requires-python",
    "data-yanked",
    "data-core-metadata",
    "data-upload-time",
];

pub(super) type File = (Artifact, Link);

/// What a listing says about a file, besides its name.
#[derive(Clone)]
pub(super) struct Link {
    /// Such as `sha256=HEX`.
    pub(super) hash: Option<String>,
    pub(super) size: Option<u64>,
    pub(super) attributes: Vec<(&'static str, String)>,
}

impl Link {
    /// The attribute `data-NAME`.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        let mut attributes = self.attributes.iter();
        let (_, value) = attributes.find(|(key, _)| key.strip_prefix("data-") == Some(name))?;
        Some(value)
    }
}

pub(super) async fn list(
    upstream: &Upstream,
    package: &PackageName,
) -> Result<(Vec<File>, Slot), Rejection> {
    let url = upstream.url(&format!("{}/", package.name()))?;
    let document = upstream
        .fetcher
        .document(package, url, Accept::Listing(ACCEPT))
        .await?;
    let project = package.clone();
    let listed = off_thread(move || {
        let links = match document.bytes.trim_ascii_start().first() {
            Some(b'{') => json_links(&document.bytes)?,
            _ => html_links(&document.bytes),
        };
        let artifacts = links
            .into_iter()
            .filter_map(|(href, link)| artifact(&project, document.url.join(&href).ok()?, link));
        Ok((artifacts.collect(), document.slot))
    });
    listed.await.map_err(|error| unreadable(package, error))
}

/// Reads a link's version and kind from its file name. A file of another project is left out.
fn artifact(package: &PackageName, url: Url, mut link: Link) -> Option<File> {
    let file = percent_decode_str(url.path_segments()?.next_back()?)
        .decode_utf8()
        .ok()?
        .into_owned();
    let binary = file.ends_with(WHEEL);
    let stem = file.strip_suffix(WHEEL).or_else(|| source_stem(&file))?;
    let is_project =
        |name| PackageName::new(Registry::Pypi, name).is_ok_and(|name| name == *package);
    let mut splits = stem.match_indices('-').map(|(dash, _)| stem.split_at(dash));
    let rest = splits
        .find(|(name, _)| is_project(name))?
        .1
        .strip_prefix('-')?;
    let version = if binary {
        rest.split('-').next()?
    } else {
        rest
    }
    .to_owned();
    let plain = file
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.+!".contains(c));
    link.hash = link.hash.or(url.fragment().map(Into::into));
    let listed = link
        .hash
        .as_deref()
        .and_then(|hash| hash.strip_prefix("sha256="));
    let checksum = listed.and_then(Checksum::sha256);
    (plain && version.starts_with(|c: char| c.is_ascii_digit())).then_some((
        Artifact {
            key: file,
            version,
            binary,
            url,
            checksum,
            published: link.get("upload-time").and_then(release_date::parse),
        },
        link,
    ))
}

fn source_stem(file: &str) -> Option<&str> {
    SOURCES.iter().find_map(|suffix| file.strip_suffix(suffix))
}

fn json_links(bytes: &[u8]) -> io::Result<Vec<(String, Link)>> {
    #[derive(Deserialize)]
    struct Page {
        files: Vec<BTreeMap<String, Value>>,
    }
    let sha256 = |hashes: &Value| Some(format!("sha256={}", hashes.get("sha256")?.as_str()?));
    let link = |file: BTreeMap<String, Value>| {
        let attribute = |name: &'static str| match file.get(name.strip_prefix("data-")?)? {
            Value::String(text) => Some((name, text.clone())),
            Value::Bool(false) | Value::Null => None,
            other => Some((name, sha256(other).unwrap_or_else(|| "true".into()))),
        };
        let attributes = ATTRIBUTES.into_iter().filter_map(attribute).collect();
        Some((
            file.get("url")?.as_str()?.to_owned(),
            Link {
                hash: file.get("hashes").and_then(sha256),
                size: file.get("size").and_then(Value::as_u64),
                attributes,
            },
        ))
    };
    Ok(serde_json::from_slice::<Page>(bytes)?
        .files
        .into_iter()
        .filter_map(link)
        .collect())
}

fn html_links(html: &[u8]) -> Vec<(String, Link)> {
    let link = |token: Token| {
        let tag = match token {
            Token::StartTag(tag) if tag.name.as_slice() == b"a" => tag,
            _ => return None,
        };
        let value = |name: &str| {
            let value = tag.attributes.get(name.as_bytes())?;
            Some(String::from_utf8_lossy(value).into_owned())
        };
        let attributes = ATTRIBUTES
            .into_iter()
            .filter_map(|name| Some((name, value(name)?)))
            .collect();
        Some((
            value("href")?,
            Link {
                hash: None,
                size: None,
                attributes,
            },
        ))
    };
    Tokenizer::new(html).flatten().filter_map(link).collect()
}

/// The project that a file's name starts with. An old source archive's name may have any number of
/// dashes, so its version is taken to start at the last dash that a digit follows.
pub(super) fn project_of(file: &str) -> Option<&str> {
    if let Some(stem) = file.strip_suffix(WHEEL) {
        return stem.split('-').next();
    }
    let stem = source_stem(file)?;
    stem.rmatch_indices('-').find_map(|(dash, _)| {
        let (name, rest) = stem.split_at(dash);
        rest.as_bytes().get(1)?.is_ascii_digit().then_some(name)
    })
}

/// A wheel's name has `_` where its version has `-`.
pub(super) fn parse_version(text: &str) -> Option<Version> {
    text.replace('_', "-").parse().ok()
}

pub(super) fn same_version(a: &str, b: &str) -> bool {
    a == b || parse_version(a).is_some_and(|a| Some(a) == parse_version(b))
}

/// The highest version, preferring one that is neither yanked nor a prerelease.
pub(super) fn latest(files: &[File]) -> Option<&str> {
    let (highest, _) = files.iter().max_by_key(|(artifact, link)| {
        let version = parse_version(&artifact.version);
        let version = version.map(|version| (!version.any_prerelease(), version));
        (link.get("yanked").is_none(), version)
    })?;
    Some(&highest.version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_read_as_an_installer_would_read_them() {
        let links = html_links(
            b"<!-- <a href=old.zip> --><link href=style.css><a name=top>\
              <A HREF = 'a.zip?x=1&amp;y=2&copy=3' data-yanked\n\
              data-requires-python=\"&#62;=3,&#x3c;4\" onclick=run()>a</A><a href='cut",
        );
        let [(href, link)] = links.as_slice() else {
            panic!("{} links", links.len());
        };
        assert_eq!(href, "a.zip?x=1&y=2&copy=3");
        let expected = [
            ("data-requires-python", ">=3,<4".to_owned()),
            ("data-yanked", String::new()),
        ];
        assert_eq!(link.attributes, expected);
    }
}
