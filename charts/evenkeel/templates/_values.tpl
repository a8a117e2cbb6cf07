{{/*
`helm upgrade --reuse-values` puts the old chart's values.yaml in place of this one's. So each value that an earlier
chart lacks has its default here too, and each template that reads one includes evenkeel.fillValues first.
*/}}
{{- define "evenkeel.laterValues" -}}
image: {digest: ""}
imagePullSecrets: []
logFormat: text
nameOverride: ""
fullnameOverride: ""
commonLabels: {}
commonAnnotations: {}
rbac: {create: true}
extraObjects: []
controllerName: evenkeel.io/controller
namespaceSelector: {}
crds: {enabled: true}
tracing: {endpoint: ""}
trustedHeaders: []
ingressNginx:
  classes: []
  withoutClass: false
  configMap: ""
  defaultBackend: ""
  sslPassthrough: false
  tcpServices: ""
  udpServices: ""
  publishStatus: false
  waivers: []
service:
  enabled: false
  type: LoadBalancer
  annotations: {}
  labels: {}
  externalTrafficPolicy: Local
  ipFamilyPolicy: SingleStack
  loadBalancerClass: ""
  loadBalancerSourceRanges: []
  nodePorts: {http: 0, https: 0}
publish: {mode: nodes, service: "", addresses: []}
monitoring: {scrape: none, alerts: false, dashboard: false, labels: {}}
gateway:
  createClasses: true
  ports: []
  udpPorts: []
  ownAddress:
    enabled: false
    serviceType: LoadBalancer
    serviceAnnotations: {}
    allowedAnnotations: []
    staticAddresses: []
    firstHostPort: 20000
    lastHostPort: 20999
    portsPerTenant: 32
proxy:
  publicPorts: {http: 0, https: 0}
  bindAddress: "[::]"
  priorityClassName: ""
  nodesAtOnce: 1
  upgradeDrainSeconds: 3600
  maxDrainingPods: 3
  minTLSVersion: "1.2"
  affinity: {}
  podLabels: {}
  podAnnotations: {}
  extraEnv: []
  podSecurityContext: {}
  securityContext: {}
  serviceAccount: {annotations: {}}
operator:
  priorityClassName: ""
  eventTTLSeconds: 3600
  topologySpreadConstraints: []
  networkPolicy: {enabled: false, nodeCIDRs: [], metricsFrom: []}
  affinity: {}
  podLabels: {}
  podAnnotations: {}
  extraEnv: []
  podSecurityContext: {}
  securityContext: {}
  serviceAccount: {annotations: {}}
{{- end -}}

{{- define "evenkeel.fillValues" -}}
{{- include "evenkeel.fill" (list .Values (include "evenkeel.laterValues" . | fromYaml)) -}}
{{- end -}}

{{/* Unlike `merge`, this keeps a value that is false or 0. */}}
{{- define "evenkeel.fill" -}}
{{- $values := first . -}}
{{- range $key, $default := last . -}}
{{- if not (hasKey $values $key) -}}
{{- $_ := set $values $key $default -}}
{{- else if kindIs "map" $default -}}
{{- include "evenkeel.fill" (list (get $values $key) $default) -}}
{{- end -}}
{{- end -}}
{{- end -}}
