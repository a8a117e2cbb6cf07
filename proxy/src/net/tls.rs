//! Builds rustls configurations. This is slow work, done on the control thread.

use std::sync::Arc;

use anyhow::Result;
use evenkeel_config::{BackendProtocol, BackendTls};
use evenkeel_core::router::CertificateNames;
use evenkeel_keys::{KeyVerifier, PROVIDER, Trusted, certified_key};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::ServerName;
use rustls::server::{NoServerSessionStorage, ProducesTickets};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig, SignatureAlgorithm, SignatureScheme};

/// A certificate and its key, ready to answer a handshake.
#[derive(Clone)]
pub(crate) struct Identity {
    key: Arc<CertifiedKey>,
    names: Arc<CertificateNames>,
    pub(crate) config: Arc<ServerConfig>,
}

/// Makes identities that share one ticket key, so that a session resumes on any worker.
pub(crate) struct Identities {
    tickets: Arc<dyn ProducesTickets>,
}

/// How to speak TLS to one backend.
#[derive(Clone)]
pub(crate) struct Connector {
    pub(crate) config: Arc<ClientConfig>,
    pub(crate) server_name: ServerName<'static>,
    /// With none the traffic is encrypted, but the peer is not identified.
    pub(crate) trusted: Option<Arc<Trusted>>,
}

impl Identity {
    /// An RSA signature takes from ten turns' worth to a thousand, by the size of the key.
    pub(crate) fn signs_slowly(&self) -> bool {
        self.key.key.algorithm() == SignatureAlgorithm::RSA
    }

    pub(crate) fn suits(&self, client_schemes: &[SignatureScheme]) -> bool {
        self.key.key.choose_scheme(client_schemes).is_some()
    }
}

impl AsRef<CertificateNames> for Identity {
    fn as_ref(&self) -> &CertificateNames {
        &self.names
    }
}

impl Identities {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { tickets: aws_lc_rs::Ticketer::new()? })
    }

    pub(crate) fn load(&self, chain: &str, key: &str) -> Result<Identity> {
        let key = Arc::new(certified_key(chain, key)?);
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(key.clone())));
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        config.ticketer = self.tickets.clone();
        // A session cache would put a lock between the workers.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        let names = Arc::new(CertificateNames::of(key.end_entity_cert()?));
        Ok(Identity { key, names, config: Arc::new(config) })
    }

    pub(crate) fn self_signed(&self) -> Result<Identity> {
        let mut parameters = rcgen::CertificateParams::new(["evenkeel.invalid".to_owned()])?;
        parameters.distinguished_name.push(rcgen::DnType::CommonName, "Evenkeel has no certificate for this host");
        let key = rcgen::KeyPair::generate()?;
        self.load(&parameters.self_signed(&key)?.pem(), &key.serialize_pem())
    }
}

impl Connector {
    pub(crate) fn new(tls: &BackendTls, protocol: BackendProtocol) -> Result<Self> {
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()?;
        let trusted = tls.authorities.as_deref().map(Trusted::new).transpose()?.map(Arc::new);
        let mut config =
            builder.dangerous().with_custom_certificate_verifier(Arc::new(KeyVerifier)).with_no_client_auth();
        config.alpn_protocols = vec![if protocol == BackendProtocol::Http2 { "h2" } else { "http/1.1" }.into()];
        // Its cache would put a lock between the workers, and connections are pooled anyway.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Self { config: Arc::new(config), server_name: tls.server_name.clone().try_into()?, trusted })
    }
}
