//! Reads certificates, keys and password hashes. The compiler judges a Secret by the same code that a proxy loads it with.

mod certificate;
mod clients;
pub mod passwords;
mod verifier;

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow, ensure};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, SubjectPublicKeyInfoDer};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, RootCertStore};

pub use self::clients::{ClientAuthorities, ClientNames};
pub use self::verifier::{KeyVerifier, Trusted};

/// A Secret may hold a megabyte, which every handshake would have to send.
const MAX_PEM: usize = 64 << 10;

pub static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));

pub fn random_key() -> [u8; 32] {
    let mut key = [0; 32];
    PROVIDER.secure_random.fill(&mut key).expect("the kernel has random numbers");
    key
}

pub fn authorities(pem: &str) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(pem)? {
        roots.add(certificate).context("a certificate cannot be parsed")?;
    }
    Ok(roots)
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    ensure!(pem.len() <= MAX_PEM, "the certificates are over {} KiB", MAX_PEM >> 10);
    // PEM errors quote their input, which may be a key in the wrong place.
    let parsed = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    parsed.filter(|chain| !chain.is_empty()).context("no PEM certificate can be read")
}

/// The error never quotes the key.
pub fn certified_key(chain: &str, key: &str) -> Result<CertifiedKey> {
    let chain = certificates(chain)?;
    ensure!(key.len() <= MAX_PEM, "the key is over {} KiB", MAX_PEM >> 10);
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| anyhow!("the key is not an unencrypted PKCS#1, PKCS#8 or SEC1 key in PEM"))?;
    let key = (PROVIDER.key_provider.load_private_key(key))
        .map_err(|_| anyhow!("the key is not RSA of 2048 bits or more, ECDSA on a NIST curve, or Ed25519"))?;
    let certified = public_key(&chain[0]).map_err(|_| anyhow!("the first certificate cannot be parsed"))?;
    ensure!(key.public_key() == Some(certified), "the key does not belong to the first certificate");
    Ok(CertifiedKey::new(chain, key))
}

/// It reads the certificate as an authority's, since only those may be of X.509 version 1.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    let anchor = webpki::anchor_from_trusted_cert(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(webpki::spki_for_anchor(&anchor))
}
