{{- include "evenkeel.fillValues" . }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "evenkeel.operatorMetadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.operator.replicas }}
  selector:
    matchLabels: {{- include "evenkeel.operatorLabels" . | nindent 6 }}
  template:
    metadata:
      {{- include "evenkeel.podMetadata" (list . .Values.operator (dict "app.kubernetes.io/component" "operator")) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "evenkeel.operator" . }}
      {{- include "evenkeel.operatorPodSpec" . | nindent 6 }}
      {{- with .Values.operator.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        {{- $ownPods := dict "labelSelector" (dict "matchLabels" (include "evenkeel.operatorLabels" . | fromYaml)) }}
        {{- $overNodes := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" }}
        {{- range .Values.operator.topologySpreadConstraints | default (list $overNodes) }}
        - {{ include "evenkeel.overlay" (list $ownPods .) }}
        {{- end }}
      containers:
        - name: operator
          image: {{ include "evenkeel.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - --name-prefix={{ include "evenkeel.prefix" . }}
            - --ingress-class={{ include "evenkeel.class" . }}
            {{- if ne .Values.controllerName "evenkeel.io/controller" }}
            - --controller-name={{ .Values.controllerName }}
            {{- end }}
            {{- if or .Values.namespaceSelector.matchLabels .Values.namespaceSelector.matchExpressions }}
            - {{ printf "--namespace-selector=%s" (toJson .Values.namespaceSelector) | quote }}
            {{- end }}
            {{- if ne (include "evenkeel.publicHttp" .) "80" }}
            - --http-port={{ include "evenkeel.publicHttp" . }}
            {{- end }}
            {{- if ne (include "evenkeel.publicHttps" .) "443" }}
            - --https-port={{ include "evenkeel.publicHttps" . }}
            {{- end }}
            {{- with .Values.publish }}
            {{- if ne .mode "nodes" }}
            - --publish={{ .mode }}
            {{- end }}
            {{- if eq .mode "service" }}
            - --publish-service={{ .service | default (printf "%s/%s" $.Release.Namespace (include "evenkeel.proxy" $)) }}
            {{- end }}
            {{- range .addresses }}
            - {{ printf "--publish-address=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.gateway.createClasses }}
            - --gateway-class={{ include "evenkeel.class" . }}
            {{- end }}
            {{- range .Values.gateway.ports }}
            - --gateway-port={{ int . }}
            {{- end }}
            {{- range .Values.gateway.udpPorts }}
            - --gateway-udp-port={{ int . }}
            {{- end }}
            {{- with .Values.gateway.ownAddress }}
            {{- if .enabled }}
            - --gateway-host-ports={{ int .firstHostPort }}-{{ int .lastHostPort }}
            - --gateway-ports-per-tenant={{ int .portsPerTenant }}
            - --gateway-service-type={{ .serviceType }}
            {{- range .staticAddresses }}
            - --gateway-address-range={{ . }}
            {{- end }}
            {{- range .allowedAnnotations }}
            - {{ printf "--gateway-allowed-annotation=%s" . | quote }}
            {{- end }}
            {{- range $key, $value := .serviceAnnotations }}
            - {{ printf "--gateway-service-annotation=%s=%s" $key $value | quote }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- if ne (int .Values.operator.eventTTLSeconds) 3600 }}
            - --event-ttl-seconds={{ int .Values.operator.eventTTLSeconds }}
            {{- end }}
            {{- with .Values.ingressNginx }}
            {{- if and (or .configMap .defaultBackend .sslPassthrough .publishStatus) (not (or .classes .withoutClass)) }}
            {{- fail "ingressNginx.configMap, .defaultBackend, .sslPassthrough and .publishStatus need ingressNginx.classes" }}
            {{- end }}
            {{- range .classes }}
            - {{ printf "--nginx-class=%s" . | quote }}
            {{- end }}
            {{- if .withoutClass }}
            - --nginx-without-class
            {{- end }}
            {{- with .configMap }}
            - --nginx-config={{ . }}
            {{- end }}
            {{- with .defaultBackend }}
            - --nginx-default-backend={{ . }}
            {{- end }}
            {{- if .publishStatus }}
            - --nginx-publish-status
            {{- end }}
            {{- if .sslPassthrough }}
            - --nginx-ssl-passthrough
            {{- end }}
            {{- with .tcpServices }}
            - --nginx-tcp-services={{ . }}
            {{- end }}
            {{- with .udpServices }}
            - --nginx-udp-services={{ . }}
            {{- end }}
            {{- range .waivers }}
            - --nginx-waiver={{ . }}
            {{- end }}
            {{- end }}
            {{- with .Values.defaultCertificate }}
            - --default-certificate={{ . }}
            {{- end }}
            {{- range .Values.trustedCIDRs }}
            - --trusted-cidr={{ . }}
            {{- end }}
            {{- range .Values.trustedHeaders }}
            - --trusted-header={{ . }}
            {{- end }}
            {{- if .Values.proxyProtocol }}
            - --proxy-protocol
            {{- end }}
            {{- if .Values.allowExternalNames }}
            - --allow-external-names
            {{- end }}
            {{- if .Values.accessLog }}
            - --access-log
            {{- end }}
            {{- if .Values.routeMetrics }}
            - --route-metrics
            {{- end }}
            {{- with .Values.tracing.endpoint }}
            - {{ printf "--tracing-endpoint=%s" . | quote }}
            {{- end }}
            {{- range .Values.headers.stripRequest }}
            - --strip-request-header={{ . }}
            {{- end }}
            {{- range .Values.headers.stripResponse }}
            - --strip-response-header={{ . }}
            {{- end }}
          env: {{- include "evenkeel.logEnv" . | nindent 12 }}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            {{- range .Values.operator.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: stream, containerPort: 9443}
            - {name: metrics, containerPort: 9090}
          # Often, since proxies cannot reach a new leader until it has passed.
          readinessProbe:
            tcpSocket: {port: stream}
            periodSeconds: 1
            failureThreshold: 15
          {{- with .Values.operator.resources }}
          resources: {{ toJson . }}
          {{- end }}
          securityContext: {{ include "evenkeel.containerSecurity" (list (dict "drop" (list "ALL")) .Values.operator.securityContext) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "evenkeel.operatorMetadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "evenkeel.operatorLabels" . | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "evenkeel.operatorName" . | nindent 2 }}
  {{- $scraped := include "evenkeel.scrapeAnnotations" (list . 9090) | fromYaml }}
  {{- include "evenkeel.metadata" (list . (dict "app.kubernetes.io/component" "operator") $scraped) | nindent 2 }}
spec:
  selector: {{- include "evenkeel.operatorLabels" . | nindent 4 }}
  ports:
    - {name: stream, port: 9443, targetPort: stream}
    - {name: metrics, port: 9090, targetPort: metrics}
---
# The operator keeps its keys here.
apiVersion: v1
kind: Secret
metadata: {{- include "evenkeel.operatorMetadata" . | nindent 2 }}
type: Opaque
---
# The operator publishes its certificates here, for the proxies to mount.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "evenkeel.operatorMetadata" . | nindent 2 }}
---
# The operator records here which namespace serves each hostname that no policy grants.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "evenkeel.prefix" . }}-claims
  namespace: {{ .Release.Namespace | quote }}
  {{- include "evenkeel.metadata" (list . (dict "app.kubernetes.io/component" "operator") (dict)) | nindent 2 }}
