use std::collections::BTreeSet;
use std::sync::Arc;

use evenkeel_config::KeyPair;
use evenkeel_keys::{authorities, certified_key, passwords};
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::Value;

use super::ObjectName;

const MAX_USERS: usize = 4096;
const TLS_FIELDS: [&str; 3] = ["tls.crt", "tls.key", "ca.crt"];
const REVOKED: &str = "ca.crl";
const PASSWORD_FILE: &str = "auth";

#[derive(Clone, Debug, PartialEq)]
pub struct Secret {
    pub pair: Arc<KeyPair>,
    /// Why the Secret's own pair cannot be served. `pair` may then be an earlier one.
    pub fault: Option<String>,
    pub authorities: Option<String>,
    /// The authorities' lists of revoked certificates. One that is not text is empty, so that it fails to parse.
    pub revoked: Option<String>,
    pub passwords: Arc<Passwords>,
    pub is_unread: bool,
}

#[derive(Default, PartialEq)]
pub struct Passwords {
    /// In the form of htpasswd.
    pub file: Option<String>,
    /// Each key whose value is a hash.
    pub by_user: Vec<(String, String)>,
}

impl Passwords {
    /// Sorted, with how many more have a hash that cannot be used. As in nginx, the first line for a name counts.
    pub(crate) fn users(&self, secret: &ObjectName, is_by_key: bool) -> Result<(Vec<(String, String)>, usize), String> {
        let mut users = match &self.file {
            _ if is_by_key => self.by_user.clone(),
            Some(file) => file.lines().filter(|line| !line.starts_with('#')).filter_map(htpasswd_entry).collect(),
            None => return Err(format!("Secret {secret} has no text under the key \"auth\"")),
        };
        users.sort_by(|one, other| one.0.cmp(&other.0));
        users.dedup_by(|later, first| later.0 == first.0);
        let unusable = users.extract_if(.., |(_, hash)| !passwords::is_usable(hash)).count();
        if users.is_empty() || users.len() > MAX_USERS {
            return Err(format!(
                "Secret {secret} must have from 1 to {MAX_USERS} users with a hash that Evenkeel knows"
            ));
        }
        Ok((users, unusable))
    }
}

fn htpasswd_entry(line: &str) -> Option<(String, String)> {
    let mut fields = line.trim_start_matches('\u{feff}').trim_end().split(':');
    Some((fields.next()?.to_owned(), fields.next()?.to_owned()))
}

/// Hashes must never reach a log.
impl std::fmt::Debug for Passwords {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Passwords { .. }")
    }
}

impl Secret {
    /// Stands in for one that is named and has not been fetched, so that proxies keep the pair that they have.
    pub fn unread() -> Self {
        let fault = Some("the operator has not been able to read it yet".to_owned());
        Self {
            pair: Arc::new(KeyPair::Broken),
            fault,
            authorities: None,
            revoked: None,
            passwords: Arc::default(),
            is_unread: true,
        }
    }

    /// Whether a manifest is meant for TLS at all.
    pub fn is_for_tls(manifest: &Value) -> bool {
        let has = |field: &&str| !manifest["data"][field].is_null() || !manifest["stringData"][field].is_null();
        manifest["type"] == "kubernetes.io/tls" || TLS_FIELDS.iter().any(has)
    }

    /// Drops what is never read of a Secret from a cluster, whatever its type.
    pub fn trim(manifest: &mut Value) {
        let Some(data) = manifest.get_mut("data").and_then(Value::as_object_mut) else { return };
        data.retain(|field, value| {
            let is_hash = || decoded(value).is_some_and(|text| passwords::is_usable(text.trim()));
            TLS_FIELDS.contains(&field.as_str()) || field == REVOKED || field == PASSWORD_FILE || is_hash()
        });
    }

    /// No serde error is passed on, since one could quote the key.
    pub(super) fn decode(manifest: &Value) -> Self {
        let field = |name: &str| {
            let text =
                manifest["stringData"][name].as_str().map(str::to_owned).or_else(|| decoded(&manifest["data"][name]));
            text.ok_or_else(|| format!("{name} is missing, or is not text in base64"))
        };
        let pair = field("tls.crt").and_then(|chain| {
            let key = field("tls.key")?;
            certified_key(&chain, &key).map_err(|error| error.to_string())?;
            Ok(KeyPair::Pem { chain, key })
        });
        let names: BTreeSet<_> = ["data", "stringData"]
            .into_iter()
            .filter_map(|it| manifest[it].as_object())
            .flat_map(|it| it.keys())
            .collect();
        let hashes = names.iter().filter_map(|name| Some(((*name).clone(), field(name).ok()?.trim().to_owned())));
        let by_user = hashes.filter(|(_, hash)| passwords::is_usable(hash)).collect();
        Self {
            is_unread: false,
            revoked: names.iter().any(|name| *name == REVOKED).then(|| field(REVOKED).unwrap_or_default()),
            passwords: Arc::new(Passwords { file: field(PASSWORD_FILE).ok(), by_user }),
            fault: pair.as_ref().err().cloned(),
            pair: Arc::new(pair.unwrap_or(KeyPair::Broken)),
            authorities: field("ca.crt").ok().filter(|pem| authorities(pem).is_ok()),
        }
    }
}

fn decoded(value: &Value) -> Option<String> {
    String::from_utf8(ByteString::deserialize(value).ok()?.0).ok()
}
