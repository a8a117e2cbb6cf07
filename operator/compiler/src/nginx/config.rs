//! ingress-nginx's ConfigMap as a whole: what is wrong with it, and what it sets for the listeners.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::reader::{Findings, Inputs, Key, Reader};
use super::translate::empty_ingress;
use super::{Translation, config_keys, snippet, values};
use crate::decode::{Labels, ObjectId, ObjectName, Problem, Reason};
use crate::tenancy::TenantId;

#[derive(Default)]
pub(crate) struct ConfigSummary {
    pub(crate) problems: Vec<Problem>,
    /// The ConfigMaps that it names.
    pub(crate) references: BTreeSet<ObjectId>,
    /// They begin each connection with a PROXY protocol header.
    pub(crate) proxy_protocol_peers: Vec<IpNet>,
}

impl<'a> Inputs<'a> {
    pub(super) fn config(&self) -> Option<&'a Labels> {
        self.config_maps.get(self.rules.config_map.as_ref()?).map(|config| &**config)
    }

    pub(crate) fn summary(&self) -> ConfigSummary {
        let (Some(name), Some(config)) = (&self.rules.config_map, self.config()) else { return <_>::default() };
        let (ingress, annotations) = (ObjectName::new(name.namespace.clone(), ""), Labels::new());
        let mut reader = Reader {
            inputs: *self,
            ingress: &ingress,
            tenant: &TenantId::Policy("".into()),
            annotations: &annotations,
            config: Some(config),
            scope: <_>::default(),
            findings: Findings::default(),
        };
        reader.main_ingress(&mut empty_ingress(), &mut Translation::default());
        let has_header = reader.is_on(Key::Config("use-proxy-protocol"));
        let proxy_protocol_peers = if has_header { reader.trusted_peers() } else { Vec::new() };

        let unmet = config.iter().filter(|(key, value)| config_keys::is_unmet(key, value.trim()));
        let mut problems = reader.findings.config_problems;
        problems.extend(unmet.map(|(key, _)| {
            Reason::IgnoredSetting.because(format!("{key} has no effect")).at(Key::Config(key).field())
        }));
        ConfigSummary { problems, references: reader.findings.references, proxy_protocol_peers }
    }
}

impl Reader<'_> {
    /// The keys that may close an Ingress: the words that it must not use, and guards that Evenkeel cannot honour.
    pub(super) fn check_config_guards(&mut self) {
        let words =
            self.optional(Key::Config("annotation-value-word-blocklist"), |text| values::list(text, values::line));
        for (name, value) in self.annotations {
            if let Some(word) = words.iter().flatten().find(|word| value.contains(*word)) {
                self.close(
                    Key::Annotation(name),
                    &format!("{word:?} is in the ConfigMap's annotation-value-word-blocklist"),
                    None,
                );
            }
        }
        let plugins = Key::Config("plugins");
        if self.text(plugins).is_some() {
            self.close_unless_waived(plugins, "Evenkeel runs no Lua.");
        }
        let http = Key::Config("http-snippet");
        match self.text(http).map(snippet::guards_in) {
            Some(Ok(guards)) if !guards.is_empty() => {
                self.close(http, &format!("Evenkeel does not apply {} there", guards.join(", ").escape_debug()), None);
            }
            Some(Err(why)) => self.close(http, &why, None),
            _ => {}
        }
    }
}
