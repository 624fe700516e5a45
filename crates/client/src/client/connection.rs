//! Where a client connects, and how it sends a request.

use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;
use stockade_telemetry::Span;

use super::{
    login_file::LoginFile,
    settings::{ClientSettings, no_token},
};
use crate::{
    error::{Context, Error, Result},
    tls,
    wire::Principal,
};

/// For every request that does not wait for a task.
pub(super) const TIMEOUT: Duration = Duration::from_secs(120);

/// One caller's access to a control plane.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    pub(super) server: Url,
    pub(super) credential: Credential,
}

#[derive(Clone)]
pub(super) enum Credential {
    Token(String),
    /// What `stockade login` has kept.
    Login(LoginFile),
}

impl Client {
    /// The client that `STOCKADE_SERVER`, `STOCKADE_TOKEN` and `STOCKADE_CA` describe, or `None`
    /// when no server is set. Without a token it uses the login for that server, and fails if there is none.
    pub fn from_env() -> Result<Option<Self>> {
        let Some(settings) = ClientSettings::from_env() else {
            return Ok(None);
        };
        if !settings.token.is_empty() {
            return Self::new(&settings).map(Some);
        }
        let server = settings.server.parse().ok();
        let file = server.and_then(|server| LoginFile::of(&server).ok());
        let file = file.filter(LoginFile::exists).ok_or_else(no_token)?;
        Ok(Some(Self {
            credential: Credential::Login(file),
            ..Self::new(&settings)?
        }))
    }

    /// Like [`Client::from_env`], for commands that make sense only with a control plane.
    pub fn required() -> Result<Self> {
        Self::from_env()?.ok_or_else(|| {
            Error::invalid("this command needs a control plane, and STOCKADE_SERVER is not set")
                .hint("start one with `stockade up --data DIR`, then run `. DIR/env`")
        })
    }

    /// Connects only when it is first used.
    pub fn new(settings: &ClientSettings) -> Result<Self> {
        let server = settings.server.parse().map_err(|error| {
            Error::invalid(format_args!("STOCKADE_SERVER is not a URL: {error}"))
                .hint("write it as https://HOST:PORT")
        })?;
        Ok(Self {
            http: tls::http_client(&server, settings.ca.as_deref())?,
            server,
            credential: Credential::Token(settings.token.clone()),
        })
    }

    /// Another caller's access to the same control plane, over the same connections.
    #[must_use]
    pub fn with_token(&self, token: String) -> Self {
        Self {
            credential: Credential::Token(token),
            ..self.clone()
        }
    }

    /// Whom the token stands for.
    pub async fn caller(&self) -> Result<Principal> {
        self.json(self.get(&["caller"])).await
    }

    /// The port of the API, and so of the console.
    pub fn port(&self) -> Option<u16> {
        self.server.port_or_known_default()
    }

    pub(super) fn get(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    pub(super) fn post(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    pub(super) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.request_beneath("v1", method, path)
    }

    /// Each part of the path is escaped, so a name cannot lead to another route.
    pub(super) fn request_beneath(
        &self,
        top: &str,
        method: Method,
        path: &[&str],
    ) -> RequestBuilder {
        let mut url = self.server.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push(top).extend(path);
        }
        let request = self.http.request(method, url);
        let traceparent = std::env::var("TRACEPARENT").ok();
        match Span::remote(traceparent.as_deref()).traceparent() {
            Some(traceparent) => request.header("traceparent", traceparent),
            None => request,
        }
    }

    pub(super) async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let response = self.send(request.timeout(TIMEOUT)).await?;
        response
            .json()
            .await
            .context("cannot read the server's answer")
    }

    pub(super) async fn done(&self, request: RequestBuilder) -> Result<()> {
        self.send(request.timeout(TIMEOUT)).await.map(drop)
    }

    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let token = self.current_token().await?.token;
        self.send_as_it_is(request.bearer_auth(token)).await
    }

    /// Adds no credentials.
    pub(super) async fn send_as_it_is(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(reqwest::Error::without_url);
        let response = response
            .context(format_args!("cannot reach {}", self.server))
            .map_err(|error| {
                error.hint("check that the server runs, and STOCKADE_SERVER and STOCKADE_CA")
            })?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        Err(match response.json::<Error>().await {
            Ok(error) => error.received(status),
            Err(_) => Error::new(status, format_args!("{} answered {status}", self.server)),
        })
    }
}
