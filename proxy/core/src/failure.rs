//! Every reason for which the proxy answers a request itself, or cuts it short.

use http::StatusCode;

use crate::head::{Header, ResponseHead};

macro_rules! failures {
    ($($name:ident: $status:literal, $label:literal, $error:literal, $details:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Failure { $($name,)* }

        impl Failure {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// Names it in metrics and logs.
            pub fn label(self) -> &'static str {
                match self { $(Self::$name => $label,)* }
            }

            /// The status, the `Proxy-Status` header (RFC 9209) and the body. All are fixed, so none shows an address.
            fn answer(self) -> (u16, &'static str, &'static str) {
                match self {
                    $(Self::$name => (
                        $status,
                        concat!("evenkeel; error=", $error, "; details=\"", $details, "\""),
                        concat!($details, "\n"),
                    ),)*
                }
            }
        }
    };
}

failures! {
    MalformedRequest: 400, "malformed_request", "http_request_error", "the request is not valid HTTP";
    BadHost: 400, "bad_host", "http_request_error", "the request must have exactly one valid host";
    BadPath: 400, "bad_path", "http_request_error", "the path is not absolute, or hides a dot segment or a NUL";
    HandshakeFailed: 400, "tls_handshake_failed", "tls_protocol_error", "the TLS handshake failed";
    NoCertificate: 400, "no_client_certificate", "http_request_denied", "this site needs a client certificate";
    BadCertificate: 400, "bad_client_certificate", "http_request_denied", "the client certificate is not valid for this site";
    Unauthorized: 401, "unauthorized", "http_request_denied", "this route needs credentials";
    AddressDenied: 403, "address_denied", "http_request_denied", "this route is not open to the client's address";
    Forbidden: 403, "forbidden", "http_request_denied", "this route's auth service has refused the request";
    WrongCertificate: 403, "wrong_client_certificate", "http_request_denied", "the client certificate is not one that this site admits";
    NoRoute: 404, "no_route", "destination_not_found", "no route matches this host and path";
    HeadTimeout: 408, "request_header_timeout", "http_request_error", "the request head took too long to arrive";
    HandshakeTimeout: 408, "tls_handshake_timeout", "tls_protocol_error", "the TLS handshake took too long";
    BodyTimeout: 408, "request_body_timeout", "http_request_error", "the request body stopped arriving";
    BodyTooLarge: 413, "body_too_large", "http_request_error", "the request body is over this site's limit";
    TooLongToMatch: 414, "too_long_to_match", "http_request_error", "a path or header that this route matches is over 8 KiB";
    Misdirected: 421, "misdirected", "http_request_error", "this site needs a connection that was made for its own name";
    TooManyConnections: 429, "connection_limit", "http_request_error", "this site has too many connections";
    TooManyInFlight: 429, "in_flight_limit", "http_request_error", "this site has too many requests in progress";
    TooManyPerSecond: 429, "rate_limit", "http_request_error", "this site is over its request rate";
    HeadTooLarge: 431, "head_too_large", "http_request_error", "the request head is over 64 KiB or 1,000 fields";
    InvalidBackend: 500, "invalid_backend", "proxy_configuration_error", "this route has no valid backend; its status says why";
    AuthFailed: 500, "auth_failed", "proxy_internal_error", "this route's auth service gave no verdict";
    RuleTooCostly: 500, "rule_too_costly", "proxy_internal_error", "this route's rules take too much work for this request";
    Unsupported: 501, "unsupported", "http_request_denied", "CONNECT, and transfer codings but chunked, are not supported";
    ConnectFailed: 502, "connect_failed", "connection_refused", "the backend could not be reached";
    BackendTls: 502, "backend_tls", "tls_protocol_error", "the TLS handshake with the backend failed";
    BackendClosed: 502, "backend_closed", "connection_terminated", "the backend ended the exchange early";
    MalformedResponse: 502, "malformed_response", "http_protocol_error", "the backend's response is not valid HTTP";
    NoEndpoints: 503, "no_endpoints", "destination_unavailable", "the backend has no ready endpoint";
    ClientRate: 503, "client_rate_limit", "http_request_denied", "the client is over this route's request rate";
    ClientInFlight: 503, "client_in_flight_limit", "http_request_denied", "the client has too many requests in progress";
    RouteRefused: 503, "route_refused", "proxy_configuration_error", "this route is not served; its Events say why";
    RoutesChanging: 503, "routes_changing", "proxy_configuration_error", "this host's routes change faster than they can be matched";
    NotCached: 504, "not_cached", "http_request_denied", "the request says only-if-cached, and nothing usable is stored";
    ConnectTimeout: 504, "connect_timeout", "connection_timeout", "connecting to the backend took too long";
    ResponseTimeout: 504, "response_header_timeout", "http_response_timeout", "the backend took too long to answer";
    StreamIdle: 504, "stream_idle_timeout", "connection_write_timeout", "the exchange made no progress for too long";
    TotalTimeout: 504, "total_timeout", "http_response_timeout", "the exchange took too long";
    LoopDetected: 508, "loop_detected", "proxy_loop_detected", "the request keeps coming back to the proxy";
}

impl Failure {
    pub fn status(self) -> StatusCode {
        StatusCode::from_u16(self.answer().0).expect("the table's statuses are valid")
    }

    /// Whether a wait in an exchange ran out of time.
    pub fn is_timeout(self) -> bool {
        matches!(
            self,
            Self::BodyTimeout | Self::ConnectTimeout | Self::ResponseTimeout | Self::StreamIdle | Self::TotalTimeout
        )
    }

    /// The head and the text of the answer.
    pub fn response(self) -> (ResponseHead, &'static str) {
        let (_, proxy_status, text) = self.answer();
        let mut head = ResponseHead::new(self.status());
        head.fields.append("proxy-status", proxy_status);
        head.fields.append(Header::ContentType, "text/plain");
        if self.status() == StatusCode::TOO_MANY_REQUESTS {
            // The lowest rate that can be set is one a second.
            head.fields.append("retry-after", "1");
        }
        (head, text)
    }
}
