//! When a release was published, for the registries whose listings do not say.
//!
//! Each answer costs a request, so it is sought only if a rule reads the age, and only for a
//! version that some age would permit. A request that fails leaves the age unknown.

use std::collections::HashMap;
use std::sync::Mutex;

use http::header::LAST_MODIFIED;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use serde::Deserialize;
use stockade_policy::PackageName;
use tokio::time::timeout;
use url::Url;

use super::fetch::{Accept, DOCUMENT_PATIENCE, Fetcher};
use crate::lock::lock;

const MOST_REMEMBERED: usize = 20_000;

/// The dates that one task has learnt, by the address that gave each.
#[derive(Default)]
pub(super) struct ReleaseDates(Mutex<HashMap<Url, Timestamp>>);

impl ReleaseDates {
    /// The `Time` in the `.info` of a Go module's version.
    pub(super) async fn in_info(
        &self,
        fetcher: &Fetcher,
        package: &PackageName,
        url: Url,
    ) -> Option<Timestamp> {
        let fetch = async {
            let accept = Accept::Listing("application/json");
            let document = fetcher.document(package, url.clone(), accept).await;
            time_in_info(&document.ok()?.bytes)
        };
        self.remembered(&url, fetch).await
    }

    /// When the registry says that a file was last changed. Its content is not read.
    pub(super) async fn of_file(
        &self,
        fetcher: &Fetcher,
        package: &PackageName,
        url: &Url,
    ) -> Option<Timestamp> {
        let fetch = async {
            let answer = fetcher.get(package, url.clone(), Accept::File);
            let (_, response) = timeout(DOCUMENT_PATIENCE, answer).await.ok()?.ok()?;
            let date = response.headers().get(LAST_MODIFIED)?;
            believable(
                DateTimeParser::new()
                    .parse_timestamp(date.as_bytes())
                    .ok()?,
            )
        };
        self.remembered(url, fetch).await
    }

    async fn remembered(
        &self,
        url: &Url,
        fetch: impl Future<Output = Option<Timestamp>>,
    ) -> Option<Timestamp> {
        let known = lock(&self.0).get(url).copied();
        if known.is_some() {
            return known;
        }
        let date = fetch.await?;
        let mut dates = lock(&self.0);
        if dates.len() >= MOST_REMEMBERED {
            dates.clear();
        }
        dates.insert(url.clone(), date);
        Some(date)
    }
}

pub(super) fn time_in_info(info: &[u8]) -> Option<Timestamp> {
    #[derive(Deserialize)]
    struct Info {
        #[serde(rename = "Time")]
        time: String,
    }
    parse(&serde_json::from_slice::<Info>(info).ok()?.time)
}

/// A date in a listing.
pub(super) fn parse(text: &str) -> Option<Timestamp> {
    believable(text.parse().ok()?)
}

/// Servers that do not know a date write the first day of 1970, of 1980 or of the year 1.
fn believable(date: Timestamp) -> Option<Timestamp> {
    const START_OF_1990: i64 = 631_152_000;
    (date.as_second() >= START_OF_1990).then_some(date)
}
