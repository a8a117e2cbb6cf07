//! A RoutePolicy. Its targets are read first and apart, so that a fault in the rest can close them.

use std::net::IpAddr;
use std::sync::Arc;

use evenkeel_config::{
    AddressRule, ClientLimits, Compression, ExternalAuth, Name, Part, Subrequest, Template, Variable,
};
use evenkeel_crds::{self as crds, RoutePolicySpec};
use ipnet::IpNet;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::texts::{check_path, editable_header_name, is_header_value};
use super::{
    BackendRef, Helper, HelperTask, Kind, ObjectId, ObjectName, Port, Problem, Purpose, created, custom, invalid,
};

const MAX_TARGETS: usize = 16;
const MAX_RANGES: usize = 4096;
const MAX_ITEMS: usize = 64;
const YEAR: u32 = 31_536_000;
const COMPRESSED_TYPES: [&str; 9] = [
    "application/javascript",
    "application/json",
    "application/xml",
    "image/svg+xml",
    "text/css",
    "text/html",
    "text/javascript",
    "text/plain",
    "text/xml",
];

#[derive(Debug, PartialEq)]
pub struct RoutePolicy {
    pub created: i64,
    pub targets: Vec<PolicyTarget>,
    pub settings: Result<PolicySettings, Problem>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PolicyTarget {
    pub id: ObjectId,
    pub section: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct PolicySettings {
    pub addresses: Option<Vec<AddressRule>>,
    /// The Secret, and the realm.
    pub basic_auth: Option<(ObjectName, String)>,
    pub external_auth: Option<Helper>,
    pub client_limits: Option<Arc<ClientLimits>>,
    pub hsts: Option<Name>,
    /// With no level yet.
    pub compression: Option<Compression>,
    pub error_pages: Option<Helper>,
}

impl RoutePolicy {
    pub(super) fn decode(name: &ObjectName, manifest: &Value) -> Result<Self, Problem> {
        let listed = manifest["spec"]["targetRefs"].as_array().map_or(&[][..], Vec::as_slice);
        let (mut targets, mut fault) = (Vec::new(), None);
        for (index, target) in listed.iter().enumerate() {
            let field = format!("spec.targetRefs[{index}]");
            let is_named =
                |kind: &Kind| target["kind"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(&kind.name()));
            let kind = Kind::ALL.into_iter().filter(|kind| kind.is_route()).find(is_named);
            let Some((kind, object)) = kind.zip(target["name"].as_str()) else {
                fault.get_or_insert(invalid(field, "must name an Ingress or a route"));
                continue;
            };
            let group = kind.resource().group;
            if target["kind"] != kind.name() || target["group"].as_str().is_some_and(|it| it != group) {
                fault.get_or_insert(invalid(
                    field,
                    format!("must have the kind {}, and the group {group} or none", kind.name()),
                ));
            }
            let section = target["sectionName"].as_str().map(str::to_owned);
            let target = PolicyTarget { id: kind.id(name.sibling(&object.into())), section };
            if !targets.contains(&target) {
                targets.push(target);
            }
        }
        if !(1..=MAX_TARGETS).contains(&listed.len()) {
            fault.get_or_insert(invalid("spec.targetRefs", format!("must have from 1 to {MAX_TARGETS} targets")));
        }
        let settings = custom::spec_of(manifest, Kind::RoutePolicy).and_then(|spec| PolicySettings::decode(name, spec));
        let settings = settings.and_then(|settings| fault.map_or(Ok(settings), Err));
        match settings {
            Err(problem) if targets.is_empty() => Err(problem),
            settings => Ok(Self { created: created(manifest), targets, settings }),
        }
    }
}

impl PolicySettings {
    fn decode(name: &ObjectName, spec: RoutePolicySpec) -> Result<Self, Problem> {
        let basic_auth = spec.basic_auth.map(|it| (name.sibling(&it.secret_name.into()), it.realm.unwrap_or_default()));
        if basic_auth.as_ref().is_some_and(|(_, realm)| !is_header_value(realm)) {
            return Err(invalid("spec.basicAuth.realm", "has a control character"));
        }
        let error_pages = spec.error_pages.map(|pages| {
            let statuses = bounded("spec.errorPages.statuses", pages.statuses, MAX_ITEMS)?;
            let task = HelperTask::ErrorPages(statuses.into_iter().map(|status| status.get() as u16).collect());
            Ok(helper(name, pages.service, task))
        });
        let settings = Self {
            addresses: spec.addresses.map(address_rules).transpose()?,
            basic_auth,
            external_auth: spec.external_auth.map(|auth| external_auth(name, auth)).transpose()?,
            client_limits: spec.client_limits.map(|limits| client_limits(name, limits)).transpose()?,
            hsts: spec.hsts.map(hsts),
            compression: spec.compression.map(compression).transpose()?,
            error_pages: error_pages.transpose()?,
        };
        // A guard that is left empty arrives as nothing.
        if settings.fields().next().is_none() {
            Err(invalid("spec", "must set something besides targetRefs"))
        } else {
            Ok(settings)
        }
    }

    /// The fields that it sets.
    pub fn fields(&self) -> impl Iterator<Item = &'static str> + use<> {
        let all = [
            ("addresses", self.addresses.is_some()),
            ("basicAuth", self.basic_auth.is_some()),
            ("externalAuth", self.external_auth.is_some()),
            ("clientLimits", self.client_limits.is_some()),
            ("hsts", self.hsts.is_some()),
            ("compression", self.compression.is_some()),
            ("errorPages", self.error_pages.is_some()),
        ];
        all.into_iter().filter_map(|(field, is_set)| is_set.then_some(field))
    }

    pub fn has_guards(&self) -> bool {
        self.addresses.is_some() || self.basic_auth.is_some() || self.external_auth.is_some()
    }
}

fn bounded<T>(field: &str, items: Vec<T>, most: usize) -> Result<Vec<T>, Problem> {
    if items.len() > most { Err(invalid(field, format!("there may be {most}"))) } else { Ok(items) }
}

fn ranges(field: &str, texts: Option<Vec<String>>) -> Result<Vec<IpNet>, Problem> {
    let parse = |(index, text): (usize, String)| {
        let range = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let range = range
            .map_err(|_| invalid(format!("{field}[{index}]"), format!("{text:?} must be an address or a CIDR range")));
        match range? {
            IpNet::V6(range) if range.addr().to_ipv4_mapped().is_some() => {
                Err(invalid(format!("{field}[{index}]"), format!("{text:?} must be written as IPv4")))
            }
            range => Ok(range.trunc()),
        }
    };
    bounded(field, texts.unwrap_or_default(), MAX_RANGES)?.into_iter().enumerate().map(parse).collect()
}

fn address_rules(lists: crds::AddressLists) -> Result<Vec<AddressRule>, Problem> {
    if lists.allow.is_none() && lists.deny.is_none() {
        return Err(invalid("spec.addresses", "must have allow or deny"));
    }
    let mut rules: Vec<_> = ranges("spec.addresses.deny", lists.deny)?.into_iter().map(AddressRule::Deny).collect();
    if lists.allow.is_some() {
        rules.extend(ranges("spec.addresses.allow", lists.allow)?.into_iter().map(AddressRule::Allow));
        rules.extend([IpNet::V4(<_>::default()), IpNet::V6(<_>::default())].map(AddressRule::Deny));
    }
    Ok(rules)
}

/// Its problems are told on the target, so it names no field of the policy.
fn helper(policy: &ObjectName, service: crds::ServiceRef, task: HelperTask) -> Helper {
    let (name, port) = (policy.sibling(&service.name.into()), Port::Number(service.port.get() as u16));
    Helper { backend: BackendRef::new("spec", name, port, Purpose::Subrequests), task }
}

fn external_auth(policy: &ObjectName, spec: crds::ExternalAuth) -> Result<Helper, Problem> {
    let path = spec.path.unwrap_or_else(|| "/".to_owned());
    check_path(&path).map_err(|why| invalid("spec.externalAuth.path", why))?;
    let field = "spec.externalAuth.responseHeaders";
    let names = bounded(field, spec.response_headers.unwrap_or_default(), MAX_ITEMS)?;
    let names = names.iter().map(|name| editable_header_name(name).map_err(|why| invalid(field, why)));
    let url_to = |start: String, target: Variable| {
        let rest = [Variable::ClientScheme.into(), Template::text("://"), Variable::Authority.into(), target.into()];
        Template([Part::Text(start)].into_iter().chain(rest.into_iter().flat_map(|it: Template| it.0)).collect())
    };
    let sign_in = spec.sign_in_url.map(|url| {
        let is_absolute = url.parse::<http::Uri>().is_ok_and(|it| matches!(it.scheme_str(), Some("http" | "https")));
        if !is_absolute || url.contains('#') {
            return Err(invalid(
                "spec.externalAuth.signInURL",
                format!("{url:?} must be an HTTP or HTTPS URL with no fragment"),
            ));
        }
        Ok(url_to(format!("{url}{}rd=", if url.contains('?') { '&' } else { '?' }), Variable::EscapedTarget))
    });
    // Services differ in which of these they read, and none may be the client's own.
    let headers = [
        ("x-original-url", url_to(String::new(), Variable::Target)),
        ("x-original-uri", Variable::Target.into()),
        ("x-original-method", Variable::Method.into()),
        ("x-forwarded-uri", Variable::Target.into()),
        ("x-forwarded-method", Variable::Method.into()),
        ("x-auth-request-redirect", Variable::Target.into()),
    ];
    let request = Subrequest {
        method: Some("GET".to_owned()),
        target: Template::text(path),
        headers: headers.map(|(name, value)| (name.to_owned(), value)).into(),
        ..Subrequest::copy_for(Name::default())
    };
    let auth = ExternalAuth {
        response_headers: names.collect::<Result<_, _>>()?,
        sign_in: sign_in.transpose()?,
        ..ExternalAuth::new(request)
    };
    Ok(helper(policy, spec.service, HelperTask::Authorize(Arc::new(auth))))
}

fn client_limits(policy: &ObjectName, spec: crds::ClientLimits) -> Result<Arc<ClientLimits>, Problem> {
    let limits = ClientLimits {
        zone: xxh3_64(Kind::RoutePolicy.id(policy.clone()).to_string().as_bytes()),
        per_second: spec.requests_per_second.map_or(0, |it| it.get()),
        per_minute: spec.requests_per_minute.map_or(0, |it| it.get()),
        burst_multiple: spec.burst_multiple.map_or(1, |it| it.get()),
        in_flight: spec.in_flight_requests.map_or(0, |it| it.get()),
        exempt: ranges("spec.clientLimits.exempt", spec.exempt)?,
        rate_status: 429,
        in_flight_status: 429,
    };
    if [limits.per_second, limits.per_minute, limits.in_flight] == [0; 3] {
        return Err(invalid("spec.clientLimits", "must have requestsPerSecond, requestsPerMinute or inFlightRequests"));
    }
    Ok(Arc::new(limits))
}

fn hsts(spec: crds::Hsts) -> Name {
    let flag = |is_on: Option<bool>, text| if is_on == Some(true) { text } else { "" };
    let (subdomains, preload) = (flag(spec.include_subdomains, "; includeSubDomains"), flag(spec.preload, "; preload"));
    format!("max-age={}{subdomains}{preload}", spec.max_age_seconds.map_or(YEAR, |it| it.get())).into()
}

fn compression(spec: crds::Compression) -> Result<Compression, Problem> {
    let types = spec.types.unwrap_or_else(|| COMPRESSED_TYPES.map(str::to_owned).into());
    let types = bounded("spec.compression.types", types, MAX_ITEMS)?;
    let is_type = |text: &str| text.split_once('/').is_some() && !text.contains(['*', ';', ' ']);
    if let Some(odd) = types.iter().find(|text| *text != "*" && !is_type(text)) {
        return Err(invalid("spec.compression.types", format!("{odd:?} must be a media type such as text/html, or *")));
    }
    let types = types.iter().map(|text| text.to_ascii_lowercase()).collect();
    Ok(Compression { level: 0, min_length: spec.min_size.map_or(256, |it| it.get()), types })
}
