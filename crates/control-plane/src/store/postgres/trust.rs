//! Decides whether the database's certificate is trusted.
//!
//! The web's rules refuse what PostgreSQL's manual teaches people to make: a self-signed server
//! certificate that is also a CA, one of X.509 version 1, and one with only a common name. These
//! count here, but only through a file of roots that the operator has provided.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use stockade_protocol::quic::crypto_provider;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate, X509Version};

use crate::error::{self, Context};

#[derive(Debug)]
pub(super) struct Trust {
    /// `None` if there is no root at all.
    chains: Option<Arc<WebPkiServerVerifier>>,
    /// The certificates in the operator's file.
    own: Vec<CertificateDer<'static>>,
    has_public_roots: bool,
    has_revocations: bool,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub(super) fn new(
        mut roots: RootCertStore,
        own: Vec<CertificateDer<'static>>,
        revocations: Vec<CertificateRevocationListDer<'static>>,
        checks_name: bool,
    ) -> error::Result<Self> {
        let (has_public_roots, has_revocations) = (!roots.is_empty(), !revocations.is_empty());
        roots.add_parsable_certificates(own.iter().cloned());
        let chains = (!roots.is_empty()).then(|| {
            WebPkiServerVerifier::builder_with_provider(roots.into(), crypto_provider())
                .with_crls(revocations)
                .enforce_revocation_expiration()
                .build()
        });
        Ok(Self {
            chains: chains.transpose().context("cannot use `sslcrl`")?,
            own,
            has_public_roots,
            has_revocations,
            checks_name,
            algorithms: crypto_provider().signature_verification_algorithms,
        })
    }

    /// Whether the operator's file has this very certificate, or the CA of one of version 1.
    fn vouches_for(&self, der: &CertificateDer, certificate: &X509Certificate) -> bool {
        let is_issuer = |root: &X509Certificate| {
            root.is_ca()
                && root.validity().is_valid()
                && matches!(root.name_constraints(), Ok(None))
                && root.subject() == certificate.issuer()
                && certificate
                    .verify_signature(Some(root.public_key()))
                    .is_ok()
        };
        let mut roots = self.own.iter().filter_map(|root| parse(root).ok());
        !self.has_revocations
            && (self.own.iter().any(|own| own.as_ref() == der.as_ref())
                || certificate.version() == X509Version::V1 && roots.any(|root| is_issuer(&root)))
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let certificate = parse(der)?;
        if self.vouches_for(der, &certificate) {
            if !certificate.validity().is_valid() {
                return Err(CertificateError::Expired.into());
            }
        } else {
            let chains = self.chains.as_ref();
            let chains = chains.ok_or(CertificateError::UnknownIssuer)?;
            match chains.verify_server_cert(der, intermediates, name, ocsp, now) {
                // The name is checked last, so the chain holds.
                Err(error) if is_wrong_name(&error) && !self.has_public_roots => {}
                verdict => return verdict,
            }
        }
        if self.checks_name && !has_common_name(&certificate, name) {
            let parsed = ParsedCertificate::try_from(der);
            let parsed = parsed.map_err(|_| CertificateError::NotValidForName)?;
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, der, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(der)?.public_key().raw.to_vec().into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// What to do about a connection that failed over the server's certificate.
pub(super) fn advice(error: &tokio_postgres::Error) -> Option<&'static str> {
    let cause = std::error::Error::source(error)?.downcast_ref::<std::io::Error>()?;
    match cause.get_ref()?.downcast_ref::<Error>()? {
        error if is_wrong_name(error) => Some(
            "connect by a name that the certificate has, or leave the name unchecked with \
             sslmode=verify-ca&sslrootcert=FILE",
        ),
        Error::InvalidCertificate(
            CertificateError::Expired
            | CertificateError::ExpiredContext { .. }
            | CertificateError::Revoked,
        ) => Some("give the database a new certificate"),
        Error::InvalidCertificate(_) => Some(
            "to trust a self-signed certificate or a private CA, copy it to this host in PEM form \
             and add sslrootcert=FILE to the URL",
        ),
        _ => None,
    }
}

fn is_wrong_name(error: &Error) -> bool {
    matches!(
        error,
        Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }
        )
    )
}

fn parse<'a>(der: &'a CertificateDer) -> Result<X509Certificate<'a>, CertificateError> {
    let parsed = X509Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.1)
}

/// As in libpq, the common name counts only if no alternative name is of the host's kind.
fn has_common_name(certificate: &X509Certificate, host: &ServerName) -> bool {
    let is_address = matches!(host, ServerName::IpAddress(_));
    let Ok(alternatives) = certificate.subject_alternative_name() else {
        return false;
    };
    let mut alternatives = alternatives.iter().flat_map(|all| &all.value.general_names);
    let is_overruled = alternatives.any(|name| match name {
        GeneralName::DNSName(_) => !is_address,
        GeneralName::IPAddress(_) => is_address,
        _ => false,
    });
    let common = certificate.subject().iter_common_name().next();
    let Some(common) = common.and_then(|name| name.as_str().ok()) else {
        return false;
    };
    let host = host.to_str();
    let matches = match (common.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) if !is_address => domain.eq_ignore_ascii_case(rest),
        _ => common.eq_ignore_ascii_case(&host),
    };
    matches && !is_overruled
}
