//! Callers who show a JWT. OpenSSL makes the RSA signatures, and ring the others.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

use super::rig::{Fleet, http_client};
use crate::harness::{Decoys, Finish};

const SHARED_SECRET: &[u8] = b"a symmetric key that the issuer should never have published";

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn jwt(algorithm: &str, key_id: &str, claims: &Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let header = json!({"alg": algorithm, "kid": key_id, "typ": "JWT"});
    let signed = format!(
        "{}.{}",
        encode(header.to_string()),
        encode(claims.to_string())
    );
    format!("{signed}.{}", encode(sign(signed.as_bytes())))
}

/// Valid claims, but for `changes`. A null removes a claim.
fn claims(changes: Value) -> Value {
    let expires = jiff::Timestamp::now().as_second() + 3600;
    let mut claims = json!({"iss": "https://id.invalid", "aud": "stockade", "sub": "ann", "exp": expires, "groups": ["staff"]});
    let map = claims.as_object_mut().unwrap();
    map.extend(changes.as_object().unwrap().clone());
    map.retain(|_, value| !value.is_null());
    claims
}

/// An identity provider on loopback.
pub struct Provider {
    pub files: Decoys,
    elliptic: EcdsaKeyPair,
}

impl Provider {
    pub fn start() -> Self {
        let (files, elliptic) = (Decoys::new(), elliptic_key());
        let script = "openssl genrsa -out key.pem 2048 && openssl rsa -in key.pem -noout -modulus";
        let modulus = Command::new("sh")
            .args(["-c", script])
            .current_dir(files.path(""))
            .finish();
        let modulus = hex::decode(modulus.ok().trim_start_matches("Modulus=")).unwrap();
        let (x, y) = elliptic.public_key().as_ref()[1..].split_at(32);
        let keys = json!({"keys": [
            {"kty": "RSA", "kid": "rsa", "n": encode(modulus), "e": "AQAB"},
            {"kty": "EC", "kid": "ec", "crv": "P-256", "x": encode(x), "y": encode(y)},
            {"kty": "oct", "kid": "shared", "k": encode(SHARED_SECRET)},
            {"kty": "something newer"},
        ]});
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let settings = format!(
            "[corp]\nissuer = 'https://id.invalid'\naudience = 'stockade'\n\
             jwks_url = 'http://{}/keys'\nroles = {{ run = ['*'], view = ['security'] }}\n",
            listener.local_addr().unwrap()
        );
        files.file("issuers.toml", settings);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream)
                    .lines()
                    .find(|line| line.as_ref().unwrap().is_empty());
                write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{keys}").unwrap();
            }
        });
        Self { files, elliptic }
    }

    fn fleet(&self) -> Fleet {
        Fleet::start(&["--issuers", &self.files.path("issuers.toml")])
    }

    pub fn es256(&self, changes: Value) -> String {
        jwt("ES256", "ec", &claims(changes), |text| {
            sign(&self.elliptic, text)
        })
    }

    fn rs256(&self, changes: Value) -> String {
        jwt("RS256", "rsa", &claims(changes), |text| {
            let (key, text) = (self.files.path("key.pem"), self.files.file("text", text));
            Command::new("openssl")
                .args(["dgst", "-sha256", "-sign", &key, &text])
                .output()
                .unwrap()
                .stdout
        })
    }
}

fn elliptic_key() -> EcdsaKeyPair {
    let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
    let document = EcdsaKeyPair::generate_pkcs8(algorithm, &random).unwrap();
    EcdsaKeyPair::from_pkcs8(algorithm, document.as_ref(), &random).unwrap()
}

fn sign(key: &EcdsaKeyPair, text: &[u8]) -> Vec<u8> {
    key.sign(&SystemRandom::new(), text)
        .unwrap()
        .as_ref()
        .to_vec()
}

#[test]
fn a_jwts_groups_reach_cedar_and_give_roles() {
    let provider = Provider::start();
    let fleet = provider.fleet();
    let _node = fleet.add_node("a", &[]);
    fleet.push(r#"forbid (principal, action == Action::"run", resource) unless { principal in Group::"corp:staff" };"#);
    let holder = |token| {
        let mut caller = fleet.admin.clone();
        caller.token = token;
        caller
    };
    let ann = holder(provider.rs256(json!({})));
    assert_eq!(ann.bash(&[], "echo hello").finish().ok(), "hello");
    ann.call(&["fleet", "list"])
        .fails(125, &["`corp:ann` needs the role"]);

    let guard = holder(provider.rs256(json!({"sub": "admin", "groups": ["security"]})));
    guard.bash(&[], "true").finish().fails(126, &[]);
    guard.call(&["fleet", "list"]).ok();
    guard
        .call(&["token", "list"])
        .fails(125, &["`corp:admin` needs the role `admin`"]);

    let request = http_client().get(format!("{}/v1/caller", ann.server));
    let caller: Value = request
        .header("X-Pomerium-Jwt-Assertion", provider.es256(json!({})))
        .send()
        .unwrap()
        .json()
        .unwrap();
    assert_eq!(
        caller,
        json!({"name": "corp:ann", "groups": ["corp:staff"], "roles": ["run"]})
    );
}

#[test]
fn bad_jwts_are_refused_and_recorded() {
    let provider = Provider::start();
    let (fleet, http) = (provider.fleet(), http_client());
    let ask = |token: &str| {
        http.get(format!("{}/v1/caller", fleet.admin.server))
            .bearer_auth(token)
            .send()
            .unwrap()
    };
    let (valid, good) = (claims(json!({})), provider.es256(json!({})));
    assert_eq!(ask(&good).status(), 200);

    let hmac = |text: &[u8]| {
        ring::hmac::sign(
            &ring::hmac::Key::new(ring::hmac::HMAC_SHA256, SHARED_SECRET),
            text,
        )
        .as_ref()
        .to_vec()
    };
    let altered = good.replace(
        good.split('.').nth(1).unwrap(),
        &encode(claims(json!({"sub": "bob"})).to_string()),
    );
    for (token, reason) in [
        (provider.es256(json!({"exp": 1_000_000_000})), "has expired"),
        (provider.es256(json!({"exp": null})), "has no `exp`"),
        (
            provider.es256(json!({"nbf": 4_000_000_000_u64})),
            "not valid yet",
        ),
        (
            provider.es256(json!({"aud": "another"})),
            "another audience",
        ),
        (provider.es256(json!({"aud": null})), "has no `aud`"),
        (
            provider.es256(json!({"iss": "https://other.invalid"})),
            "not trusted",
        ),
        (provider.es256(json!({"sub": null})), "has no `sub`"),
        (
            provider.es256(json!({"sub": "a\u{1b}[2J"})),
            "control character",
        ),
        (
            provider.es256(json!({"groups": [{"name": "staff"}]})),
            "not text",
        ),
        (altered, "not correctly signed"),
        (
            jwt("ES256", "ec", &valid, |text| sign(&elliptic_key(), text)),
            "not correctly signed",
        ),
        (
            jwt("none", "ec", &valid, |_| Vec::new()),
            "not correctly signed",
        ),
        (jwt("HS256", "rsa", &valid, hmac), "not correctly signed"),
        (
            jwt("HS256", "shared", &valid, hmac),
            "not one of its issuer's",
        ),
        ("a.b.c".to_owned(), "malformed"),
    ] {
        let response = ask(&token);
        assert_eq!(response.status(), 401, "{reason}");
        let error: Value = response.json().unwrap();
        assert!(
            error["message"].as_str().unwrap().contains(reason),
            "{reason}: {error}"
        );
    }
    for reason in ["has expired", "not correctly signed", "malformed"] {
        fleet.admin.await_event("caller_refused", reason);
    }
    // Only a signature vouches for a name.
    for refusal in fleet.admin.audit(&["--kind=refusal"]) {
        let is_named = refusal["caller"].as_str().unwrap().ends_with(":ann");
        let says = |reason| refusal["detail"].to_string().contains(reason);
        assert!(is_named || !says("has expired"), "{refusal}");
        assert!(!is_named || !says("not correctly signed"), "{refusal}");
    }
}
