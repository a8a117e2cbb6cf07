//! The certificates that a Gateway asks of its clients, and the one that it shows to backends.

use std::collections::BTreeSet;
use std::sync::Arc;

use evenkeel_config::{CertificateNeed, ClientCertificate, KeyPair};

use crate::authorities::AuthorityStore;
use crate::decode::{ClientValidation, Gateway, Kind, Listener, ObjectId, Problem, Protocol, Reason};

const MAX_INTERMEDIATES: u8 = 6;

/// What a listener adds to its routes.
#[derive(PartialEq)]
pub(crate) struct ListenerTls {
    pub(crate) client_certificate: Option<Arc<ClientCertificate>>,
    /// For backends that have a BackendTLSPolicy.
    pub(crate) identity: Option<Arc<KeyPair>>,
    /// The client's bytes reach the backend as they are, so the proxy adds no TLS.
    pub(crate) passes_through: bool,
}

impl ListenerTls {
    pub(crate) const NONE: &'static Self = &Self { client_certificate: None, identity: None, passes_through: false };

    /// No certificate passes where there is no authority.
    pub(super) fn closed() -> Self {
        Self {
            client_certificate: Some(certificate_by(String::new(), CertificateNeed::Required)),
            identity: None,
            passes_through: false,
        }
    }
}

fn certificate_by(authorities: String, need: CertificateNeed) -> Arc<ClientCertificate> {
    Arc::new(ClientCertificate {
        authorities,
        revoked: None,
        max_intermediates: MAX_INTERMEDIATES,
        need,
        subject: None,
        error_page: None,
        is_passed_on: false,
    })
}

#[derive(Default, PartialEq)]
pub(crate) struct GatewayTls {
    validations: Vec<Validation>,
    identity: Option<Arc<KeyPair>>,
    /// Why it has no certificate for backends, though it names one.
    pub(crate) unresolved: Option<Problem>,
    /// The Secrets and ConfigMaps that it may use, whether or not they exist.
    pub(super) references: BTreeSet<ObjectId>,
}

#[derive(PartialEq)]
struct Validation {
    spec: ClientValidation,
    certificate: Result<Arc<ClientCertificate>, Problem>,
    unresolved: Vec<Problem>,
}

impl GatewayTls {
    pub(super) fn new(
        gateway: &Gateway,
        permits: impl Fn(&ObjectId) -> Result<(), Problem>,
        store: AuthorityStore<'_>,
    ) -> Self {
        let mut tls = Self::default();
        for spec in gateway.client_validations() {
            let named = spec.authorities.iter().filter_map(|it| it.object.clone());
            tls.references.extend(named.filter(|id| permits(id).is_ok()));
            let authorities = store.gather(&spec.authorities, &permits);
            let need = if spec.allows_insecure { CertificateNeed::Reported } else { CertificateNeed::Required };
            let certificate = authorities.bundle.map(|authorities| certificate_by(authorities, need));
            tls.validations.push(Validation { spec: spec.clone(), certificate, unresolved: authorities.unresolved });
        }
        if let Some(named) = gateway.backend_certificate.clone() {
            let usable = named.and_then(|name| {
                let id = Kind::Secret.id(name);
                permits(&id)?;
                let secret = store.secrets.get(&id.name);
                tls.identity = secret.map(|it| it.pair.clone()).filter(|pair| **pair != KeyPair::Broken);
                let fault = secret
                    .map_or(Some(format!("there is no {id}")), |it| Some(format!("{id}: {}", it.fault.as_ref()?)));
                tls.references.insert(id);
                fault.map_or(Ok(()), |why| Err(Reason::InvalidClientCertificateRef.because(why)))
            });
            tls.unresolved = usable.err().map(|problem| problem.at("spec.tls.backend.clientCertificateRef.name"));
        }
        tls
    }

    /// With what is wrong with the authorities that it depends on.
    pub(super) fn terms_of(
        &self,
        gateway: &Gateway,
        listener: &Listener,
    ) -> (Result<ListenerTls, Problem>, Vec<Problem>) {
        let validation = match gateway.client_validation(listener) {
            Ok(spec) => self.validations.iter().find(|it| Some(&it.spec) == spec),
            Err(problem) => return (Err(problem), Vec::new()),
        };
        let passes_through = listener.protocol.is_nameless() || listener.protocol == Protocol::TlsPassthrough;
        let identity = self.identity.clone().filter(|_| !passes_through);
        let certificate = validation.map(|it| it.certificate.clone()).transpose();
        let terms = certificate.map(|client_certificate| ListenerTls { client_certificate, identity, passes_through });
        // Their fields are the Gateway's, and these are told of the listener.
        let unresolved = validation.iter().flat_map(|it| &it.unresolved).map(|it| it.clone().without_field());
        (terms.map_err(Problem::without_field), unresolved.collect())
    }

    pub(crate) fn allows_insecure_clients(&self) -> bool {
        self.validations.iter().any(|it| it.spec.allows_insecure)
    }
}
