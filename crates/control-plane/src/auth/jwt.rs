//! Callers from an identity provider: JWTs, checked against the issuer's published keys.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use jsonwebtoken::{
    DecodingKey, Validation,
    errors::ErrorKind,
    jwk::{AlgorithmParameters, Jwk},
};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;

use super::{
    claims::{ANY, Allowed, Claims},
    oidc::{self, Provider},
    provider_http,
    refusal::unauthorized,
};
use crate::{
    error::{Context, Error, Result},
    names::check_caller,
    tls,
    wire::{Principal, Role, SignInProof},
};

const REFRESH_AFTER: Duration = Duration::from_secs(300);
/// A token with an unknown key id causes a fetch, but no more often than this.
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// While the issuer cannot be reached, its keys stay trusted for this long.
const TRUST_FOR: Duration = Duration::from_secs(3600);
const LEEWAY_SECONDS: u64 = 30;
/// Issuers that sign for anyone who opens an account, without `https://`. No such list is complete.
const OPEN_ISSUERS: &[&str] = &[
    "accounts.google.com",
    "agent.buildkite.com",
    "app.terraform.io",
    "appleid.apple.com",
    "gitlab.com",
    "login.live.com",
    // The tenant of personal Microsoft accounts.
    "login.microsoftonline.com/9188040d-6c67-4c5b-b112-36a304b66dad/v2.0",
    "slack.com",
    "token.actions.githubusercontent.com",
    "www.facebook.com",
];

/// The identity providers whose JWTs are accepted.
#[derive(Default)]
pub(crate) struct Issuers(Vec<Issuer>);

/// What a good JWT says.
pub(super) struct Verified {
    pub(super) principal: Principal,
    pub(super) expires: Timestamp,
    pub(super) issued: Option<Timestamp>,
    /// Whether it was issued to the client of the console and `stockade login`.
    pub(super) is_from_sign_in: bool,
}

struct Issuer {
    alias: String,
    settings: Settings,
    http: reqwest::Client,
    keys: Mutex<KeyCache>,
    provider: Option<Provider>,
}

/// One table of the issuers file, whose name is the alias.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    issuer: String,
    audience: String,
    jwks_url: String,
    name_claim: Option<String>,
    groups_claim: Option<String>,
    #[serde(default)]
    required_claims: BTreeMap<String, Allowed>,
    /// The groups that have each role; `*` is every caller of this issuer.
    roles: BTreeMap<Role, BTreeSet<String>>,
    sign_in: Option<oidc::Settings>,
}

impl Settings {
    /// The roles that anyone in the world could get.
    fn open_roles(&self) -> impl Iterator<Item = &Role> {
        let issuer = self
            .issuer
            .trim_start_matches("https://")
            .trim_end_matches('/');
        // Anyone can verify an address, and ask for a token with this audience.
        let narrows = |(claim, allowed): (&String, &Allowed)| {
            !allowed.is_any() && !claim.ends_with("_verified") && claim != "iss" && claim != "aud"
        };
        let is_open = OPEN_ISSUERS.contains(&issuer) && !self.required_claims.iter().any(narrows);
        self.roles
            .iter()
            .filter(move |(_, members)| is_open && members.contains(ANY))
            .map(|(role, _)| role)
    }
}

#[derive(Default)]
struct KeyCache {
    keys: Vec<Jwk>,
    fetched: Option<Instant>,
    attempted: Option<Instant>,
}

impl Issuers {
    pub(crate) fn read(file: &Path) -> Result<Self> {
        let reading = format!("cannot read the issuers in {}", file.display());
        let text = std::fs::read_to_string(file).context(&reading)?;
        let tables: BTreeMap<String, Settings> = toml::from_str(&text).context(&reading)?;
        let mut seen = BTreeSet::new();
        let issuers = tables.into_iter().map(|(alias, settings)| {
            if !seen.insert(settings.issuer.clone()) {
                return Err(Error::invalid(format_args!(
                    "{reading}: `{alias}` repeats an issuer"
                )));
            }
            Issuer::new(alias, settings)
        });
        issuers.collect::<Result<_>>().map(Self)
    }

    pub(super) async fn check(&self, jwt: &str) -> Result<Verified> {
        // The unverified claim only chooses whose keys must have signed it.
        let claimed = claimed_issuer(jwt).ok_or_else(|| unauthorized("the token is malformed"))?;
        let issuer = self
            .0
            .iter()
            .find(|issuer| issuer.settings.issuer == claimed);
        let issuer = issuer.ok_or_else(|| unauthorized("the JWT's issuer is not trusted"))?;
        let claims = issuer.verify(jwt).await?;
        // A number may lie beyond all dates.
        let time = |claim: &str| Timestamp::from_second(claims.get(claim)?.as_f64()? as i64).ok();
        let is_from_sign_in = issuer.settings.sign_in.as_ref().is_some_and(|sign_in| {
            let client = Allowed::try_from(Value::from(sign_in.client_id.as_str()));
            client.is_ok_and(|client| Claims(&claims).require("aud", &client).is_ok())
        });
        Ok(Verified {
            principal: issuer.principal(&claims)?,
            expires: time("exp").unwrap_or(Timestamp::MAX),
            issued: time("iat"),
            is_from_sign_in,
        })
    }

    /// Whether this is the name of a caller who shows JWTs.
    pub(crate) fn could_name(&self, caller: &str) -> bool {
        let alias = caller.split_once(':').map(|(alias, _)| alias);
        self.0.iter().any(|it| Some(it.alias.as_str()) == alias)
    }

    /// The aliases of those with which people can sign in.
    pub(crate) fn with_sign_in(&self) -> Vec<String> {
        let issuers = self.0.iter().filter(|issuer| issuer.provider.is_some());
        issuers.map(|issuer| issuer.alias.clone()).collect()
    }

    pub(crate) async fn sign_in_page(&self, alias: &str) -> Result<String> {
        self.provider(alias)?.1.page().await
    }

    /// The ID token and the refresh token that a provider gives for a proof.
    pub(crate) async fn sign_in(
        &self,
        alias: &str,
        proof: &SignInProof,
    ) -> Result<(String, Option<String>)> {
        let (issuer, provider) = self.provider(alias)?;
        let granted = provider.exchange(proof).await?;
        let token = (granted.id_token)
            .ok_or_else(|| oidc::refused(format!("`{alias}` sent no ID token")))?;
        let claims = issuer.verify(&token).await?;
        if let SignInProof::Code { nonce, .. } = proof
            && claims.get("nonce").and_then(Value::as_str) != Some(nonce.as_str())
        {
            return Err(oidc::refused("the ID token is from another sign-in"));
        }
        Ok((token, granted.refresh_token))
    }

    pub(crate) async fn sign_out(&self, alias: &str, refresh_token: &str) -> Result<()> {
        self.provider(alias)?.1.revoke(refresh_token).await
    }

    fn provider(&self, alias: &str) -> Result<(&Issuer, &Provider)> {
        let issuer = self.0.iter().find(|issuer| issuer.alias == alias);
        let found = issuer.and_then(|issuer| Some((issuer, issuer.provider.as_ref()?)));
        found.ok_or_else(|| {
            Error::not_found(format_args!("nobody can sign in with `{alias}` here"))
                .hint("see `sign_in` in the server's issuers file")
        })
    }

    /// Whom a trusted issuer made the JWT for, even if it has expired. This lets nobody in.
    pub(super) async fn holder(&self, jwt: &str) -> Option<String> {
        let claimed = claimed_issuer(jwt)?;
        let issuer = self.0.iter().find(|it| it.settings.issuer == claimed)?;
        let claims = issuer.decode(jwt, Expiry::Ignored).await.ok()?;
        Some(issuer.principal(&claims).ok()?.name)
    }
}

#[derive(PartialEq)]
enum Expiry {
    Checked,
    Ignored,
}

fn claimed_issuer(jwt: &str) -> Option<String> {
    let payload = BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?;
    let claims: Value = serde_json::from_slice(&payload).ok()?;
    Some(claims.get("iss")?.as_str()?.to_owned())
}

impl Issuer {
    fn new(alias: String, settings: Settings) -> Result<Self> {
        if alias.is_empty()
            || !alias
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        {
            return Err(Error::invalid(
                "an issuer's alias can have only letters, digits, `-` and `_`",
            ));
        }
        for role in settings.open_roles() {
            tracing::warn!(
                "anyone can get a token from {}, and `{alias}` gives all of them the role `{role}`: \
                 name groups in place of `*`, or set `required_claims`",
                settings.issuer
            );
        }
        let url = settings
            .jwks_url
            .parse()
            .context(format_args!("the `jwks_url` of `{alias}`"))?;
        let provider = (settings.sign_in.clone())
            .map(|sign_in| Provider::new(&alias, &settings.issuer, sign_in));
        Ok(Self {
            provider: provider.transpose()?,
            http: tls::http_client(&url, None)?,
            alias,
            settings,
            keys: Mutex::default(),
        })
    }

    async fn verify(&self, jwt: &str) -> Result<Value> {
        self.decode(jwt, Expiry::Checked).await
    }

    async fn decode(&self, jwt: &str, expiry: Expiry) -> Result<Value> {
        let refused = |error: jsonwebtoken::errors::Error| {
            unauthorized(match error.kind() {
                ErrorKind::ExpiredSignature => "the JWT has expired".into(),
                ErrorKind::ImmatureSignature => "the JWT is not valid yet".into(),
                ErrorKind::InvalidAudience => "the JWT is for another audience".into(),
                ErrorKind::MissingRequiredClaim(claim) => format!("the JWT has no `{claim}`"),
                _ => "the JWT is not correctly signed".into(),
            })
        };
        let header = jsonwebtoken::decode_header(jwt).map_err(refused)?;
        let key =
            DecodingKey::from_jwk(&self.key(header.kid.as_deref()).await?).map_err(refused)?;
        // The library refuses an algorithm of another family than the key's, and no key is symmetric.
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.validate_exp = expiry == Expiry::Checked;
        let client = self.settings.sign_in.iter().map(|it| &it.client_id);
        validation.set_audience(&Vec::from_iter(client.chain([&self.settings.audience])));
        validation.validate_nbf = true;
        validation.leeway = LEEWAY_SECONDS;
        Ok(jsonwebtoken::decode(jwt, &key, &validation)
            .map_err(refused)?
            .claims)
    }

    async fn key(&self, id: Option<&str>) -> Result<Jwk> {
        let within = |time: Option<Instant>, limit| time.is_some_and(|time| time.elapsed() < limit);
        let mut cache = self.keys.lock().await;
        let fresh = within(cache.fetched, REFRESH_AFTER) && cache.find(id).is_some();
        if !fresh && !within(cache.attempted, RETRY_AFTER) {
            match self.fetch().await {
                Ok(keys) => (cache.keys, cache.fetched) = (keys, Some(Instant::now())),
                Err(error) => tracing::warn!(%error),
            }
            cache.attempted = Some(Instant::now());
        }
        if !within(cache.fetched, TRUST_FOR) {
            return Err(Error::unavailable(format_args!(
                "the keys of `{}` cannot be fetched",
                self.alias
            )));
        }
        cache
            .find(id)
            .cloned()
            .ok_or_else(|| unauthorized("the JWT's key is not one of its issuer's"))
    }

    async fn fetch(&self) -> Result<Vec<Jwk>> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }
        let fetching = format!("cannot fetch the keys of `{}`", self.alias);
        let request = self.http.get(&self.settings.jwks_url);
        let set: KeySet = provider_http::fetch(request, &fetching).await?;
        // A set may also hold keys of kinds that are of no use here.
        let keys = set.keys.into_iter();
        let keys = keys.filter_map(|key| serde_json::from_value::<Jwk>(key).ok());
        Ok(keys
            .filter(|key| !matches!(key.algorithm, AlgorithmParameters::OctetKey(_)))
            .collect())
    }

    fn principal(&self, claims: &Value) -> Result<Principal> {
        let (claims, settings) = (Claims(claims), &self.settings);
        for (claim, allowed) in &settings.required_claims {
            claims.require(claim, allowed)?;
        }
        let name = claims.name(settings.name_claim.as_deref().unwrap_or("sub"))?;
        let groups = claims.groups(settings.groups_claim.as_deref().unwrap_or("groups"))?;
        let holds = |members: &BTreeSet<String>| {
            members.contains(ANY) || groups.iter().any(|group| members.contains(group))
        };
        let roles = self
            .settings
            .roles
            .iter()
            .filter(|(_, members)| holds(members));
        let qualified = |name: &str| format!("{}:{name}", self.alias);
        let principal = Principal {
            name: qualified(name),
            groups: groups.iter().map(|group| qualified(group)).collect(),
            roles: roles.map(|(role, _)| *role).collect(),
        };
        check_caller(&principal.name, &principal.groups).map_err(unauthorized)?;
        Ok(principal)
    }
}

impl KeyCache {
    fn find(&self, id: Option<&str>) -> Option<&Jwk> {
        match (id, self.keys.as_slice()) {
            (None, [only]) => Some(only),
            (None, _) => None,
            (id, keys) => keys.iter().find(|key| key.common.key_id.as_deref() == id),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use axum::http::StatusCode;
    use jsonwebtoken::{Algorithm, EncodingKey, Header};
    use ring::{
        rand::SystemRandom,
        signature::{Ed25519KeyPair, KeyPair},
    };
    use serde_json::json;
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
        net::TcpListener,
    };

    use super::*;

    type Published = Arc<Mutex<Value>>;

    /// A key set with one new key, and a token that it has signed.
    fn signer(id: &str) -> (Value, String) {
        let private = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).unwrap();
        let pair = Ed25519KeyPair::from_pkcs8(private.as_ref()).unwrap();
        let public = BASE64_URL_SAFE_NO_PAD.encode(pair.public_key());
        let mut header = Header::new(Algorithm::EdDSA);
        header.kid = Some(id.into());
        let expires = jiff::Timestamp::now().as_second() + 3600;
        let claims = json!({"iss": "corp", "aud": "stockade", "sub": "ann", "exp": expires});
        let key = EncodingKey::from_ed_der(private.as_ref());
        (
            json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": id, "x": public}]}),
            jsonwebtoken::encode(&header, &claims, &key).unwrap(),
        )
    }

    async fn issuer_of(published: Published) -> Issuer {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let settings = format!(
            "issuer = 'corp'\naudience = 'stockade'\njwks_url = 'http://{}/'\nroles = {{}}",
            listener.local_addr().unwrap()
        );
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let mut head = BufReader::new(&mut stream).lines();
                while !head.next_line().await.unwrap().unwrap().is_empty() {}
                let keys = published.lock().await.clone();
                let answer = format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{keys}");
                stream.write_all(answer.as_bytes()).await.unwrap();
            }
        });
        Issuer::new("corp".into(), toml::from_str(&settings).unwrap()).unwrap()
    }

    #[tokio::test]
    async fn a_rotated_key_is_fetched_after_the_pause_and_replaces_the_old_one() {
        let ((old_keys, old), (new_keys, new)) = (signer("old"), signer("new"));
        let published = Published::new(Mutex::new(old_keys));
        let issuer = issuer_of(Arc::clone(&published)).await;
        let check = async |jwt| issuer.verify(jwt).await.map(drop).map_err(|e| e.status);
        assert_eq!(check(&old).await, Ok(()));

        *published.lock().await = new_keys;
        issuer.keys.lock().await.attempted = Some(Instant::now());
        assert_eq!(check(&new).await, Err(StatusCode::UNAUTHORIZED));
        issuer.keys.lock().await.attempted = Some(Instant::now() - RETRY_AFTER);
        assert_eq!(check(&new).await, Ok(()));
        assert_eq!(check(&old).await, Err(StatusCode::UNAUTHORIZED));
    }
}
