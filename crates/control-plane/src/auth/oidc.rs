//! Stockade as a client of one OpenID Connect provider.
//!
//! The console and `stockade login` keep their own PKCE verifier and their own tokens. The server
//! only passes their requests on, so the console connects to no other site, a client secret stays
//! here, and any replica can finish a sign-in that another began.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::{StatusCode, header};
use parking_lot::Mutex;
use serde::Deserialize;
use url::{Url, form_urlencoded};

use super::provider_http;
use crate::{
    error::{Context, Error, Result},
    tls,
    wire::SignInProof,
};

const DISCOVER_AFTER: Duration = Duration::from_secs(3600);
const OFFLINE: &str = "offline_access";
/// Asked for by default, as far as the provider lists them.
const USUAL_SCOPES: [&str; 4] = ["email", "profile", "groups", OFFLINE];
/// The parameters that make the flow safe, which the settings cannot replace.
const FIXED_PARAMETERS: [&str; 9] = [
    "client_id",
    "code_challenge",
    "code_challenge_method",
    "nonce",
    "redirect_uri",
    "response_mode",
    "response_type",
    "scope",
    "state",
];

/// The table `sign_in` of an issuer.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Settings {
    pub(super) client_id: String,
    client_secret_file: Option<PathBuf>,
    scopes: Option<Vec<String>>,
    /// More of the query of the provider's page.
    #[serde(default)]
    parameters: BTreeMap<String, String>,
}

pub(super) struct Provider {
    alias: String,
    issuer: String,
    settings: Settings,
    secret: Option<String>,
    discovery: Url,
    /// For `https` anywhere, and for plain `http` only if the issuer itself is on loopback.
    http: reqwest::Client,
    metadata: Mutex<Option<(Instant, Arc<Metadata>)>>,
}

/// What a provider publishes about itself.
#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    revocation_endpoint: Option<String>,
    scopes_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
    #[serde(default)]
    authorization_response_iss_parameter_supported: bool,
}

/// What a provider gives for a code or a refresh token. Nothing of it has been verified.
#[derive(Deserialize)]
pub(super) struct Granted {
    pub(super) id_token: Option<String>,
    pub(super) refresh_token: Option<String>,
}

#[derive(Deserialize)]
struct Objection {
    error: String,
    error_description: Option<String>,
}

impl Provider {
    pub(super) fn new(alias: &str, issuer: &str, settings: Settings) -> Result<Self> {
        let mut names = settings.parameters.keys();
        if let Some(name) = names.find(|name| FIXED_PARAMETERS.contains(&name.as_str())) {
            return Err(Error::invalid(format_args!(
                "the `parameters` of `{alias}` cannot set `{name}`"
            )));
        }
        let secret = settings.client_secret_file.as_ref().map(|file| {
            let secret = std::fs::read_to_string(file);
            let secret = secret.context(format_args!("cannot read {}", file.display()))?;
            Ok::<_, Error>(secret.trim().to_owned())
        });
        let secret = secret.transpose()?;
        let root = issuer.trim_end_matches('/');
        let discovery = Url::parse(&format!("{root}/.well-known/openid-configuration")).context(
            format_args!("to sign in, `{alias}` needs a URL as `issuer`"),
        )?;
        Ok(Self {
            alias: alias.into(),
            issuer: issuer.into(),
            http: tls::http_client(&discovery, None)?,
            metadata: Mutex::default(),
            settings,
            secret,
            discovery,
        })
    }

    /// The page at which a user signs in, with the parameters that are the same for everyone.
    pub(super) async fn page(&self) -> Result<String> {
        let (metadata, settings) = (self.metadata().await?, &self.settings);
        let is_listed = |scope: &&str| match &metadata.scopes_supported {
            Some(listed) => listed.iter().any(|listed| listed == scope),
            None => matches!(*scope, "email" | "profile"),
        };
        let mut scopes: Vec<&str> = match &settings.scopes {
            Some(scopes) => scopes.iter().map(String::as_str).collect(),
            None => USUAL_SCOPES.into_iter().filter(is_listed).collect(),
        };
        if !scopes.contains(&"openid") {
            scopes.insert(0, "openid");
        }
        let mut parameters = settings.parameters.clone();
        if scopes.contains(&OFFLINE) {
            // Without it, a provider that follows the standard ignores that scope.
            let prompt = parameters.entry("prompt".into());
            prompt.or_insert_with(|| "consent".into());
        }
        let mut url = self.endpoint(&metadata.authorization_endpoint)?;
        url.query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("client_id", &settings.client_id)
            .append_pair("scope", &scopes.join(" "))
            .append_pair("code_challenge_method", "S256")
            .extend_pairs(parameters.iter().filter(|(_, value)| !value.is_empty()));
        Ok(url.into())
    }

    pub(super) async fn exchange(&self, proof: &SignInProof) -> Result<Granted> {
        let metadata = self.metadata().await?;
        let form: Vec<(&str, &str)> = match proof {
            SignInProof::Code {
                code,
                verifier,
                redirect_uri,
                issuer,
                ..
            } => {
                // One provider's code must not be shown to another.
                let is_own = match issuer {
                    Some(issuer) => *issuer == self.issuer,
                    None => !metadata.authorization_response_iss_parameter_supported,
                };
                if !is_own {
                    return Err(refused(format!("the code is not from `{}`", self.alias)));
                }
                vec![
                    ("grant_type", "authorization_code"),
                    ("code", code.as_str()),
                    ("code_verifier", verifier.as_str()),
                    ("redirect_uri", redirect_uri.as_str()),
                ]
            }
            SignInProof::RefreshToken(token) => vec![
                ("grant_type", "refresh_token"),
                ("refresh_token", token.as_str()),
            ],
        };
        let body = self.post(&metadata, &metadata.token_endpoint, form).await?;
        // The parser's message could quote a token.
        serde_json::from_slice(&body).map_err(|_| {
            Error::unavailable(format_args!("the answer of `{}` is malformed", self.alias))
        })
    }

    pub(super) async fn revoke(&self, refresh_token: &str) -> Result<()> {
        let metadata = self.metadata().await?;
        let endpoint = metadata.revocation_endpoint.as_ref().ok_or_else(|| {
            Error::conflict(format_args!("`{}` cannot revoke a token", self.alias))
        })?;
        let form = vec![
            ("token", refresh_token),
            ("token_type_hint", "refresh_token"),
        ];
        self.post(&metadata, endpoint, form).await.map(drop)
    }

    async fn post<'a>(
        &'a self,
        metadata: &Metadata,
        endpoint: &str,
        mut form: Vec<(&'a str, &'a str)>,
    ) -> Result<Vec<u8>> {
        let (alias, id) = (&self.alias, self.settings.client_id.as_str());
        let mut request = self.http.post(self.endpoint(endpoint)?);
        let takes_basic = (metadata.token_endpoint_auth_methods_supported.as_ref())
            .is_none_or(|methods| methods.iter().any(|it| it == "client_secret_basic"));
        match self.secret.as_deref() {
            Some(secret) if takes_basic => {
                request = request.basic_auth(encoded(id), Some(encoded(secret)));
            }
            Some(secret) => form.extend([("client_id", id), ("client_secret", secret)]),
            None => form.push(("client_id", id)),
        }
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(form)
            .finish();
        let request = request
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form);
        let asking = format!("cannot ask `{alias}`");
        let (status, body) = provider_http::send(request, &asking).await?;
        if status.is_success() {
            return Ok(body);
        }
        let Ok(objection) = serde_json::from_slice::<Objection>(&body) else {
            let message = format!("{asking}: the answer is {status}");
            return Err(Error::unavailable(message));
        };
        let reason = objection.error_description.as_ref();
        let message = format!("`{alias}` refused: {}", reason.unwrap_or(&objection.error));
        Err(match objection.error.as_str() {
            "invalid_grant" | "invalid_request" => refused(message),
            _ => Error::unavailable(message).hint("see `sign_in` in the server's issuers file"),
        })
    }

    fn endpoint(&self, text: &str) -> Result<Url> {
        let url = Url::parse(text).context(format_args!("`{}` names a bad URL", self.alias))?;
        if url.scheme() != self.discovery.scheme() || tls::check_scheme(&url).is_err() {
            return Err(Error::unavailable(format_args!(
                "`{}` names {url}, whose scheme is not safe or not its own",
                self.alias
            )));
        }
        Ok(url)
    }

    async fn metadata(&self) -> Result<Arc<Metadata>> {
        let known = self.metadata.lock().clone();
        if let Some((_, metadata)) = known.filter(|(time, _)| time.elapsed() < DISCOVER_AFTER) {
            return Ok(metadata);
        }
        let fetching = format!("cannot fetch the configuration of `{}`", self.alias);
        let request = self.http.get(self.discovery.clone());
        let metadata = Arc::new(provider_http::fetch::<Metadata>(request, &fetching).await?);
        if metadata.issuer != self.issuer {
            return Err(Error::unavailable(format_args!(
                "`{}` calls itself {}, and the issuers file says {}",
                self.alias, metadata.issuer, self.issuer
            )));
        }
        *self.metadata.lock() = Some((Instant::now(), Arc::clone(&metadata)));
        Ok(metadata)
    }
}

/// OAuth encodes a client's id and secret before they go into a `Basic` header.
fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

pub(super) fn refused(message: impl std::fmt::Display) -> Error {
    Error::new(StatusCode::UNAUTHORIZED, message).hint("sign in again")
}
