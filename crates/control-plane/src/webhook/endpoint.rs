//! One signed request, in the form that Standard Webhooks describes.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use reqwest::{Client, Url, header::CONTENT_TYPE};
use ring::hmac;

use crate::{
    config::WebhookSettings,
    error::{Context, Error, Result},
};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
const KEY_BYTES: std::ops::RangeInclusive<usize> = 24..=64;

/// Where events go, and the key that signs them.
pub(super) struct Endpoint {
    http: Client,
    url: Url,
    key: hmac::Key,
}

impl Endpoint {
    pub(super) fn new(WebhookSettings { url, secret_file }: &WebhookSettings) -> Result<Self> {
        let url: Url = url.parse().map_err(|error| {
            Error::invalid(format_args!("the webhook's address is not a URL: {error}"))
        })?;
        let file = secret_file.display();
        let secret =
            std::fs::read_to_string(secret_file).context(format_args!("cannot read {file}"))?;
        let key = parse_key(&secret).ok_or_else(|| {
            Error::invalid(format_args!("{file} does not hold a webhook's secret")).hint(
                "it is `whsec_` and 24 to 64 bytes in base64: echo whsec_$(openssl rand -base64 32)",
            )
        })?;
        let http = stockade_client::tls::http_client(&url, None)?;
        Ok(Self { http, url, key })
    }

    /// Only a status of 2xx counts as taken. No error names the URL, which may hold a token.
    pub(super) async fn post(&self, id: &str, body: &str) -> Result<()> {
        let time = Timestamp::now().as_second();
        let request = (self.http.post(self.url.clone()).timeout(TIMEOUT))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", time)
            .header("webhook-signature", sign(&self.key, id, time, body))
            .body(body.to_owned());
        let response = request.send().await.map_err(reqwest::Error::without_url);
        match response.context("cannot reach it")?.status() {
            status if status.is_success() => Ok(()),
            status => Err(Error::unavailable(format_args!("it answered {status}"))),
        }
    }
}

fn parse_key(secret: &str) -> Option<hmac::Key> {
    let bytes = BASE64_STANDARD.decode(secret.trim().strip_prefix("whsec_")?);
    let bytes = bytes.ok().filter(|key| KEY_BYTES.contains(&key.len()))?;
    Some(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

fn sign(key: &hmac::Key, id: &str, time: i64, body: &str) -> String {
    let tag = hmac::sign(key, format!("{id}.{time}.{body}").as_bytes());
    format!("v1,{}", BASE64_STANDARD.encode(tag))
}
