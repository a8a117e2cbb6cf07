//! What a proxy makes of a host or a backend that has a field which it does not know.
//!
//! An operator adapts what it sends to each proxy's features, so this is the net under a feature that was left out of
//! that list. The field may be a guard, so what has it closes, and all else goes on.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Change, Host, HostKey, Name, PathMatch, Route, Site, Target};

/// `None` for a message whose effect cannot be confined to some routes.
pub(crate) fn closed_form(message: &[u8]) -> Option<Change> {
    let mut message: Value = serde_json::from_slice(message).ok()?;
    if let Some(name) = ["Backend", "Endpoints"].iter().find_map(|kind| message["Change"][kind][0].as_str()) {
        return Some(Change::Backend(name.into(), None));
    }
    let key = HostKey::deserialize(&message["Change"]["Host"][0]).ok()?;
    let host = message.pointer_mut("/Change/Host/1")?;
    for site in host.get_mut("sites")?.as_array_mut()? {
        for route in site.get_mut("routes")?.as_array_mut()? {
            close_if_unknown(route.get_mut("target")?)?;
        }
        if let Some(fallback) = site.get_mut("fallback").filter(|fallback| !fallback.is_null()) {
            close_if_unknown(fallback)?;
        }
        if Site::deserialize(&*site).is_err() {
            *site = json!(closed_site(site)?);
        }
    }
    Some(Change::Host(key, Some(Host::deserialize(&*host).ok()?.into())))
}

fn close_if_unknown(target: &mut Value) -> Option<()> {
    if Target::deserialize(&*target).is_err() {
        *target = json!(Target::refusing(target["source"].as_str()?.into()));
    }
    Some(())
}

/// There is no telling which requests an unknown way to match would take, so all of the tenant's close.
fn closed_site(site: &Value) -> Option<Site> {
    let tenant = Name::deserialize(&site["tenant"]).ok()?;
    let names = |field: &str| Vec::<Name>::deserialize(&site[field]).unwrap_or_default();
    let target = Target::refusing(tenant.clone());
    let routes = [Route { path: "/".to_owned(), matching: PathMatch::Prefix, target, conditions: None }].into();
    Some(Site { routes, key_pairs: names("key_pairs"), listeners: names("listeners"), ..Site::new(tenant) })
}
