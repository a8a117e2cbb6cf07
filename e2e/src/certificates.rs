//! A certificate authority for one test.

use std::net::SocketAddr;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, HandshakeKind, RootCertStore, ServerConfig, SupportedProtocolVersion};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::client::{Client, Protocol, tcp};
use crate::patiently;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

#[derive(Clone)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

impl Default for Authority {
    fn default() -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, "test authority");
        Self(CertifiedIssuer::self_signed(parameters, KeyPair::generate().expect("a key")).expect("a certificate"))
    }
}

impl Authority {
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self, name: &str) -> Pair {
        self.issue_for_key(name, &KeyPair::generate().expect("a key").serialize_pem())
    }

    pub fn intermediate(&self) -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, "test intermediate");
        let issuer = CertifiedIssuer::signed_by(parameters, KeyPair::generate().expect("a key"), &self.0);
        Self(issuer.expect("a certificate"))
    }

    pub fn issue_to_client(&self, common_name: &str) -> Pair {
        let (mut parameters, key) = (CertificateParams::default(), KeyPair::generate().expect("a key"));
        parameters.distinguished_name.push(DnType::CommonName, common_name);
        Pair {
            certificate: parameters.signed_by(&key, &self.0).expect("a certificate").pem(),
            key: key.serialize_pem(),
        }
    }

    pub fn issue_for_key(&self, name: &str, key: &str) -> Pair {
        let parameters = CertificateParams::new([name.to_owned()]).expect("a valid name");
        let certificate = parameters.signed_by(&KeyPair::from_pem(key).expect("a valid key"), &self.0);
        Pair { certificate: certificate.expect("a certificate").pem(), key: key.to_owned() }
    }

    pub async fn connect(
        &self,
        address: SocketAddr,
        name: &str,
        protocol: Protocol,
    ) -> std::io::Result<TlsStream<TcpStream>> {
        handshake(trusting(&self.pem(), protocol), tcp(address).await, name).await
    }
}

pub fn trusting(authority: &str, protocol: Protocol) -> Arc<ClientConfig> {
    Arc::new(trusting_with(aws_lc_rs::default_provider(), authority, protocol))
}

pub fn trusting_with(provider: rustls::crypto::CryptoProvider, authority: &str, protocol: Protocol) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add(der(authority)).expect("a valid certificate");
    let builder = ClientConfig::builder_with_provider(Arc::new(provider));
    let builder = builder.with_safe_default_protocol_versions().expect("the default versions");
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![if protocol == Protocol::Http2 { "h2" } else { "http/1.1" }.into()];
    config
}

pub async fn handshake(
    config: Arc<ClientConfig>,
    socket: TcpStream,
    name: &str,
) -> std::io::Result<TlsStream<TcpStream>> {
    patiently(TlsConnector::from(config).connect(name.to_owned().try_into().expect("a valid name"), socket)).await
}

/// Whether the handshake resumed a session. It makes a request, since new tickets come only after the handshake.
pub async fn resumes(config: &Arc<ClientConfig>, address: SocketAddr, host: &str) -> bool {
    let stream = handshake(config.clone(), tcp(address).await, host).await.expect("a handshake");
    let is_resumed = stream.get_ref().1.handshake_kind() == Some(HandshakeKind::Resumed);
    Client::over(stream, host, Protocol::Http1).await.get("/").await.seen();
    is_resumed
}

impl Pair {
    pub fn is_presented_on(&self, stream: &TlsStream<TcpStream>) -> bool {
        stream.get_ref().1.peer_certificates().is_some_and(|chain| chain[0] == der(&self.certificate))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.acceptor_for(rustls::DEFAULT_VERSIONS)
    }

    /// It presents the certificate as it is, however unfit.
    pub fn acceptor_for(&self, versions: &[&'static SupportedProtocolVersion]) -> TlsAcceptor {
        self.acceptor_with(versions, WebPkiClientVerifier::no_client_auth())
    }

    /// It insists on a certificate from the client.
    pub fn acceptor_for_clients_of(&self, authority: &Authority) -> TlsAcceptor {
        let mut roots = RootCertStore::empty();
        roots.add(der(&authority.pem())).expect("a valid authority");
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), aws_lc_rs::default_provider().into());
        self.acceptor_with(rustls::ALL_VERSIONS, verifier.build().expect("a verifier"))
    }

    fn acceptor_with(
        &self,
        versions: &[&'static SupportedProtocolVersion],
        verifier: Arc<dyn ClientCertVerifier>,
    ) -> TlsAcceptor {
        let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let builder =
            builder.with_protocol_versions(versions).expect("known versions").with_client_cert_verifier(verifier);
        let chain =
            CertificateDer::pem_slice_iter(self.certificate.as_bytes()).map(|it| it.expect("a PEM certificate"));
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).expect("a valid key");
        let key = aws_lc_rs::sign::any_supported_type(&key).expect("a usable key");
        let pair = SingleCertAndKey::from(CertifiedKey::new(chain.collect(), key));
        let mut config = builder.with_cert_resolver(Arc::new(pair));
        config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
        Arc::new(config).into()
    }
}

fn der(pem: &str) -> CertificateDer<'static> {
    CertificateDer::from_pem_slice(pem.as_bytes()).expect("a PEM certificate")
}
