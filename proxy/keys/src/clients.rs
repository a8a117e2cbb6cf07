//! Checks a client's certificate, after the handshake, for a route.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use webpki::{CertRevocationList, KeyUsage, OwnedCertRevocationList};
use x509_cert::der::Decode;

use crate::certificate::Certificate;
use crate::{KeyVerifier, Trusted};

const PEM_LINE: usize = 64;

pub struct ClientAuthorities {
    trusted: Trusted,
    /// They come with the authorities, so their signatures would add nothing.
    revoked: Vec<CertRevocationList<'static>>,
}

/// What a backend is told of a client's certificate.
pub struct ClientNames {
    /// Both as RFC 4514 writes them.
    pub subject: String,
    pub issuer: String,
    pub pem: String,
}

impl ClientAuthorities {
    pub fn new(authorities: &str, revoked: Option<&str>, max_intermediates: u8) -> Result<Self> {
        let read = |list: Result<CertificateRevocationListDer<'_>, _>| {
            Some(OwnedCertRevocationList::from_der(&list.ok()?).ok()?.into())
        };
        let lists = |pem: &str| {
            let lists: Option<Vec<_>> =
                CertificateRevocationListDer::pem_slice_iter(pem.as_bytes()).map(read).collect();
            lists.filter(|lists| !lists.is_empty()).context("ca.crl is not a revocation list of version 2 in PEM")
        };
        let revoked = revoked.map(lists).transpose()?.unwrap_or_default();
        Ok(Self { trusted: Trusted::new(authorities, Some(max_intermediates))?, revoked })
    }

    /// It may take a hundred signature checks.
    pub fn check(&self, chain: &[CertificateDer<'_>], now: UnixTime) -> Result<(), Error> {
        self.trusted.check_chain(chain, KeyUsage::client_auth(), now)?;
        for certificate in chain.iter().filter(|_| !self.revoked.is_empty()) {
            let contents = Certificate::parse(certificate).map_err(|_| CertificateError::BadEncoding)?.contents;
            let mut lists = self.revoked.iter().filter(|list| list.issuer() == contents.issuer);
            if lists.any(|list| !matches!(list.find_serial(&contents.serial_number), Ok(None))) {
                return Err(CertificateError::Revoked.into());
            }
        }
        Ok(())
    }
}

impl ClientNames {
    pub fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        let parsed = x509_cert::Certificate::from_der(certificate).ok()?;
        let encoded = BASE64_STANDARD.encode(certificate);
        let lines: Vec<_> = encoded.as_bytes().chunks(PEM_LINE).map(String::from_utf8_lossy).collect();
        Some(Self {
            subject: parsed.tbs_certificate().subject().to_string(),
            issuer: parsed.tbs_certificate().issuer().to_string(),
            pem: format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n")),
        })
    }
}

impl ClientCertVerifier for KeyVerifier {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        ServerCertVerifier::verify_tls12_signature(self, message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        ServerCertVerifier::verify_tls13_signature(self, message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ServerCertVerifier::supported_verify_schemes(self)
    }
}
