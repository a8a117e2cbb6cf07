//! Builds rustls configurations. This is slow work, done on the control thread.

use std::sync::Arc;

use anyhow::Result;
use evenkeel_config::{BackendProtocol, BackendTls, Handshake, KeyPair, SubjectName, TlsOptions, TlsVersions};
use evenkeel_core::router::CertificateNames;
use evenkeel_keys::{KeyVerifier, PROVIDER, Trusted, certified_key};

use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{NoServerSessionStorage, ProducesTickets};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig, SignatureAlgorithm, SignatureScheme, SupportedProtocolVersion};

use super::tickets::{SharedTicketKeys, Ticketer};

/// A certificate and its key, ready to answer a handshake.
#[derive(Clone)]
pub(crate) struct Identity {
    key: Arc<CertifiedKey>,
    names: Arc<CertificateNames>,
    usual: Arc<ServerConfig>,
    /// For handshakes that ask the client for a certificate.
    asking_ticketer: Arc<dyn ProducesTickets>,
    min_version: TlsVersion,
}

/// What all of a proxy's identities have in common.
pub(crate) struct Identities {
    pub(crate) ticket_keys: SharedTicketKeys,
    pub(crate) min_version: TlsVersion,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub(crate) enum TlsVersion {
    #[default]
    #[value(name = "1.2")]
    V12,
    #[value(name = "1.3")]
    V13,
}

/// How to speak TLS to one backend.
#[derive(Clone)]
pub(crate) struct Connector {
    pub(crate) config: Arc<ClientConfig>,
    pub(crate) server_name: ServerName<'static>,
    /// With none the traffic is encrypted, but the peer is not identified.
    trusted: Option<Arc<Trusted>>,
    /// With any, the certificate must have one of them in place of `server_name`.
    subject_names: Arc<[SubjectName]>,
    /// With the certificate that the proxy presents.
    pub(crate) signs_slowly: bool,
}

impl Identity {
    pub(crate) fn signs_slowly(&self) -> bool {
        is_slow(&self.key)
    }

    pub(crate) fn config_for(&self, handshake: Handshake) -> Result<Arc<ServerConfig>> {
        if handshake == Handshake::default() {
            return Ok(self.usual.clone());
        }
        let ticketer = if handshake.asks_for_certificate { &self.asking_ticketer } else { &self.usual.ticketer };
        server_config(&self.key, handshake, self.min_version, ticketer.clone())
    }

    /// For connections whose bytes are relayed, so that no protocol is promised.
    pub(crate) fn config_for_relay(&self) -> Arc<ServerConfig> {
        let mut config = ServerConfig::clone(&self.usual);
        config.alpn_protocols.clear();
        Arc::new(config)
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
    pub(crate) fn load(&self, chain: &str, key: &str) -> Result<Identity> {
        let key = Arc::new(certified_key(chain, key)?);
        let certificate = key.end_entity_cert()?;
        let ticketer =
            |asks_for_certificate| Arc::new(Ticketer::new(&self.ticket_keys, certificate, asks_for_certificate));
        Ok(Identity {
            names: Arc::new(CertificateNames::of(certificate)),
            usual: server_config(&key, Handshake::default(), self.min_version, ticketer(false))?,
            asking_ticketer: ticketer(true),
            min_version: self.min_version,
            key,
        })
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
        let TlsOptions { hides_name, identity, max_intermediates, versions, subject_names } = &tls.options;
        let builder =
            ClientConfig::builder_with_provider(PROVIDER.clone()).with_protocol_versions(versions_of(*versions))?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(KeyVerifier));
        let trusted =
            tls.authorities.as_deref().map(|pem| Trusted::new(pem, *max_intermediates)).transpose()?.map(Arc::new);
        let (mut config, mut signs_slowly) = (builder.clone().with_no_client_auth(), false);
        if let Some(KeyPair::Pem { chain, key }) = identity {
            let key = certified_key(chain, key)?;
            signs_slowly = is_slow(&key);
            config = builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
        }
        config.enable_sni = !hides_name;
        config.alpn_protocols = match protocol {
            BackendProtocol::Http1 => vec![b"http/1.1".to_vec()],
            BackendProtocol::Http2 => vec![b"h2".to_vec()],
            BackendProtocol::Tcp | BackendProtocol::Udp => Vec::new(),
        };
        // Its cache would put a lock between the workers, and connections are pooled anyway.
        config.resumption = rustls::client::Resumption::disabled();
        let (server_name, subject_names) = (tls.server_name.clone().try_into()?, subject_names[..].into());
        Ok(Self { config: Arc::new(config), server_name, trusted, subject_names, signs_slowly })
    }

    /// What checks the backend's certificates, which may take long. `None` if they are not checked.
    pub(crate) fn checker(&self) -> Option<impl FnOnce(&[CertificateDer<'_>]) -> Result<(), rustls::Error> + use<>> {
        let (trusted, name, others) = (self.trusted.clone()?, self.server_name.clone(), self.subject_names.clone());
        Some(move |chain: &[CertificateDer<'_>]| {
            let (mut dns_names, mut uris) = (Vec::new(), Vec::new());
            for other in others.iter().cloned() {
                match other {
                    SubjectName::Dns(name) => dns_names.push(name),
                    SubjectName::Uri(uri) => uris.push(uri),
                }
            }
            match others.is_empty() {
                true => trusted.check(chain, &name, UnixTime::now()),
                false => trusted.check_alternative_names(chain, &dns_names, &uris, UnixTime::now()),
            }
        })
    }
}

fn server_config(
    key: &Arc<CertifiedKey>,
    handshake: Handshake,
    min_version: TlsVersion,
    ticketer: Arc<dyn ProducesTickets>,
) -> Result<Arc<ServerConfig>> {
    let versions = match min_version {
        TlsVersion::V12 => handshake.versions,
        TlsVersion::V13 => TlsVersions::Only13,
    };
    let builder =
        ServerConfig::builder_with_provider(PROVIDER.clone()).with_protocol_versions(versions_of(versions))?;
    let builder = match handshake.asks_for_certificate {
        true => builder.with_client_cert_verifier(Arc::new(KeyVerifier)),
        false => builder.with_no_client_auth(),
    };
    let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(key.clone())));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    config.ticketer = ticketer;
    // A session cache would put a lock between the workers.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    Ok(Arc::new(config))
}

fn versions_of(versions: TlsVersions) -> &'static [&'static SupportedProtocolVersion] {
    static ALL: [&SupportedProtocolVersion; 2] = [&TLS13, &TLS12];
    match versions {
        TlsVersions::Both => &ALL,
        TlsVersions::Only13 => &ALL[..1],
        TlsVersions::Only12 => &ALL[1..],
    }
}

/// An RSA signature takes from ten turns' worth to a thousand, by the size of the key.
fn is_slow(key: &CertifiedKey) -> bool {
    key.key.algorithm() == SignatureAlgorithm::RSA
}
