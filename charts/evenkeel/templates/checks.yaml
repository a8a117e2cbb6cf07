{{- /* Refuses values that are each valid, but do not work together. It renders nothing. */}}
{{- include "evenkeel.fillValues" . }}
{{- $proxy := .Values.proxy }}

{{- if eq (toString .Values.enabled) "false" }}{{ fail "enabled is false, but only a parent chart's condition can leave this chart out" }}{{ end }}

{{- if and .Values.trustedHeaders (not .Values.trustedCIDRs) }}{{ fail "trustedHeaders needs trustedCIDRs" }}{{ end }}
{{- if and .Values.proxyProtocol (not .Values.trustedCIDRs) }}{{ fail "proxyProtocol needs trustedCIDRs" }}{{ end }}

{{- $labels := dict "commonLabels" .Values.commonLabels "service.labels" .Values.service.labels "proxy.podLabels" $proxy.podLabels "operator.podLabels" .Values.operator.podLabels }}
{{- range $name, $own := $labels }}
{{- range keys $own }}
{{- if regexMatch `^(app\.kubernetes\.io/(name|instance|component)|evenkeel\.io/.*)$` . }}{{ fail (printf "%s must not have %s, which Evenkeel sets itself" $name .) }}{{ end }}
{{- end }}
{{- end }}

{{- range $name, $pod := dict "proxy" $proxy "operator" .Values.operator }}
{{- range $pod.extraEnv }}
{{- if has .name (list "EVENKEEL_LOG" "EVENKEEL_LOG_FORMAT" "NODE_IP" "POD_NAME" "POD_NAMESPACE") }}{{ fail (printf "%s.extraEnv must not have %s, which the chart sets itself" $name .name) }}{{ end }}
{{- end }}
{{- end }}
{{- if hasKey $proxy.securityContext "runAsUser" }}{{ fail "set the proxy's user in proxy.podSecurityContext, so that its directories are given to that user" }}{{ end }}
{{- if and (hasKey $proxy.podSecurityContext "runAsUser") (kindIs "invalid" $proxy.podSecurityContext.runAsUser) }}
{{- fail "proxy.podSecurityContext.runAsUser must be a number, since the proxy's directories are given to that user" }}
{{- end }}
{{- with $proxy.securityContext.capabilities }}
{{- if and (or (has "ALL" .drop) (has "NET_BIND_SERVICE" .drop)) (not (has "NET_BIND_SERVICE" .add)) }}
{{- fail "proxy.securityContext.capabilities must add NET_BIND_SERVICE, without which the proxy cannot start" }}
{{- end }}
{{- end }}
{{- range $name, $pod := dict "proxy" $proxy "operator" .Values.operator }}
{{- $security := include "evenkeel.podSecurity" $pod.podSecurityContext | fromJson }}
{{- if and $security.runAsNonRoot (eq (toString $security.runAsUser) "0") }}{{ fail (printf "%s.podSecurityContext.runAsUser 0 needs runAsNonRoot false" $name) }}{{ end }}
{{- end }}
{{- if not (regexMatch `^[a-z][a-z0-9-]*$` (include "evenkeel.prefix" .)) }}{{ fail "this release's name cannot begin a Service's name; set fullnameOverride" }}{{ end }}
{{- if and (eq $proxy.updateStrategy "OnDelete") (ne (toString $proxy.nodesAtOnce) "1") }}{{ fail "proxy.nodesAtOnce needs another proxy.updateStrategy than OnDelete" }}{{ end }}
{{- with .Values.operator.networkPolicy }}
{{- if and (or .nodeCIDRs .metricsFrom) (not .enabled) }}{{ fail "operator.networkPolicy.nodeCIDRs and .metricsFrom need operator.networkPolicy.enabled" }}{{ end }}
{{- end }}

{{- range .Values.namespaceSelector.matchExpressions }}
{{- if ne (has .operator (list "In" "NotIn")) (not (empty .values)) }}{{ fail "in namespaceSelector, In and NotIn need values, and Exists and DoesNotExist take none" }}{{ end }}
{{- end }}

{{- $ports := dict "ports.http" $proxy.ports.http "ports.https" $proxy.ports.https }}
{{- range $name := list "healthAddress" "metricsAddress" }}
{{- $_ := set $ports $name (include "evenkeel.portOf" (get $proxy $name)) }}
{{- end }}
{{- $taken := dict }}
{{- range $name, $port := $ports }}
{{- with int $port }}
{{- if gt . 65535 }}{{ fail (printf "the port of proxy.%s must not be above 65535" $name) }}{{ end }}
{{- with get $taken (toString .) }}{{ fail (printf "proxy.%s and proxy.%s must have different ports" . $name) }}{{ end }}
{{- $_ := set $taken (toString .) $name }}
{{- end }}
{{- end }}

{{- if and $proxy.publicPorts.https (not $proxy.ports.https) }}{{ fail "proxy.publicPorts.https needs proxy.ports.https" }}{{ end }}
{{- if eq (include "evenkeel.publicHttp" .) (include "evenkeel.publicHttps" .) }}
{{- if ne (int $proxy.ports.http) (int $proxy.ports.https) }}{{ fail "proxy.publicPorts gives HTTP and HTTPS the same port" }}{{ end }}
{{- end }}

{{- with .Values.gateway.ownAddress }}
{{- if and .enabled (gt (int .firstHostPort) (int .lastHostPort)) }}{{ fail "gateway.ownAddress.firstHostPort must not be above lastHostPort" }}{{ end }}
{{- end }}

{{- with .Values.service }}
{{- if and (ne .type "LoadBalancer") (or .loadBalancerClass .loadBalancerSourceRanges) }}
{{- fail "service.loadBalancerClass and service.loadBalancerSourceRanges need service.type LoadBalancer" }}
{{- end }}
{{- if and (eq .type "ClusterIP") (or .nodePorts.http .nodePorts.https) }}{{ fail "service.nodePorts needs service.type LoadBalancer or NodePort" }}{{ end }}
{{- if and (eq .type "ClusterIP") (ne .externalTrafficPolicy "Local") }}{{ fail "service.externalTrafficPolicy needs service.type LoadBalancer or NodePort" }}{{ end }}
{{- if and .nodePorts.https (not $proxy.ports.https) }}{{ fail "service.nodePorts.https needs proxy.ports.https" }}{{ end }}
{{- end }}

{{- with .Values.publish }}
{{- if and (eq .mode "fixed") (not .addresses) }}{{ fail "publish.mode fixed needs publish.addresses" }}{{ end }}
{{- if and .addresses (ne .mode "fixed") }}{{ fail "publish.addresses needs publish.mode fixed" }}{{ end }}
{{- if and .service (ne .mode "service") }}{{ fail "publish.service needs publish.mode service" }}{{ end }}
{{- if and (eq .mode "service") (not .service) (not $.Values.service.enabled) }}{{ fail "publish.mode service needs service.enabled or publish.service" }}{{ end }}
{{- end }}

{{- with .Values.monitoring }}
{{- if ne .scrape "none" }}
{{- if or (not (int $ports.metricsAddress)) (regexMatch `^(127\.|\[::1\])` $proxy.metricsAddress) }}
{{- fail "monitoring.scrape needs a proxy.metricsAddress that Prometheus can reach, such as [::]:9145" }}
{{- end }}
{{- else if .alerts }}
{{- fail "monitoring.alerts needs monitoring.scrape" }}
{{- end }}
{{- end }}
