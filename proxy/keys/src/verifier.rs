//! Checks a peer's certificate. It takes what the web's rules do, and three things that private authorities make
//! and curl accepts: X.509 version 1, a certificate that is its own authority, and a name that is only a common name.

use std::sync::Arc;

use anyhow::Result;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_name;
use rustls::crypto::verify_tls13_signature_with_raw_key;
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, PeerMisbehaved, RootCertStore, SignatureScheme,
};
use webpki::{EndEntityCert, KeyUsage, RawPublicKeyEntity, VerifiedPath, anchor_from_trusted_cert, spki_for_anchor};

use crate::certificate::Certificate;
use crate::{PROVIDER, authorities, certificates, public_key};

/// Authorities of one name whose keys are tried on a version 1 certificate.
const MAX_ISSUERS: usize = 4;

/// For the handshake. It checks only that the peer has its certificate's key, since the peer sets what a chain costs
/// to check. Whoever needs to know the peer must ask [`Trusted::check`] before sending anything.
#[derive(Debug)]
pub struct KeyVerifier;

/// The authorities that vouch for a peer.
pub struct Trusted {
    roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
    max_intermediates: Option<u8>,
}

impl Trusted {
    pub fn new(pem: &str, max_intermediates: Option<u8>) -> Result<Self> {
        Ok(Self { roots: authorities(pem)?, certificates: certificates(pem)?, max_intermediates })
    }

    /// For a backend. It may take a hundred signature checks.
    pub fn check(&self, chain: &[CertificateDer<'_>], name: &ServerName<'_>, now: UnixTime) -> Result<(), Error> {
        self.check_chain(chain, KeyUsage::server_auth(), now)?;
        self.check_name(&chain[0], &chain[1..], name)
    }

    /// The same for a backend that is known by other names than the one that it is asked for. Any of them will do.
    pub fn check_alternative_names(
        &self,
        chain: &[CertificateDer<'_>],
        dns_names: &[String],
        uris: &[String],
        now: UnixTime,
    ) -> Result<(), Error> {
        self.check_chain(chain, KeyUsage::server_auth(), now)?;
        let parsed = EndEntityCert::try_from(&chain[0]).map_err(|_| CertificateError::NotValidForName)?;
        let is_wanted = |own: &str| dns_names.iter().any(|name| covers(own, name) || covers(name, own));
        if parsed.valid_dns_names().any(is_wanted)
            || parsed.valid_uri_names().any(|own| uris.iter().any(|uri| uri == own))
        {
            Ok(())
        } else {
            Err(CertificateError::NotValidForName.into())
        }
    }

    pub(crate) fn check_chain(
        &self,
        chain: &[CertificateDer<'_>],
        usage: KeyUsage,
        now: UnixTime,
    ) -> Result<(), Error> {
        let (certificate, intermediates) = chain.split_first().ok_or(Error::NoCertificatesPresented)?;
        let is_listed = self.certificates.iter().any(|listed| listed == certificate);
        let parsed = Certificate::parse(certificate).ok().filter(|parsed| is_listed || parsed.contents.is_version_1);
        let Some(parsed) = parsed else {
            return self
                .check_path(certificate, intermediates, usage, now)
                .map_err(|error| in_plain_words(error).into());
        };
        let now = now.as_secs() as i64;
        if now < parsed.contents.not_before {
            Err(CertificateError::NotValidYet.into())
        } else if now > parsed.contents.not_after {
            Err(CertificateError::Expired.into())
        } else if is_listed || self.has_signed(&parsed) {
            Ok(())
        } else {
            Err(CertificateError::UnknownIssuer.into())
        }
    }

    fn check_path(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        usage: KeyUsage,
        now: UnixTime,
    ) -> Result<(), webpki::Error> {
        let check_length = |path: &VerifiedPath<'_>| match self.max_intermediates {
            Some(most) if path.intermediate_certificates().count() > most.into() => {
                Err(webpki::Error::MaximumPathDepthExceeded)
            }
            _ => Ok(()),
        };
        let (algorithms, roots) = (PROVIDER.signature_verification_algorithms.all, &self.roots.roots);
        let parsed = EndEntityCert::try_from(certificate)?;
        parsed.verify_for_usage(algorithms, roots, intermediates, now, usage, None, Some(&check_length)).map(drop)
    }

    fn has_signed(&self, certificate: &Certificate<'_>) -> bool {
        let Certificate { contents, signed, signature } = certificate;
        let issuers = self.roots.roots.iter().filter(|root| *root.subject == *contents.issuer);
        issuers.take(MAX_ISSUERS).any(|issuer| {
            let algorithms = PROVIDER.signature_verification_algorithms.all.iter().copied();
            let named = algorithms.filter(|algorithm| *algorithm.signature_alg_id() == *contents.algorithm);
            is_signed(&spki_for_anchor(issuer), named, signed, signature)
        })
    }

    fn check_name(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
    ) -> Result<(), Error> {
        let lists_names = EndEntityCert::try_from(certificate).is_ok_and(|parsed| parsed.valid_dns_names().count() > 0);
        if lists_names {
            return verify_server_name(&ParsedCertificate::try_from(certificate)?, name);
        }
        // Nothing holds a common name to the names that an authority is limited to.
        let is_limited = |authority| anchor_from_trusted_cert(authority).is_ok_and(|it| it.name_constraints.is_some());
        let is_any_limited =
            self.roots.roots.iter().any(|root| root.name_constraints.is_some()) || intermediates.iter().any(is_limited);
        let parsed = Certificate::parse(certificate).map_err(|_| CertificateError::BadEncoding)?;
        match parsed.contents.common_name {
            Some(common_name) if !is_any_limited && covers(&common_name, &name.to_str()) => Ok(()),
            _ => Err(CertificateError::NotValidForName.into()),
        }
    }
}

impl ServerCertVerifier for KeyVerifier {
    fn verify_server_cert(
        &self,
        _certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let (_, algorithms) = (PROVIDER.signature_verification_algorithms.mapping.iter())
            .find(|(scheme, _)| *scheme == signature.scheme)
            .ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
        if is_signed(&public_key(certificate)?, algorithms.iter().copied(), message, signature.signature()) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

fn in_plain_words(error: webpki::Error) -> CertificateError {
    match error {
        webpki::Error::CertExpired { .. } => CertificateError::Expired,
        webpki::Error::CertNotValidYet { .. } => CertificateError::NotValidYet,
        webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer,
        webpki::Error::InvalidSignatureForPublicKey => CertificateError::BadSignature,
        other => CertificateError::Other(OtherError(Arc::new(other))),
    }
}

/// By any of `algorithms`, which differ in the kind of key that they take.
fn is_signed(
    key: &SubjectPublicKeyInfoDer<'_>,
    mut algorithms: impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    RawPublicKeyEntity::try_from(key)
        .is_ok_and(|key| algorithms.any(|algorithm| key.verify_signature(algorithm, message, signature).is_ok()))
}

fn covers(pattern: &str, name: &str) -> bool {
    match (pattern.strip_prefix("*."), name.split_once('.')) {
        (Some(suffix), Some((_, rest))) => suffix.eq_ignore_ascii_case(rest),
        _ => pattern.eq_ignore_ascii_case(name),
    }
}
