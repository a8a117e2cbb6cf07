image:
  # Build the image with `make dist IMAGE=...` and push it. The chart that this packs names it here.
  repository: localhost/evenkeel
  # Empty means the chart's appVersion.
  tag: ""
  # Such as sha256:0123... With one, the nodes pull exactly that image, whatever the tag now names.
  digest: ""
  pullPolicy: IfNotPresent
# For a private registry: Secrets in the release's namespace, such as [{name: registry}].
imagePullSecrets: []

# Objects' names begin with RELEASE-evenkeel, or with the release's name if that has evenkeel in it. The first of these
# replaces the word evenkeel, and the second the whole. A change to either makes a new install, with a gap in service.
# It renames the classes too, so set ingressClass.name to keep serving your routes.
nameOverride: ""
fullnameOverride: ""
# For every object of the chart, and for its pods.
commonLabels: {}
commonAnnotations: {}
rbac:
  # Switch this off to make the roles and their bindings yourself. An uninstall then leaves statuses as they are.
  create: true
# More objects for the release, such as a Certificate. Each is an object or a string, and is rendered as a template.
extraObjects: []

# error, warn, info or debug.
logLevel: info
# text or json.
logFormat: text

# It serves the IngressClasses and GatewayClasses that name this. Each install in a cluster needs one of its own, such
# as evenkeel.io/internal. It cannot be changed in an upgrade.
controllerName: evenkeel.io/controller
# The namespaces that may use this install, such as {matchLabels: {edge: public}}. Empty means all of them.
namespaceSelector: {}
crds:
  # Switch this off in all installs of a cluster but one.
  enabled: true

ingressClass:
  # Empty means the same start as the other objects' names: evenkeel, for a release of that name.
  name: ""
  # Also serve Ingresses that name no class.
  default: false

# Taking over from ingress-nginx. `evenkeel migrate` prints the values that match a running one. A change here, or to
# the ConfigMap, reaches the proxies without restarting them.
ingressNginx:
  # Its classes, such as [nginx]. Their Ingresses are served with its defaults.
  classes: []
  # Also serve Ingresses that name no class in that way, whichever class is the default.
  withoutClass: false
  # NAMESPACE/NAME of its ConfigMap. Until that exists, those Ingresses answer 503.
  configMap: ""
  # NAMESPACE/NAME of the Service for their error pages, and for the paths of their hosts that no rule takes.
  defaultBackend: ""
  # Honour ssl-passthrough on those Ingresses, as ingress-nginx does with --enable-ssl-passthrough.
  sslPassthrough: false
  # NAMESPACE/NAME of its tcp-services and udp-services ConfigMaps. List their ports in gateway.ports and .udpPorts too.
  tcpServices: ""
  udpServices: ""
  # Put Evenkeel's addresses in their status, which is otherwise left alone. external-dns then moves their names.
  publishStatus: false
  # NAMESPACE/NAME of each Ingress to serve without its ModSecurity, Lua and FastCGI, where it would answer 503.
  waivers: []

# A Service in front of the proxies, for a cloud's load balancer. It has proxy.publicPorts and gateway's ports.
service:
  enabled: false
  # LoadBalancer, NodePort or ClusterIP.
  type: LoadBalancer
  annotations: {}
  labels: {}
  # Local sends traffic only to the node that it arrives on, which keeps the client's address. Cluster loses that.
  externalTrafficPolicy: Local
  # SingleStack, PreferDualStack or RequireDualStack.
  ipFamilyPolicy: SingleStack
  loadBalancerClass: ""
  loadBalancerSourceRanges: []
  # 0 lets Kubernetes choose.
  nodePorts:
    http: 0
    https: 0

# The addresses that go in the status of an Ingress, and of a Gateway that listens on the nodes.
publish:
  # nodes: those with a ready proxy. service: a Service's. fixed: the list below. none: they are left alone.
  mode: nodes
  # With the mode service: NAMESPACE/NAME. Empty means the Service above.
  service: ""
  # With the mode fixed: IP addresses or DNS names.
  addresses: []

monitoring:
  # How Prometheus finds the proxies and the operator: none, ServiceMonitor (for the Prometheus Operator), or
  # annotations (prometheus.io/scrape, on Services). It needs proxy.metricsAddress.
  scrape: none
  # A PrometheusRule with monitoring/alerts.yaml. It needs scrape.
  alerts: false
  # A ConfigMap with monitoring/dashboard.json, labelled for Grafana's sidecar.
  dashboard: false
  # For those objects, so that your Prometheus and Grafana select them.
  labels: {}

# Gateway API is served wherever its CRDs are installed. The chart does not install them.
gateway:
  # Have the operator make a GatewayClass named as the IngressClass is, and with ownAddress NAME-own-address too.
  createClasses: true
  # Ports that Gateways may open on the nodes, besides proxy.ports.
  ports: []
  udpPorts: []
  # Lets a GatewayClass give each of its Gateways a Service of its own.
  ownAddress:
    enabled: false
    # LoadBalancer or ClusterIP.
    serviceType: LoadBalancer
    serviceAnnotations: {}
    # Those that a Gateway may add by spec.infrastructure. A trailing * matches a prefix.
    allowedAnnotations: []
    # The ranges, as CIDRs, from which a Gateway may ask for an address in spec.addresses.
    staticAddresses: []
    # The Services lead to these ports on the nodes. Keep them clear of the NodePort and ephemeral ranges.
    firstHostPort: 20000
    lastHostPort: 20999
    # How many of those one tenant's Gateways may have.
    portsPerTenant: 32

# A change from here to `proxy` reaches the proxies without restarting them.

# NAMESPACE/NAME of the TLS Secret for hosts that have none of their own. Empty means a self-signed certificate.
defaultCertificate: ""
# Load balancers whose X-Forwarded-For is believed.
trustedCIDRs: []
# The other forwarding headers that they set themselves, such as x-forwarded-host. Empty means those that give the scheme.
trustedHeaders: []
# Require a PROXY protocol header on each connection from trustedCIDRs.
proxyProtocol: false
# Route to Services of type ExternalName. That lets a tenant reach whatever the nodes can.
allowExternalNames: false
# Write a line of JSON for each request to the proxy's standard output.
accessLog: false
# Count traffic for each Ingress and route too, with its namespace and name as labels.
routeMetrics: false
tracing:
  # An OTLP receiver for spans, such as http://collector.monitoring:4318 or grpc://collector.monitoring:4317. Empty
  # switches tracing off. TenantPolicies say which requests are sampled.
  endpoint: ""
# Removed for every tenant. Letter case does not matter, `_` equals `-`, and a trailing * matches a prefix.
headers:
  stripRequest: []
  stripResponse: []

# A change here, except to updateStrategy, nodesAtOnce and serviceAccount, replaces the proxy pods.
proxy:
  # Workers on each node. 0 means one for each core that the pod may use.
  cores: 0
  # Ask for `cores` whole cores with Guaranteed QoS, in place of the CPU figures and the memory request below. They
  # are the pod's alone on nodes whose kubelet runs the static CPU manager.
  exclusiveCores: false
  # Keep each worker on one core.
  pinWorkers: true
  # These open on the node. An https of 0 switches HTTPS off.
  ports:
    http: 80
    https: 443
  # The ports that clients dial, where a load balancer leads from those to the ones above. They go in redirects and
  # X-Forwarded-Port, and are the ones that a Gateway's listeners name. 0 means the same as above.
  publicPorts:
    http: 0
    https: 0
  # Where the ports open. "[::]" is every address, IPv4 too. "$(NODE_IP)" is each node's own, or "[$(NODE_IP)]" if that
  # is IPv6. Any other address must exist on every node, and a Service does not lead to it.
  bindAddress: "[::]"
  # The oldest version of TLS that a client may use: "1.2" or "1.3".
  minTLSVersion: "1.2"
  # Where to serve Prometheus metrics on the node, such as "[::]:9145". Empty switches them off.
  metricsAddress: ""
  # Where to answer a load balancer's health checks on the node, such as "[::]:9146". Empty switches that off.
  healthAddress: ""
  # With a healthAddress: how long a pod that stops with no successor fails those checks before it closes its ports.
  shutdownDelaySeconds: 10
  # How long requests in progress and streams get to finish when a pod stops with no successor.
  drainSeconds: 25
  # How long an old pod keeps its TLS and HTTP/2 streams once a new pod serves its node. It exits as soon as it has none.
  upgradeDrainSeconds: 3600
  # How many old pods a node keeps for that. When there is one more, the oldest gets drainSeconds to finish.
  maxDrainingPods: 3
  # Surge starts each new pod beside the old one, and drops nothing. StopThenStart needs no room for a second pod,
  # and leaves a gap. OnDelete replaces a pod only when you delete it, also with a gap.
  updateStrategy: Surge
  # How many nodes have their pod replaced at the same time: a number, or a percentage such as "25%".
  nodesAtOnce: 1
  # How long a new pod must stay ready before the rollout goes on. In a surge it takes new connections for the second
  # half of this, while the old pod is still there to fall back on.
  minReadySeconds: 10
  # The room on each node for all the tenants that have spec.cache.
  cache:
    # The release gets a directory of its own in this one. Empty means only small responses are cached, in memory.
    directory: /var/cache/evenkeel
    sizeMiB: 10240
    memoryMiB: 32
  resources:
    requests:
      cpu: 250m
      memory: 64Mi
    limits:
      memory: 1Gi
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  # Such as system-node-critical, so that a full node makes room for a proxy.
  priorityClassName: ""
  affinity: {}
  podLabels: {}
  podAnnotations: {}
  # Entries of the container's env.
  extraEnv: []
  # Each field that is set in these replaces the chart's own. A change of runAsUser needs StopThenStart.
  podSecurityContext: {}
  securityContext: {}
  serviceAccount:
    annotations: {}

# The rollout pod and the uninstall's Job follow these values too, for their nodes, labels and security.
operator:
  # One leads, and the rest stand by.
  replicas: 2
  # How long your API server keeps Events (its --event-ttl). The Events of lasting problems are renewed within that.
  eventTTLSeconds: 3600
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
    limits:
      memory: 512Mi
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  priorityClassName: ""
  # Empty spreads the pods over nodes. An entry with no labelSelector selects the operator's pods.
  topologySpreadConstraints: []
  # Admits connections only to the proxies' stream and to the metrics.
  networkPolicy:
    enabled: false
    # The addresses that the proxies' connections come from. Empty means any.
    nodeCIDRs: []
    # The peers, as in a NetworkPolicy, that may read the metrics. Empty means any.
    metricsFrom: []
  affinity: {}
  podLabels: {}
  podAnnotations: {}
  # Entries of the container's env.
  extraEnv: []
  # Each field that is set in these replaces the chart's own.
  podSecurityContext: {}
  securityContext: {}
  serviceAccount:
    annotations: {}
