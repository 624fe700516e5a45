//! Go's module proxy protocol, with the checksum database behind it. Go runs none of a module's
//! code while it downloads or builds it, so every module is `binary`.

use futures_util::{StreamExt, stream};
use http::Response;
use jiff::Timestamp;
use serde::Deserialize;
use stockade_policy::{Companion, PackageName};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::fetch::{Accept, Document, unreadable};
use super::release_date::time_in_info;
use super::upstream::{Artifact, Upstream};
use crate::body::{Body, whole_response};
use crate::rejection::{Rejection, malformed};
use crate::setup::TaskSetup;

const TEXT: &str = "text/plain; charset=utf-8";
const LONGEST_VERSION: usize = 128;
/// The versions in one list whose dates are fetched, and how many at a time.
const MOST_DATES: usize = 2000;
const DATES_AT_ONCE: usize = 4;

pub(super) fn configure(upstream: &Upstream, setup: &mut TaskSetup) {
    // With no `direct` after it, go never turns to a module's own host.
    setup.set("GOPROXY", upstream.base().as_str().trim_end_matches('/'));
    match &upstream.companion {
        // With no URL after the key, go asks its proxy for the database.
        Some(Companion::Checksums { key, except, .. }) => {
            setup.set("GOSUMDB", key);
            if let Some(patterns) = except {
                setup.set("GONOSUMDB", patterns);
            }
        }
        _ => setup.set("GOSUMDB", "off"),
    }
}

pub(super) async fn answer(
    upstream: &Upstream,
    path: &str,
    connection: &CancellationToken,
) -> Result<Option<Response<Body>>, Rejection> {
    let (module, asked) = match (path.strip_prefix("sumdb/"), path.split_once("/@")) {
        (Some(rest), _) => {
            let answer = checksums(upstream, rest).await;
            return answer.or_else(|rejection| Ok(Some(refuse(upstream, &rejection))));
        }
        (None, Some(parts)) => parts,
        (None, None) => return Ok(None),
    };
    let file = asked.strip_prefix("v/");
    let answer = match (asked, file.and_then(|file| file.rsplit_once('.'))) {
        ("v/list", _) => list(upstream, module).await,
        ("latest", _) => info(upstream, module, None).await,
        (_, Some((query, "info"))) => info(upstream, module, Some(query)).await,
        (_, Some((version, kind @ ("mod" | "zip")))) => {
            let answer = download(upstream, module, version, kind, connection).await;
            return answer
                .or_else(|rejection| Ok(refuse(upstream, &rejection)))
                .map(Some);
        }
        _ => return Ok(None),
    };
    let answer = answer.unwrap_or_else(|rejection| refuse_lookup(upstream, module, &rejection));
    Ok(Some(answer))
}

/// Go shows the body of an error only if it is plain text.
fn refuse(upstream: &Upstream, rejection: &Rejection) -> Response<Body> {
    upstream.task.gate.record_rejection(rejection);
    in_plain_text(rejection)
}

fn in_plain_text(rejection: &Rejection) -> Response<Body> {
    let mut response = whole_response(TEXT, (rejection.summary() + "\n").into());
    *response.status_mut() = rejection.response().status();
    response
}

/// To find the module of an import, go asks about each prefix of its path, and gives up at any
/// error but "not found". A mere prefix of a permitted module is not reported as a denial.
fn refuse_lookup(upstream: &Upstream, module: &str, rejection: &Rejection) -> Response<Body> {
    let mut response = match rejection {
        Rejection::Denied(denial) if !denial.is_forbid() && leads_to_a_module(upstream, module) => {
            in_plain_text(rejection)
        }
        Rejection::Denied(_) | Rejection::Malformed(_) => refuse(upstream, rejection),
        _ => return refuse(upstream, rejection),
    };
    *response.status_mut() = http::StatusCode::NOT_FOUND;
    response
}

/// Whether `escaped` is no permitted module itself, but the start of one's path.
fn leads_to_a_module(upstream: &Upstream, escaped: &str) -> bool {
    let (preview, prefix) = (upstream.task.gate.preview(), unescape(escaped));
    prefix.is_ok_and(|prefix| {
        let is_beneath = |package: &PackageName| {
            let rest = package.name().strip_prefix(&prefix);
            package.registry() == upstream.registry && rest.is_some_and(|r| r.starts_with('/'))
        };
        upstream.package(&prefix).is_err() && preview.named_packages().iter().any(is_beneath)
    })
}

async fn list(upstream: &Upstream, module: &str) -> Result<Response<Body>, Rejection> {
    let package = upstream.package(&unescape(module)?)?;
    let url = upstream.url(&format!("{module}/@v/list"))?;
    let document = upstream
        .fetcher
        .document(&package, url, Accept::Listing("text/plain"))
        .await?;
    // Each date needs a slot of its own, so none is held meanwhile.
    let Document { bytes, slot, .. } = document;
    let needs_dates = upstream.task.gate.preview().reads_age(&package);
    let slot = (!needs_dates).then_some(slot);
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.lines().filter_map(|line| {
        let version = line.split_whitespace().next().filter(|v| is_version(v))?;
        Some((line, version))
    });
    let lines: Vec<_> = lines.collect();
    let wanted = lines.iter().take(if needs_dates { MOST_DATES } else { 0 });
    let wanted: Vec<_> = wanted
        .map(|(_, version)| date(upstream, module, &package, version))
        .collect();
    let dates: Vec<_> = stream::iter(wanted).buffered(DATES_AT_ONCE).collect().await;
    let (preview, mut kept, mut denied) = (upstream.task.gate.preview(), String::new(), None);
    for (nth, (line, version)) in lines.into_iter().enumerate() {
        let preview = preview.of_release(dates.get(nth).copied().flatten());
        match preview.may_install_file(&package, version, true) {
            Ok(()) => kept.extend([line, "\n"]),
            Err(denial) => denied = Some(denial),
        }
        tokio::task::coop::consume_budget().await;
    }
    if let Some(denial) = denied.filter(|_| kept.is_empty()) {
        return Err(denial.into());
    }
    let slot = match slot {
        Some(slot) => slot,
        None => upstream.fetcher.slot(&package).await?,
    };
    Ok(slot.respond(TEXT, kept.into_bytes()))
}

/// When a version was published, if that matters and the proxy tells.
async fn date(
    upstream: &Upstream,
    module: &str,
    package: &PackageName,
    version: &str,
) -> Option<Timestamp> {
    if !upstream.needs_date(package, version, true) {
        return None;
    }
    let escape = |c: char| match c.is_ascii_uppercase() {
        true => format!("!{}", c.to_ascii_lowercase()),
        false => c.into(),
    };
    let escaped: String = version.chars().map(escape).collect();
    let url = upstream.url(&format!("{module}/@v/{escaped}.info")).ok()?;
    upstream
        .dates
        .in_info(&upstream.fetcher, package, url)
        .await
}

/// Resolves a version, a branch or a commit. With no query, the latest version.
async fn info(
    upstream: &Upstream,
    module: &str,
    query: Option<&str>,
) -> Result<Response<Body>, Rejection> {
    #[derive(Deserialize)]
    struct Info {
        #[serde(rename = "Version")]
        version: String,
    }
    let package = upstream.package(&unescape(module)?)?;
    let preview = upstream.task.gate.preview();
    let path = match query {
        None => format!("{module}/@latest"),
        Some(escaped) => {
            let query = unescape(escaped)?;
            if !is_version(&query) && !is_revision(&query) {
                return Err(not_a_version(&query));
            }
            // The query goes upstream, so a permit for some versions must cover its very text.
            preview.may_install_version(&package, &query, true)?;
            format!("{module}/@v/{escaped}.info")
        }
    };
    let accept = Accept::Listing("application/json");
    let document = upstream
        .fetcher
        .document(&package, upstream.url(&path)?, accept)
        .await?;
    let Info { version } =
        serde_json::from_slice(&document.bytes).map_err(|error| unreadable(&package, error))?;
    let preview = preview.of_release(time_in_info(&document.bytes));
    preview.may_install_file(&package, &version, true)?;
    Ok(document.slot.respond("application/json", document.bytes))
}

async fn download(
    upstream: &Upstream,
    module: &str,
    escaped: &str,
    kind: &str,
    connection: &CancellationToken,
) -> Result<Response<Body>, Rejection> {
    let (package, version) = module_at(upstream, module, escaped)?;
    let artifact = Artifact {
        key: format!("{version}.{kind}"),
        published: date(upstream, module, &package, &version).await,
        version,
        binary: true,
        url: upstream.url(&format!("{module}/@v/{escaped}.{kind}"))?,
        checksum: None,
    };
    upstream.download(&package, &artifact, connection).await
}

fn module_at(
    upstream: &Upstream,
    module: &str,
    version: &str,
) -> Result<(PackageName, String), Rejection> {
    let (package, version) = (upstream.package(&unescape(module)?)?, unescape(version)?);
    match is_version(&version) {
        true => Ok((package, version)),
        false => Err(not_a_version(&version)),
    }
}

/// Relays the registry's checksum database. Go verifies its signatures and proofs itself.
async fn checksums(upstream: &Upstream, path: &str) -> Result<Option<Response<Body>>, Rejection> {
    let named = match &upstream.companion {
        Some(Companion::Checksums { key, url, .. }) => key.split('+').next().zip(Some(url)),
        _ => None,
    };
    let asked = named.and_then(|(name, _)| path.strip_prefix(name)?.strip_prefix('/'));
    let (Some((name, url)), Some(asked)) = (named, asked) else {
        let problem = "the go registry's `sumdb` does not name this checksum database";
        return Err(Rejection::NotFound(problem.into()));
    };
    let lookup = asked.strip_prefix("lookup/");
    match (asked, lookup.and_then(|lookup| lookup.split_once('@'))) {
        ("supported", _) => return Ok(Some(whole_response(TEXT, Default::default()))),
        ("latest", _) => {}
        (_, Some((module, version))) => {
            let (package, version) = module_at(upstream, module, version)?;
            let preview = upstream.task.gate.preview();
            preview.may_install_version(&package, &version, true)?;
        }
        _ if is_tile(asked) => {}
        _ => return Ok(None),
    }
    let database = upstream
        .go_checksums
        .get_or_try_init(|| database(upstream, name, url.as_ref()))
        .await?;
    let url = format!("{}/{asked}", database.as_str().trim_end_matches('/'));
    let what = format!("{asked} in the checksum database");
    let document = upstream
        .fetcher
        .document(what, url.parse().map_err(malformed)?, Accept::File)
        .await?;
    Ok(Some(document.slot.respond(TEXT, document.bytes)))
}

/// Where go itself would look: at the given URL, or through a proxy that offers it, or by its name.
async fn database(upstream: &Upstream, name: &str, url: Option<&Url>) -> Result<Url, Rejection> {
    if let Some(url) = url {
        return Ok(url.clone());
    }
    let offer = upstream.url(&format!("sumdb/{name}/supported"))?;
    match upstream.fetcher.document(name, offer, Accept::File).await {
        Ok(_) => upstream.url(&format!("sumdb/{name}")),
        Err(Rejection::NotFound(_)) => format!("https://{name}").parse().map_err(malformed),
        Err(rejection) => Err(rejection),
    }
}

/// In a URL, a capital letter is written as `!` and its small letter.
fn unescape(escaped: &str) -> Result<String, Rejection> {
    let (mut text, mut characters) = (String::new(), escaped.chars());
    while let Some(character) = characters.next() {
        let meant = match character {
            '!' => characters.next().filter(char::is_ascii_lowercase),
            _ => Some(character).filter(|c| !c.is_ascii_uppercase()),
        };
        let meant = meant.ok_or_else(|| malformed("write each capital letter as `!a` to `!z`"))?;
        text.push(match character {
            '!' => meant.to_ascii_uppercase(),
            _ => meant,
        });
    }
    Ok(text)
}

/// `v1.2.3`, perhaps with a pre-release and `+incompatible`. Pseudo-versions have that form too.
fn is_version(text: &str) -> bool {
    let bare = text.strip_suffix("+incompatible").unwrap_or(text);
    let numbers = bare.split('-').next().and_then(|v| v.strip_prefix('v'));
    let is_number = |part: &str| part.parse::<u64>().is_ok_and(|n| n.to_string() == part);
    is_revision(bare)
        && numbers.is_some_and(|numbers| numbers.split('.').map(is_number).eq([true; 3]))
}

fn is_revision(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    (1..=LONGEST_VERSION).contains(&text.len()) && text.chars().all(allowed)
}

/// Such as `tile/8/0/x001/234.p/5`. Tiles of data list other modules, and go asks for none.
fn is_tile(path: &str) -> bool {
    let is_number = |part: &str| {
        let digits = part.strip_prefix('x').unwrap_or(part);
        let digits = digits.strip_suffix(".p").unwrap_or(digits);
        (1..=3).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit())
    };
    path.strip_prefix("tile/")
        .is_some_and(|rest| rest.split('/').count() <= 8 && rest.split('/').all(is_number))
}

fn not_a_version(text: &str) -> Rejection {
    let start: String = text.chars().take(LONGEST_VERSION).collect();
    malformed(format!("{start:?} is not a version of a Go module"))
}
