//! The kinds of problem, and the usual remedy for each.

/// The variants' names are the reasons in conditions and Events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Invalid,
    NamespaceNotSelected,
    UnsafeAnnotation,
    UnsafeSetting,
    GuardNotEnforced,
    HostTaken,
    HostNotAllowed,
    PathTaken,
    TooManyRoutes,
    QuotaExceeded,
    InvalidParameters,
    NotAllowed,
    ParentNotAccepted,
    UnsupportedAddress,
    AddressNotUsable,
    UnsupportedProtocol,
    UnsupportedValue,
    PortUnavailable,
    ProtocolConflict,
    HostnameConflict,
    RouteKindConflict,
    Conflicted,
    TargetNotFound,
    NoMatchingParent,
    NotAllowedByListeners,
    NoMatchingListenerHostname,
    RefNotPermitted,
    InvalidKind,
    InvalidRouteKinds,
    InvalidCertificateRef,
    InvalidClientCertificateRef,
    InvalidCACertificateRef,
    InvalidCACertificateKind,
    NoValidCACertificate,
    UnsupportedBackend,
    ServiceNotFound,
    PortNotFound,
    BackendRefused,
    TooManyEndpoints,
    CertificateRefused,
    TooManyCertificates,
    SecretNotFound,
    InvalidCertificate,
    ProfileNotFound,
    ProfileNotAllowed,
    NamespaceTaken,
    NamespaceNotFound,
    ConfigMapNotFound,
    HostWouldBeRefused,
    CanaryUnmatched,
    IgnoredAnnotation,
    IgnoredSetting,
    IgnoredField,
    SurgeBlocked,
    ConfigurationRejected,
    /// Counts those that a verdict has no room for.
    MoreProblems,
}

impl Reason {
    /// Those for which some of a route's requests do not reach its backends.
    pub const REFUSALS: [Self; 21] = [
        Self::Invalid,
        Self::NamespaceNotSelected,
        Self::UnsafeAnnotation,
        Self::GuardNotEnforced,
        Self::HostTaken,
        Self::HostNotAllowed,
        Self::PathTaken,
        Self::TooManyRoutes,
        Self::QuotaExceeded,
        Self::UnsupportedBackend,
        Self::ServiceNotFound,
        Self::PortNotFound,
        Self::BackendRefused,
        Self::UnsupportedValue,
        Self::NoMatchingParent,
        Self::NotAllowedByListeners,
        Self::NoMatchingListenerHostname,
        Self::RefNotPermitted,
        Self::InvalidKind,
        Self::RouteKindConflict,
        Self::NoValidCACertificate,
    ];

    /// Whether its object is, as a rule, served all the same.
    pub(super) fn is_warning(self) -> bool {
        // cert-manager and the like make Secrets that no file holds.
        matches!(
            self,
            Self::IgnoredAnnotation
                | Self::IgnoredSetting
                | Self::IgnoredField
                | Self::HostWouldBeRefused
                | Self::CanaryUnmatched
                | Self::SecretNotFound
                | Self::NamespaceNotFound
        )
    }

    pub(super) fn fix(self) -> &'static str {
        match self {
            Self::Invalid => "give the field a value that it allows",
            Self::UnsafeAnnotation => "correct the annotation, or do its work in the application and then remove it",
            Self::UnsafeSetting => "correct the key in the ConfigMap, or remove it",
            Self::IgnoredSetting => "remove the key from the ConfigMap, or correct it",
            Self::ConfigMapNotFound => {
                "create the ConfigMap, add it to the files, or correct its name in --nginx-config"
            }
            Self::CanaryUnmatched => "give it the host, path and pathType of a main Ingress that has no other canary",
            Self::GuardNotEnforced => {
                "give the object with the guard a host of its own, or enforce the guard in the application and remove it"
            }
            Self::HostTaken => "use another name, or settle whose it is in a TenantPolicy's hostnames",
            Self::NamespaceNotSelected => "use another class, or have the platform team label the namespace",
            Self::HostNotAllowed | Self::HostWouldBeRefused => {
                "add the name to the hostnames of the tenant's TenantPolicy"
            }
            Self::PathTaken => "remove one of the two routes, or change its path",
            Self::TooManyRoutes => "join paths under a prefix, or spread them over more hosts",
            Self::QuotaExceeded => "remove what the tenant no longer needs, or raise the quota in its TenantPolicy",
            Self::InvalidParameters => "remove it; the chart's values configure Evenkeel",
            Self::UnsupportedAddress => {
                "remove spec.addresses, or give IP addresses to a Gateway of a class with addresses of its own"
            }
            Self::AddressNotUsable => "use a free address from the chart's gateway.ownAddress.staticAddresses",
            Self::NotAllowed => "admit this namespace in the Gateway's allowedListeners",
            Self::ParentNotAccepted => "correct the Gateway first",
            Self::RouteKindConflict => {
                "give the HTTPRoute and the GRPCRoute different hostnames, or make both HTTPRoutes"
            }
            Self::Conflicted => "leave each setting to one of them",
            Self::TargetNotFound => "correct the name, or add the target to the files",
            Self::InvalidCACertificateRef | Self::InvalidCACertificateKind | Self::NoValidCACertificate => {
                "name a ConfigMap or a Secret with PEM certificates in ca.crt"
            }
            Self::UnsupportedProtocol => "use HTTP, HTTPS, TLS, TCP or UDP",
            Self::UnsupportedValue => "remove it, or use a value that is supported",
            Self::PortUnavailable => "use 80 or 443, or allow the port with --gateway-port or --gateway-udp-port",
            Self::ProtocolConflict => "give the listeners of one port the same protocol",
            Self::HostnameConflict => "give each listener of one port a hostname of its own",
            Self::NoMatchingParent => "use the sectionName and port of one of the Gateway's listeners",
            Self::NotAllowedByListeners => "admit this namespace and kind in the listener's allowedRoutes",
            Self::NoMatchingListenerHostname => "use a name that the listener's hostname covers",
            Self::RefNotPermitted => "add a ReferenceGrant to the namespace that it refers to",
            Self::InvalidKind | Self::UnsupportedBackend => "name a Service instead",
            Self::InvalidRouteKinds => "list only the kinds of route that suit its protocol",
            Self::InvalidCertificateRef | Self::InvalidClientCertificateRef => {
                "name a TLS Secret with a valid certificate and key"
            }
            Self::ServiceNotFound => "correct the name, or add the Service to the files",
            Self::PortNotFound => "use the name or number of one of its ports",
            Self::BackendRefused => "use a Service with pods; for an ExternalName, give --allow-external-names",
            Self::TooManyEndpoints => "split the pods among several Services",
            Self::CertificateRefused => "remove the name from the TLS hosts, or have it granted",
            Self::TooManyCertificates => "list fewer Secrets for the host",
            Self::SecretNotFound => "add the Secret to the files, unless it is made in the cluster",
            Self::InvalidCertificate => "put a PEM certificate chain in tls.crt, and its key in tls.key",
            Self::ProfileNotFound => "correct the name, or add the TimeoutProfile to the files",
            Self::ProfileNotAllowed => "list it in allowedTimeoutProfiles of the tenant's TenantPolicy",
            Self::NamespaceTaken => "leave the namespace to one of the policies, or raise this one's priority",
            Self::NamespaceNotFound => "correct the name, or create the namespace",
            Self::IgnoredAnnotation => "remove the annotation, or correct it",
            Self::IgnoredField => "remove them",
            Self::SurgeBlocked | Self::ConfigurationRejected => "see the operator's log",
            Self::MoreProblems => "correct those that are shown, and check again",
        }
    }
}

impl std::fmt::Display for Reason {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{self:?}")
    }
}
