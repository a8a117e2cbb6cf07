//! Client certificates. The handshake only collects one; each route checks it against its own authorities.

use std::sync::Arc;

use evenkeel_config::{CertificateNeed, ClientCertificate, Variable};
use evenkeel_keys::{ClientAuthorities, ClientNames};
use rustls_pki_types::{CertificateDer, UnixTime};

use super::access::{Digest, digest_of};
use super::script::Runner;
use crate::failure::Failure;
use crate::reply::Reply;
use crate::variables::CertificateReport;

/// The backend gets these, and never the client's own.
pub(crate) const HEADERS: [(&str, Variable); 4] = [
    (ClientCertificate::HEADERS[0], Variable::CertificateVerdict),
    (ClientCertificate::HEADERS[1], Variable::CertificateSubject),
    (ClientCertificate::HEADERS[2], Variable::CertificateIssuer),
    (ClientCertificate::HEADERS[3], Variable::EscapedCertificate),
];

#[derive(Clone)]
pub struct CertificateCheck {
    /// With none, because they cannot be read, no certificate passes.
    authorities: Option<Arc<ClientAuthorities>>,
    /// The same for two that would give the same report.
    pub digest: Digest,
}

impl CertificateCheck {
    pub fn new(config: &ClientCertificate) -> Self {
        let ClientCertificate { authorities, revoked, max_intermediates, .. } = config;
        let lists = revoked.as_deref().unwrap_or_default();
        Self {
            digest: digest_of(&[authorities.as_bytes(), lists.as_bytes(), &[*max_intermediates]]),
            authorities: ClientAuthorities::new(authorities, revoked.as_deref(), *max_intermediates).ok().map(Arc::new),
        }
    }

    /// It may take a hundred signature checks.
    pub fn run(&self, chain: &[CertificateDer<'_>], now: UnixTime) -> CertificateReport {
        let fault = match &self.authorities {
            Some(authorities) => authorities.check(chain, now).err().map(|error| error.to_string()),
            None => Some("the route's authorities cannot be read".to_owned()),
        };
        CertificateReport { fault, names: chain.first().and_then(ClientNames::of) }
    }
}

/// `was_named` if the handshake was for the request's own host, so that the client was asked for a certificate.
pub(crate) fn judge(config: &ClientCertificate, runner: &Runner<'_>, was_named: bool) -> Result<(), Reply> {
    let (scope, head) = (&*runner.scope, runner.head);
    let failure = match scope.certificate.as_deref() {
        None if scope.peer.over_tls && !was_named => return Err(Failure::Misdirected.into()),
        None if config.need == CertificateNeed::Required => Some(Failure::NoCertificate),
        Some(CertificateReport { fault: Some(_), .. }) if config.need != CertificateNeed::Reported => {
            Some(Failure::BadCertificate)
        }
        _ => None,
    };
    match (failure, &config.error_page, &config.subject) {
        (Some(failure), Some(page), _) => {
            Err(Reply { failure: Some(failure), ..runner.redirect(302, &scope.render(page, head)?) })
        }
        (Some(failure), None, _) => Err(failure.into()),
        (None, _, Some(wanted))
            if !runner.regexes.is_match(wanted, &scope.value(&Variable::CertificateSubject, head))? =>
        {
            Err(Failure::WrongCertificate.into())
        }
        (None, ..) => Ok(()),
    }
}

pub(crate) fn describe(config: &ClientCertificate) -> String {
    let need = match config.need {
        CertificateNeed::Required => "require a client certificate",
        CertificateNeed::Optional => "refuse a client certificate that is not valid",
        CertificateNeed::Reported => "tell the backend of any client certificate",
    };
    config.subject.as_ref().map_or(need.to_owned(), |subject| format!("{need}, whose subject matches {subject}"))
}
