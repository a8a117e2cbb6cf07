//! The flags that set the rules for a whole installation.

use evenkeel_compiler::decode::{CONTROLLER, ObjectName};
use evenkeel_compiler::{GatewayRules, InstallRules, NginxRules, Rules};
use evenkeel_config::{Collector, Settings, StripLists};
use evenkeel_crds::{HeaderPattern, NamespaceSelector};
use ipnet::IpNet;

const HEADING: &str = "Rules for all tenants";
const NGINX_HEADING: &str = "Taking over from ingress-nginx";

/// Those that decide verdicts and routes.
#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
#[command(group = clap::ArgGroup::new("adopted").args(["nginx_classes", "nginx_without_class"]).multiple(true))]
#[command(group = clap::ArgGroup::new("for-adopted").args(["nginx_config", "nginx_default_backend", "nginx_ssl_passthrough"]).multiple(true).requires("adopted"))]
pub(crate) struct RuleFlags {
    /// Serve the IngressClasses and GatewayClasses that name this controller.
    #[arg(long, value_name = "NAME", default_value = CONTROLLER)]
    controller_name: String,
    /// Serve only the namespaces that this label selector matches, such as '{"matchLabels":{"edge":"public"}}'.
    #[arg(long, value_name = "JSON", value_parser = selector)]
    namespace_selector: Option<NamespaceSelector>,
    /// The TLS Secret for hosts that have none of their own.
    #[arg(long, value_name = "NAMESPACE/NAME")]
    default_certificate: Option<ObjectName>,
    /// Remove this header from requests; a trailing * matches a prefix. May be repeated.
    #[arg(long = "strip-request-header", value_name = "NAME")]
    strip_request: Vec<HeaderPattern>,
    /// Route to Services of type ExternalName.
    #[arg(long)]
    allow_external_names: bool,
    /// Let Gateways open this port on the nodes too. May be repeated.
    #[arg(long = "gateway-port", value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..), help_heading = "Gateways")]
    gateway_ports: Vec<u16>,
    /// The same for UDP.
    #[arg(long = "gateway-udp-port", value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..), help_heading = "Gateways")]
    gateway_udp_ports: Vec<u16>,
    #[command(flatten)]
    nginx: NginxFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = NGINX_HEADING)]
pub(crate) struct NginxFlags {
    /// Serve the Ingresses of this class too, with ingress-nginx's defaults. May be repeated.
    #[arg(long = "nginx-class", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    nginx_classes: Vec<String>,
    /// ingress-nginx's ConfigMap, which those Ingresses then follow.
    #[arg(long, value_name = "NAMESPACE/NAME")]
    nginx_config: Option<ObjectName>,
    /// Serve Ingresses with no class in the same way, whichever class is the default.
    #[arg(long)]
    nginx_without_class: bool,
    /// The Service for their error pages, and for the paths of their hosts that no rule takes.
    #[arg(long, value_name = "NAMESPACE/NAME")]
    nginx_default_backend: Option<ObjectName>,
    /// Serve this Ingress without its ModSecurity, Lua and FastCGI, where it would be closed. May be repeated.
    #[arg(long = "nginx-waiver", value_name = "NAMESPACE/NAME")]
    nginx_waivers: Vec<ObjectName>,
    /// Honour ssl-passthrough on adopted Ingresses, as ingress-nginx does with --enable-ssl-passthrough.
    #[arg(long)]
    nginx_ssl_passthrough: bool,
    /// Its tcp-services ConfigMap. Each port there needs --gateway-port too.
    #[arg(long, value_name = "NAMESPACE/NAME")]
    nginx_tcp_services: Option<ObjectName>,
    /// Its udp-services ConfigMap. Each port there needs --gateway-udp-port too.
    #[arg(long, value_name = "NAMESPACE/NAME")]
    nginx_udp_services: Option<ObjectName>,
}

/// Those that only a command which leads to traffic being served takes.
#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub(crate) struct TrafficFlags {
    /// Believe forwarding headers from peers in this range. May be repeated.
    #[arg(long = "trusted-cidr", value_name = "CIDR")]
    trusted_cidrs: Vec<IpNet>,
    /// A forwarding header that those peers set themselves, and so are believed for. By default, those that give the scheme, and x-original-forwarded-for.
    #[arg(long = "trusted-header", value_name = "NAME", requires = "trusted_cidrs", ignore_case = true)]
    #[arg(value_parser = Settings::FORWARDING_HEADERS)]
    trusted_headers: Vec<String>,
    /// Expect a PROXY protocol header on each connection from a trusted range.
    #[arg(long, requires = "trusted_cidrs")]
    proxy_protocol: bool,
    /// Remove this header from responses. May be repeated.
    #[arg(long = "strip-response-header", value_name = "NAME")]
    strip_response: Vec<HeaderPattern>,
    /// Write a line of JSON for each request to the proxy's standard output.
    #[arg(long)]
    access_log: bool,
    /// Count traffic for each Ingress and route too, with its namespace and name as labels.
    #[arg(long)]
    route_metrics: bool,
    /// Send spans to this OTLP receiver: http://HOST:PORT, or grpc://HOST:PORT.
    #[arg(long, value_name = "URL")]
    tracing_endpoint: Option<Collector>,
}

impl RuleFlags {
    pub(crate) fn controller_name(&self) -> &str {
        &self.controller_name
    }

    pub(crate) fn rules(&self) -> Rules {
        let strip = StripLists { request: texts(&self.strip_request), response: Vec::new() };
        Rules {
            settings: Settings { strip, ..Settings::default() },
            default_certificate: self.default_certificate.clone(),
            allow_external_names: self.allow_external_names,
            gateways: GatewayRules {
                ports: self.gateway_ports.clone(),
                udp_ports: self.gateway_udp_ports.clone(),
                ..GatewayRules::default()
            },
            nginx: self.nginx.rules(),
            install: InstallRules {
                controller: self.controller_name().into(),
                identity: None,
                namespaces: self.namespace_selector.clone(),
            },
            ..Rules::default()
        }
    }
}

impl NginxFlags {
    pub(crate) fn rules(&self) -> NginxRules {
        NginxRules {
            classes: self.nginx_classes.iter().map(|name| name.as_str().into()).collect(),
            without_class: self.nginx_without_class,
            config_map: self.nginx_config.clone(),
            default_backend: self.nginx_default_backend.clone(),
            waivers: self.nginx_waivers.iter().cloned().collect(),
            ssl_passthrough: self.nginx_ssl_passthrough,
            tcp_services: self.nginx_tcp_services.clone(),
            udp_services: self.nginx_udp_services.clone(),
        }
    }
}

impl TrafficFlags {
    pub(crate) fn added_to(&self, mut rules: Rules) -> Rules {
        rules.settings.strip.response = texts(&self.strip_response);
        rules.settings.trusted_peers.clone_from(&self.trusted_cidrs);
        rules.settings.trusted_headers.clone_from(&self.trusted_headers);
        rules.settings.proxy_protocol = self.proxy_protocol;
        rules.settings.access_log = self.access_log;
        rules.settings.collector.clone_from(&self.tracing_endpoint);
        rules.route_metrics = self.route_metrics;
        rules
    }
}

fn selector(json: &str) -> Result<NamespaceSelector, String> {
    // A misspelled field would widen it.
    let mut unknown = None;
    let parsed = serde_ignored::deserialize(&mut serde_json::Deserializer::from_str(json), |path| {
        unknown = Some(path.to_string())
    });
    let selector: NamespaceSelector = parsed.map_err(|error| error.to_string())?;
    match unknown {
        Some(field) => Err(format!("{field}: unknown field")),
        None => selector.validate().map(|()| selector).map_err(str::to_owned),
    }
}

fn texts(patterns: &[HeaderPattern]) -> Vec<String> {
    patterns.iter().map(|pattern| pattern.as_str().to_owned()).collect()
}
