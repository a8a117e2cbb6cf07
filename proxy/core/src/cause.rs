//! Why an attempt at a backend failed. The client gets a [`Failure`]; this is for whoever runs the backend.

use crate::failure::Failure;

macro_rules! causes {
    ($($(#[$doc:meta])* $name:ident: $label:literal, $failure:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Cause { $($(#[$doc])* $name,)* }

        impl Cause {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// Names it in metrics and logs.
            pub fn label(self) -> &'static str {
                match self { $(Self::$name => $label,)* }
            }

            /// What the client is told, unless another attempt does better.
            pub fn failure(self) -> Failure {
                match self { $(Self::$name => Failure::$failure,)* }
            }
        }
    };
}

causes! {
    /// The node lacked something, such as a descriptor or a port. The endpoint is not to blame.
    Local: "local", ConnectFailed;
    ConnectionRefused: "connection_refused", ConnectFailed;
    Unreachable: "unreachable", ConnectFailed;
    ConnectTimeout: "connect_timeout", ConnectTimeout;
    Certificate: "certificate", BackendTls;
    Tls: "tls", BackendTls;
    Closed: "closed", BackendClosed;
    StreamReset: "stream_reset", BackendClosed;
    GoAway: "goaway", BackendClosed;
    RefusedStream: "refused_stream", BackendClosed;
    Malformed: "malformed", MalformedResponse;
    Timeout: "timeout", ResponseTimeout;
}
