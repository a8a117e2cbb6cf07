use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::host;

/// Where spans go, over OTLP.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Collector {
    /// Host and port.
    pub address: String,
    /// Of OTLP over HTTP. With none it is over gRPC.
    pub path: Option<String>,
}

impl FromStr for Collector {
    type Err = &'static str;

    /// As with `OTEL_EXPORTER_OTLP_ENDPOINT`, `/v1/traces` is added to an HTTP path, unless it is there.
    fn from_str(url: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "must be http://HOST:PORT, which may have a path, or grpc://HOST:PORT; there is no TLS";
        let (scheme, rest) = url.split_once("://").ok_or(FORM)?;
        let (address, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok_and(|it| it > 0));
        let is_plain = path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._~-".contains(&byte));
        if !has_port || !is_plain || host::canonical(address).is_none() {
            return Err(FORM);
        }
        let base = path.trim_end_matches('/').trim_end_matches("/v1/traces");
        let path = match scheme {
            "http" => Some(format!("{base}/v1/traces")),
            "grpc" if base.is_empty() => None,
            _ => return Err(FORM),
        };
        Ok(Self { address: address.to_owned(), path })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_the_address_and_the_whole_path() {
        for (url, path) in [
            ("http://otel.obs:4318", Some("/v1/traces")),
            ("http://otel.obs:4318/v1/traces", Some("/v1/traces")),
            ("http://otel.obs:4318/otlp/", Some("/otlp/v1/traces")),
            ("grpc://otel.obs:4318/", None),
        ] {
            assert_eq!(url.parse(), Ok(Collector { address: "otel.obs:4318".into(), path: path.map(Into::into) }));
        }
        for url in ["otel:4318", "https://otel:4318", "http://otel", "grpc://otel:1/a", "http://a b:1", "http://a:1/?"]
        {
            assert!(url.parse::<Collector>().is_err(), "{url}");
        }
    }
}
