//! The fleet's certificate authority, the identities that it issues, and join tokens.

use std::{fmt, str::FromStr, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
    SigningKey, SubjectPublicKeyInfo,
};
use ring::{
    hmac,
    signature::{ECDSA_P256_SHA256_ASN1, ECDSA_P384_SHA384_ASN1, UnparsedPublicKey},
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use x509_parser::{prelude::FromDer, x509};

use crate::blob::Blob;

/// The name in every replica's QUIC certificate. Nodes trust the fleet's CA alone, so it need not
/// be the name that they dial.
pub const SERVER_NAME: &str = "control-plane.stockade.invalid";

const AUTHORITY_LIFETIME: Duration = Duration::from_secs(20 * 365 * 86_400);
/// Certificates are valid from this long ago, for peers whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

/// A certificate with its private key, both in DER.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Credential {
    /// The certificate.
    pub certificate: Blob,
    /// The key, as PKCS #8.
    pub key: Blob,
}

impl Credential {
    /// The chain and key, as rustls takes them.
    pub fn to_rustls(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        let key = PrivatePkcs8KeyDer::from(self.key.0.clone());
        (vec![self.certificate.0.clone().into()], key.into())
    }
}

/// The fleet's CA.
pub struct Authority {
    certificate: Blob,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// Makes a new fleet's CA, in the form in which it is stored.
    pub fn generate() -> Result<Credential, PkiError> {
        let key = KeyPair::generate()?;
        Ok(Credential {
            certificate: Blob(authority_params().self_signed(&key)?.der().to_vec()),
            key: Blob(key.serialize_der()),
        })
    }

    /// Loads a stored CA.
    pub fn load(stored: &Credential) -> Result<Self, PkiError> {
        let key = KeyPair::try_from(stored.key.0.as_slice())?;
        Ok(Self {
            issuer: Issuer::from_ca_cert_der(&stored.certificate.0.as_slice().into(), key)?,
            certificate: stored.certificate.clone(),
        })
    }

    /// The CA's own certificate.
    pub fn certificate(&self) -> &Blob {
        &self.certificate
    }

    /// A certificate for the CA that replaces this one. Whoever trusts this CA can then verify what
    /// `next` issues, and this CA's key is no longer needed.
    pub fn bridge_to(&self, next: &Self) -> Result<Blob, PkiError> {
        let mut params = authority_params();
        params.use_authority_key_identifier_extension = true;
        params.serial_number = Some(ulid::Ulid::generate().to_bytes().to_vec().into());
        let bridge = params.signed_by(next.issuer.key(), &self.issuer)?;
        Ok(Blob(bridge.der().to_vec()))
    }

    /// The message must be one that cannot be read as a certificate.
    pub(crate) fn sign(&self, message: &[u8]) -> Result<Blob, PkiError> {
        Ok(Blob(self.issuer.key().sign(message)?))
    }

    /// A secret that only holders of the CA's key can compute, and that differs with `purpose`.
    pub fn derive_secret(&self, purpose: &str) -> Blob {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.issuer.key().serialized_der());
        Blob(hmac::sign(&key, purpose.as_bytes()).as_ref().to_vec())
    }

    /// Makes a key, and a server's certificate for these names and addresses.
    pub fn issue_server(
        &self,
        names: Vec<String>,
        lifetime: Duration,
    ) -> Result<Credential, PkiError> {
        let key = KeyPair::generate()?;
        let mut params = params("Stockade control plane", lifetime);
        params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
        Ok(Credential {
            certificate: self.issue(params, ExtendedKeyUsagePurpose::ServerAuth, &key)?,
            key: Blob(key.serialize_der()),
        })
    }

    /// Makes a node's certificate, which is good for a client only.
    pub fn issue_node(&self, key: &NodeKey, lifetime: Duration) -> Result<Blob, PkiError> {
        let params = params(&key.node_id(), lifetime);
        let key = SubjectPublicKeyInfo::from_der(&key.0.0)?;
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth, &key)
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
        key: &impl PublicKeyData,
    ) -> Result<Blob, PkiError> {
        params.extended_key_usages = vec![purpose];
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.use_authority_key_identifier_extension = true;
        params.serial_number = Some(ulid::Ulid::generate().to_bytes().to_vec().into());
        Ok(Blob(params.signed_by(key, &self.issuer)?.der().to_vec()))
    }
}

/// Whether the CA with the certificate `authority` signed `certificate`.
pub fn is_issued_by(certificate: &[u8], authority: &Blob) -> bool {
    x509_parser::parse_x509_certificate(certificate).is_ok_and(|(_, certificate)| {
        let signature = Blob(certificate.signature_value.data.to_vec());
        is_signed_by(certificate.tbs_certificate.as_ref(), &signature, authority)
    })
}

pub(crate) fn is_signed_by(message: &[u8], signature: &Blob, authority: &Blob) -> bool {
    x509_parser::parse_x509_certificate(&authority.0).is_ok_and(|(_, authority)| {
        let key = &authority.public_key().subject_public_key.data;
        verifies(key, message, signature)
    })
}

fn verifies(key: &[u8], message: &[u8], signature: &Blob) -> bool {
    // rcgen chooses the curve, and a key is valid on one only.
    let curves = [&ECDSA_P384_SHA384_ASN1, &ECDSA_P256_SHA256_ASN1];
    let mut keys = curves
        .into_iter()
        .map(|curve| UnparsedPublicKey::new(curve, key));
    keys.any(|key| key.verify(message, &signature.0).is_ok())
}

/// Every CA of a fleet has the same name. A bridge is thus self-issued, and does not count towards
/// the path length of 0 that the CAs of the previous version have (RFC 5280, section 4.2.1.9).
fn authority_params() -> CertificateParams {
    let mut params = params("Stockade fleet CA", AUTHORITY_LIFETIME);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn params(common_name: &str, lifetime: Duration) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params.not_before = now - CLOCK_SKEW;
    params.not_after = now + lifetime.min(AUTHORITY_LIFETIME);
    params
}

/// A node's public key. The node's id follows from it, so a node cannot choose its name.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct NodeKey(Blob);

impl NodeKey {
    /// Makes a node's private key, as PKCS #8. It never leaves the node.
    pub fn generate_private() -> Result<Blob, PkiError> {
        Ok(Blob(KeyPair::generate()?.serialize_der()))
    }

    /// A certificate request, which proves that its sender holds the private key.
    pub fn request(private_key: &Blob) -> Result<Blob, PkiError> {
        let key = KeyPair::try_from(private_key.0.as_slice())?;
        let request = CertificateParams::default().serialize_request(&key)?;
        Ok(Blob(request.der().to_vec()))
    }

    /// The key of a correctly signed request. All else in the request is ignored.
    pub fn from_request(request: &Blob) -> Result<Self, PkiError> {
        let request = CertificateSigningRequestParams::from_der(&request.0.as_slice().into())?;
        Ok(Self(Blob(request.public_key.subject_public_key_info())))
    }

    /// The message must be one that cannot be read as a request, or as a part of a TLS handshake.
    pub(crate) fn sign(private_key: &Blob, message: &[u8]) -> Result<Blob, PkiError> {
        let key = KeyPair::try_from(private_key.0.as_slice())?;
        Ok(Blob(key.sign(message)?))
    }

    pub(crate) fn has_signed(&self, message: &[u8], signature: &Blob) -> bool {
        x509::SubjectPublicKeyInfo::from_der(&self.0.0)
            .is_ok_and(|(_, key)| verifies(&key.subject_public_key.data, message, signature))
    }

    /// The id of the node that holds this key.
    pub fn node_id(&self) -> String {
        let digits: String = Blob::sha256(&self.0.0).hex().chars().take(12).collect();
        format!("node-{digits}")
    }
}

/// What a node's certificate says.
#[derive(Clone, Debug)]
pub struct NodeCertificate {
    /// The node's key.
    pub key: NodeKey,
    /// The end of its validity, in seconds since 1970.
    pub expires: i64,
}

impl NodeCertificate {
    /// Reads a certificate, without verifying it.
    pub fn parse(der: &[u8]) -> Result<Self, PkiError> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der)
            .or(Err(rcgen::Error::CouldNotParseCertificate))?;
        Ok(Self {
            key: NodeKey(Blob(certificate.public_key().raw.to_vec())),
            expires: certificate.validity().not_after.timestamp(),
        })
    }

    /// How long it stays valid; zero once it has expired.
    pub fn remaining(&self) -> Duration {
        let seconds = self.expires - OffsetDateTime::now_utc().unix_timestamp();
        Duration::from_secs(seconds.try_into().unwrap_or(0))
    }
}

/// A key or certificate could not be made or read.
#[derive(Debug, thiserror::Error)]
#[error("a key or certificate is unusable: {0}")]
pub struct PkiError(#[from] rcgen::Error);

/// All that a new node needs: where the control plane is, how to recognise it, and a secret.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct JoinToken {
    /// The replicas, as `HOST:PORT`.
    pub servers: Vec<String>,
    /// The fleet's CA certificate.
    pub authority: Blob,
    /// Names the invitation.
    pub secret: Blob,
    /// The SHA-256 of the fleet's first CA certificate, once that has been replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub founder: Option<Blob>,
}

impl JoinToken {
    /// What names the fleet across rotations of its CA.
    pub fn fleet(&self) -> Blob {
        (self.founder.clone()).unwrap_or_else(|| Blob::sha256(&self.authority.0))
    }
}

const JOIN_PREFIX: &str = "stockade-join-1.";

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::to_vec(self).or(Err(fmt::Error))?;
        write!(f, "{JOIN_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(json))
    }
}

impl FromStr for JoinToken {
    type Err = InvalidJoinToken;

    fn from_str(text: &str) -> Result<Self, InvalidJoinToken> {
        let encoded = text.trim().strip_prefix(JOIN_PREFIX);
        encoded
            .and_then(|encoded| BASE64_URL_SAFE_NO_PAD.decode(encoded).ok())
            .and_then(|json| serde_json::from_slice(&json).ok())
            .ok_or(InvalidJoinToken)
    }
}

/// The text is not a join token.
#[derive(Debug, thiserror::Error)]
#[error("this is not a whole join token")]
pub struct InvalidJoinToken;
