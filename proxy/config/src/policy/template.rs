//! Text with facts about the request in it. The names in `Display` are nginx's.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template(pub Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    Text(String),
    Variable(Variable),
}

macro_rules! variables {
    ($($(#[$doc:meta])* $variant:ident: $name:literal,)*) => {
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Variable {
            $($(#[$doc])* $variant,)*
            /// These names are in lower case, with `-` for `_`.
            Header(String),
            AuthHeader(String),
            AuthCookie(String),
            Cookie(String),
            Parameter(String),
            /// Of the last regular expression that matched.
            Group(u8),
            /// One that a script has set, or a named group.
            Local(String),
        }

        impl Variable {
            /// Of those that take no argument.
            pub fn named(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }
        }

        impl fmt::Display for Variable {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant => out.write_str($name),)*
                    Self::Header(name) => write!(out, "http_{}", name.replace('-', "_")),
                    Self::AuthHeader(name) => write!(out, "upstream_http_{}", name.replace('-', "_")),
                    Self::AuthCookie(name) => write!(out, "upstream_cookie_{name}"),
                    Self::Cookie(name) => write!(out, "cookie_{name}"),
                    Self::Parameter(name) => write!(out, "arg_{name}"),
                    Self::Group(number) => number.fmt(out),
                    Self::Local(name) => out.write_str(name),
                }
            }
        }
    };
}

variables! {
    /// Of the connection to the proxy.
    Scheme: "scheme",
    /// That which the client used, going by a load balancer if one is believed.
    ClientScheme: "pass_access_scheme",
    Https: "https",
    /// In lower case, and with no port.
    Host: "host",
    Authority: "http_host",
    Port: "server_port",
    Protocol: "server_protocol",
    Method: "request_method",
    /// The path and the query, as the client sent them.
    Target: "request_uri",
    EscapedTarget: "escaped_request_uri",
    /// Decoded, and as rewritten so far.
    Path: "uri",
    Query: "args",
    QueryMark: "is_args",
    ClientAddress: "remote_addr",
    ForwardedChain: "proxy_add_x_forwarded_for",
    User: "remote_user",
    RequestId: "req_id",
    Namespace: "namespace",
    Ingress: "ingress_name",
    Service: "service_name",
    ServicePort: "service_port",
    RoutePath: "location_path",
    CertificateVerdict: "ssl_client_verify",
    CertificateSubject: "ssl_client_s_dn",
    CertificateIssuer: "ssl_client_i_dn",
    EscapedCertificate: "ssl_client_escaped_cert",
}

impl Template {
    pub fn text(text: impl Into<String>) -> Self {
        Self(vec![Part::Text(text.into())])
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.0.iter().filter_map(|part| if let Part::Variable(variable) = part { Some(variable) } else { None })
    }
}

impl From<Variable> for Template {
    fn from(variable: Variable) -> Self {
        Self(vec![Part::Variable(variable)])
    }
}

impl fmt::Display for Template {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|part| match part {
            Part::Text(text) => out.write_str(text),
            Part::Variable(variable) => write!(out, "${variable}"),
        })
    }
}
