//! Encrypts TLS session tickets, with keys that other proxies may have too.

use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::ArcSwap;
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::digest::{self, Digest};
use evenkeel_config::{TicketKey, TicketKeys};
use rustls::pki_types::CertificateDer;
use rustls::server::ProducesTickets;

/// The workers read these with no lock, and only the control thread changes them.
#[derive(Clone, Debug, Default)]
pub(crate) struct SharedTicketKeys(Arc<ArcSwap<TicketKeys>>);

/// A ticket is its key's number, a nonce, and the encrypted session.
#[derive(Debug)]
pub(super) struct Ticketer {
    keys: SharedTicketKeys,
    /// A ticket decrypts only where this is the same.
    context: Digest,
}

impl SharedTicketKeys {
    pub(crate) fn get(&self) -> TicketKeys {
        TicketKeys::clone(&self.0.load())
    }

    pub(crate) fn update(&self, change: impl FnOnce(TicketKeys) -> TicketKeys) {
        self.0.store(Arc::new(change(self.get())));
    }

    pub(crate) fn renew(&self) {
        self.update(|keys| keys.renewed(SystemTime::now(), evenkeel_keys::random_key));
    }
}

impl Ticketer {
    /// A session resumes only under the certificate that it began with. One that was never asked for a client's
    /// certificate does not resume where one is wanted.
    pub(super) fn new(keys: &SharedTicketKeys, certificate: &CertificateDer<'_>, asks_for_certificate: bool) -> Self {
        let mut context = digest::Context::new(&digest::SHA256);
        context.update(&[asks_for_certificate.into()]);
        context.update(certificate);
        Self { keys: keys.clone(), context: context.finish() }
    }
}

impl ProducesTickets for Ticketer {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        TicketKeys::PERIOD.as_secs() as u32
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        let keys = self.keys.0.load();
        let (number, key) = keys.current(SystemTime::now())?;
        let mut nonce = [0; NONCE_LEN];
        aws_lc_rs::rand::fill(&mut nonce).ok()?;
        let mut encrypted = session.to_vec();
        cipher(key)?.seal_in_place_append_tag(Nonce::from(&nonce), Aad::from(self.context), &mut encrypted).ok()?;
        Some([&number.to_be_bytes()[..], &nonce, &encrypted].concat())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (number, rest) = ticket.split_first_chunk()?;
        let (nonce, encrypted) = rest.split_first_chunk::<NONCE_LEN>()?;
        let cipher = cipher(self.keys.0.load().get(u64::from_be_bytes(*number), SystemTime::now())?)?;
        let mut session = encrypted.to_vec();
        let length = cipher.open_in_place(Nonce::from(nonce), Aad::from(self.context), &mut session).ok()?.len();
        session.truncate(length);
        Some(session)
    }
}

/// SIV, because a whole cluster may make more tickets with one key than plain GCM allows with random nonces.
fn cipher(key: &TicketKey) -> Option<LessSafeKey> {
    UnboundKey::new(&AES_256_GCM_SIV, key).ok().map(LessSafeKey::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_decrypts_only_whole_and_with_the_same_keys_certificate_and_demand() {
        let (keys, other_keys) = (SharedTicketKeys::default(), SharedTicketKeys::default());
        keys.renew();
        other_keys.renew();
        let ticketer = |keys, certificate: &[u8], asks| Ticketer::new(keys, &certificate.into(), asks);
        let ticket = ticketer(&keys, b"a", false).encrypt(b"session").unwrap();
        assert_eq!(ticketer(&keys, b"a", false).decrypt(&ticket).unwrap(), b"session");
        for other in [ticketer(&other_keys, b"a", false), ticketer(&keys, b"b", false), ticketer(&keys, b"a", true)] {
            assert_eq!(other.decrypt(&ticket), None);
        }
        for at in 0..ticket.len() {
            let mut damaged = ticket.clone();
            damaged[at] ^= 1;
            assert_eq!(ticketer(&keys, b"a", false).decrypt(&damaged), None);
            assert_eq!(ticketer(&keys, b"a", false).decrypt(&ticket[..at]), None);
        }
    }
}
