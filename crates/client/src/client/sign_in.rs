//! Signs in through the server's identity provider (the code flow with PKCE), and stays signed in.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use reqwest::{Method, RequestBuilder, StatusCode, Url};
use serde::{Serialize, de::DeserializeOwned};
use stockade_protocol::Blob;

use super::{
    connection::{Client, Credential, TIMEOUT},
    login_file::{Login, LoginFile},
};
use crate::{
    error::{Context, Error, Result},
    tls,
    wire::{Identity, Session, SignInPage, SignInProof, SignOut},
};

/// A sign-in that waits for its user.
pub struct SignIn {
    url: Url,
    provider: String,
    redirect_uri: String,
    state: String,
    nonce: String,
    verifier: String,
}

impl SignIn {
    /// The page to open in a browser.
    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// Whether a redirect with this query belongs to this sign-in. Any web page can send others.
    pub fn is_answered_by(&self, query: &str) -> bool {
        parameters(query).get("state") == Some(&self.state)
    }
}

/// The token that a client sends at present.
#[derive(Serialize)]
pub struct CurrentToken {
    /// An API token or a JWT.
    pub token: String,
    /// For a login, the seconds after which to ask again.
    pub renew_in: Option<u64>,
}

impl Client {
    /// Whom the credentials stand for, with its teams.
    pub async fn identity(&self) -> Result<Identity> {
        self.json(self.get(&["caller"])).await
    }

    /// The names of the identity providers that people can sign in with.
    pub async fn providers(&self) -> Result<Vec<String>> {
        match self.ask(self.sign_in_request(Method::GET, &[])).await {
            // A server of the previous version.
            Err(error) if error.status == StatusCode::NOT_FOUND => Ok(Vec::new()),
            names => names,
        }
    }

    /// Starts a sign-in, at whose end the provider sends the browser to `redirect_uri`.
    pub async fn begin_sign_in(&self, provider: &str, redirect_uri: &str) -> Result<SignIn> {
        LoginFile::of(&self.server)?;
        let request = self.sign_in_request(Method::GET, &[provider]);
        let page: SignInPage = self.ask(request).await?;
        let mut url: Url = page.url.parse().context("the sign-in page is no URL")?;
        // The desktop would open an address of any other kind too.
        tls::check_scheme(&url)?;
        let [state, nonce, verifier] =
            [(); 3].map(|()| BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()));
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(Blob::sha256(verifier.as_bytes()).0);
        url.query_pairs_mut()
            .append_pair("redirect_uri", redirect_uri)
            .append_pair("state", &state)
            .append_pair("nonce", &nonce)
            .append_pair("code_challenge", &challenge);
        Ok(SignIn {
            url,
            provider: provider.into(),
            redirect_uri: redirect_uri.into(),
            state,
            nonce,
            verifier,
        })
    }

    /// Ends a sign-in with the query of its redirect, keeps the session for
    /// [`Client::from_env`], and returns the caller's name.
    pub async fn finish_sign_in(&self, sign_in: &SignIn, query: &str) -> Result<String> {
        if !sign_in.is_answered_by(query) {
            return Err(signed_out("the redirect is from another sign-in"));
        }
        let mut answer = parameters(query);
        let Some(code) = answer.remove("code") else {
            let reason = answer.get("error_description").or(answer.get("error"));
            let reason = reason.map_or("it sent no code", String::as_str);
            return Err(signed_out(&format!("the provider refused: {reason}")));
        };
        let proof = SignInProof::Code {
            code,
            verifier: sign_in.verifier.clone(),
            redirect_uri: sign_in.redirect_uri.clone(),
            nonce: sign_in.nonce.clone(),
            issuer: answer.remove("iss"),
        };
        let login = self.exchange(sign_in.provider.clone(), &proof).await?;
        let file = LoginFile::of(&self.server)?;
        let _lock = file.lock().await?;
        file.write(&login).map(|()| login.caller)
    }

    /// Forgets the session with this server, and ends it at its provider. False if there was none.
    pub async fn sign_out(&self) -> Result<bool> {
        let file = LoginFile::of(&self.server)?;
        if !file.exists() {
            return Ok(false);
        }
        let lock = file.lock().await?;
        let login = file.read().ok().flatten();
        file.remove()?;
        drop(lock);
        if let Some(login) = login
            && let Some(refresh_token) = login.refresh_token
        {
            let request = self.sign_in_request(Method::POST, &[&login.provider, "revoke"]);
            let request = request.json(&SignOut { refresh_token }).timeout(TIMEOUT);
            self.send_as_it_is(request).await.map_err(|error| {
                Error::unavailable(format_args!(
                    "the login is gone from this host, but may still be valid at its provider: {error}"
                ))
                .hint("end the session at the identity provider")
            })?;
        }
        Ok(true)
    }

    /// The token for the next request. A login's is renewed if it is about to expire.
    pub async fn current_token(&self) -> Result<CurrentToken> {
        let file = match &self.credential {
            Credential::Token(token) => {
                let (token, renew_in) = (token.clone(), None);
                return Ok(CurrentToken { token, renew_in });
            }
            Credential::Login(file) => file,
        };
        let mut login = read(file)?;
        if login.renew_at <= Timestamp::now() {
            // A task of its own: the old refresh token is spent even if nobody waits for the new one.
            login = tokio::spawn(self.clone().renew(file.clone())).await??;
        }
        let left = login.renew_at.duration_since(Timestamp::now());
        Ok(CurrentToken {
            token: login.token,
            renew_in: Some(left.as_secs().try_into().unwrap_or(0)),
        })
    }

    async fn renew(self, file: LoginFile) -> Result<Login> {
        let _lock = file.lock().await?;
        let old = read(&file)?;
        if Timestamp::now() < old.renew_at {
            return Ok(old);
        }
        let renewed = match old.refresh_token.clone() {
            Some(token) => {
                let proof = SignInProof::RefreshToken(token);
                self.exchange(old.provider.clone(), &proof).await
            }
            None => Err(signed_out("the login has expired")),
        };
        match renewed {
            Ok(mut new) => {
                new.refresh_token = new.refresh_token.or(old.refresh_token);
                file.write(&new).map(|()| new)
            }
            Err(_) if Timestamp::now() < old.expires => Ok(old),
            Err(error) if error.status == StatusCode::UNAUTHORIZED => {
                Err(signed_out(&error.message))
            }
            Err(error) => Err(error),
        }
    }

    async fn exchange(&self, provider: String, proof: &SignInProof) -> Result<Login> {
        let request = self.sign_in_request(Method::POST, &[&provider, "token"]);
        let session: Session = self.ask(request.json(proof)).await?;
        Ok(Login::new(provider, session))
    }

    fn sign_in_request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.request_beneath("sign-in", method, path)
    }

    async fn ask<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let response = self.send_as_it_is(request.timeout(TIMEOUT)).await?;
        let answer = response.json().await;
        answer.context("cannot read the server's answer")
    }
}

fn read(file: &LoginFile) -> Result<Login> {
    file.read()?
        .ok_or_else(|| signed_out("you have signed out"))
}

fn parameters(query: &str) -> HashMap<String, String> {
    let pairs = url::form_urlencoded::parse(query.as_bytes());
    pairs.into_owned().collect()
}

fn signed_out(message: &str) -> Error {
    Error::new(StatusCode::UNAUTHORIZED, message).hint("run `stockade login`")
}
