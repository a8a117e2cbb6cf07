//! The operator's own certificate, and the proxies' keys for TLS session tickets. The chart makes an empty Secret and
//! ConfigMap, so that it renders the same each time and the operator needs rights on only those two. The keys go in the
//! first; proxies mount the second.
//!
//! Proxies are given the next certificate a whole period before it is used, so a rotation waits for no kubelet. The
//! certificates do not expire, so no outage can lock a proxy out: an old one ends by leaving the ConfigMap.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use evenkeel_config::TicketKeys;
use evenkeel_config::stream::OPERATOR_SERVER_NAME;
use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::Patch;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::sync::watch;

use super::Arguments;
use super::api::{ApiServer, call, merging};
use super::watches::{Observed, Scope};

const CURRENT: [&str; 2] = ["tls.crt", "tls.key"];
const NEXT: [&str; 2] = ["next.crt", "next.key"];
const TICKET_KEYS: &str = "ticket-keys.json";
/// When the next pair was made.
const SINCE: &str = "since";
const PERIOD: SignedDuration = SignedDuration::from_hours(30 * 24);
const CHECK_EVERY: Duration = Duration::from_secs(3600);
/// So that something which keeps emptying them does not make the operator spin.
const WRITE_GAP: Duration = Duration::from_millis(100);

type Fields = BTreeMap<String, String>;

/// What the streams need of the Secret.
#[derive(Default)]
pub(super) struct Keys {
    pub(super) tls: watch::Sender<Option<Arc<ServerConfig>>>,
    pub(super) tickets: watch::Sender<TicketKeys>,
}

/// `helm upgrade --force` empties both objects. The same keys go back at once, since the proxies trust no others.
pub(super) async fn maintain(api: &ApiServer, arguments: &Arguments, keys: &Keys) -> Infallible {
    let (name, in_use) = (arguments.operator_name(), Mutex::default());
    let watches = [Scope::named::<Secret>(api, &name), Scope::named::<ConfigMap>(api, &name)];
    let edits = stream::select_all(watches.map(|scope| scope.watch(api)));
    let mut edits = edits.filter(|observed| std::future::ready(matches!(observed, Observed::Present(..))));
    loop {
        api.until_it_works("set up the operator's certificate", || establish(api, &name, &in_use, keys)).await;
        tokio::time::sleep(WRITE_GAP).await;
        let _ = tokio::time::timeout(CHECK_EVERY, edits.next()).await;
    }
}

/// Brings the stored pairs up to date, and sees to it that the proxies have both certificates.
async fn establish(api: &ApiServer, name: &str, in_use: &Mutex<Fields>, keys: &Keys) -> Result<()> {
    let (secrets, config_maps) = (api.local::<Secret>(), api.local::<ConfigMap>());
    let secret = call(secrets.get(name)).await?;
    let texts =
        secret.data.into_iter().flatten().map(|(field, bytes)| (field, String::from_utf8(bytes.0).unwrap_or_default()));
    let stored: Fields = texts.collect();
    let has_keys = [CURRENT, NEXT].into_iter().any(|pair| server_config(&stored, pair).is_ok());
    let fields = renewed(if has_keys { stored.clone() } else { in_use.lock().clone() }, Timestamp::now())?;
    if fields != stored {
        let patch = json!({"metadata": {"resourceVersion": secret.metadata.resource_version}, "stringData": fields});
        call(secrets.patch(name, &merging(), &Patch::Merge(patch))).await?;
        tracing::info!("stored the operator's keys");
    }
    keys.tickets.send_replace(ticket_keys(&fields));
    keys.tls.send_replace(Some(server_config(&fields, CURRENT)?));
    let trusted = [&*fields[CURRENT[0]], &*fields[NEXT[0]]].concat();
    *in_use.lock() = fields;
    if call(config_maps.get(name)).await?.data.unwrap_or_default().get(CURRENT[0]) != Some(&trusted) {
        call(config_maps.patch(name, &merging(), &Patch::Merge(json!({"data": {CURRENT[0]: trusted}})))).await?;
    }
    Ok(())
}

fn renewed(mut fields: Fields, now: Timestamp) -> Result<Fields> {
    let since = fields.get(SINCE).and_then(|since| since.parse::<Timestamp>().ok());
    let has_next = since.is_some() && server_config(&fields, NEXT).is_ok();
    let is_usable = server_config(&fields, CURRENT).is_ok();
    let advances = has_next && (!is_usable || since.is_some_and(|since| now.duration_since(since) >= PERIOD));
    if advances {
        fields.extend([0, 1].map(|part| (CURRENT[part].to_owned(), fields[NEXT[part]].clone())));
    } else if !is_usable {
        fields.extend(new_pair(CURRENT)?);
    }
    if advances || !has_next {
        fields.extend(new_pair(NEXT)?);
        fields.insert(SINCE.to_owned(), now.to_string());
    }
    let tickets = ticket_keys(&fields).renewed(now.into(), evenkeel_keys::random_key);
    fields.insert(TICKET_KEYS.to_owned(), serde_json::to_string(&tickets)?);
    Ok(fields)
}

/// Keys that cannot be read cost each client only one full handshake.
fn ticket_keys(fields: &Fields) -> TicketKeys {
    fields.get(TICKET_KEYS).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

fn new_pair([certificate_field, key_field]: [&str; 2]) -> Result<[(String, String); 2]> {
    let (mut parameters, key) =
        (rcgen::CertificateParams::new([OPERATOR_SERVER_NAME.to_owned()])?, rcgen::KeyPair::generate()?);
    parameters.distinguished_name.push(rcgen::DnType::CommonName, format!("Evenkeel operator {:x}", fastrand::u64(..)));
    Ok([
        (certificate_field.to_owned(), parameters.self_signed(&key)?.pem()),
        (key_field.to_owned(), key.serialize_pem()),
    ])
}

fn server_config(fields: &Fields, pair: [&str; 2]) -> Result<Arc<ServerConfig>> {
    let [certificate, key] = pair.map(|field| fields.get(field).map_or(&[][..], String::as_bytes));
    let certificate = CertificateDer::from_pem_slice(certificate)?;
    let key = PrivateKeyDer::from_pem_slice(key).ok().context("the key cannot be read")?;
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth();
    Ok(Arc::new(config.with_single_cert(vec![certificate], key)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_comes_into_use_only_after_a_period_of_being_trusted() {
        let start = Timestamp::UNIX_EPOCH;
        let first = renewed(Fields::new(), start).unwrap();
        let halfway = renewed(first.clone(), start + PERIOD / 2).unwrap();
        let changed: Vec<_> = first.keys().filter(|field| first[*field] != halfway[*field]).collect();
        assert_eq!(changed, [TICKET_KEYS]);

        let second = renewed(first.clone(), start + PERIOD * 9).unwrap();
        assert_eq!(CURRENT.map(|field| &second[field]), NEXT.map(|field| &first[field]));
        assert_ne!(second[NEXT[1]], first[NEXT[1]]);
        assert_eq!(renewed(second.clone(), start + PERIOD * 9).unwrap(), second);
    }

    #[test]
    fn damage_to_one_pair_leaves_a_trusted_one_in_use() {
        let whole = renewed(Fields::new(), Timestamp::UNIX_EPOCH).unwrap();
        for (damaged, survivor) in [(CURRENT, NEXT), (NEXT, CURRENT)] {
            let mut fields = whole.clone();
            fields.insert(damaged[1].to_owned(), "damaged".to_owned());
            assert_eq!(renewed(fields, Timestamp::UNIX_EPOCH + PERIOD).unwrap()[CURRENT[0]], whole[survivor[0]]);
        }
    }
}
