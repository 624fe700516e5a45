//! Cargo's sparse registry protocol. A crate is source and may run a build script, so none is
//! `binary`.

use http::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_policy::PackageName;
use tokio_util::sync::CancellationToken;

use super::checksum::Checksum;
use super::fetch::{Accept, Slot, unreadable};
use super::release_date;
use super::upstream::{Artifact, Upstream};
use crate::body::{Body, whole_response};
use crate::rejection::Rejection;
use crate::setup::TaskSetup;

/// Cargo reads this file in every folder above the project, and no variable replaces a source.
const CONFIG: &str = "/.cargo/config.toml";
const DOWNLOADS: &str = "-/crates/";
/// A second name for the index. Cargo refuses two sources with one URL, and a project may have
/// defined a source with the registry's own.
const REPLACEMENT: &str = "-/index/";

/// The index that cargo uses when nothing replaces it.
pub(super) fn default_index() -> &'static str {
    tame_index::CRATES_IO_HTTP_INDEX.trim_start_matches("sparse+")
}

pub(super) fn configure(upstream: &Upstream, setup: &mut TaskSetup) {
    setup.program_folders.insert(".cargo/bin");
    // Cargo comes here by itself, and some of its commands refuse a replaced registry.
    if upstream.base().as_str() == default_index() {
        return;
    }
    let index = json!(format!("sparse+{}{REPLACEMENT}", upstream.base()));
    let config = format!(
        "[source.crates-io]\nreplace-with = \"stockade\"\n\n[source.stockade]\nregistry = {index}\n"
    );
    setup.files.push((CONFIG, config.into_bytes()));
}

pub(super) async fn answer(
    upstream: &Upstream,
    path: &str,
    connection: &CancellationToken,
) -> Result<Option<Response<Body>>, Rejection> {
    let path = path.strip_prefix(REPLACEMENT).unwrap_or(path);
    if path == "config.json" {
        let config =
            json!({ "dl": format!("{}{DOWNLOADS}{{crate}}/{{version}}", upstream.base()) });
        return Ok(Some(whole_response(
            "application/json",
            config.to_string().into(),
        )));
    }
    if let Some((name, version)) = path
        .strip_prefix(DOWNLOADS)
        .and_then(|rest| rest.split_once('/'))
    {
        let package = upstream.package(name)?;
        let listed = async { Ok(list(upstream, &package, name).await?.0) };
        let artifact = upstream.artifact(&package, version, listed).await?;
        return upstream
            .download(&package, &artifact, connection)
            .await
            .map(Some);
    }
    let Some((_, name)) = path
        .rsplit_once('/')
        .filter(|(folder, name)| *folder == prefix(name))
    else {
        return Ok(None);
    };
    let package = upstream.package(name)?;
    let (listed, slot) = list(upstream, &package, name).await?;
    let lines = upstream
        .permitted(&package, listed)
        .await?
        .into_iter()
        .map(|(_, line)| line + "\n");
    Ok(Some(slot.respond(
        "text/plain",
        lines.collect::<String>().into_bytes(),
    )))
}

/// Each version with its line of the index, which tells `-` from `_` in the `spelling`.
async fn list(
    upstream: &Upstream,
    package: &PackageName,
    spelling: &str,
) -> Result<(Vec<(Artifact, String)>, Slot), Rejection> {
    #[derive(Deserialize)]
    struct Entry {
        name: String,
        vers: String,
        cksum: String,
        #[serde(default)]
        pubtime: Value,
    }
    let template = upstream
        .cargo_downloads
        .get_or_try_init(|| download_template(upstream))
        .await?;
    let spelling = spelling.to_ascii_lowercase();
    let url = upstream.url(&format!("{}/{spelling}", prefix(&spelling)))?;
    let document = upstream
        .fetcher
        .document(package, url, Accept::Listing("text/plain"))
        .await?;
    let artifact = |line: &str| {
        let Entry {
            name,
            vers,
            cksum,
            pubtime,
        } = serde_json::from_str(line).ok()?;
        let url = template
            .replace("{crate}", &name)
            .replace("{version}", &vers)
            .replace("{prefix}", &prefix(&name))
            .replace("{lowerprefix}", &prefix(&spelling))
            .replace("{sha256-checksum}", &cksum);
        let artifact = Artifact {
            key: vers.clone(),
            version: vers,
            binary: false,
            url: url.parse().ok()?,
            checksum: Checksum::sha256(&cksum),
            published: pubtime.as_str().and_then(release_date::parse),
        };
        name.eq_ignore_ascii_case(&spelling)
            .then(|| (artifact, line.to_owned()))
    };
    let listed = String::from_utf8_lossy(&document.bytes)
        .lines()
        .filter_map(artifact)
        .collect();
    Ok((listed, document.slot))
}

async fn download_template(upstream: &Upstream) -> Result<String, Rejection> {
    #[derive(Deserialize)]
    struct Config {
        dl: String,
    }
    let file = "config.json";
    let document = upstream
        .fetcher
        .document(
            file,
            upstream.url(file)?,
            Accept::Listing("application/json"),
        )
        .await?;
    let Config { dl } =
        serde_json::from_slice(&document.bytes).map_err(|error| unreadable(file, error))?;
    Ok(if dl.contains('{') {
        dl
    } else {
        format!(
            "{}/{{crate}}/{{version}}/download",
            dl.trim_end_matches('/')
        )
    })
}

/// The folder of a crate's file in the index.
fn prefix(name: &str) -> String {
    let part = |range| name.get(range).unwrap_or_default();
    match name.len() {
        length @ ..3 => length.to_string(),
        3 => format!("3/{}", part(0..1)),
        _ => format!("{}/{}", part(0..2), part(2..4)),
    }
}
